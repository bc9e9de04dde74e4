#include "format/scan_request.h"

#include <stdatomic.h>
#include <sys/stat.h>

static atomic_bool is_waiting;

static mode_t mode_of(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_mode & ALLPERMS : 0;
}

/* Some file systems show every file as executable, whatever is set. */
void scan_request_collect(int fd) {
    mode_t mode = mode_of(fd);
    if (mode & S_IXUSR && fchmod(fd, mode & ~S_IXUSR) == 0 && !(mode_of(fd) & S_IXUSR))
        is_waiting = true;
}

bool scan_request_is_waiting(void) {
    return atomic_load_explicit(&is_waiting, memory_order_relaxed);
}

bool scan_request_take(void) {
    return atomic_exchange(&is_waiting, false);
}
