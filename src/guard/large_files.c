/* A file that is too large to copy is opened only for reading, whatever the program asked for. So
 * the kernel refuses every change, and these functions make up for the usual ones.
 *
 * A write in place goes to a private mapping of the file, which later reads of this process see.
 * HDF5 needs that, as it marks a file as open. A change of size stops the probe.
 */
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>

#include "guard/libc.h"
#include "guard/paths.h"
#include "guard/stand_ins.h"

enum { MOST_VIEWS = 4096 };

/* It stays mapped for as long as the process lives. */
struct view {
    dev_t device;
    ino_t inode;
    off_t size;
    char *bytes;
    _Atomic off_t start, end; /* of all that was written */
};

/* Writers take the lock. Readers need none, as a view is whole before it is counted. */
static struct view views[MOST_VIEWS];
static atomic_int view_count;
static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;

/* Straight to the kernel, since a malloc may call it before dlsym can work. */
static void *real_mmap(void *address, size_t size, int access, int flags, int fd, off_t offset) {
    return (void *)syscall(SYS_mmap, address, size, (long)access, (long)flags, (long)fd, offset);
}

/* After a call has failed: whether it did so with `error`, and on such a file. */
static bool was_refused(int error, int fd, struct stat *status) {
    if (errno != error || !is_guarding())
        return false;
    bool is_large = real_status(fd, "", status, AT_EMPTY_PATH) == 0 && was_too_large(status);
    errno = error;
    return is_large;
}

static _Noreturn void stop_at(int fd) {
    char link[LINK_SIZE], path[PATH_MAX] = "";
    stop_before_loss(readlink(link_to(fd, link), path, sizeof path - 1) > 0 ? path : link);
}

static struct view *view_of(const struct stat *status) {
    for (int i = 0; i < view_count; i++)
        if (views[i].inode == status->st_ino && views[i].device == status->st_dev)
            return &views[i];
    return NULL;
}

/* Through a descriptor of its own, as a mapping would keep the program's, and so its lock. */
static void *map_privately(int fd, off_t size) {
    char link[LINK_SIZE];
    int own = REAL(openat)(AT_FDCWD, link_to(fd, link), O_RDONLY | O_CLOEXEC);
    if (own < 0)
        return MAP_FAILED;
    void *bytes =
        real_mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, own, 0);
    close(own);
    return bytes;
}

static struct view *add_view_locked(int fd, const struct stat *status) {
    off_t size = status->st_size;
    char *bytes = view_count < MOST_VIEWS ? map_privately(fd, size) : MAP_FAILED;
    if (bytes == MAP_FAILED)
        return NULL;
    views[view_count] = (struct view){status->st_dev, status->st_ino, size, bytes, size, 0};
    return &views[view_count++];
}

static ssize_t write_in_view(int fd, const struct stat *status, const void *bytes, size_t size,
                             off_t offset) {
    off_t end = offset + (off_t)size;
    pthread_mutex_lock(&writing);
    struct view *view = view_of(status);
    if (!view)
        view = add_view_locked(fd, status);
    bool fits = view && end <= view->size && !(REAL(fcntl)(fd, F_GETFL) & O_APPEND);
    if (fits) {
        memcpy(view->bytes + offset, bytes, size);
        view->start = MIN(view->start, offset);
        view->end = MAX(view->end, end);
    }
    pthread_mutex_unlock(&writing);
    if (!fits)
        stop_at(fd);
    return (ssize_t)size;
}

static const struct view *view_behind(int fd) {
    struct stat status;
    return view_count && real_status(fd, "", &status, AT_EMPTY_PATH) == 0 ? view_of(&status) : NULL;
}

static void overlay(const struct view *view, char *bytes, ssize_t size, off_t offset) {
    off_t start = MAX(offset, view->start), end = MIN(offset + size, view->end);
    if (start < end)
        memcpy(bytes + (start - offset), view->bytes + start, end - start);
}

static ssize_t guarded_pread(int fd, void *bytes, size_t size, off_t offset) {
    ssize_t count = REAL(pread)(fd, bytes, size, offset);
    const struct view *view = count > 0 ? view_behind(fd) : NULL;
    if (view)
        overlay(view, bytes, count, offset);
    return count;
}
EXPORT_64(pread, guarded_pread);

static ssize_t guarded_read(int fd, void *bytes, size_t size) {
    ssize_t count = REAL(read)(fd, bytes, size);
    const struct view *view = count > 0 ? view_behind(fd) : NULL;
    if (view)
        overlay(view, bytes, count, lseek(fd, 0, SEEK_CUR) - count);
    return count;
}
EXPORT(read, guarded_read);

static ssize_t guarded_pwrite(int fd, const void *bytes, size_t size, off_t offset) {
    struct stat status;
    ssize_t count = REAL(pwrite)(fd, bytes, size, offset);
    if (count >= 0 || !was_refused(EBADF, fd, &status))
        return count;
    return write_in_view(fd, &status, bytes, size, offset);
}
EXPORT_64(pwrite, guarded_pwrite);

static ssize_t guarded_write(int fd, const void *bytes, size_t size) {
    struct stat status;
    ssize_t count = REAL(write)(fd, bytes, size);
    if (count >= 0 || !was_refused(EBADF, fd, &status))
        return count;
    off_t end = lseek(fd, (off_t)size, SEEK_CUR);
    return end < 0 ? -1 : write_in_view(fd, &status, bytes, size, end - (off_t)size);
}
EXPORT(write, guarded_write);

static int guarded_ftruncate(int fd, off_t size) {
    struct stat status;
    int result = REAL(ftruncate)(fd, size);
    if (result == 0 || !was_refused(EINVAL, fd, &status))
        return result;
    if (size != status.st_size)
        stop_at(fd);
    return 0;
}
EXPORT_64(ftruncate, guarded_ftruncate);

static void *guarded_mmap(void *address, size_t size, int access, int flags, int fd, off_t offset) {
    struct stat status;
    void *bytes = real_mmap(address, size, access, flags, fd, offset);
    if (bytes != MAP_FAILED || !was_refused(EACCES, fd, &status))
        return bytes;
    flags = (flags & ~MAP_TYPE) | MAP_PRIVATE | MAP_NORESERVE;
    return real_mmap(address, size, access, flags, fd, offset);
}
EXPORT_64(mmap, guarded_mmap);

/* A writer's lock needs a writable descriptor. Nothing is written, so none is needed. */
static int granted(int result, int fd) {
    struct stat status;
    return result == -1 && was_refused(EBADF, fd, &status) ? 0 : result;
}

static int guarded_fcntl(int fd, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *); /* as glibc takes it, whatever the command */
    va_end(rest);
    return granted(REAL(fcntl)(fd, command, argument), fd);
}
EXPORT_64(fcntl, guarded_fcntl);

static int guarded_lockf(int fd, int command, off_t size) {
    return granted(REAL(lockf)(fd, command, size), fd);
}
EXPORT_64(lockf, guarded_lockf);

static int guarded_flock(int fd, int operation) {
    return granted(REAL(flock)(fd, operation), fd);
}
EXPORT(flock, guarded_flock);
