#include "cupti/streams.h"

#include "base/map.h"
#include "cupti/abi.h"

#include <pthread.h>
#include <stdatomic.h>

/* Both maps give, as `amount`, the stream that began the capture. The lock guards them. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map streams, events;
/* Spares every launch the lock while nothing is captured. */
static atomic_bool any_capture;

uint64_t cupti_stream_key(uint64_t handle, bool null_is_per_thread) {
    bool per_thread = handle == ABI_CU_STREAM_PER_THREAD || (!handle && null_is_per_thread);
    return per_thread ? (uint64_t)pthread_self() : handle;
}

/* 0 if the key is in no capture. */
static uint64_t origin_locked(const struct map *map, uint64_t key) {
    const struct map_entry *entry = map_find(map, key);
    return entry ? entry->amount : 0;
}

static void set_origin_locked(struct map *map, uint64_t key, uint64_t origin) {
    struct map_entry *entry = key && origin ? map_insert(map, key) : map_find(map, key);
    if (entry && origin)
        entry->amount = origin;
    else if (entry)
        map_remove(map, entry);
    any_capture = streams.used != 0;
}

static void forget_capture_locked(struct map *map, uint64_t origin) {
    /* A removal can move an entry that has not been seen into this slot. */
    for (size_t i = 0; i < map->slots.count; i++)
        while (map->slots.at[i].key && map->slots.at[i].amount == origin)
            set_origin_locked(map, map->slots.at[i].key, 0);
}

bool cupti_streams_any_capture(void) {
    return any_capture;
}

bool cupti_streams_capturing(uint64_t stream) {
    if (!any_capture)
        return false;
    pthread_mutex_lock(&lock);
    bool capturing = origin_locked(&streams, stream) != 0;
    pthread_mutex_unlock(&lock);
    return capturing;
}

void cupti_streams_begin_capture(uint64_t stream) {
    pthread_mutex_lock(&lock);
    set_origin_locked(&streams, stream, stream);
    pthread_mutex_unlock(&lock);
}

void cupti_streams_end_capture(uint64_t stream) {
    pthread_mutex_lock(&lock);
    forget_capture_locked(&streams, stream);
    forget_capture_locked(&events, stream);
    pthread_mutex_unlock(&lock);
}

void cupti_streams_destroy(uint64_t stream) {
    if (!any_capture)
        return;
    cupti_streams_end_capture(stream);
    pthread_mutex_lock(&lock);
    set_origin_locked(&streams, stream, 0);
    pthread_mutex_unlock(&lock);
}

void cupti_streams_record_event(uint64_t event, uint64_t stream) {
    if (!any_capture)
        return;
    pthread_mutex_lock(&lock);
    set_origin_locked(&events, event, origin_locked(&streams, stream));
    pthread_mutex_unlock(&lock);
}

void cupti_streams_wait_for_event(uint64_t stream, uint64_t event) {
    if (!any_capture)
        return;
    pthread_mutex_lock(&lock);
    uint64_t origin = origin_locked(&events, event);
    if (origin)
        set_origin_locked(&streams, stream, origin);
    pthread_mutex_unlock(&lock);
}

void cupti_streams_clear(void) {
    map_release(&streams);
    map_release(&events);
    any_capture = false;
}
