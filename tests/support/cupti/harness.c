/* A sink for src/cupti that only keeps what it hears, for cupti_harness.py. */
#include "cupti/cupti.h"
#include "cupti/launches.h"
#include "cupti/library.h"
#include "cupti/records.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum { MOST_EVENTS = 1 << 15 };

/* The fields follow Event in cupti_harness.py. */
struct event {
    char what[16], name[64];
    uint64_t key, bytes, start_ns, end_ns;
    int kind, device;
    uint32_t token, stream;
};

/* Only the first events are kept. Read them while no CUDA call is being made. */
struct event harness_events[MOST_EVENTS];
static atomic_size_t event_count;
static _Atomic uint32_t launch_count;

static void keep(struct event event, const char *name) {
    size_t index = event_count++;
    if (index >= MOST_EVENTS)
        return;
    (void)snprintf(event.name, sizeof event.name, "%s", name);
    harness_events[index] = event;
}

static void allocated(enum driver_memory kind, int device, uint64_t key, uint64_t bytes) {
    keep((struct event){"allocated", .kind = kind, .device = device, .key = key, .bytes = bytes},
         "");
}

static void freed(enum driver_memory kind, uint64_t key) {
    keep((struct event){"freed", .kind = kind, .key = key}, "");
}

static uint32_t launched(int device, const char *name) {
    uint32_t token = launch_count++;
    keep((struct event){"launched", .device = device, .token = token}, name);
    return token;
}

static void kernel_ran(uint32_t token, const char *name, int device, uint32_t stream,
                       uint64_t start_ns, uint64_t end_ns) {
    keep((struct event){"ran", .token = token, .device = device, .stream = stream,
                        .start_ns = start_ns, .end_ns = end_ns},
         name);
}

static void unmapped(uint64_t address, uint64_t bytes) {
    (void)address, (void)bytes;
}

_Atomic uint64_t harness_steps; /* for a test to set */

static uint64_t steps(void) {
    return harness_steps;
}

const struct driver_sink harness_sink = {allocated, freed, unmapped, launched, kernel_ran, steps};

size_t harness_take_event_count(void) {
    size_t count = atomic_exchange(&event_count, 0);
    return count < MOST_EVENTS ? count : MOST_EVENTS;
}

uint32_t harness_launch_count(void) {
    return launch_count;
}

/* Walks a buffer with a library that has no driver, and so cannot be started. False if it has no
 * clock. A launch with that correlation id and token is known. */
bool harness_read_buffer(void *library, uint8_t *buffer, size_t valid_bytes,
                         uint32_t correlation_id, uint32_t token, struct cupti_totals *totals) {
    struct cupti_reader reader = {.sink = harness_sink, .kernels = true};
    if (cupti_library_bind(library) || !cupti_library.has_activity ||
        !cupti_clock_measure(&reader.started))
        return false;
    cupti_launches_open();
    cupti_launches_note((struct cupti_launch){.correlation_id = correlation_id, .token = token});
    *totals = cupti_records_read(&reader, buffer, valid_bytes);
    cupti_launches_close();
    return true;
}

/* A clock for cuptiActivityRegisterTimestampCallback, like torch.profiler's. */
uint64_t harness_cycle_counter(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 3 * ((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, cupti_abandon_in_child);
}
