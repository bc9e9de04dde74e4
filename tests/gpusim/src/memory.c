/* Plain, pitched, managed and pinned memory. */
#include "sim.h"

#define PITCH_ALIGNMENT 512

static CUresult allocate(enum region_kind kind, CUdeviceptr *address, size_t bytes) {
    struct region *region;
    CUresult result = region_create(kind, current_device(), bytes, &region);
    if (result == CUDA_SUCCESS)
        *address = region->base;
    return result;
}

static CUresult destroy(struct region *region, CUresult if_unknown) {
    if (!region)
        return if_unknown;
    region_destroy(region);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    return DRIVER_CALL(cuMemAlloc_v2, allocate(REGION_DEVICE, address, bytes), address, bytes);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
    return DRIVER_CALL(cuMemAllocManaged, allocate(REGION_MANAGED, address, bytes), address, bytes,
                       flags);
}

static CUresult allocate_pitched(CUdeviceptr *address, size_t *pitch, size_t width, size_t height) {
    *pitch = (width + PITCH_ALIGNMENT - 1) / PITCH_ALIGNMENT * PITCH_ALIGNMENT;
    return allocate(REGION_DEVICE, address, *pitch * height);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height,
                            unsigned element_bytes) {
    return DRIVER_CALL(cuMemAllocPitch_v2, allocate_pitched(address, pitch, width, height), address,
                       pitch, width, height, element_bytes);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    return DRIVER_CALL(cuMemFree_v2, free_device_memory(address), address);
}

CUresult free_device_memory(CUdeviceptr address) {
    if (!address)
        return CUDA_SUCCESS;
    struct region *region = region_containing(address);
    bool allocated = region && (region->kind == REGION_DEVICE || region->kind == REGION_MANAGED ||
                                region->kind == REGION_POOLED || region->kind == REGION_GRAPH);
    if (!allocated || region->base != address)
        return CUDA_ERROR_INVALID_VALUE;
    region_destroy(region);
    return CUDA_SUCCESS;
}

static CUresult allocate_pinned(void **pointer, size_t bytes) {
    CUdeviceptr address = 0;
    CUresult result = allocate(REGION_PINNED, &address, bytes);
    *pointer = (void *)address;
    return result;
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) {
    return DRIVER_CALL(cuMemHostAlloc, allocate_pinned(pointer, bytes), pointer, bytes, flags);
}

CUresult cuMemAllocHost_v2(void **pointer, size_t bytes) {
    return DRIVER_CALL(cuMemAllocHost_v2, allocate_pinned(pointer, bytes), pointer, bytes);
}

CUresult cuMemFreeHost(void *pointer) {
    return DRIVER_CALL(
        cuMemFreeHost,
        destroy(region_at((uintptr_t)pointer, REGION_PINNED), CUDA_ERROR_INVALID_VALUE), pointer);
}

static CUresult register_host(void *pointer, size_t bytes) {
    if (!current_device())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!pointer || !bytes)
        return CUDA_ERROR_INVALID_VALUE;
    return region_adopt(REGION_REGISTERED, current_device(), (uintptr_t)pointer, bytes)
               ? CUDA_SUCCESS
               : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
}

CUresult cuMemHostRegister_v2(void *pointer, size_t bytes, unsigned flags) {
    return DRIVER_CALL(cuMemHostRegister_v2, register_host(pointer, bytes), pointer, bytes, flags);
}

CUresult cuMemHostUnregister(void *pointer) {
    return DRIVER_CALL(cuMemHostUnregister,
                       destroy(region_at((uintptr_t)pointer, REGION_REGISTERED),
                               CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED),
                       pointer);
}

static CUresult get_info(size_t *free_bytes, size_t *total_bytes) {
    if (!current_device())
        return CUDA_ERROR_INVALID_CONTEXT;
    *free_bytes = device_free_bytes(current_device());
    *total_bytes = machine.device_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    return DRIVER_CALL(cuMemGetInfo_v2, get_info(free_bytes, total_bytes), free_bytes, total_bytes);
}
