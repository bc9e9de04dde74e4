/* Counts what CUPTI reports, with none of the product's interpretation, for experiments.py.
 * It is built into the harness of tests/support/cupti, and used only while that is stopped. */
#include "cupti/library.h"

#include <stdlib.h>
#include <string.h>

enum { ID_LIMIT = 2048, MOST_RECORDS = 4096, COPIED_BYTES = 160, BUFFER_BYTES = 1024 * 1024 };

_Atomic uint64_t probe_calls[ID_LIMIT], probe_calls_without_id[ID_LIMIT];

/* The start of each record. Read them after a flush. */
uint8_t probe_records[MOST_RECORDS][COPIED_BYTES];
uint64_t probe_record_bytes[MOST_RECORDS];
atomic_uint probe_record_count;

static void count_call(void *userdata, int domain, uint32_t id, const void *data) {
    (void)userdata, (void)domain;
    const struct abi_callback *call = data;
    if (call->site == ABI_CUPTI_API_ENTER || id >= ID_LIMIT)
        return;
    probe_calls[id]++;
    probe_calls_without_id[id] += call->correlation_id == 0;
}

static void lend(uint8_t **buffer, size_t *bytes, size_t *most_records) {
    *buffer = malloc(BUFFER_BYTES);
    *bytes = BUFFER_BYTES;
    *most_records = 0;
}

static void keep(const uint8_t *record, const uint8_t *end) {
    unsigned index = probe_record_count++;
    if (index >= MOST_RECORDS)
        return;
    size_t bytes = (size_t)(end - record);
    probe_record_bytes[index] = bytes;
    memcpy(probe_records[index], record, bytes < COPIED_BYTES ? bytes : COPIED_BYTES);
}

static void copy_records(void *context, uint32_t stream, uint8_t *buffer, size_t bytes,
                         size_t valid_bytes) {
    (void)context, (void)stream, (void)bytes;
    void *record = NULL, *previous = NULL;
    while (cupti_library.get_next_record(buffer, valid_bytes, &record) == ABI_CUPTI_SUCCESS) {
        if (previous)
            keep(previous, record);
        previous = record;
    }
    if (previous)
        keep(previous, buffer + valid_bytes);
    free(buffer);
}

/* Enables every driver callback, and no activity kind. Returns a CUPTI result, or -1. */
int probe_start(int cuda_major) {
    void *subscriber = NULL;
    if (cupti_library_load(cuda_major) || !cupti_library.has_activity)
        return -1;
    int result = cupti_library.subscribe(&subscriber, count_call, NULL);
    if (result != ABI_CUPTI_SUCCESS)
        return result;
    for (uint32_t id = 1; id < ID_LIMIT; id++)
        cupti_library.enable_callback(1, subscriber, ABI_CUPTI_CB_DOMAIN_DRIVER_API, id);
    return cupti_library.register_buffer_callbacks(lend, copy_records);
}
