#include "guard/probe.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "guard/libc.h"

enum { LONGEST_NAME = 64 };

static char folder[PATH_MAX], start[PATH_MAX];
static atomic_bool has_begun;
static void (*last_words)(void);
static pid_t speaker; /* a child of vfork must not run its parent's Python */

bool is_guarding(void) {
    return has_begun;
}

const char *probe_folder(void) {
    return folder;
}

const char *starting_folder(void) {
    return start;
}

char *own_path(char out[OWN_PATH], const char *name) {
    stpcpy(stpcpy(stpcpy(out, folder), "/"), name);
    return out;
}

bool own_append(const char *path, const void *bytes, size_t size) {
    int fd = REAL(openat)(AT_FDCWD, path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    bool is_whole = REAL(write)(fd, bytes, size) == (ssize_t)size;
    close(fd);
    return is_whole;
}

_Noreturn void stop_before_loss(const char *path) {
    char own[OWN_PATH];
    own_append(own_path(own, "at-stake"), path, strlen(path) + 1);
    if (last_words && speaker == getpid())
        last_words();
    /* `fit` holds this lock for as long as it lives. */
    int order = REAL(openat)(AT_FDCWD, own_path(own, "order"), O_RDONLY | O_CLOEXEC);
    while (REAL(flock)(order, LOCK_SH) != 0 && errno == EINTR) {
    }
    kill(getpid(), SIGKILL);
    _exit(EXIT_FAILURE);
}

__attribute__((constructor)) static void begin(void) {
    const char *given = getenv(PROBE_VARIABLE);
    if (has_begun || !given || !realpath(given, folder))
        return;
    if (strlen(folder) >= OWN_PATH - LONGEST_NAME)
        return;
    char link[OWN_PATH];
    has_begun = readlink(own_path(link, "start"), start, sizeof start - 1) > 0;
}

/* For Python. Returns whether this process is guarded. `before_stop` runs on the thread that is
 * stopped, and the caller keeps it alive for good. */
static bool join(void (*before_stop)(void)) {
    begin();
    last_words = before_stop;
    speaker = getpid();
    return has_begun;
}
EXPORT(tensorblame_join_guard, join);
