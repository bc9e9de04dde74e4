/* A file's status is its stand-in's. SQLite and cp compare it with that of their descriptor. */
#include <sys/syscall.h>

#include "guard/libc.h"
#include "guard/stand_ins.h"

static int guarded_fstatat(int at, const char *path, struct stat *status, int flags) {
    char own[OWN_PATH];
    return real_status(at, diverted(at, path, flags, own), status, flags);
}
EXPORT_64(fstatat, guarded_fstatat);

static int guarded_stat(const char *path, struct stat *status) {
    return guarded_fstatat(AT_FDCWD, path, status, 0);
}
EXPORT_64(stat, guarded_stat);

static int guarded_lstat(const char *path, struct stat *status) {
    return guarded_fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}
EXPORT_64(lstat, guarded_lstat);

/* Programs built against a glibc before 2.33 call these three. */
static int versioned_fstatat(int version, int at, const char *path, struct stat *status,
                             int flags) {
    return guarded_fstatat(at, path, status, flags);
}
EXPORT_64(__fxstatat, versioned_fstatat);

static int versioned_stat(int version, const char *path, struct stat *status) {
    return guarded_stat(path, status);
}
EXPORT_64(__xstat, versioned_stat);

static int versioned_lstat(int version, const char *path, struct stat *status) {
    return guarded_lstat(path, status);
}
EXPORT_64(__lxstat, versioned_lstat);

#ifdef SYS_statx
static int guarded_statx(int at, const char *path, int flags, unsigned mask, void *status) {
    char own[OWN_PATH];
    return (int)syscall(SYS_statx, at, diverted(at, path, flags, own), flags, mask, status);
}
EXPORT(statx, guarded_statx);
#endif

/* A copy sets the mode and the times after writing. */
static int guarded_fchmodat(int at, const char *path, mode_t mode, int flags) {
    char own[OWN_PATH];
    return REAL(fchmodat)(at, diverted(at, path, flags, own), mode, flags);
}
EXPORT(fchmodat, guarded_fchmodat);

static int guarded_chmod(const char *path, mode_t mode) {
    return guarded_fchmodat(AT_FDCWD, path, mode, 0);
}
EXPORT(chmod, guarded_chmod);

static int guarded_utimensat(int at, const char *path, const struct timespec times[2], int flags) {
    char own[OWN_PATH];
    return REAL(utimensat)(at, diverted(at, path, flags, own), times, flags);
}
EXPORT(utimensat, guarded_utimensat);
