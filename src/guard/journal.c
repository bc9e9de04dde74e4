#include "guard/journal.h"

#include <inttypes.h>
#include <string.h>

#include "guard/libc.h"
#include "guard/paths.h"
#include "guard/probe.h"

/* An empty file, named by the FNV-1a hash of a path, marks that path as the probe's. */
static char *mark_of(const char *path, size_t length, char out[OWN_PATH]) {
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (unsigned char)path[i]) * 0x100000001b3;
    char name[32];
    snprintf(name, sizeof name, "files/%" PRIx64, hash);
    return own_path(out, name);
}

bool is_users(const char *path) {
    if (!is_guarded(path))
        return false;
    char mark[OWN_PATH];
    for (size_t length = strlen(path); length > 1; length--)
        if ((!path[length] || path[length] == '/') && really_exists(mark_of(path, length, mark)))
            return false;
    return true;
}

/* An entry is a verb, a path and a detail, each with a zero after it. */
static bool add_entry(const char *verb, const char *path, const char *detail) {
    char entry[strlen(verb) + strlen(path) + strlen(detail) + 3], journal[OWN_PATH];
    stpcpy(stpcpy(stpcpy(entry, verb) + 1, path) + 1, detail);
    return own_append(own_path(journal, "journal"), entry, sizeof entry);
}

bool note_creation(const char *path) {
    char mark[OWN_PATH];
    if (!is_guarded(path) || really_exists(mark_of(path, strlen(path), mark)))
        return true;
    return (is_in_named_cache(path) || add_entry("made", path, "")) && own_append(mark, "", 0);
}

bool note_move(const char *source, const char *target) {
    bool stays = !is_guarded(target) || is_in_named_cache(target);
    return stays || add_entry("moved", source, target);
}

bool note_removal(const char *path, const struct stat *status) {
    char detail[64];
    snprintf(detail, sizeof detail, "%u %ld %ld", status->st_mode, status->st_mtim.tv_sec,
             status->st_mtim.tv_nsec);
    return add_entry("removed", path, detail);
}
