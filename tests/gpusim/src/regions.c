/* The table of known addresses. All memory is counted here, as it enters and leaves. */
#include "sim.h"

#include <sys/mman.h>

static struct region **regions; /* sorted by base */
static size_t region_count, region_capacity;

/* The position of the first region that ends after the address. */
static size_t position_of(uintptr_t address) {
    size_t low = 0, high = region_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (regions[middle]->base + regions[middle]->bytes <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct region *region_containing(uintptr_t address) {
    size_t position = position_of(address);
    return position < region_count && regions[position]->base <= address ? regions[position] : NULL;
}

struct region *region_at(uintptr_t base, enum region_kind kind) {
    struct region *region = region_containing(base);
    return region && region->base == base && region->kind == kind ? region : NULL;
}

bool region_is_on_device(const struct region *region) {
    return region && (region->kind == REGION_DEVICE || region->kind == REGION_POOLED ||
                      region->kind == REGION_GRAPH || region->kind == REGION_MAPPING);
}

/* NULL for regions that have no memory of their own. */
static struct counts *counts_for(enum region_kind kind, struct device *device) {
    if (kind == REGION_MAPPING || kind == REGION_GRAPH)
        return NULL;
    return kind == REGION_PINNED || kind == REGION_REGISTERED ? &pinned_counts : &device->counts;
}

struct region *region_adopt(enum region_kind kind, struct device *device, uintptr_t base,
                            size_t bytes) {
    size_t position = position_of(base);
    if (position < region_count && regions[position]->base < base + bytes)
        return NULL;
    if (region_count == region_capacity) {
        region_capacity = 2 * region_capacity + 64;
        regions = realloc(regions, region_capacity * sizeof *regions);
        if (!regions)
            die("the host is out of memory");
    }
    struct region *region = must_allocate(sizeof *region);
    *region = (struct region){.kind = kind, .base = base, .bytes = bytes, .device = device};
    memmove(&regions[position + 1], &regions[position],
            (region_count++ - position) * sizeof *regions);
    regions[position] = region;

    struct counts *counts = counts_for(kind, device);
    if (counts) {
        counts->allocations++;
        counts->live_bytes += bytes;
    }
    if (kind != REGION_POOLED)
        record_memory(region, CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION);
    return region;
}

CUresult region_create(enum region_kind kind, struct device *device, size_t bytes,
                       struct region **created) {
    if (!device)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (bytes == 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (counts_for(kind, device) == &device->counts && bytes > device_free_bytes(device))
        return CUDA_ERROR_OUT_OF_MEMORY;
    /* As on a GPU, the host faults if it touches device memory. */
    int access =
        kind == REGION_PINNED || kind == REGION_MANAGED ? PROT_READ | PROT_WRITE : PROT_NONE;
    void *base = mmap(NULL, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *created = region_adopt(kind, device, (uintptr_t)base, bytes);
    if (!*created)
        die("the program unmapped memory that was still registered or mapped");
    return CUDA_SUCCESS;
}

CUresult region_create_in_pool(CUmemoryPool pool, size_t bytes, struct region **created) {
    CUresult result = region_create(REGION_POOLED, pool->device, bytes, created);
    if (result != CUDA_SUCCESS)
        return result;
    (*created)->pool = pool;
    pool->used_bytes += bytes;
    if (pool->used_bytes > pool->peak_bytes)
        pool->peak_bytes = pool->used_bytes;
    record_memory(*created, CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION);
    return CUDA_SUCCESS;
}

void region_destroy(struct region *region) {
    struct counts *counts = counts_for(region->kind, region->device);
    if (counts) {
        counts->frees++;
        counts->live_bytes -= region->bytes;
    }
    if (region->pool)
        region->pool->used_bytes -= region->bytes;
    record_memory(region, CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE);
    if (region_is_on_device(region))
        contents_discard(region->base, region->bytes);
    if (region->kind != REGION_REGISTERED && region->kind != REGION_MAPPING)
        munmap((void *)region->base, region->bytes);
    size_t position = position_of(region->base);
    memmove(&regions[position], &regions[position + 1],
            (--region_count - position) * sizeof *regions);
    free(region);
}

/* Stream-ordered and virtual memory belong to no context, and survive it. */
void regions_destroy_with_context(const struct device *device) {
    for (size_t i = region_count; i-- > 0;) {
        enum region_kind kind = regions[i]->kind;
        bool survives = kind == REGION_POOLED || kind == REGION_GRAPH || kind == REGION_PHYSICAL ||
                        kind == REGION_MAPPING;
        if (regions[i]->device == device && !survives)
            region_destroy(regions[i]);
    }
}
