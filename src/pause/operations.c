#include "pause/operations.h"

#include "base/map.h"
#include "base/thread_id.h"

/* A table is quicker than _Thread_local in a loaded library. A thread has the first place from its
 * hash on that was free when it came. Places are only ever taken over, so no search meets a gap. */
enum { PLACE_BITS = 14, PLACES = 1 << PLACE_BITS };
static struct operation places[PLACES];

#define LOAD(field) atomic_load_explicit(&(field), memory_order_relaxed)

static __attribute__((noinline)) struct operation *search(unsigned long thread) {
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

static inline struct operation *find(unsigned long thread) {
    struct operation *home = &places[hash_index(thread, PLACE_BITS)];
    return __builtin_expect(LOAD(home->thread) == thread, 1) ? home : search(thread);
}

/* Needs the GIL. A place is free while its thread is in no operation. */
static __attribute__((noinline, cold)) struct operation *take_place(unsigned long thread) {
    static uint64_t taken;
    size_t home = hash_index(thread, PLACE_BITS);
    for (size_t i = 0; i < PLACES; i++) {
        struct operation *place = &places[(home + i) % PLACES];
        if (place->level == 0) {
            place->thread = thread;
            place->serial = ++taken << 40; /* unlike any that the thread had in another place */
            return place;
        }
    }
    return NULL;
}

static int level_of(const PyThreadState *python) {
    return python->gilstate_counter + 1;
}

struct operation *operations_begin(const PyThreadState *python) {
    struct operation *operation = find(this_thread_id());
    operation = operation ? operation : take_place(this_thread_id());
    if (!operation || LOAD(operation->level))
        return NULL;
    atomic_store_explicit(&operation->level, level_of(python), memory_order_release);
    return operation;
}

/* 0 if the calling thread is in no operation. A place that was free may have just been taken. */
static int own_level(struct operation *operation) {
    int level = atomic_load_explicit(&operation->level, memory_order_acquire);
    return LOAD(operation->thread) == this_thread_id() ? level : 0;
}

bool operations_end(const PyThreadState *python) {
    struct operation *operation = find(this_thread_id());
    if (!operation)
        return true;
    atomic_store_explicit(&operation->serial, LOAD(operation->serial) + 1, memory_order_relaxed);
    int level = own_level(operation);
    if (level == 0)
        return true;
    if (level_of(python) > level)
        return false;
    atomic_store_explicit(&operation->level, 0, memory_order_release);
    return true;
}

struct whereabouts operations_whereabouts(void) {
    struct operation *operation = find(this_thread_id());
    struct whereabouts now = {.python = PyGILState_GetThisThreadState()};
    if (operation && now.python) {
        now.operation = LOAD(operation->serial);
        now.is_inside = own_level(operation) == level_of(now.python);
    }
    return now;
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
