/* Looking up driver functions by name. */
#include "sim.h"

#include <dlfcn.h>
#include <stdio.h>

static void *find_in(const char *library, const char *name, const char *suffix) {
    char symbol[256];
    snprintf(symbol, sizeof symbol, "%s%s", name, suffix);
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    void *function = dlsym(handle, symbol);
    dlclose(handle);
    return function;
}

/* One version of each function is simulated, so the version asked for does not matter. */
static void *find(const char *name, bool per_thread_stream) {
    static const char *const suffixes[] = {"_v2_ptsz", "_ptsz", "_v2", ""};
    for (size_t i = per_thread_stream ? 0 : 2; i < LENGTH(suffixes); i++) {
        void *function = find_in("libgpusim.so", name, suffixes[i]);
        if (function)
            return function;
    }
    return find_in("libcuda.so.1", name, "");
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    (void)version;
    *function = find(name, flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    if (status)
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status) {
    return runtime_result(cuGetProcAddress_v2(name, function, version, flags,
                                              (CUdriverProcAddressQueryResult *)status));
}

cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *status) {
    return cudaGetDriverEntryPointByVersion(name, function, CUDA_VERSION, flags, status);
}
