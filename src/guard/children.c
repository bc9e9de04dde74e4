/* Starting a program. It gets the guard even if it is given an environment of its own. */
#include <dlfcn.h>
#include <stdarg.h>
#include <string.h>

#include "guard/libc.h"
#include "guard/probe.h"

#define PRELOAD "LD_PRELOAD"

static const char *library = ""; /* the loader's string */

__attribute__((constructor)) static void find_library(void) {
    Dl_info info;
    if (dladdr((void *)&library, &info))
        library = info.dli_fname;
}

static const char *value_in(const char *entry, const char *name) {
    size_t length = strlen(name);
    return strncmp(entry, name, length) == 0 && entry[length] == '=' ? entry + length + 1 : NULL;
}

static size_t preload_size(const char *earlier) {
    return strlen(earlier) + strlen(library) + sizeof ":";
}

static void write_preload(char *out, const char *earlier) {
    out = stpcpy(out, earlier);
    if (!strstr(earlier, library))
        stpcpy(stpcpy(out, *earlier ? ":" : ""), library);
}

struct launch {
    enum { EXEC, EXEC_OPEN_FILE, SPAWN } kind;
    bool searches;
    const char *program;
    int descriptor; /* in place of `program`, for an open file */
    char *const *arguments;
    pid_t *pid;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static int launch_as_is(const struct launch *call, char *const environment[]) {
    if (call->kind == EXEC_OPEN_FILE)
        return REAL(fexecve)(call->descriptor, call->arguments, environment);
    if (call->kind == EXEC)
        return (call->searches ? REAL(execvpe) : REAL(execve))(call->program, call->arguments,
                                                               environment);
    return (call->searches ? REAL(posix_spawnp) : REAL(posix_spawn))(
        call->pid, call->program, call->actions, call->attributes, call->arguments, environment);
}

static int launch(const struct launch *call, char *const given[]) {
    if (!is_guarding())
        return launch_as_is(call, given);
    size_t count = 0, kept = 0;
    while (given && given[count])
        count++;
    char *environment[count + 3];
    const char *earlier = "";
    bool has_probe = false;
    for (size_t i = 0; i < count; i++) {
        const char *value = value_in(given[i], PRELOAD);
        has_probe |= value_in(given[i], PROBE_VARIABLE) != NULL;
        if (value)
            earlier = value;
        else
            environment[kept++] = given[i];
    }
    char preload[sizeof PRELOAD + preload_size(earlier)], probe[sizeof PROBE_VARIABLE + OWN_PATH];
    write_preload(stpcpy(preload, PRELOAD "="), earlier);
    stpcpy(stpcpy(probe, PROBE_VARIABLE "="), probe_folder());
    environment[kept++] = preload;
    environment[kept++] = has_probe ? NULL : probe;
    environment[kept] = NULL;
    return launch_as_is(call, environment);
}

static int guarded_execve(const char *program, char *const arguments[], char *const given[]) {
    return launch(&(struct launch){.program = program, .arguments = arguments}, given);
}
EXPORT(execve, guarded_execve);

static int guarded_execv(const char *program, char *const arguments[]) {
    return guarded_execve(program, arguments, environ);
}
EXPORT(execv, guarded_execv);

static int guarded_execvpe(const char *program, char *const arguments[], char *const given[]) {
    struct launch call = {.searches = true, .program = program, .arguments = arguments};
    return launch(&call, given);
}
EXPORT(execvpe, guarded_execvpe);

static int guarded_execvp(const char *program, char *const arguments[]) {
    return guarded_execvpe(program, arguments, environ);
}
EXPORT(execvp, guarded_execvp);

static int guarded_fexecve(int descriptor, char *const arguments[], char *const given[]) {
    struct launch call = {.kind = EXEC_OPEN_FILE, .descriptor = descriptor, .arguments = arguments};
    return launch(&call, given);
}
EXPORT(fexecve, guarded_fexecve);

/* The arguments are `first` and those of `rest` up to a NULL, which an environment may follow. */
static int launch_listed(struct launch call, const char *first, va_list rest,
                         bool has_environment) {
    size_t count = 0;
    va_list counted;
    va_copy(counted, rest);
    for (const char *word = first; word; word = va_arg(counted, char *))
        count++;
    va_end(counted);
    char *arguments[count + 1];
    arguments[0] = (char *)first;
    for (size_t i = 1; i <= count; i++)
        arguments[i] = va_arg(rest, char *);
    call.arguments = arguments;
    return launch(&call, has_environment ? va_arg(rest, char **) : environ);
}

#define EXPORT_LISTED(name, does_search, has_environment)                                          \
    static int guarded_##name(const char *program, const char *first, ...) {                       \
        va_list rest;                                                                              \
        va_start(rest, first);                                                                     \
        struct launch call = {.searches = (does_search), .program = program};                      \
        int result = launch_listed(call, first, rest, has_environment);                            \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }                                                                                              \
    EXPORT(name, guarded_##name)

EXPORT_LISTED(execl, false, false);
EXPORT_LISTED(execlp, true, false);
EXPORT_LISTED(execle, false, true);

static int guarded_spawn(pid_t *pid, const char *program, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const arguments[],
                         char *const given[]) {
    struct launch call = {SPAWN, false, program, -1, arguments, pid, actions, attributes};
    return launch(&call, given);
}
EXPORT(posix_spawn, guarded_spawn);

static int guarded_spawnp(pid_t *pid, const char *program,
                          const posix_spawn_file_actions_t *actions,
                          const posix_spawnattr_t *attributes, char *const arguments[],
                          char *const given[]) {
    struct launch call = {SPAWN, true, program, -1, arguments, pid, actions, attributes};
    return launch(&call, given);
}
EXPORT(posix_spawnp, guarded_spawnp);

/* libc starts a shell with the process's own environment, which the script may have changed. */
static bool mend_environment(void) {
    if (!is_guarding())
        return true;
    const char *earlier = getenv(PRELOAD);
    earlier = earlier ? earlier : "";
    char preload[preload_size(earlier)];
    write_preload(preload, earlier);
    return (strcmp(preload, earlier) == 0 || setenv(PRELOAD, preload, true) == 0) &&
           setenv(PROBE_VARIABLE, probe_folder(), false) == 0;
}

static int guarded_system(const char *command) {
    return mend_environment() ? REAL(system)(command) : -1;
}
EXPORT(system, guarded_system);

static FILE *guarded_popen(const char *command, const char *mode) {
    return mend_environment() ? REAL(popen)(command, mode) : NULL;
}
EXPORT(popen, guarded_popen);
