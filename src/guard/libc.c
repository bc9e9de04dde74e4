#include "guard/libc.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <sys/syscall.h>

#define REAL_NAME(name) #name,
static const char *const names[] = {REAL_FUNCTIONS(REAL_NAME)};
static void *_Atomic functions[REAL_COUNT];

void *real_function(enum real_index index) {
    void *function = atomic_load_explicit(&functions[index], memory_order_relaxed);
    if (!function) { /* another library's constructor runs before ours */
        function = dlsym(RTLD_NEXT, names[index]);
        atomic_store_explicit(&functions[index], function, memory_order_relaxed);
    }
    return function;
}

/* Later, dlsym could wait for the loader's lock. */
__attribute__((constructor)) static void find_all(void) {
    for (int index = 0; index < REAL_COUNT; index++)
        real_function(index);
}

int real_status(int at, const char *path, struct stat *status, int flags) {
    return (int)syscall(SYS_newfstatat, at, path, status, flags);
}

bool really_exists(const char *path) {
    struct stat status;
    return real_status(AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

int failure(int error) {
    errno = error;
    return -1;
}
