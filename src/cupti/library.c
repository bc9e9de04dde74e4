#include "cupti/library.h"

#include <dlfcn.h>
#include <stdio.h>

struct cupti_library cupti_library;
atomic_bool cupti_library_failed;

/* Some versions of CUPTI crash on any call when there is no driver. Asking for the number of
 * devices does not initialise CUDA: it fails if nothing else has, and in a forked child. */
static bool driver_works(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!driver)
        return false;
    int (*get_count)(int *) = (int (*)(int *))dlsym(driver, "cuDeviceGetCount");
    int count = 0;
    bool works = get_count && get_count(&count) == ABI_CUDA_SUCCESS && count > 0;
    dlclose(driver);
    return works;
}

static void *open_version(int major, int flags) {
    char soname[32];
    (void)snprintf(soname, sizeof soname, "libcupti.so.%d", major);
    return dlopen(soname, RTLD_LAZY | flags);
}

/* A second copy would not know of the first one's subscriber, so any copy that is mapped wins.
 * Never closed: the driver keeps pointers into it. */
static void *open_cupti(int cuda_major) {
    const int majors[] = {cuda_major, 13, 12};
    for (size_t i = 0; i < sizeof majors / sizeof *majors; i++) {
        void *handle = open_version(majors[i], RTLD_NOLOAD);
        if (handle)
            return handle;
    }
    return open_version(cuda_major, 0);
}

#define FIND(field, symbol) (found.field = (__typeof__(found.field))dlsym(handle, symbol))

const char *cupti_library_bind(void *handle) {
    struct cupti_library found;
    FIND(subscribe, "cuptiSubscribe");
    FIND(unsubscribe, "cuptiUnsubscribe");
    FIND(enable_callback, "cuptiEnableCallback");
    FIND(get_callback_name, "cuptiGetCallbackName");
    FIND(get_device_id, "cuptiGetDeviceId");
    FIND(get_result_string, "cuptiGetResultString");
    if (!found.subscribe || !found.unsubscribe || !found.enable_callback ||
        !found.get_callback_name || !found.get_device_id || !found.get_result_string)
        return "This libcupti lacks part of the callback API.";
    FIND(get_version, "cuptiGetVersion");
    FIND(get_timestamp, "cuptiGetTimestamp");
    FIND(register_buffer_callbacks, "cuptiActivityRegisterCallbacks");
    FIND(set_attribute, "cuptiActivitySetAttribute");
    FIND(enable_activity, "cuptiActivityEnable");
    FIND(disable_activity, "cuptiActivityDisable");
    FIND(flush_activity, "cuptiActivityFlushAll");
    FIND(get_next_record, "cuptiActivityGetNextRecord");
    FIND(get_dropped_records, "cuptiActivityGetNumDroppedRecords");
    found.has_activity = found.get_version && found.get_timestamp &&
                         found.register_buffer_callbacks && found.set_attribute &&
                         found.enable_activity && found.disable_activity && found.flush_activity &&
                         found.get_next_record && found.get_dropped_records;
    cupti_library = found;
    return NULL;
}

const char *cupti_library_load(int cuda_major) {
    if (cuda_major < 12) /* its soname and its kernel records differ */
        return "Only the CUPTI of CUDA 12 and later is supported, and this PyTorch is built for an "
               "earlier CUDA.";
    if (cupti_library_failed)
        return "CUPTI has shut itself down in this process, after a fatal error.";
    if (!driver_works())
        return "The CUDA driver is not initialised in this process, or has no device.";
    if (cupti_library.subscribe)
        return NULL;
    void *handle = open_cupti(cuda_major);
    if (!handle)
        return "libcupti is not loaded and is not on the library path.";
    return cupti_library_bind(handle);
}
