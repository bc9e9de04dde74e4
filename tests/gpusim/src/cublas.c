/* cuBLAS and cuBLASLt. Each routine launches one kernel that bears its name. */
#include "sim.h"

/* Leaves out two headers that need the CUDA compiler. Only C++ uses their types. */
#define __CUDA_FP16_H__
#define __CUDA_BF16_H__
#include <cublasLt.h>

/* Like the real one, a handle takes device memory that PyTorch's allocator does not see. */
#define HANDLE_BYTES MIB

struct cublasContext {
    CUdeviceptr memory;
    cudaStream_t stream;
};

cublasStatus_t cublasCreate_v2(cublasHandle_t *handle) {
    CUdeviceptr memory;
    if (runtime_prepare() != CUDA_SUCCESS)
        return CUBLAS_STATUS_NOT_INITIALIZED;
    if (cuMemAlloc_v2(&memory, HANDLE_BYTES) != CUDA_SUCCESS)
        return CUBLAS_STATUS_ALLOC_FAILED;
    *handle = must_allocate(sizeof **handle);
    (*handle)->memory = memory;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
    cuMemFree_v2(handle->memory);
    free(handle);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetMathMode(cublasHandle_t handle, cublasMath_t *mode) {
    (void)handle;
    *mode = CUBLAS_DEFAULT_MATH;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGetPointerMode_v2(cublasHandle_t handle, cublasPointerMode_t *mode) {
    (void)handle;
    *mode = CUBLAS_POINTER_MODE_HOST;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t launch(const char *name, cudaStream_t stream) {
    return launch_named(name, stream) ? CUBLAS_STATUS_EXECUTION_FAILED : CUBLAS_STATUS_SUCCESS;
}

/* The body of every BLAS routine; see facades.py. */
int gpusim_blas_routine(cublasHandle_t handle, const char *name) {
    return handle ? launch(name, handle->stream) : CUBLAS_STATUS_NOT_INITIALIZED;
}

size_t cublasLtGetVersion(void) {
    return CUBLAS_VERSION;
}

/* cuBLASLt's descriptors say how to compute, so nothing below reads them. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

static cublasStatus_t create_descriptor(void *descriptor) {
    static uint64_t blank[64];
    memcpy(descriptor, &(void *){blank}, sizeof(void *));
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    return create_descriptor(handle);
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *descriptor,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
    return create_descriptor(descriptor);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
    return create_descriptor(layout);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
    return create_descriptor(preference);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t results[],
                                              int *found) {
    results[0] = (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_SUCCESS};
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
    return launch("cublasLtMatmul", stream);
}
