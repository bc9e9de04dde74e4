/* Primary contexts, and which one each thread uses. */
#include "sim.h"

static _Thread_local CUcontext current;

CUcontext current_context(void) {
    return current;
}

struct device *current_device(void) {
    return current && current->active ? current->device : NULL;
}

static CUresult retain(CUcontext *context, struct device *device, bool *created) {
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    if (!device->context.active) {
        if (device_free_bytes(device) < CONTEXT_BYTES)
            return CUDA_ERROR_OUT_OF_MEMORY;
        *created = device->context.active = true;
    }
    *context = &device->context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal) {
    struct device *device = device_by_ordinal(ordinal);
    bool created = false;
    CUresult result =
        DRIVER_CALL(cuDevicePrimaryCtxRetain, retain(context, device, &created), context, ordinal);
    if (created)
        announce_context(CUPTI_CBID_RESOURCE_CONTEXT_CREATED, *context);
    return result;
}

static CUresult reset(struct device *device) {
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    regions_destroy_with_context(device);
    device->context.active = false;
    device->timing = (struct timing_memory){0};
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal) {
    struct device *device = device_by_ordinal(ordinal);
    if (device && device->context.active)
        announce_context(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING, &device->context);
    return DRIVER_CALL(cuDevicePrimaryCtxReset_v2, reset(device), ordinal);
}

static CUresult get_state(const struct device *device, unsigned *flags, int *active) {
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    *flags = 0;
    *active = device->context.active;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active) {
    return DRIVER_CALL(cuDevicePrimaryCtxGetState,
                       get_state(device_by_ordinal(ordinal), flags, active), ordinal, flags,
                       active);
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    return DRIVER_CALL(cuCtxGetCurrent, (*context = current, CUDA_SUCCESS), context);
}

CUresult cuCtxSetCurrent(CUcontext context) {
    return DRIVER_CALL(cuCtxSetCurrent, (current = context, CUDA_SUCCESS), context);
}

static CUresult get_ordinal(CUdevice *ordinal) {
    if (!current)
        return CUDA_ERROR_INVALID_CONTEXT;
    *ordinal = current->device->ordinal;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *ordinal) {
    return DRIVER_CALL(cuCtxGetDevice, get_ordinal(ordinal), ordinal);
}

/* Work is done by the time that its call returns, so there is nothing to wait for. */
CUresult cuCtxSynchronize(void) {
    bool ready = call_enter(CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize, NULL, NULL);
    return call_exit(ready ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED);
}
