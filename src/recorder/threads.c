#include "recorder/threads.h"

#include "base/thread_id.h"
#include "recorder/host.h"

#include <stdatomic.h>

enum { SHORTCUT_BITS = 8 };

/* It has each thread's state, and frees it. */
static pthread_key_t key;

/* Quicker than the key, and than _Thread_local in a loaded library. A thread takes the one that its
 * id hashes to if that is free, and gives it up as it ends. Only the owner uses `thread`. */
static struct shortcut {
    _Atomic pthread_t owner; /* or 0 */
    struct thread *thread;
} shortcuts[1 << SHORTCUT_BITS];

_Atomic(const PyThreadState *) threads_reader_of_inputs;

static struct shortcut *this_shortcut(void) {
    return &shortcuts[hash_index(this_thread_id(), SHORTCUT_BITS)];
}

static void remove_thread(void *thread) {
    atomic_compare_exchange_strong(&this_shortcut()->owner, &(pthread_t){this_thread_id()}, 0);
    free(thread);
}

/* The child's new threads get the ids of those that the fork left behind. */
static void clear_shortcuts_in_child(void) {
    for (size_t i = 0; i < Py_ARRAY_LENGTH(shortcuts); i++)
        shortcuts[i].owner = 0;
}

bool threads_install(void) {
    static bool installed;
    installed = installed || (pthread_atfork(NULL, NULL, clear_shortcuts_in_child) == 0 &&
                              pthread_key_create(&key, remove_thread) == 0);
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

static __attribute__((noinline)) struct thread *find_by_key(struct shortcut *shortcut) {
    struct thread *thread = pthread_getspecific(key);
    thread = thread ? thread : add_thread();
    if (thread && !shortcut->owner &&
        atomic_compare_exchange_strong(&shortcut->owner, &(pthread_t){0}, this_thread_id()))
        shortcut->thread = thread;
    return thread;
}

struct thread *threads_this(void) {
    struct shortcut *shortcut = this_shortcut();
    bool is_own = atomic_load_explicit(&shortcut->owner, memory_order_relaxed) == this_thread_id();
    return __builtin_expect(is_own, 1) ? shortcut->thread : find_by_key(shortcut);
}
