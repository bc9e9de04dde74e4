#include "base/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

enum { FIRST_MARK = 0x5EED5EED, HIGH_NUMBER = 1000 };

static void close_quietly(int fd) {
    int saved_errno = errno;
    close(fd);
    errno = saved_errno;
}

bool descriptor_copy(struct descriptor *descriptor, int fd) {
    static _Atomic off_t next_mark = FIRST_MARK;
    int number = -1;
    for (int lowest = HIGH_NUMBER; number < 0 && lowest > STDERR_FILENO; lowest /= 2)
        number = fcntl(fd, F_DUPFD_CLOEXEC, lowest);
    if (number < 0)
        return false;
    off_t mark = next_mark++;
    if (lseek(number, mark, SEEK_SET) != mark) {
        close_quietly(number);
        return false;
    }
    *descriptor = (struct descriptor){number, mark};
    return true;
}

bool descriptor_open(struct descriptor *descriptor, const char *path, int flags) {
    int fd = open(path, flags | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool copied = descriptor_copy(descriptor, fd);
    close_quietly(fd);
    return copied;
}

int descriptor_number(const struct descriptor *descriptor) {
    bool is_ours = descriptor->mark && lseek(descriptor->number, 0, SEEK_CUR) == descriptor->mark;
    return is_ours ? descriptor->number : -1;
}

void descriptor_close(struct descriptor *descriptor) {
    if (descriptor_number(descriptor) >= 0)
        close(descriptor->number);
    *descriptor = (struct descriptor){0};
}
