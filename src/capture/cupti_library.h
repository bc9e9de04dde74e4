/* Finds the CUPTI that is already in the process, or else loads one. */
#pragma once

#include "capture/cupti_abi.h"

/* Each returns a CUPTI result. */
struct cupti_library {
    int (*subscribe)(void **subscriber, abi_callback_function *callback, void *userdata);
    int (*unsubscribe)(void *subscriber);
    int (*enable_callback)(uint32_t enable, void *subscriber, int domain, uint32_t id);
    int (*get_callback_name)(int domain, uint32_t id, const char **name);
    int (*get_device_id)(void *context, uint32_t *device);
    int (*get_result_string)(int result, const char **text);
};

/* Filled by the first cupti_library_load that succeeds, and constant from then on. */
extern struct cupti_library cupti_library;

/* NULL, or a constant sentence that says why not. The caller serialises calls. */
const char *cupti_library_load(int cuda_major);
