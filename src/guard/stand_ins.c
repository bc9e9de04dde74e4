#include "guard/stand_ins.h"

#include <errno.h>
#include <string.h>
#include <sys/sendfile.h>

#include "guard/journal.h"
#include "guard/libc.h"
#include "guard/paths.h"

/* A copy may take half of what is left of the budget. A lock or an index is copied in any case. */
enum { BUDGET = 512 << 20, ALWAYS_COPIED = 64 << 10 };

static const char *const sidecar_endings[] = {"-journal", "-wal", "-shm", ".wal", NULL};

static char *path_for(const struct stat *original, const char *ending, char out[OWN_PATH]) {
    char name[64];
    snprintf(name, sizeof name, "files/%lx-%lx%s", original->st_dev, original->st_ino, ending);
    return own_path(out, name);
}

static bool is_file(int at, const char *path, int at_flags, struct stat *status) {
    return real_status(at, path, status, at_flags) == 0 && S_ISREG(status->st_mode);
}

/* The sidecar's ending, if `path` is one. `owner` then has the status of its database. */
static const char *sidecar_ending(int at, const char *path, struct stat *owner) {
    for (const char *const *ending = sidecar_endings; *ending; ending++) {
        if (ends_with(path, *ending) && strlen(path) < PATH_MAX) {
            char database[strlen(path) + 1];
            *stpncpy(database, path, strlen(path) - strlen(*ending)) = '\0';
            return is_file(at, database, 0, owner) ? *ending : NULL;
        }
    }
    return NULL;
}

const char *diverted_sidecar(int at, const char *path, char out[OWN_PATH]) {
    struct stat owner;
    const char *ending = sidecar_ending(at, path, &owner);
    if (ending && really_exists(path_for(&owner, ".adopted", out)))
        return path_for(&owner, ending, out);
    return path;
}

const char *diverted(int at, const char *path, int at_flags, char out[OWN_PATH]) {
    if (!is_guarding() || !path)
        return path;
    int error = errno;
    struct stat original;
    bool has_other = diverted_sidecar(at, path, out) != path ||
                     (is_file(at, path, at_flags & AT_SYMLINK_NOFOLLOW, &original) &&
                      really_exists(path_for(&original, "", out)));
    errno = error;
    return has_other ? out : path;
}

/* One process at a time makes stand-ins. The size of the lock's file is how much they have copied.
 * Returns a descriptor for `unlock`, or -1. */
static int lock(void) {
    char path[OWN_PATH];
    int fd = REAL(openat)(AT_FDCWD, own_path(path, "copied"), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    while (fd >= 0 && REAL(flock)(fd, LOCK_EX) != 0 && errno == EINTR) {
    }
    return fd;
}

static void unlock(int fd) {
    REAL(flock)(fd, LOCK_UN); /* a fork may share it */
    close(fd);
}

static bool take_from_budget(int locked, off_t size) {
    off_t copied = lseek(locked, 0, SEEK_END);
    return size <= ALWAYS_COPIED ||
           (size <= (BUDGET - copied) / 2 && REAL(ftruncate)(locked, copied + size) == 0);
}

static bool copy_content(const char *source, int to) {
    int from = REAL(openat)(AT_FDCWD, source, O_RDONLY | O_CLOEXEC);
    if (from < 0)
        return false;
    ssize_t sent = 1;
    while (sent > 0 || (sent < 0 && errno == EINTR))
        sent = sendfile(to, from, NULL, BUDGET);
    close(from);
    return sent == 0;
}

/* Under the lock. It appears at once, with the mode and times of `like`. No source: it is empty. */
static bool copy_locked(const char *source, const struct stat *like, const char *target) {
    char part[OWN_PATH];
    REAL(unlinkat)(AT_FDCWD, own_path(part, "copy"), 0);
    mode_t mode = (like->st_mode & ACCESSPERMS) | S_IRUSR | S_IWUSR;
    int fd = REAL(openat)(AT_FDCWD, part, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return false;
    bool is_whole = !source || copy_content(source, fd);
    futimens(fd, (struct timespec[]){like->st_atim, like->st_mtim});
    close(fd);
    return is_whole && REAL(renameat)(AT_FDCWD, part, AT_FDCWD, target) == 0;
}

static bool copy_sidecars_locked(const char *database, const struct stat *owner) {
    char source[strlen(database) + sizeof "-journal"], target[OWN_PATH];
    for (const char *const *ending = sidecar_endings; *ending; ending++) {
        struct stat status;
        stpcpy(stpcpy(source, database), *ending);
        if (is_file(AT_FDCWD, source, 0, &status) &&
            !copy_locked(source, &status, path_for(owner, *ending, target)))
            return false;
    }
    return true;
}

bool adopt_sidecars(const char *path) {
    struct stat owner;
    const char *ending = sidecar_ending(AT_FDCWD, path, &owner);
    if (!ending)
        return true;
    char database[strlen(path) + 1], mark[OWN_PATH];
    *stpncpy(database, path, strlen(path) - strlen(ending)) = '\0';
    if (!is_users(database))
        return true;
    int locked = lock();
    if (locked < 0)
        return false;
    bool is_adopted = really_exists(path_for(&owner, ".adopted", mark)) ||
                      (copy_sidecars_locked(database, &owner) && own_append(mark, "", 0));
    unlock(locked);
    return is_adopted;
}

static enum stand_in make_locked(int locked, const char *path, const struct stat *original,
                                 int flags, const char *target) {
    if (really_exists(target))
        return STAND_IN_MADE;
    bool is_copy = !(flags & O_TRUNC) && !was_too_large(original) &&
                   take_from_budget(locked, original->st_size);
    bool is_log = (flags & O_APPEND) && (flags & O_ACCMODE) == O_WRONLY;
    if (is_copy || is_log || (flags & O_TRUNC))
        return copy_locked(is_copy ? path : NULL, original, target) ? STAND_IN_MADE
                                                                    : STAND_IN_FAILED;
    char mark[OWN_PATH];
    return own_append(path_for(original, ".large", mark), "", 0) ? STAND_IN_TOO_LARGE
                                                                 : STAND_IN_FAILED;
}

enum stand_in make_stand_in(const char *path, const struct stat *original, int flags,
                            char out[OWN_PATH]) {
    int locked = lock();
    if (locked < 0)
        return STAND_IN_FAILED;
    enum stand_in result = make_locked(locked, path, original, flags, path_for(original, "", out));
    unlock(locked);
    return result;
}

bool replace_stand_in(const struct stat *original, const char *source) {
    char target[OWN_PATH];
    struct stat status;
    int locked = is_file(AT_FDCWD, source, 0, &status) ? lock() : -1;
    if (locked < 0)
        return false;
    bool is_replaced = copy_locked(source, &status, path_for(original, "", target));
    unlock(locked);
    return is_replaced;
}

void drop_stand_in(const struct stat *original) {
    char path[OWN_PATH];
    REAL(unlinkat)(AT_FDCWD, path_for(original, "", path), 0);
}

bool was_too_large(const struct stat *original) {
    char mark[OWN_PATH];
    return really_exists(path_for(original, ".large", mark));
}
