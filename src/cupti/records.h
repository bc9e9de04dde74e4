/* What each activity record means. */
#pragma once

#include "cupti/clock.h"
#include "cupti/cupti.h"

#include <stddef.h>

struct cupti_reader {
    struct driver_sink sink;
    struct cupti_clock started;
    bool kernels; /* another tool may have left kernel records on */
};

/* Any thread, with no lock held. Returns what the buffer adds to the totals, mismatches apart. */
struct cupti_totals cupti_records_read(const struct cupti_reader *reader, uint8_t *buffer,
                                       size_t valid_bytes);
