#include "capture/threads.h"

#include "capture/host.h"

#include <pthread.h>

/* A key is quicker than _Thread_local in a loaded library, and frees the state. */
static pthread_key_t key;

bool threads_install(void) {
    static bool installed;
    installed = installed || pthread_key_create(&key, free) == 0;
    return installed;
}

static __attribute__((noinline, cold)) struct thread *add_thread(void) {
    struct thread *thread = calloc(1, sizeof *thread);
    if (!thread || pthread_setspecific(key, thread) != 0) {
        free(thread);
        return NULL;
    }
    thread->role = host_thread_is_named("pt_autograd") ? ROLE_AUTOGRAD : ROLE_OTHER;
    return thread;
}

struct thread *threads_this(void) {
    struct thread *thread = pthread_getspecific(key);
    return thread ? thread : add_thread();
}
