/* The runtime API: initialisation, the last error and devices. */
#include "sim.h"

static _Thread_local cudaError_t last_error;

cudaError_t runtime_result(CUresult result) {
    if (result != CUDA_SUCCESS)
        last_error = (cudaError_t)result;
    return (cudaError_t)result;
}

cudaError_t cudaPeekAtLastError(void) {
    return last_error;
}

cudaError_t cudaGetLastError(void) {
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

static int current_ordinal(void) {
    return current_context() ? current_context()->device->ordinal : 0;
}

static CUresult use_device(int ordinal) {
    CUcontext context;
    CUresult result = cuInit(0);
    if (result == CUDA_SUCCESS)
        result = cuDevicePrimaryCtxRetain(&context, ordinal);
    return result == CUDA_SUCCESS ? cuCtxSetCurrent(context) : result;
}

CUresult runtime_prepare(void) {
    lock_driver();
    bool prepared = driver_is_ready() && current_device();
    unlock_driver();
    return prepared ? CUDA_SUCCESS : use_device(current_ordinal());
}

/* For the calls that need no context. */
static cudaError_t check_device(int ordinal) {
    CUdevice device;
    CUresult result = cuInit(0);
    return runtime_result(result == CUDA_SUCCESS ? cuDeviceGet(&device, ordinal) : result);
}

cudaError_t cudaSetDevice(int ordinal) {
    return runtime_result(use_device(ordinal));
}

cudaError_t cudaGetDevice(int *ordinal) {
    *ordinal = current_ordinal();
    return runtime_result(cuInit(0));
}

cudaError_t cudaGetDeviceCount(int *count) {
    *count = 0;
    CUresult result = cuInit(0);
    return runtime_result(result == CUDA_SUCCESS ? cuDeviceGetCount(count) : result);
}

cudaError_t cudaDeviceSynchronize(void) {
    return RUNTIME_CALL(cuCtxSynchronize());
}

cudaError_t cudaDeviceReset(void) {
    return RUNTIME_CALL(cuDevicePrimaryCtxReset_v2(current_ordinal()));
}

cudaError_t cudaDriverGetVersion(int *version) {
    return runtime_result(cuDriverGetVersion(version));
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int ordinal) {
    cudaError_t error = check_device(ordinal);
    if (error)
        return error;
    return runtime_result(cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, ordinal));
}

static int attribute_of(int ordinal, CUdevice_attribute attribute) {
    int value = 0;
    cuDeviceGetAttribute(&value, attribute, ordinal);
    return value;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal) {
    cudaError_t error = check_device(ordinal);
    if (error)
        return error;
#define GET(name) attribute_of(ordinal, CU_DEVICE_ATTRIBUTE_##name)
    *properties = (struct cudaDeviceProp){
        .name = DEVICE_NAME,
        .uuid = device_uuid(device_by_ordinal(ordinal)),
        .totalGlobalMem = machine.device_bytes,
        .major = GET(COMPUTE_CAPABILITY_MAJOR),
        .minor = GET(COMPUTE_CAPABILITY_MINOR),
        .multiProcessorCount = GET(MULTIPROCESSOR_COUNT),
        .warpSize = GET(WARP_SIZE),
        .maxThreadsPerBlock = GET(MAX_THREADS_PER_BLOCK),
        .maxThreadsPerMultiProcessor = GET(MAX_THREADS_PER_MULTIPROCESSOR),
        .maxBlocksPerMultiProcessor = GET(MAX_BLOCKS_PER_MULTIPROCESSOR),
        .maxThreadsDim = {GET(MAX_BLOCK_DIM_X), GET(MAX_BLOCK_DIM_Y), GET(MAX_BLOCK_DIM_Z)},
        .maxGridSize = {GET(MAX_GRID_DIM_X), GET(MAX_GRID_DIM_Y), GET(MAX_GRID_DIM_Z)},
        .sharedMemPerBlock = GET(MAX_SHARED_MEMORY_PER_BLOCK),
        .sharedMemPerBlockOptin = GET(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .sharedMemPerMultiprocessor = GET(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
        .regsPerBlock = GET(MAX_REGISTERS_PER_BLOCK),
        .regsPerMultiprocessor = GET(MAX_REGISTERS_PER_MULTIPROCESSOR),
        .l2CacheSize = GET(L2_CACHE_SIZE),
        .memoryBusWidth = GET(GLOBAL_MEMORY_BUS_WIDTH),
        .pciBusID = GET(PCI_BUS_ID),
        .unifiedAddressing = GET(UNIFIED_ADDRESSING),
        .managedMemory = GET(MANAGED_MEMORY),
        .cooperativeLaunch = GET(COOPERATIVE_LAUNCH),
        .memoryPoolsSupported = GET(MEMORY_POOLS_SUPPORTED),
    };
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int size, int ordinal) {
    cudaError_t error = check_device(ordinal);
    if (!error)
        device_bus_id(device_by_ordinal(ordinal), text, size);
    return error;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int ordinal, int peer) {
    *can = ordinal != peer;
    cudaError_t error = check_device(ordinal);
    return error ? error : check_device(peer);
}
