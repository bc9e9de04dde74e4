/* The guard is a library of its own, which `fit` preloads into every process of a probe. It stands
 * between them and libc, and keeps them from changing the user's files.
 *
 * Its code runs on any thread, in signal handlers and after vfork. So it keeps paths on the stack,
 * owns no heap memory, and holds no descriptor between calls. The processes share what they know
 * through the probe's folder.
 *
 * Inside the guard, a function that it exports must be called through REAL or a helper here.
 */
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* Makes `function` what programs get when they call `name`. */
#define EXPORT(name, function)                                                                     \
    extern __typeof__(function) exported_##name __asm__(#name)                                     \
        __attribute__((alias(#function), visibility("default")))

/* The same for a function that has a twin for large files. On 64 bits the two are alike. */
#define EXPORT_64(name, function)                                                                  \
    EXPORT(name, function);                                                                        \
    EXPORT(name##64, function)

/* clang-format off */
#define REAL_FUNCTIONS(X)                                                                          \
    X(openat) X(fopen) X(freopen) X(truncate) X(posix_spawn_file_actions_addopen)                  \
    X(mkostemps) X(mkdtemp) X(mkdirat) X(mkfifoat) X(symlinkat) X(linkat) X(bind)                  \
    X(unlinkat) X(remove) X(renameat) X(fchmodat) X(utimensat)                                     \
    X(read) X(pread) X(write) X(pwrite) X(ftruncate) X(fcntl) X(flock) X(lockf)                    \
    X(execve) X(execvpe) X(fexecve) X(posix_spawn) X(posix_spawnp) X(system) X(popen)
/* clang-format on */

#define REAL_INDEX(name) REAL_##name,
enum real_index { REAL_FUNCTIONS(REAL_INDEX) REAL_COUNT };

void *real_function(enum real_index index);
#define REAL(name) ((__typeof__(&(name)))real_function(REAL_##name))

/* As fstatat, which a glibc before 2.33 does not export. */
int real_status(int at, const char *path, struct stat *status, int flags);
bool really_exists(const char *path);

/* Sets errno, and returns -1. */
int failure(int error);
