#include "pause/operations.h"

#include "base/map.h"

/* A table is quicker than _Thread_local in a loaded library. A thread has the first place from its
 * hash on that was free when it came. Places are only ever taken over, so no search meets a gap. */
enum { PLACE_BITS = 14, PLACES = 1 << PLACE_BITS };
static struct operation places[PLACES];

#define LOAD(field) atomic_load_explicit(&(field), memory_order_relaxed)

static struct operation *find(unsigned long thread) {
    size_t home = hash_index(thread, PLACE_BITS);
    for (size_t i = 0; i < PLACES; i++) {
        struct operation *place = &places[(home + i) % PLACES];
        if (LOAD(place->thread) == thread)
            return place;
        if (LOAD(place->thread) == 0)
            break;
    }
    return NULL;
}

/* Needs the GIL. A place is free while its thread is in no operation. */
static __attribute__((noinline)) struct operation *take_place(unsigned long thread) {
    size_t home = hash_index(thread, PLACE_BITS);
    for (size_t i = 0; i < PLACES; i++) {
        struct operation *place = &places[(home + i) % PLACES];
        if (place->level == 0) {
            place->thread = thread;
            return place;
        }
    }
    return NULL;
}

static int level_of(const PyThreadState *thread) {
    return thread->gilstate_counter + 1;
}

struct operation *operations_begin(const PyThreadState *thread) {
    struct operation *operation = find(thread->thread_id);
    operation = operation ? operation : take_place(thread->thread_id);
    if (!operation || LOAD(operation->level))
        return NULL;
    atomic_store_explicit(&operation->level, level_of(thread), memory_order_release);
    return operation;
}

bool operations_end(const PyThreadState *thread) {
    struct operation *operation = find(thread->thread_id);
    int level = operation ? atomic_load_explicit(&operation->level, memory_order_acquire) : 0;
    /* A place that was free may have just been taken over. */
    if (level == 0 || LOAD(operation->thread) != thread->thread_id)
        return true;
    if (level_of(thread) > level)
        return false;
    atomic_store_explicit(&operation->level, 0, memory_order_release);
    return true;
}

bool operations_has(unsigned long thread) {
    const struct operation *operation = find(thread);
    return operation && operation->level && !operation->is_held;
}

void operations_forget(void) {
    for (size_t i = 0; i < PLACES; i++)
        if (places[i].level) { /* or the whole table would be copied in each worker */
            places[i].level = 0;
            places[i].is_held = false;
        }
}
