/* Deleting and moving. Where that would take content of the user's, the probe stops. */
#include <errno.h>
#include <sys/syscall.h>

#include "guard/journal.h"
#include "guard/libc.h"
#include "guard/paths.h"
#include "guard/stand_ins.h"

enum { NO_REPLACE = 1, EXCHANGE = 2 }; /* renameat2's flags, which an old glibc lacks */

/* A name in a folder, and what is there. */
struct entry {
    const char *given; /* the caller's path, or `own` for a sidecar */
    bool exists, is_users;
    struct stat status;
    char path[PATH_MAX], own[OWN_PATH];
};

/* Like all that return a bool here: false with errno set. */
static bool look_up(struct entry *entry, int at, const char *path) {
    if (!resolve(at, path, false, entry->path) || !adopt_sidecars(entry->path))
        return false;
    entry->given = diverted_sidecar(at, path, entry->own);
    if (entry->given != path && !resolve(at, entry->own, false, entry->path))
        return false;
    entry->exists = real_status(AT_FDCWD, entry->path, &entry->status, AT_SYMLINK_NOFOLLOW) == 0;
    if (!entry->exists && errno != ENOENT)
        return false;
    entry->is_users = entry->exists && is_users(entry->path);
    return true;
}

/* An empty file is most likely a lock. The kernel itself refuses a folder that is not empty. */
static bool before_losing(const struct entry *entry) {
    mode_t mode = entry->status.st_mode;
    if (!entry->is_users)
        return true;
    if (!S_ISDIR(mode) && entry->status.st_size > 0)
        stop_before_loss(entry->path);
    return !(S_ISDIR(mode) || S_ISREG(mode)) || note_removal(entry->path, &entry->status);
}

static bool before_removing(struct entry *entry, int at, const char *path) {
    entry->given = path;
    if (!is_guarding() || !path)
        return true;
    if (!look_up(entry, at, path) || !before_losing(entry))
        return false;
    if (entry->exists && entry->status.st_nlink == 1)
        drop_stand_in(&entry->status);
    return true;
}

static int guarded_unlinkat(int at, const char *path, int flags) {
    struct entry entry;
    return before_removing(&entry, at, path) ? REAL(unlinkat)(at, entry.given, flags) : -1;
}
EXPORT(unlinkat, guarded_unlinkat);

static int guarded_unlink(const char *path) {
    return guarded_unlinkat(AT_FDCWD, path, 0);
}
EXPORT(unlink, guarded_unlink);

static int guarded_rmdir(const char *path) {
    return guarded_unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}
EXPORT(rmdir, guarded_rmdir);

static int guarded_remove(const char *path) {
    struct entry entry;
    return before_removing(&entry, AT_FDCWD, path) ? REAL(remove)(entry.given) : -1;
}
EXPORT(remove, guarded_remove);

static int real_rename(int from_at, const char *from, int to_at, const char *to, unsigned flags) {
    if (flags)
        return (int)syscall(SYS_renameat2, from_at, from, to_at, to, flags);
    return REAL(renameat)(from_at, from, to_at, to);
}

static bool before_moving(const struct entry *source, const struct entry *target) {
    return before_losing(target) && note_creation(target->path) &&
           (!S_ISDIR(source->status.st_mode) || note_move(source->path, target->path));
}

/* A file is often written under another name first, and then moved over the user's. */
static bool replaces_users_file(const struct entry *source, const struct entry *target,
                                struct stat *original) {
    return S_ISREG(source->status.st_mode) && target->is_users &&
           real_status(AT_FDCWD, target->path, original, 0) == 0 && S_ISREG(original->st_mode);
}

static int rename_in_probe(int from_at, const char *from, int to_at, const char *to,
                           unsigned flags) {
    struct entry source, target;
    if (!look_up(&source, from_at, from) || !look_up(&target, to_at, to))
        return -1;
    if (!source.exists)
        return failure(ENOENT);
    if (target.exists && (flags & NO_REPLACE))
        return failure(EEXIST);
    if (source.is_users)
        stop_before_loss(source.path);
    if (target.is_users && (flags & EXCHANGE))
        stop_before_loss(target.path);
    struct stat original;
    if (replaces_users_file(&source, &target, &original))
        return replace_stand_in(&original, source.path) ? guarded_unlink(source.path) : -1;
    /* Only an empty folder may be marked as the probe's. */
    if (target.is_users && S_ISDIR(target.status.st_mode)) {
        if (!S_ISDIR(source.status.st_mode))
            return failure(EISDIR);
        if (guarded_rmdir(target.path) != 0)
            return -1;
    }
    if (!before_moving(&source, &target))
        return -1;
    return real_rename(from_at, source.given, to_at, target.given, flags);
}

static int guarded_renameat2(int from_at, const char *from, int to_at, const char *to,
                             unsigned flags) {
    bool is_plain = !is_guarding() || !from || !to;
    return (is_plain ? real_rename : rename_in_probe)(from_at, from, to_at, to, flags);
}
EXPORT(renameat2, guarded_renameat2);

static int guarded_renameat(int from_at, const char *from, int to_at, const char *to) {
    return guarded_renameat2(from_at, from, to_at, to, 0);
}
EXPORT(renameat, guarded_renameat);

static int guarded_rename(const char *from, const char *to) {
    return guarded_renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}
EXPORT(rename, guarded_rename);
