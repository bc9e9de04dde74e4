/* Driver allocations and kernel launches, from CUPTI's callbacks.
 *
 * The caller serialises these functions, and never calls them from the sink.
 */
#pragma once

#include <stdint.h>

enum driver_memory {
    DRIVER_ADDRESS, /* device memory keyed by address */
    DRIVER_HANDLE,  /* device memory keyed by a handle: virtual memory and arrays */
    DRIVER_PINNED,  /* pinned host memory */
};

/* Called on the thread that made the driver call, with no lock of this module held, and only for
 * calls that succeeded. They must make no CUDA call and never wait for the GIL. A device is a CUDA
 * ordinal, or -1 when unknown. */
struct driver_sink {
    void (*allocated)(enum driver_memory kind, int device, uint64_t key, uint64_t bytes);
    /* Has returned before `allocated` is called for the same key again, so it can come from the
     * thread that got the key next. The key may be older than cupti_start. */
    void (*freed)(enum driver_memory kind, uint64_t key);
    /* The mangled name, or a fixed text for a graph replay or an unknown name. It is valid only
     * during the call. */
    void (*launched)(int device, const char *name);
};

/* Call once CUDA is initialised. The sink is copied. Returns NULL, or a sentence that says why
 * CUPTI cannot be used, which is valid until the next call. */
const char *cupti_start(int cuda_major, const struct driver_sink *sink);

/* Waits for calls to the sink that are under way, so hold no lock that it takes. There are none
 * afterwards. Does nothing unless started. */
void cupti_stop(void);

/* For the child after fork: makes no CUPTI call and takes no lock. */
void cupti_abandon_in_child(void);
