/* Virtual memory, on which PyTorch builds expandable segments. */
#include "sim.h"

#include <sys/mman.h>

#define GRANULARITY (2 * MIB)

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
    return DRIVER_CALL(cuMemGetAllocationGranularity, (*granularity = GRANULARITY, CUDA_SUCCESS),
                       granularity, properties, option);
}

static CUresult reserve(CUdeviceptr *address, size_t bytes, size_t alignment) {
    if (!bytes || bytes % GRANULARITY)
        return CUDA_ERROR_INVALID_VALUE;
    if (alignment < GRANULARITY)
        alignment = GRANULARITY;
    char *padded = mmap(NULL, bytes + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (padded == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    size_t lead = -(uintptr_t)padded % alignment;
    if (lead)
        munmap(padded, lead);
    munmap(padded + lead + bytes, alignment - lead);
    *address = (uintptr_t)padded + lead;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    return DRIVER_CALL(cuMemAddressReserve, reserve(address, bytes, alignment), address, bytes,
                       alignment, hint, flags);
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
    return DRIVER_CALL(cuMemAddressFree,
                       munmap((void *)address, bytes) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS,
                       address, bytes);
}

static CUresult create(CUmemGenericAllocationHandle *handle, size_t bytes,
                       const CUmemAllocationProp *properties) {
    if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE || bytes % GRANULARITY)
        return CUDA_ERROR_INVALID_VALUE;
    struct device *device = device_by_ordinal(properties->location.id);
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    struct region *physical;
    CUresult result = region_create(REGION_PHYSICAL, device, bytes, &physical);
    if (result == CUDA_SUCCESS) {
        physical->handles = 1;
        *handle = physical->base;
    }
    return result;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
    return DRIVER_CALL(cuMemCreate, create(handle, bytes, properties), handle, bytes, properties,
                       flags);
}

static void destroy_if_unused(struct region *physical) {
    if (!physical->handles && !physical->mappings)
        region_destroy(physical);
}

static CUresult release(struct region *physical) {
    if (!physical || !physical->handles)
        return CUDA_ERROR_INVALID_VALUE;
    physical->handles--;
    destroy_if_unused(physical);
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    return DRIVER_CALL(cuMemRelease, release(region_at(handle, REGION_PHYSICAL)), handle);
}

static CUresult retain(CUmemGenericAllocationHandle *handle, const struct region *mapping) {
    if (!mapping || mapping->kind != REGION_MAPPING)
        return CUDA_ERROR_INVALID_VALUE;
    mapping->physical->handles++;
    *handle = mapping->physical->base;
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    return DRIVER_CALL(cuMemRetainAllocationHandle,
                       retain(handle, region_containing((uintptr_t)address)), handle, address);
}

static CUresult map(CUdeviceptr address, size_t bytes, size_t offset, struct region *physical) {
    if (!physical || !physical->handles || offset || !bytes || bytes > physical->bytes)
        return CUDA_ERROR_INVALID_VALUE;
    struct region *mapping = region_adopt(REGION_MAPPING, physical->device, address, bytes);
    if (!mapping)
        return CUDA_ERROR_INVALID_VALUE;
    mapping->physical = physical;
    physical->mappings++;
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
    return DRIVER_CALL(cuMemMap, map(address, bytes, offset, region_at(handle, REGION_PHYSICAL)),
                       address, bytes, offset, handle, flags);
}

static bool is_whole_mappings(uintptr_t address, uintptr_t end) {
    for (const struct region *next; address < end && (next = region_at(address, REGION_MAPPING));)
        address += next->bytes;
    return address == end;
}

static CUresult unmap(uintptr_t address, uintptr_t end) {
    if (address == end || !is_whole_mappings(address, end))
        return CUDA_ERROR_INVALID_VALUE;
    while (address < end) {
        struct region *mapping = region_at(address, REGION_MAPPING);
        struct region *physical = mapping->physical;
        address += mapping->bytes;
        region_destroy(mapping);
        physical->mappings--;
        destroy_if_unused(physical);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    return DRIVER_CALL(cuMemUnmap, unmap(address, address + bytes), address, bytes);
}
