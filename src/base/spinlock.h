/* A lock for very short sections. Letting go is a plain store, where a mutex needs a second atomic
 * operation. A zeroed lock is free. */
#pragma once

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <time.h>

typedef atomic_bool spinlock;

/* The holder may have been preempted, or be writing a checkpoint, so waiters soon sleep. */
static __attribute__((noinline, unused)) void spinlock_wait(const spinlock *lock) {
    enum { SPINS = 200, YIELDS = 20, NAP_NS = 50 * 1000 };
    for (unsigned tries = 0; atomic_load_explicit(lock, memory_order_relaxed); tries++)
        if (tries >= SPINS + YIELDS)
            nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
        else if (tries >= SPINS)
            sched_yield();
}

static inline void spinlock_take(spinlock *lock) {
    while (atomic_exchange_explicit(lock, true, memory_order_acquire))
        spinlock_wait(lock);
}

static inline void spinlock_release(spinlock *lock) {
    atomic_store_explicit(lock, false, memory_order_release);
}
