#include "guard/paths.h"

#include <errno.h>
#include <string.h>

#include "guard/libc.h"
#include "guard/probe.h"

enum { MOST_LINKS = 40 };

static const char *const system_folders[] = {"/dev", "/proc", "/sys", NULL};
static const char *const cache_parts[] = {"/.cache/",      "/.ccache/",       "/.nv/", "/.triton/",
                                          "/__pycache__/", "/torchinductor_", NULL};
/* In a named cache, these are the work of a build or a download. */
static const char *const cache_endings[] = {".o",          ".so",   ".ninja",      ".ninja_log",
                                            ".ninja_deps", ".lock", ".incomplete", NULL};
static const struct named_cache {
    const char *variable, *parts[5];
} named_caches[] = {
    {"HF_HOME", {"/hub", "/datasets", "/modules", "/xet"}},
    {"TORCH_HOME", {"/hub"}},
    {"XDG_CACHE_HOME", {"/huggingface", "/torch", "/torch_extensions"}},
    {"HF_HUB_CACHE", {""}},
    {"HF_DATASETS_CACHE", {""}},
    {"TORCH_EXTENSIONS_DIR", {""}},
    {"TORCHINDUCTOR_CACHE_DIR", {""}},
    {"TRITON_CACHE_DIR", {""}},
    {"CUDA_CACHE_PATH", {""}},
    {"CCACHE_DIR", {""}},
    {NULL, {NULL}},
};

static bool refuse(int error) {
    errno = error;
    return false;
}

static bool fits(int length) {
    return length < PATH_MAX || refuse(ENAMETOOLONG);
}

/* All but the last part. It spoils `path`. */
static bool resolve_folder(char *path, char out[PATH_MAX]) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        path[--length] = '\0';
    char *name = strrchr(path, '/') + 1;
    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return realpath(path, out) != NULL;
    name[-1] = '\0';
    out[0] = '\0';
    if (*path && !realpath(path, out))
        return false;
    size_t used = strcmp(out, "/") == 0 ? 0 : strlen(out);
    return fits((int)used + snprintf(out + used, PATH_MAX - used, "/%s", name));
}

char *link_to(int fd, char out[LINK_SIZE]) {
    snprintf(out, LINK_SIZE, "/proc/self/fd/%d", fd);
    return out;
}

static bool join_to(int at, const char *path, char out[PATH_MAX]) {
    if (path[0] == '/')
        return fits(snprintf(out, PATH_MAX, "%s", path));
    char link[LINK_SIZE];
    return fits(snprintf(out, PATH_MAX, "%s/%s", at == AT_FDCWD ? "." : link_to(at, link), path));
}

bool resolve(int at, const char *path, bool follows, char out[PATH_MAX]) {
    char next[PATH_MAX];
    if (!*path)
        return refuse(ENOENT);
    if (!join_to(at, path, next))
        return false;
    for (int links = 0; links < MOST_LINKS; links++) {
        if (!resolve_folder(next, out))
            return false;
        ssize_t length = follows ? readlink(out, next, PATH_MAX - 1) : -1;
        if (length < 0)
            return true;
        next[length] = '\0';
        if (next[0] != '/') {
            size_t folder = strrchr(out, '/') + 1 - out;
            if (!fits((int)(folder + length)))
                return false;
            memmove(next + folder, next, length + 1);
            memcpy(next, out, folder);
        }
    }
    return refuse(ELOOP);
}

bool ends_with(const char *text, const char *end) {
    size_t length = strlen(text), tail = strlen(end);
    return length >= tail && strcmp(text + length - tail, end) == 0;
}

/* What follows `folder` in `path`, or NULL if that lies elsewhere. */
static const char *below(const char *folder, const char *path) {
    size_t length = strlen(folder);
    bool is_inside = strncmp(path, folder, length) == 0 && (!path[length] || path[length] == '/');
    return is_inside ? path + length : NULL;
}

bool is_in_named_cache(const char *path) {
    char folder[PATH_MAX];
    for (const struct named_cache *cache = named_caches; cache->variable; cache++) {
        const char *value = getenv(cache->variable);
        const char *rest =
            value && resolve(AT_FDCWD, value, true, folder) ? below(folder, path) : NULL;
        for (const char *const *part = cache->parts; rest && *part; part++)
            if (below(*part, rest))
                return true;
    }
    return false;
}

static bool is_in_cache(const char *path) {
    /* The folder in which the script starts is no cache, wherever it lies. */
    const char *rest = below(starting_folder(), path);
    char closed[PATH_MAX + 1];
    stpcpy(stpcpy(closed, rest ? rest : path), "/");
    for (const char *const *part = cache_parts; *part; part++)
        if (strstr(closed, *part))
            return true;
    return false;
}

bool is_guarded(const char *path) {
    if (below(probe_folder(), path))
        return false;
    for (const char *const *folder = system_folders; *folder; folder++)
        if (below(*folder, path) && !below(starting_folder(), path))
            return false;
    for (const char *const *ending = cache_endings; *ending; ending++)
        if (ends_with(path, *ending) && is_in_named_cache(path))
            return false;
    return !is_in_cache(path);
}
