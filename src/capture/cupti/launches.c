#include "capture/cupti/launches.h"

#include "capture/cupti/recent.h"

#include <pthread.h>

/* The lock guards all of these. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool is_open;
/* id: the token; amount: the records awaited, as one runtime call may launch several kernels. A
 * graph's last record cannot be told, so its entry stays until it is forgotten. */
static struct recent waiting;
static struct cupti_launch_counts counts;

void cupti_launches_open(void) {
    pthread_mutex_lock(&lock);
    is_open = true;
    pthread_mutex_unlock(&lock);
}

void cupti_launches_close(void) {
    pthread_mutex_lock(&lock);
    is_open = false;
    counts = (struct cupti_launch_counts){0};
    recent_release(&waiting);
    pthread_mutex_unlock(&lock);
}

/* NVIDIA does not promise correlation ids while no API activity is on, so they may all be 0. */
void cupti_launches_note(uint32_t correlation_id, uint32_t token, bool is_graph) {
    pthread_mutex_lock(&lock);
    counts.launches += is_open && !is_graph;
    struct map_entry *entry =
        is_open && correlation_id ? recent_insert(&waiting, correlation_id) : NULL;
    if (entry) {
        entry->id = token;
        entry->amount++;
    }
    pthread_mutex_unlock(&lock);
}

bool cupti_launches_join(uint32_t correlation_id, bool from_graph, uint32_t *token) {
    pthread_mutex_lock(&lock);
    counts.records += !from_graph;
    struct map_entry *entry = recent_find(&waiting, correlation_id);
    if (entry) {
        *token = entry->id;
        if (!from_graph && --entry->amount == 0)
            recent_remove(&waiting, entry);
    }
    pthread_mutex_unlock(&lock);
    return entry != NULL;
}

struct cupti_launch_counts cupti_launches_counts(void) {
    pthread_mutex_lock(&lock);
    struct cupti_launch_counts copy = counts;
    pthread_mutex_unlock(&lock);
    return copy;
}
