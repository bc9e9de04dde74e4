/* The runtime API: memory. Addresses are unified, so the direction of a copy is not needed. */
#include "sim.h"

#define ADDRESS(pointer) ((CUdeviceptr)(uintptr_t)(pointer))

/* Unlike the driver, the runtime grants a request for nothing. */
static CUresult grant_nothing(void **pointer) {
    *pointer = NULL;
    return CUDA_SUCCESS;
}

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
    return RUNTIME_CALL(bytes ? cuMemAlloc_v2((CUdeviceptr *)pointer, bytes)
                              : grant_nothing(pointer));
}

cudaError_t cudaMallocManaged(void **pointer, size_t bytes, unsigned flags) {
    return RUNTIME_CALL(cuMemAllocManaged((CUdeviceptr *)pointer, bytes, flags));
}

cudaError_t cudaMallocPitch(void **pointer, size_t *pitch, size_t width, size_t height) {
    return RUNTIME_CALL(cuMemAllocPitch_v2((CUdeviceptr *)pointer, pitch, width, height, 4));
}

cudaError_t cudaFree(void *pointer) {
    return RUNTIME_CALL(pointer ? cuMemFree_v2(ADDRESS(pointer)) : CUDA_SUCCESS);
}

cudaError_t cudaMallocAsync(void **pointer, size_t bytes, cudaStream_t stream) {
    return RUNTIME_CALL(bytes ? cuMemAllocAsync((CUdeviceptr *)pointer, bytes, stream)
                              : grant_nothing(pointer));
}

cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream) {
    return RUNTIME_CALL(cuMemFreeAsync(ADDRESS(pointer), stream));
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int ordinal) {
    return RUNTIME_CALL(cuDeviceGetDefaultMemPool(pool, ordinal));
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr name, void *value) {
    return RUNTIME_CALL(cuMemPoolGetAttribute(pool, (CUmemPool_attribute)name, value));
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr name, void *value) {
    return RUNTIME_CALL(cuMemPoolSetAttribute(pool, (CUmemPool_attribute)name, value));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t kept_bytes) {
    return RUNTIME_CALL(cuMemPoolTrimTo(pool, kept_bytes));
}

/* Graphs take no memory here. */
cudaError_t cudaDeviceGetGraphMemAttribute(int ordinal, enum cudaGraphMemAttributeType name,
                                           void *value) {
    (void)name;
    *(uint64_t *)value = 0;
    return RUNTIME_CALL(cuDeviceGet(&(CUdevice){0}, ordinal));
}

cudaError_t cudaHostAlloc(void **pointer, size_t bytes, unsigned flags) {
    return RUNTIME_CALL(bytes ? cuMemHostAlloc(pointer, bytes, flags) : grant_nothing(pointer));
}

cudaError_t cudaMallocHost(void **pointer, size_t bytes) {
    return cudaHostAlloc(pointer, bytes, 0);
}

cudaError_t cudaFreeHost(void *pointer) {
    return RUNTIME_CALL(pointer ? cuMemFreeHost(pointer) : CUDA_SUCCESS);
}

cudaError_t cudaHostRegister(void *pointer, size_t bytes, unsigned flags) {
    return RUNTIME_CALL(cuMemHostRegister_v2(pointer, bytes, flags));
}

cudaError_t cudaHostUnregister(void *pointer) {
    return RUNTIME_CALL(cuMemHostUnregister(pointer));
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    return RUNTIME_CALL(cuMemGetInfo_v2(free_bytes, total_bytes));
}

static enum cudaMemoryType memory_type(const struct region *region) {
    if (region_is_on_device(region))
        return cudaMemoryTypeDevice;
    return region->kind == REGION_MANAGED ? cudaMemoryTypeManaged : cudaMemoryTypeHost;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *found, const void *pointer) {
    *found = (struct cudaPointerAttributes){.device = cudaInvalidDeviceId};
    lock_driver();
    const struct region *region = region_containing((uintptr_t)pointer);
    if (region) {
        found->type = memory_type(region);
        found->device = region->device->ordinal;
        found->devicePointer = (void *)pointer;
    }
    found->hostPointer = region_is_on_device(region) ? NULL : (void *)pointer;
    unlock_driver();
    return runtime_result(cuInit(0));
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind direction) {
    (void)direction;
    return RUNTIME_CALL(cuMemcpy(ADDRESS(to), ADDRESS(from), bytes));
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind direction,
                            cudaStream_t stream) {
    (void)direction;
    return RUNTIME_CALL(cuMemcpyAsync(ADDRESS(to), ADDRESS(from), bytes, stream));
}

cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                size_t bytes, cudaStream_t stream) {
    (void)to_device, (void)from_device;
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t height, enum cudaMemcpyKind direction,
                              cudaStream_t stream) {
    cudaError_t error = cudaSuccess;
    for (size_t row = 0; row < height && !error; row++)
        error = cudaMemcpyAsync((char *)to + row * to_pitch, (const char *)from + row * from_pitch,
                                width, direction, stream);
    return error;
}

cudaError_t cudaMemset(void *to, int value, size_t bytes) {
    return RUNTIME_CALL(cuMemsetD8_v2(ADDRESS(to), value, bytes));
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    return RUNTIME_CALL(cuMemsetD8Async(ADDRESS(to), value, bytes, stream));
}
