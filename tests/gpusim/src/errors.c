/* The names and texts of the errors that the simulator returns. */
#include "sim.h"

static const struct error {
    cudaError_t code;
    const char *name, *text;
} errors[] = {
#define ERROR(code, text) {code, #code, text}
    ERROR(cudaSuccess, "no error"),
    ERROR(cudaErrorInvalidValue, "invalid argument"),
    ERROR(cudaErrorMemoryAllocation, "out of memory"),
    ERROR(cudaErrorInitializationError, "initialization error"),
    ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    ERROR(cudaErrorDeviceUninitialized, "invalid device context"),
    ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    ERROR(cudaErrorIllegalState, "the operation cannot be performed in the present state"),
    ERROR(cudaErrorHostMemoryAlreadyRegistered, "the memory range is already mapped"),
    ERROR(cudaErrorHostMemoryNotRegistered, "the memory range is not registered"),
    ERROR(cudaErrorNotSupported, "operation not supported"),
    ERROR(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
    ERROR(cudaErrorStreamCaptureUnmatched, "the capture was not begun in this stream"),
    ERROR(cudaErrorStreamCaptureImplicit, "the legacy stream cannot join a capture"),
    ERROR(cudaErrorUnknown, "unknown error"), /* last, for any other code */
};

static const struct error *describe(cudaError_t code) {
    size_t i = 0;
    while (i + 1 < LENGTH(errors) && errors[i].code != code)
        i++;
    return &errors[i];
}

const char *cudaGetErrorName(cudaError_t code) {
    return describe(code)->name;
}

const char *cudaGetErrorString(cudaError_t code) {
    return describe(code)->text;
}

CUresult cuGetErrorString(CUresult code, const char **text) {
    *text = describe((cudaError_t)code)->text;
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12090
/* The driver keeps no log, so the callback is never due. */
CUresult cuLogsRegisterCallback(CUlogsCallback callback, void *data, CUlogsCallbackHandle *handle) {
    (void)callback, (void)data;
    if (handle)
        *handle = NULL;
    return CUDA_SUCCESS;
}
#endif
