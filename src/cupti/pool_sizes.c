#include "cupti/pool_sizes.h"

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

enum { MOST_POOLS = 256 };

/* The lock guards both. A destroyed pool stays, empty, so that a late record cannot revive it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct cupti_pool_size pools[MOST_POOLS];
static size_t pool_count;

static bool matters_less(const struct cupti_pool_size *a, const struct cupti_pool_size *b) {
    return a->bytes != b->bytes ? a->bytes < b->bytes : a->timestamp < b->timestamp;
}

/* The pool's entry, or a zeroed one, which in a full table replaces the smallest pool. */
static struct cupti_pool_size *entry_locked(uint32_t device, uint64_t address) {
    struct cupti_pool_size *spare = pools;
    for (struct cupti_pool_size *pool = pools; pool < pools + pool_count; pool++) {
        if (pool->device == device && pool->address == address)
            return pool;
        if (matters_less(pool, spare))
            spare = pool;
    }
    if (pool_count < MOST_POOLS)
        spare = &pools[pool_count++];
    *spare = (struct cupti_pool_size){0};
    return spare;
}

void cupti_pool_sizes_note(struct cupti_pool_size size) {
    pthread_mutex_lock(&lock);
    struct cupti_pool_size *pool = entry_locked(size.device, size.address);
    if (size.timestamp >= pool->timestamp)
        *pool = size;
    pthread_mutex_unlock(&lock);
}

uint64_t cupti_pool_sizes_total(uint32_t device) {
    uint64_t total = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < pool_count; i++)
        if (pools[i].device == device)
            total += pools[i].bytes;
    pthread_mutex_unlock(&lock);
    return total;
}

void cupti_pool_sizes_clear(void) {
    pthread_mutex_lock(&lock);
    pool_count = 0;
    pthread_mutex_unlock(&lock);
}
