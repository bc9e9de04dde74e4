/* Modules and launches. A kernel is only a name. */
#include "sim.h"

/* Any image is accepted, and has a function of every name. Neither is ever freed. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return DRIVER_CALL(cuModuleLoadData, (*module = must_allocate(1), CUDA_SUCCESS), module, image);
}

static CUresult get_function(CUfunction *kernel, const char *name) {
    *kernel = must_allocate(sizeof **kernel);
    (*kernel)->name = strcpy(must_allocate(strlen(name) + 1), name);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *kernel, CUmodule module, const char *name) {
    return DRIVER_CALL(cuModuleGetFunction, get_function(kernel, name), kernel, module, name);
}

static CUresult launch(CUfunction kernel, bool has_threads, CUstream stream) {
    if (!current_device())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!kernel)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!has_threads)
        return CUDA_ERROR_INVALID_VALUE;
    if (stream_submit(stream)) {
        current_device()->counts.launches++;
        record_kernel(kernel->name, stream, 0, 0);
    } else {
        graph_add_kernel(stream_captured_graph(stream), kernel->name);
    }
    return CUDA_SUCCESS;
}

/* Four launch calls share these arguments. */
#define SHAPE_PARAMETERS                                                                           \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y,         \
        unsigned block_z, unsigned shared_bytes
#define SHAPE grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes
#define SHAPE_HAS_THREADS (grid_x && grid_y && grid_z && block_x && block_y && block_z)

CUresult cuLaunchKernel(CUfunction kernel, SHAPE_PARAMETERS, CUstream stream, void **arguments,
                        void **extra) {
    return KERNEL_CALL(cuLaunchKernel, kernel, launch(kernel, SHAPE_HAS_THREADS, stream), kernel,
                       SHAPE, stream, arguments, extra);
}

CUresult cuLaunchKernel_ptsz(CUfunction kernel, SHAPE_PARAMETERS, CUstream stream, void **arguments,
                             void **extra) {
    return KERNEL_CALL(cuLaunchKernel_ptsz, kernel,
                       launch(kernel, SHAPE_HAS_THREADS, per_thread(stream)), kernel, SHAPE, stream,
                       arguments, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction kernel, SHAPE_PARAMETERS, CUstream stream,
                                   void **arguments) {
    return KERNEL_CALL(cuLaunchCooperativeKernel, kernel, launch(kernel, SHAPE_HAS_THREADS, stream),
                       kernel, SHAPE, stream, arguments);
}

CUresult cuLaunchCooperativeKernel_ptsz(CUfunction kernel, SHAPE_PARAMETERS, CUstream stream,
                                        void **arguments) {
    return KERNEL_CALL(cuLaunchCooperativeKernel_ptsz, kernel,
                       launch(kernel, SHAPE_HAS_THREADS, per_thread(stream)), kernel, SHAPE, stream,
                       arguments);
}

static bool has_threads(const CUlaunchConfig *config) {
    return config->gridDimX && config->gridDimY && config->gridDimZ && config->blockDimX &&
           config->blockDimY && config->blockDimZ;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction kernel, void **arguments,
                          void **extra) {
    return KERNEL_CALL(cuLaunchKernelEx, kernel,
                       launch(kernel, has_threads(config), config->hStream), config, kernel,
                       arguments, extra);
}

CUresult cuLaunchKernelEx_ptsz(const CUlaunchConfig *config, CUfunction kernel, void **arguments,
                               void **extra) {
    return KERNEL_CALL(cuLaunchKernelEx_ptsz, kernel,
                       launch(kernel, has_threads(config), per_thread(config->hStream)), config,
                       kernel, arguments, extra);
}

CUresult cuLaunch(CUfunction kernel) {
    return KERNEL_CALL(cuLaunch, kernel, launch(kernel, true, NULL), kernel);
}

CUresult cuLaunchGrid(CUfunction kernel, int width, int height) {
    return KERNEL_CALL(cuLaunchGrid, kernel, launch(kernel, width && height, NULL), kernel, width,
                       height);
}

CUresult cuLaunchGridAsync(CUfunction kernel, int width, int height, CUstream stream) {
    return KERNEL_CALL(cuLaunchGridAsync, kernel, launch(kernel, width && height, stream), kernel,
                       width, height, stream);
}

CUresult launch_named(const char *name, CUstream stream) {
    CUresult result = runtime_prepare();
    if (result != CUDA_SUCCESS)
        return result;
    return cuLaunchKernel(&(struct CUfunc_st){name}, 1, 1, 1, 1, 1, 1, 0, stream, NULL, NULL);
}
