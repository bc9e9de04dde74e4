/* Finds the CUPTI that is already in the process, or else loads one. */
#pragma once

#include "cupti/abi.h"

#include <stdatomic.h>
#include <stdbool.h>

/* Each returns a CUPTI result. */
struct cupti_library {
    int (*subscribe)(void **subscriber, abi_callback_function *callback, void *userdata);
    int (*unsubscribe)(void *subscriber);
    int (*enable_callback)(uint32_t enable, void *subscriber, int domain, uint32_t id);
    int (*get_callback_name)(int domain, uint32_t id, const char **name);
    int (*get_device_id)(void *context, uint32_t *device);
    int (*get_result_string)(int result, const char **text);

    bool has_activity; /* whether all of the following were found */
    int (*get_version)(uint32_t *version);
    int (*get_timestamp)(uint64_t *ticks);
    int (*register_buffer_callbacks)(abi_buffer_wanted *wanted, abi_buffer_filled *filled);
    int (*set_attribute)(int attribute, size_t *bytes, void *value);
    int (*enable_activity)(int kind);
    int (*disable_activity)(int kind);
    int (*flush_activity)(uint32_t flags);
    int (*get_next_record)(uint8_t *buffer, size_t valid_bytes, void **record);
    int (*get_dropped_records)(void *context, uint32_t stream, size_t *dropped);
};

/* Filled by the first cupti_library_load that succeeds, and constant from then on. */
extern struct cupti_library cupti_library;

/* Set for good when CUPTI has shut itself down after a fatal error. It is not called again. */
extern atomic_bool cupti_library_failed;

/* NULL, or a constant sentence that says why not. The caller serialises calls. */
const char *cupti_library_load(int cuda_major);
/* The last step of that: fills cupti_library from a handle of dlopen, which must stay open. */
const char *cupti_library_bind(void *handle);
