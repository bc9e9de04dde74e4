#include "cupti/buffers.h"

#include "base/map.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    /* So many buffers hold fewer launches than launches.c remembers. */
    REQUESTS_PER_FLUSH = 16,
    MOST_OUT = 256,
};

/* The lock guards all but the atomic. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map lent; /* id: the start during which it was lent */
static uint32_t current_start;
static size_t out, requests;
static bool refusing_is_safe;
static atomic_bool flush_wanted;

void cupti_buffers_restart(bool may_refuse) {
    pthread_mutex_lock(&lock);
    current_start++;
    out = requests = 0;
    refusing_is_safe = may_refuse;
    flush_wanted = false;
    pthread_mutex_unlock(&lock);
}

static uint8_t *lend_locked(void) {
    struct pages pages = {0};
    if (!pages_grow(&pages, CUPTI_BUFFER_BYTES))
        return NULL;
    struct map_entry *entry = map_insert(&lent, (uintptr_t)pages.start);
    /* Without an entry it will pass for another tool's, which is safer than giving none. */
    if (entry) {
        entry->id = current_start;
        out++;
    }
    return pages.start;
}

uint8_t *cupti_buffers_lend(void) {
    pthread_mutex_lock(&lock);
    if (++requests % REQUESTS_PER_FLUSH == 0)
        flush_wanted = true;
    uint8_t *buffer = out >= MOST_OUT && refusing_is_safe ? NULL : lend_locked();
    pthread_mutex_unlock(&lock);
    return buffer;
}

bool cupti_buffers_take_back(const uint8_t *buffer) {
    pthread_mutex_lock(&lock);
    struct map_entry *entry = map_find(&lent, (uintptr_t)buffer);
    if (entry) {
        out -= entry->id == current_start;
        map_remove(&lent, entry);
    }
    pthread_mutex_unlock(&lock);
    return entry != NULL;
}

void cupti_buffers_free(uint8_t *buffer) {
    pages_release(&(struct pages){buffer, CUPTI_BUFFER_BYTES});
}

bool cupti_buffers_want_flush(void) {
    return flush_wanted && atomic_exchange(&flush_wanted, false);
}
