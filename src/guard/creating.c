/* Making a name other than by opening it. The journal lists it, for removal afterwards. */
#include <errno.h>
#include <stddef.h>
#include <string.h>
#include <sys/un.h>

#include "guard/journal.h"
#include "guard/libc.h"
#include "guard/paths.h"
#include "guard/probe.h"

/* False with errno set. */
static bool before_making(int at, const char *path) {
    char resolved[PATH_MAX];
    if (!is_guarding() || !path)
        return true;
    if (!resolve(at, path, false, resolved))
        return false;
    return really_exists(resolved) || errno != ENOENT || note_creation(resolved);
}

/* For a name that libc picks. */
static void after_making(const char *path) {
    char resolved[PATH_MAX];
    if (is_guarding() && resolve(AT_FDCWD, path, false, resolved))
        note_creation(resolved);
}

static int guarded_mkdirat(int at, const char *path, mode_t mode) {
    return before_making(at, path) ? REAL(mkdirat)(at, path, mode) : -1;
}
EXPORT(mkdirat, guarded_mkdirat);

static int guarded_mkdir(const char *path, mode_t mode) {
    return guarded_mkdirat(AT_FDCWD, path, mode);
}
EXPORT(mkdir, guarded_mkdir);

static int guarded_mkfifoat(int at, const char *path, mode_t mode) {
    return before_making(at, path) ? REAL(mkfifoat)(at, path, mode) : -1;
}
EXPORT(mkfifoat, guarded_mkfifoat);

static int guarded_mkfifo(const char *path, mode_t mode) {
    return guarded_mkfifoat(AT_FDCWD, path, mode);
}
EXPORT(mkfifo, guarded_mkfifo);

static int guarded_symlinkat(const char *content, int at, const char *path) {
    return before_making(at, path) ? REAL(symlinkat)(content, at, path) : -1;
}
EXPORT(symlinkat, guarded_symlinkat);

static int guarded_symlink(const char *content, const char *path) {
    return guarded_symlinkat(content, AT_FDCWD, path);
}
EXPORT(symlink, guarded_symlink);

static int guarded_linkat(int old_at, const char *old, int at, const char *path, int flags) {
    return before_making(at, path) ? REAL(linkat)(old_at, old, at, path, flags) : -1;
}
EXPORT(linkat, guarded_linkat);

static int guarded_link(const char *old, const char *path) {
    return guarded_linkat(AT_FDCWD, old, AT_FDCWD, path, 0);
}
EXPORT(link, guarded_link);

static int guarded_bind(int fd, const struct sockaddr *address, socklen_t size) {
    size_t start = offsetof(struct sockaddr_un, sun_path);
    char path[sizeof(struct sockaddr_un)] = "";
    if (address && size > start && size <= sizeof path && address->sa_family == AF_UNIX)
        memcpy(path, (const char *)address + start, size - start);
    return !*path || before_making(AT_FDCWD, path) ? REAL(bind)(fd, address, size) : -1;
}
EXPORT(bind, guarded_bind);

static int guarded_mkostemps(char *pattern, int ending, int flags) {
    int fd = REAL(mkostemps)(pattern, ending, flags);
    if (fd >= 0)
        after_making(pattern);
    return fd;
}
EXPORT_64(mkostemps, guarded_mkostemps);

static int guarded_mkostemp(char *pattern, int flags) {
    return guarded_mkostemps(pattern, 0, flags);
}
EXPORT_64(mkostemp, guarded_mkostemp);

static int guarded_mkstemps(char *pattern, int ending) {
    return guarded_mkostemps(pattern, ending, 0);
}
EXPORT_64(mkstemps, guarded_mkstemps);

static int guarded_mkstemp(char *pattern) {
    return guarded_mkostemps(pattern, 0, 0);
}
EXPORT_64(mkstemp, guarded_mkstemp);

static char *guarded_mkdtemp(char *pattern) {
    char *path = REAL(mkdtemp)(pattern);
    if (path)
        after_making(path);
    return path;
}
EXPORT(mkdtemp, guarded_mkdtemp);
