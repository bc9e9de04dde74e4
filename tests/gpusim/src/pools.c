/* Stream-ordered memory. A pool caches nothing: it holds exactly what is allocated from it. */
#include "sim.h"

static CUresult allocate(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream) {
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    struct region *region;
    CUresult result = stream_submit(stream)
                          ? region_create_in_pool(pool, bytes, &region)
                          : region_create(REGION_GRAPH, pool->device, bytes, &region);
    if (result == CUDA_SUCCESS)
        *address = region->base;
    return result;
}

static CUresult allocate_here(CUdeviceptr *address, size_t bytes, CUstream stream) {
    struct device *device = current_device();
    return device ? allocate(address, bytes, &device->default_pool, stream)
                  : CUDA_ERROR_INVALID_CONTEXT;
}

/* A graph can free only what a graph allocated. */
static CUresult release(CUdeviceptr address, CUstream stream) {
    if (stream_captured_graph(stream) && !region_at(address, REGION_GRAPH))
        return CUDA_ERROR_INVALID_VALUE;
    return free_device_memory(address);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
    return DRIVER_CALL(cuMemAllocAsync, allocate_here(address, bytes, stream), address, bytes,
                       stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t bytes, CUstream stream) {
    return DRIVER_CALL(cuMemAllocAsync_ptsz, allocate_here(address, bytes, per_thread(stream)),
                       address, bytes, stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
    return DRIVER_CALL(cuMemAllocFromPoolAsync, allocate(address, bytes, pool, stream), address,
                       bytes, pool, stream);
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
                                      CUstream stream) {
    return DRIVER_CALL(cuMemAllocFromPoolAsync_ptsz,
                       allocate(address, bytes, pool, per_thread(stream)), address, bytes, pool,
                       stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return DRIVER_CALL(cuMemFreeAsync, release(address, stream), address, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) {
    return DRIVER_CALL(cuMemFreeAsync_ptsz, release(address, per_thread(stream)), address, stream);
}

static CUresult get_default_pool(CUmemoryPool *pool, struct device *device) {
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    *pool = &device->default_pool;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice ordinal) {
    return DRIVER_CALL(cuDeviceGetDefaultMemPool,
                       get_default_pool(pool, device_by_ordinal(ordinal)), pool, ordinal);
}

/* Never freed, because allocations may outlive their pool. */
static CUresult create_pool(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    struct device *device = device_by_ordinal(properties->location.id);
    if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE || !device)
        return CUDA_ERROR_INVALID_VALUE;
    *pool = must_allocate(sizeof **pool);
    (*pool)->device = device;
    record_pool(*pool, CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_CREATED);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    return DRIVER_CALL(cuMemPoolCreate, create_pool(pool, properties), pool, properties);
}

/* With no cache, destroying and trimming leave nothing to do but the record. */
static CUresult announce(CUmemoryPool pool, CUpti_ActivityMemoryPoolOperationType operation) {
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    record_pool(pool, operation);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    return DRIVER_CALL(cuMemPoolDestroy,
                       announce(pool, CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_DESTROYED), pool);
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t kept_bytes) {
    return DRIVER_CALL(cuMemPoolTrimTo,
                       announce(pool, CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_TRIMMED), pool,
                       kept_bytes);
}

static bool is_peak(CUmemPool_attribute attribute) {
    return attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH ||
           attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH;
}

static CUresult get_attribute(CUmemoryPool pool, CUmemPool_attribute attribute, uint64_t *value) {
    if (is_peak(attribute))
        *value = pool->peak_bytes;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT ||
             attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
        *value = pool->used_bytes;
    else
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    return DRIVER_CALL(cuMemPoolGetAttribute, get_attribute(pool, attribute, value), pool,
                       attribute, value);
}

/* Setting a peak resets it. The other attributes tune a cache that is not there. */
static CUresult set_attribute(CUmemoryPool pool, CUmemPool_attribute attribute) {
    if (is_peak(attribute))
        pool->peak_bytes = pool->used_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
    return DRIVER_CALL(cuMemPoolSetAttribute, set_attribute(pool, attribute), pool, attribute,
                       value);
}
