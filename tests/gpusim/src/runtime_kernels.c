/* The runtime API: the calls that nvcc generates to register and launch kernels. */
#include "sim.h"

#define BUCKET_COUNT 16381

/* Never freed. The name belongs to the library that registered it, which stays loaded. */
struct registration {
    const void *host_function;
    struct CUfunc_st kernel;
    struct registration *next;
};

static struct registration *buckets[BUCKET_COUNT]; /* guarded by the driver's lock */

static struct registration **bucket_of(const void *host_function) {
    return &buckets[(uintptr_t)host_function % BUCKET_COUNT];
}

void **__cudaRegisterFatBinary(void *image) {
    (void)image;
    static void *module;
    return &module;
}

char __cudaInitModule(void **module) {
    return module != NULL;
}

/* The arguments after the name describe launch bounds. */
void __cudaRegisterFunction(void **module, const char *host_function, char *device_function,
                            const char *name, ...) {
    (void)module, (void)device_function;
    struct registration *added = must_allocate(sizeof *added);
    lock_driver();
    *added = (struct registration){host_function, {name}, *bucket_of(host_function)};
    *bucket_of(host_function) = added;
    unlock_driver();
}

static CUfunction kernel_of(const void *host_function) {
    lock_driver();
    struct registration *found = *bucket_of(host_function);
    while (found && found->host_function != host_function)
        found = found->next;
    unlock_driver();
    return found ? &found->kernel : NULL;
}

/* The configuration of a <<<...>>> launch, on its way to the kernel's stub. It is a stack because
 * an argument of one launch may make another. */
static _Thread_local struct configuration {
    dim3 grid, block;
    size_t shared_bytes;
    cudaStream_t stream;
} configurations[8];
static _Thread_local size_t configuration_count;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                     cudaStream_t stream) {
    if (configuration_count == LENGTH(configurations))
        die("kernel launches are nested too deeply");
    configurations[configuration_count++] =
        (struct configuration){grid, block, shared_bytes, stream};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes,
                                       cudaStream_t *stream) {
    if (configuration_count == 0)
        return cudaErrorMissingConfiguration;
    const struct configuration *top = &configurations[--configuration_count];
    *grid = top->grid;
    *block = top->block;
    *shared_bytes = top->shared_bytes;
    *stream = top->stream;
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(CUfunction *kernel, const void *host_function) {
    *kernel = kernel_of(host_function);
    return runtime_result(*kernel ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE);
}

cudaError_t __cudaLaunchKernel(CUfunction kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared_bytes, cudaStream_t stream) {
    return RUNTIME_CALL(cuLaunchKernel(kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                                       shared_bytes, stream, arguments, NULL));
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    return __cudaLaunchKernel(kernel_of(function), grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void *function, dim3 grid, dim3 block,
                                        void **arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
    return RUNTIME_CALL(cuLaunchCooperativeKernel(kernel_of(function), grid.x, grid.y, grid.z,
                                                  block.x, block.y, block.z, shared_bytes, stream,
                                                  arguments));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *given, const void *function,
                                void **arguments) {
    CUlaunchConfig config = {
        .gridDimX = given->gridDim.x,
        .gridDimY = given->gridDim.y,
        .gridDimZ = given->gridDim.z,
        .blockDimX = given->blockDim.x,
        .blockDimY = given->blockDim.y,
        .blockDimZ = given->blockDim.z,
        .sharedMemBytes = given->dynamicSmemBytes,
        .hStream = given->stream,
    };
    return RUNTIME_CALL(cuLaunchKernelEx(&config, kernel_of(function), arguments, NULL));
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function) {
    *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024,
                                              .numRegs = 32,
                                              .ptxVersion = 80,
                                              .binaryVersion = 80,
                                              .maxDynamicSharedSizeBytes = 48 << 10};
    return RUNTIME_CALL(kernel_of(function) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *function,
                                                          int block_size, size_t shared_bytes) {
    (void)function, (void)block_size, (void)shared_bytes;
    *blocks = 2;
    return RUNTIME_CALL(CUDA_SUCCESS);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, const void *function, int block_size, size_t shared_bytes, unsigned flags) {
    (void)flags;
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, block_size,
                                                         shared_bytes);
}
