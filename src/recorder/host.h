/* What the operating system says about this process. */
#pragma once

#include "base/descriptor.h"

#include <stdbool.h>
#include <stdint.h>

uint64_t host_time_ns(void);
bool host_thread_is_named(const char *prefix);

/* Resident anonymous memory, which leaves out libraries and the mapped trace. Reads 0 where /proc
 * is missing. The caller serialises access to one gauge, which starts out zeroed. */
struct host_gauge {
    struct descriptor statm;
    uint64_t bytes; /* at the last reading */
};

uint64_t host_gauge_read(struct host_gauge *gauge);
void host_gauge_close(struct host_gauge *gauge);

/* The heap of glibc, jemalloc or tcmalloc; `free` is 0 but for glibc's. This takes malloc's locks
 * and walks its free lists, so call it rarely. */
struct malloc_usage {
    bool known;
    uint64_t in_use, free;
};
struct malloc_usage host_malloc_usage(void);
