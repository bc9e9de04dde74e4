/* Preloaded, it gives the files named *.tbt, and those with no name, a faulty file system.
 *
 *   DISK_CANNOT_MAP   if set, mapping one fails, as on some FUSE and network file systems
 *   DISK_ROOM         the bytes that one may have; if negative, not even its name fits
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static bool is_faulty(const char *variable, int fd) {
    if (fd < 0 || !getenv(variable))
        return false;
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 &&
           (strstr(path, ".tbt") || strstr(path, " (deleted)"));
}

static long room(void) {
    return atol(getenv("DISK_ROOM"));
}

void *mmap64(void *start, size_t size, int access, int flags, int fd, off64_t offset) {
    if (!(flags & MAP_SHARED) || !is_faulty("DISK_CANNOT_MAP", fd))
        return REAL(mmap64)(start, size, access, flags, fd, offset);
    errno = ENODEV;
    return MAP_FAILED;
}

int posix_fallocate64(int fd, off64_t offset, off64_t size) {
    if (is_faulty("DISK_ROOM", fd) && offset + size > room())
        return ENOSPC;
    return REAL(posix_fallocate64)(fd, offset, size);
}

ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset) {
    if (!is_faulty("DISK_ROOM", fd) || offset + (off64_t)size <= room())
        return REAL(pwrite64)(fd, bytes, size, offset);
    if (offset < room())
        return REAL(pwrite64)(fd, bytes, (size_t)(room() - offset), offset);
    errno = ENOSPC;
    return -1;
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (!creates || !strstr(path, ".tbt") || !getenv("DISK_ROOM") || room() >= 0)
        return REAL(open64)(path, flags, mode);
    errno = ENOSPC;
    return -1;
}

void *mmap(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap64")));
int posix_fallocate(int, off_t, off_t) __attribute__((alias("posix_fallocate64")));
ssize_t pwrite(int, const void *, size_t, off_t) __attribute__((alias("pwrite64")));
