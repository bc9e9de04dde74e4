#include "cupti/pools.h"

#include "base/map.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map pools; /* id: the device; amount: 1 on the host */

void cupti_pools_note(uint64_t pool, struct cupti_location location) {
    pthread_mutex_lock(&lock);
    struct map_entry *entry = pool ? map_insert(&pools, pool) : NULL;
    if (entry) {
        entry->id = (uint32_t)location.device;
        entry->amount = location.on_host;
    }
    pthread_mutex_unlock(&lock);
}

void cupti_pools_forget(uint64_t pool) {
    pthread_mutex_lock(&lock);
    struct map_entry *entry = map_find(&pools, pool);
    if (entry)
        map_remove(&pools, entry);
    pthread_mutex_unlock(&lock);
}

struct cupti_location cupti_pools_locate(uint64_t pool) {
    struct cupti_location location = {.device = -1};
    pthread_mutex_lock(&lock);
    const struct map_entry *entry = map_find(&pools, pool);
    if (entry)
        location = (struct cupti_location){.on_host = entry->amount, .device = (int)entry->id};
    pthread_mutex_unlock(&lock);
    return location;
}

void cupti_pools_clear(void) {
    map_release(&pools);
}
