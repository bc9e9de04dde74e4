/* CUDA arrays of the plain formats. They take memory, without padding, and hold nothing. */
#include "sim.h"

static size_t channel_bytes(CUarray_format format) {
    switch (format) {
    case CU_AD_FORMAT_UNSIGNED_INT8:
    case CU_AD_FORMAT_SIGNED_INT8:
        return 1;
    case CU_AD_FORMAT_UNSIGNED_INT16:
    case CU_AD_FORMAT_SIGNED_INT16:
    case CU_AD_FORMAT_HALF:
        return 2;
    case CU_AD_FORMAT_UNSIGNED_INT32:
    case CU_AD_FORMAT_SIGNED_INT32:
    case CU_AD_FORMAT_FLOAT:
        return 4;
    default:
        return 0;
    }
}

static size_t extent(size_t full, unsigned level) {
    return full >> level ? full >> level : 1;
}

static CUresult create(void *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    if (!shape->Width || levels > 32)
        return CUDA_ERROR_INVALID_VALUE;
    bool layered = shape->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    size_t elements = 0;
    for (unsigned level = 0; level < levels; level++)
        elements += extent(shape->Width, level) * extent(shape->Height, level) *
                    extent(shape->Depth, layered ? 0 : level);
    size_t bytes = elements * shape->NumChannels * channel_bytes(shape->Format);
    struct region *region;
    CUresult result = region_create(REGION_ARRAY, current_device(), bytes, &region);
    if (result == CUDA_SUCCESS)
        memcpy(handle, &region->base, sizeof region->base);
    return result;
}

static CUresult destroy(const void *handle) {
    struct region *region = region_at((uintptr_t)handle, REGION_ARRAY);
    if (!region)
        return CUDA_ERROR_INVALID_HANDLE;
    region_destroy(region);
    return CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
    CUDA_ARRAY3D_DESCRIPTOR shape = {.Width = flat->Width,
                                     .Height = flat->Height,
                                     .Format = flat->Format,
                                     .NumChannels = flat->NumChannels};
    return DRIVER_CALL(cuArrayCreate_v2, create(array, &shape, 1), array, flat);
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return DRIVER_CALL(cuArray3DCreate_v2, create(array, shape, 1), array, shape);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                unsigned levels) {
    return DRIVER_CALL(cuMipmappedArrayCreate, create(array, shape, levels), array, shape, levels);
}

CUresult cuArrayDestroy(CUarray array) {
    return DRIVER_CALL(cuArrayDestroy, destroy(array), array);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) {
    return DRIVER_CALL(cuMipmappedArrayDestroy, destroy(array), array);
}
