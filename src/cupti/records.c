#include "cupti/records.h"

#include "cupti/calls.h"
#include "cupti/crosscheck.h"
#include "cupti/launches.h"
#include "cupti/library.h"
#include "cupti/pool_sizes.h"

struct walk {
    const struct cupti_reader *reader;
    struct cupti_clock now;
    bool has_clock;
    struct cupti_totals totals;
};

static void read_kernel(struct walk *walk, const struct abi_kernel_record *record) {
    uint32_t token = UINT32_MAX;
    bool joined = cupti_launches_join(record->correlation_id, record->graph_id != 0, &token);
    struct cupti_span span = {record->start, record->end};
    if (!walk->has_clock || !cupti_clock_convert(&walk->reader->started, &walk->now, &span)) {
        walk->totals.dropped_records++;
        return;
    }
    walk->totals.kernel_records++;
    walk->totals.unjoined_records += !joined;
    walk->reader->sink.kernel_ran(token, record->name ? record->name : CUPTI_UNKNOWN_KERNEL,
                                  (int)record->device, record->stream, span.start, span.end);
}

/* A module's static memory has no call, and a call gives an array neither address nor size. */
static bool has_comparable_call(const struct abi_memory_record *record) {
    return record->memory_kind == ABI_CUPTI_ACTIVITY_MEMORY_KIND_DEVICE ||
           record->memory_kind == ABI_CUPTI_ACTIVITY_MEMORY_KIND_MANAGED ||
           record->memory_kind == ABI_CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
}

static void read_memory(struct walk *walk, const struct abi_memory_record *record) {
    walk->totals.memory_records++;
    bool freed = record->operation == ABI_CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE;
    if (has_comparable_call(record))
        cupti_crosscheck_record(record->address, freed ? CROSSCHECK_FREE : record->bytes);
    if (record->pool_type == ABI_CUPTI_ACTIVITY_MEMORY_POOL_TYPE_LOCAL &&
        record->memory_kind != ABI_CUPTI_ACTIVITY_MEMORY_KIND_PINNED)
        cupti_pool_sizes_note((struct cupti_pool_size){record->device, record->pool_address,
                                                       record->pool_bytes, record->timestamp});
}

static void read_pool(const struct abi_pool_record *record) {
    bool destroyed = record->operation == ABI_CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_DESTROYED;
    if (record->pool_type == ABI_CUPTI_ACTIVITY_MEMORY_POOL_TYPE_LOCAL)
        cupti_pool_sizes_note((struct cupti_pool_size){
            record->device, record->address, destroyed ? 0 : record->bytes, record->timestamp});
}

struct cupti_totals cupti_records_read(const struct cupti_reader *reader, uint8_t *buffer,
                                       size_t valid_bytes) {
    struct walk walk = {.reader = reader};
    walk.has_clock = cupti_clock_update(&reader->started, &walk.now);
    /* Only the library knows how long its records are. */
    void *record = NULL;
    while (cupti_library.get_next_record(buffer, valid_bytes, &record) == ABI_CUPTI_SUCCESS) {
        int kind = *(const int *)record;
        if (kind == ABI_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && reader->kernels)
            read_kernel(&walk, record);
        else if (kind == ABI_CUPTI_ACTIVITY_KIND_MEMORY2)
            read_memory(&walk, record);
        else if (kind == ABI_CUPTI_ACTIVITY_KIND_MEMORY_POOL)
            read_pool(record);
    }
    return walk.totals;
}
