/* Opening a file. No process gets a descriptor through which it could write to the user's. */
#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "guard/journal.h"
#include "guard/libc.h"
#include "guard/paths.h"
#include "guard/stand_ins.h"

struct opening {
    int at;
    const char *path; /* the caller's, or `own` */
    int flags;
    char own[OWN_PATH];
};

static bool is_temporary(int flags) {
    return (flags & O_TMPFILE) == O_TMPFILE;
}

static bool changes_content(int flags) {
    return (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
}

static bool use_stand_in(struct opening *opening, const char *path, const struct stat *status) {
    if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) != 0)
        return false;
    enum stand_in result = make_stand_in(path, status, opening->flags, opening->own);
    if (result == STAND_IN_MADE)
        opening->path = opening->own;
    else /* large_files.c takes the writes */
        opening->flags &= ~O_ACCMODE;
    return result != STAND_IN_FAILED;
}

/* Not inlined, which spares a mere reader the stack. */
__attribute__((noinline)) static bool prepare_writing(struct opening *opening) {
    int flags = opening->flags;
    bool is_exclusive = (flags & O_CREAT) && (flags & O_EXCL);
    char path[PATH_MAX];
    if (!resolve(opening->at, opening->path, !(flags & O_NOFOLLOW) && !is_exclusive, path) ||
        !adopt_sidecars(path))
        return false;
    if (diverted_sidecar(AT_FDCWD, path, opening->own) != path) {
        opening->path = opening->own;
        return true;
    }
    struct stat status;
    if (real_status(AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) != 0)
        return errno == ENOENT && (!(flags & O_CREAT) || note_creation(path));
    if (!S_ISREG(status.st_mode) || is_exclusive || !changes_content(flags))
        return true;
    /* A new name may be a hard link to an old file. */
    bool is_at_risk = status.st_nlink > 1 ? is_guarded(path) : is_users(path);
    return !is_at_risk || use_stand_in(opening, path, &status);
}

/* Fills in what to open in truth. False with errno set. */
static bool prepare(struct opening *opening, int at, const char *path, int flags) {
    opening->at = at;
    opening->flags = flags;
    opening->path = diverted(at, path, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0, opening->own);
    if (!is_guarding() || !path || opening->path != path || (flags & O_PATH) || is_temporary(flags))
        return true;
    return !(changes_content(flags) || (flags & O_CREAT)) || prepare_writing(opening);
}

static int open_with(int at, const char *path, int flags, mode_t mode) {
    struct opening opening;
    if (!prepare(&opening, at, path, flags))
        return -1;
    return REAL(openat)(at, opening.path, opening.flags, mode);
}

static bool takes_mode(int flags) {
    return (flags & O_CREAT) || is_temporary(flags);
}

static int guarded_openat(int at, const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return open_with(at, path, flags, mode);
}
EXPORT_64(openat, guarded_openat);

static int guarded_open(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return open_with(AT_FDCWD, path, flags, mode);
}
EXPORT_64(open, guarded_open);

/* Programs built with _FORTIFY_SOURCE call these. */
static int fortified_openat(int at, const char *path, int flags) {
    return open_with(at, path, flags, 0);
}
EXPORT(__openat_2, fortified_openat);
EXPORT(__openat64_2, fortified_openat);

static int fortified_open(const char *path, int flags) {
    return open_with(AT_FDCWD, path, flags, 0);
}
EXPORT(__open_2, fortified_open);
EXPORT(__open64_2, fortified_open);

static int guarded_creat(const char *path, mode_t mode) {
    return open_with(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, mode);
}
EXPORT_64(creat, guarded_creat);

static int flags_of(const char *mode) {
    size_t letters = strcspn(mode, ",");
    int access = memchr(mode, '+', letters) ? O_RDWR : mode[0] == 'r' ? O_RDONLY : O_WRONLY;
    int start = mode[0] == 'w' ? O_CREAT | O_TRUNC : mode[0] == 'a' ? O_CREAT | O_APPEND : 0;
    return access | start | (memchr(mode, 'x', letters) ? O_EXCL : 0);
}

/* The mode to use in truth, or NULL with errno set. */
static const char *prepare_stream(struct opening *opening, const char *path, const char *mode) {
    int flags = flags_of(mode);
    if (!prepare(opening, AT_FDCWD, path, flags))
        return NULL;
    return opening->flags == flags ? mode : "re";
}

static FILE *guarded_fopen(const char *path, const char *mode) {
    struct opening opening;
    mode = prepare_stream(&opening, path, mode);
    return mode ? REAL(fopen)(opening.path, mode) : NULL;
}
EXPORT_64(fopen, guarded_fopen);

static FILE *guarded_freopen(const char *path, const char *mode, FILE *stream) {
    char same[LINK_SIZE];
    if (!path && is_guarding())
        path = link_to(fileno(stream), same);
    struct opening opening;
    mode = prepare_stream(&opening, path, mode);
    if (!mode)
        return NULL;
    return REAL(freopen)(opening.path == same ? NULL : opening.path, mode, stream);
}
EXPORT_64(freopen, guarded_freopen);

static int guarded_addopen(posix_spawn_file_actions_t *actions, int fd, const char *path, int flags,
                           mode_t mode) {
    struct opening opening;
    if (!prepare(&opening, AT_FDCWD, path, flags))
        return errno;
    return REAL(posix_spawn_file_actions_addopen)(actions, fd, opening.path, opening.flags, mode);
}
EXPORT(posix_spawn_file_actions_addopen, guarded_addopen);

static int guarded_truncate(const char *path, off_t size) {
    struct opening opening;
    if (!prepare(&opening, AT_FDCWD, path, O_WRONLY | (size ? 0 : O_TRUNC)))
        return -1;
    if (!changes_content(opening.flags))
        stop_before_loss(path);
    return REAL(truncate)(opening.path, size);
}
EXPORT_64(truncate, guarded_truncate);
