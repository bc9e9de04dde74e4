/* The contents of activity records, in the structs of the CUPTI whose headers are in use. */
#include "sim.h"

#include <stdatomic.h>
#include <unistd.h>

#define KERNEL_NS 2000

#if CUPTI_API_VERSION >= 130100
typedef CUpti_ActivityKernel11 kernel_record;
#elif CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityKernel10 kernel_record;
#else
typedef CUpti_ActivityKernel9 kernel_record;
#endif

#if CUPTI_API_VERSION >= 24
typedef CUpti_ActivityMemory4 memory_record;
#else
typedef CUpti_ActivityMemory3 memory_record;
#endif

#if CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityMemoryPool3 pool_record;
#else
typedef CUpti_ActivityMemoryPool2 pool_record;
#endif

static atomic_uint version = CUPTI_API_VERSION, added_bytes;

void gpusim_pretend_cupti_version(uint32_t pretended, uint32_t longer_by) {
    version = pretended;
    added_bytes = longer_by;
}

CUptiResult cuptiGetVersion(uint32_t *found) {
    if (!found)
        return CUPTI_ERROR_INVALID_PARAMETER;
    *found = version;
    return CUPTI_SUCCESS;
}

size_t record_bytes(CUpti_ActivityKind kind) {
    switch (kind) {
    case CUPTI_ACTIVITY_KIND_KERNEL:
    case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        return sizeof(kernel_record) + added_bytes;
    case CUPTI_ACTIVITY_KIND_MEMORY2:
        return sizeof(memory_record) + added_bytes;
    case CUPTI_ACTIVITY_KIND_MEMORY_POOL:
        return sizeof(pool_record) + added_bytes;
    default:
        return 0;
    }
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t valid, CUpti_Activity **record) {
    if (!buffer || !record)
        return CUPTI_ERROR_INVALID_PARAMETER;
    size_t offset = *record ? (uint8_t *)*record - buffer + record_bytes((*record)->kind) : 0;
    if (offset + sizeof(CUpti_ActivityKind) > valid)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    CUpti_Activity *next = (CUpti_Activity *)(buffer + offset);
    if (!record_bytes(next->kind))
        return CUPTI_ERROR_INVALID_KIND;
    if (offset + record_bytes(next->kind) > valid)
        return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = next;
    return CUPTI_SUCCESS;
}

const char *lasting_name(const char *name) {
    static struct entry {
        struct entry *next;
        char name[];
    } *buckets[1021];
    size_t hash = 0;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 31 + *letter;
    struct entry **place = &buckets[hash % LENGTH(buckets)];
    while (*place && strcmp((*place)->name, name) != 0)
        place = &(*place)->next;
    if (!*place) {
        *place = must_allocate(sizeof **place + strlen(name) + 1);
        strcpy((*place)->name, name);
    }
    return (*place)->name;
}

void record_kernel(const char *name, CUstream stream, uint32_t graph_id, size_t position) {
    CUpti_ActivityKind kind = activity_is_enabled(CUPTI_ACTIVITY_KIND_KERNEL)
                                  ? CUPTI_ACTIVITY_KIND_KERNEL
                                  : CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    kernel_record *record = activity_queue(kind);
    if (!record)
        return;
    if (activity_take_room(current_device(), graph_id != 0)) {
        record->start = cupti_now() + cupti_ticks(position * KERNEL_NS);
        record->end = record->start + cupti_ticks(KERNEL_NS);
    }
    record->deviceId = current_device()->ordinal;
    record->contextId = current_device()->index + 1;
    record->streamId = stream_id(stream);
    record->gridX = record->gridY = record->gridZ = 1;
    record->blockX = record->blockY = record->blockZ = 1;
    record->correlationId = call_correlation_id();
    record->name = lasting_name(name);
    record->graphId = graph_id;
    record->graphNodeId = graph_id ? (uint64_t)graph_id << 32 | position : 0;
}

bool record_is_kernel(const CUpti_Activity *record) {
    return record->kind == CUPTI_ACTIVITY_KIND_KERNEL ||
           record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
}

void record_erase_times(CUpti_Activity *record) {
    kernel_record *kernel = (kernel_record *)record;
    kernel->start = kernel->end = 0;
}

/* Whether real CUPTI records virtual memory is not documented, so no test may rely on it. */
static const CUpti_ActivityMemoryKind memory_kinds[REGION_MAPPING + 1] = {
    [REGION_DEVICE] = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
    [REGION_POOLED] = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE,
    [REGION_MANAGED] = CUPTI_ACTIVITY_MEMORY_KIND_MANAGED,
    [REGION_PINNED] = CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
    [REGION_REGISTERED] = CUPTI_ACTIVITY_MEMORY_KIND_PINNED,
    [REGION_ARRAY] = CUPTI_ACTIVITY_MEMORY_KIND_ARRAY,
};

void record_memory(const struct region *region, CUpti_ActivityMemoryOperationType operation) {
    memory_record *record =
        memory_kinds[region->kind] ? activity_queue(CUPTI_ACTIVITY_KIND_MEMORY2) : NULL;
    if (!record)
        return;
    record->memoryOperationType = operation;
    record->memoryKind = memory_kinds[region->kind];
    record->correlationId = call_correlation_id();
    record->address = region->base;
    record->bytes = region->bytes;
    record->timestamp = cupti_now();
    record->processId = getpid();
    record->deviceId = region->device->ordinal;
    record->contextId = region->device->index + 1;
    record->streamId = UINT32_MAX;
    if (region->pool) {
        record->isAsync = true;
        record->memoryPoolConfig.memoryPoolType = CUPTI_ACTIVITY_MEMORY_POOL_TYPE_LOCAL;
        record->memoryPoolConfig.address = (uintptr_t)region->pool;
        record->memoryPoolConfig.pool.size = region->pool->used_bytes;
        record->memoryPoolConfig.utilizedSize = region->pool->used_bytes;
    }
}

void record_pool(CUmemoryPool pool, CUpti_ActivityMemoryPoolOperationType operation) {
    pool_record *record = activity_queue(CUPTI_ACTIVITY_KIND_MEMORY_POOL);
    if (!record)
        return;
    record->memoryPoolOperationType = operation;
    record->memoryPoolType = CUPTI_ACTIVITY_MEMORY_POOL_TYPE_LOCAL;
    record->correlationId = call_correlation_id();
    record->processId = getpid();
    record->deviceId = pool->device->ordinal;
    record->address = (uintptr_t)pool;
    record->size = record->utilizedSize = pool->used_bytes;
    record->timestamp = cupti_now();
}
