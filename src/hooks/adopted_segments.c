#include "recorder/recorder.h"

#include "hooks/adopted_segments.h"

#include <pthread.h>
#include <stdatomic.h>

struct segment {
    uint64_t start, end;
    int device;
};

/* The lock guards the segments, and changes to the lumps. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ARRAY(struct segment) segments;
static _Atomic uint64_t tensor_lumps[DEVICES_PER_POOL];

static void adopt_locked(struct segment segment) {
    if (segment.start < segment.end && ARRAY_PUSH(segments, segment))
        recorder_adopt(POOL_SEGMENTS, segment.device, segment.start, segment.end - segment.start);
}

static struct segment take_locked(size_t index) {
    struct segment taken = segments.at[index];
    segments.at[index] = segments.at[--segments.count];
    return taken;
}

void adopted_add_segment(int device, uint64_t address, uint64_t bytes) {
    pthread_mutex_lock(&lock);
    adopt_locked((struct segment){address, address + bytes, device});
    pthread_mutex_unlock(&lock);
}

/* A plain search will do, since giving memory back is slow in the driver. */
void adopted_range_unmapped(uint64_t address, uint64_t bytes) {
    pthread_mutex_lock(&lock);
    for (size_t i = segments.count; i-- > 0;) {
        if (segments.at[i].end <= address || segments.at[i].start >= address + bytes)
            continue;
        struct segment cut = take_locked(i);
        recorder_freed(POOL_DRIVER, cut.start);
        adopt_locked((struct segment){cut.start, address, cut.device});
        adopt_locked((struct segment){address + bytes, cut.end, cut.device});
    }
    pthread_mutex_unlock(&lock);
}

void adopted_segment_freed(uint64_t address) {
    pthread_mutex_lock(&lock);
    for (size_t i = segments.count; i-- > 0;)
        if (segments.at[i].start == address)
            take_locked(i);
    pthread_mutex_unlock(&lock);
}

static void set_lump_locked(enum pool pool, uint8_t device, uint64_t bytes) {
    uint64_t key = device + 1U; /* no block has so low an address */
    recorder_freed(pool == POOL_SEGMENTS ? POOL_DRIVER : pool, key);
    if (bytes)
        recorder_adopt(pool, device, key, bytes);
    if (pool == POOL_CUDA_TENSORS)
        tensor_lumps[device] = bytes;
}

void adopted_set_lump(enum pool pool, int device, uint64_t bytes) {
    pthread_mutex_lock(&lock);
    set_lump_locked(pool, (uint8_t)device, bytes);
    pthread_mutex_unlock(&lock);
}

void adopted_tensor_freed(int device, uint64_t address, uint64_t bytes) {
    _Atomic uint64_t *lump = &tensor_lumps[(uint8_t)device];
    if (!atomic_load_explicit(lump, memory_order_relaxed) || recorder_find_tensor(address).size)
        return;
    pthread_mutex_lock(&lock);
    set_lump_locked(POOL_CUDA_TENSORS, (uint8_t)device, *lump > bytes ? *lump - bytes : 0);
    pthread_mutex_unlock(&lock);
}

void adopted_forget(void) {
    pthread_mutex_lock(&lock);
    ARRAY_RELEASE(segments);
    for (size_t device = 0; device < DEVICES_PER_POOL; device++)
        tensor_lumps[device] = 0;
    pthread_mutex_unlock(&lock);
}

static void take_lock(void) {
    pthread_mutex_lock(&lock);
}

static void drop_lock(void) {
    pthread_mutex_unlock(&lock);
}

/* A forked child may free a tensor that it inherited. */
static __attribute__((constructor)) void watch_forks(void) {
    pthread_atfork(take_lock, drop_lock, drop_lock);
}
