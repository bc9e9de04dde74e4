/* Preloaded, it gives the files named *.tbt, and those with no name, another file system.
 *
 *   DISK_CANNOT_MAP   if set, mapping one fails, as on some FUSE and network file systems
 *   DISK_ROOM         the bytes that one may have, as under a quota; if negative, not even its name
 *   DISK_FREE         the bytes that the file system reports as free, less the file's own
 *   DISK_TYPE         the number that it reports as its type
 *   DISK_LOCKS        "none" for an error from flock, and "local" for locks that nobody else sees
 *
 * `calls_on_main_thread` counts the calls that would wait for a network file system's server.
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
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

long calls_on_main_thread;

static bool is_ours(int fd) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 1) > 0 &&
           (strstr(path, ".tbt") || strstr(path, " (deleted)"));
}

static bool is_faulty(const char *variable, int fd) {
    return fd >= 0 && getenv(variable) && is_ours(fd);
}

static long setting(const char *variable) {
    return strtol(getenv(variable), NULL, 0);
}

static void count_call(int fd) {
    if (is_faulty("DISK_TYPE", fd) && gettid() == getpid())
        calls_on_main_thread++;
}

void *mmap64(void *start, size_t size, int access, int flags, int fd, off64_t offset) {
    count_call(fd);
    if (!(flags & MAP_SHARED) || !is_faulty("DISK_CANNOT_MAP", fd))
        return REAL(mmap64)(start, size, access, flags, fd, offset);
    errno = ENODEV;
    return MAP_FAILED;
}

int posix_fallocate64(int fd, off64_t offset, off64_t size) {
    count_call(fd);
    if (is_faulty("DISK_ROOM", fd) && offset + size > setting("DISK_ROOM"))
        return ENOSPC;
    return REAL(posix_fallocate64)(fd, offset, size);
}

ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t offset) {
    count_call(fd);
    if (!is_faulty("DISK_ROOM", fd) || offset + (off64_t)size <= setting("DISK_ROOM"))
        return REAL(pwrite64)(fd, bytes, size, offset);
    if (offset < setting("DISK_ROOM"))
        return REAL(pwrite64)(fd, bytes, (size_t)(setting("DISK_ROOM") - offset), offset);
    errno = ENOSPC;
    return -1;
}

int fstatfs64(int fd, struct statfs64 *system) {
    count_call(fd);
    int result = REAL(fstatfs64)(fd, system);
    struct stat status;
    if (is_faulty("DISK_FREE", fd) && fstat(fd, &status) == 0) {
        long left = setting("DISK_FREE") - status.st_size;
        system->f_bavail = left > 0 ? left / system->f_frsize : 0;
    }
    if (is_faulty("DISK_TYPE", fd))
        system->f_type = setting("DISK_TYPE");
    return result;
}

int flock(int fd, int operation) {
    if (!is_faulty("DISK_LOCKS", fd))
        return REAL(flock)(fd, operation);
    errno = ENOSYS;
    return strcmp(getenv("DISK_LOCKS"), "local") == 0 ? 0 : -1;
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (!creates || !strstr(path, ".tbt") || !getenv("DISK_ROOM") || setting("DISK_ROOM") >= 0)
        return REAL(open64)(path, flags, mode);
    errno = ENOSPC;
    return -1;
}

void *mmap(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap64")));
int posix_fallocate(int, off_t, off_t) __attribute__((alias("posix_fallocate64")));
ssize_t pwrite(int, const void *, size_t, off_t) __attribute__((alias("pwrite64")));
int fstatfs(int, struct statfs *) __attribute__((alias("fstatfs64")));
