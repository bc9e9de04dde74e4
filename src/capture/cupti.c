/* The subscription. cuptiFinalize is never called, because it can crash other threads and leaves
 * torch.profiler unable to record. */
#include "capture/cupti.h"

#include "capture/cupti_blocks.h"
#include "capture/cupti_calls.h"
#include "capture/cupti_library.h"
#include "capture/cupti_pools.h"
#include "capture/cupti_streams.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static const struct driver_call {
    const char *name;
    uint32_t id;
    bool needed;
} driver_calls[] = {
#define DESCRIBE_CALL(name, id, needed) {#name, id, needed},
    ABI_DRIVER_CALLS(DESCRIBE_CALL)
#undef DESCRIBE_CALL
};

static void *subscriber; /* NULL unless started */
static bool abandoned;
static char refusal[200];

/* A callback uses the sink and the tables only if it finds `listening` set after it has counted
 * itself. cupti_stop clears the flag and then waits for the count. */
static struct driver_sink current_sink;
static atomic_bool listening;
static atomic_int callbacks_running;

static void on_callback(void *userdata, int domain, uint32_t id, const void *data) {
    (void)userdata;
    if (!listening)
        return;
    callbacks_running++;
    if (listening) {
        if (domain == ABI_CUPTI_CB_DOMAIN_DRIVER_API)
            cupti_calls_handle(&current_sink, id, data);
        else if (domain == ABI_CUPTI_CB_DOMAIN_RESOURCE &&
                 id == ABI_CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING)
            cupti_blocks_free_context(&current_sink, ((const struct abi_resource *)data)->context);
    }
    callbacks_running--;
}

static const char *explain_failed_subscription(int result) {
    /* Old releases gave the second code. */
    if (result == ABI_CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED ||
        result == ABI_CUPTI_ERROR_MAX_LIMIT_REACHED)
        return "CUPTI serves one tool at a time and another has it, such as torch.profiler, "
               "Nsight or cuda-gdb.";
    const char *name = NULL;
    if (cupti_library.get_result_string(result, &name) != ABI_CUPTI_SUCCESS || !name)
        name = "unknown";
    (void)snprintf(refusal, sizeof refusal, "CUPTI refused to start, with error %d (%s).", result,
                   name);
    return refusal;
}

/* The name guards against an id that has come to mean a call with other arguments. */
static bool enable(const struct driver_call *call) {
    const int domain = ABI_CUPTI_CB_DOMAIN_DRIVER_API;
    const char *name = NULL;
    return cupti_library.get_callback_name(domain, call->id, &name) == ABI_CUPTI_SUCCESS && name &&
           strcmp(name, call->name) == 0 &&
           cupti_library.enable_callback(1, subscriber, domain, call->id) == ABI_CUPTI_SUCCESS;
}

static const char *enable_callbacks(void) {
    for (size_t i = 0; i < sizeof driver_calls / sizeof *driver_calls; i++) {
        if (!enable(&driver_calls[i]) && driver_calls[i].needed) {
            (void)snprintf(refusal, sizeof refusal, "This CUPTI does not report calls to %s.",
                           driver_calls[i].name);
            return refusal;
        }
    }
    /* If this is refused, what a destroyed context held stays counted until its key is reused. */
    cupti_library.enable_callback(1, subscriber, ABI_CUPTI_CB_DOMAIN_RESOURCE,
                                  ABI_CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
    return NULL;
}

const char *cupti_start(int cuda_major, const struct driver_sink *sink) {
    if (abandoned)
        return "CUPTI cannot be used in a process that was forked after CUDA was initialised.";
    if (subscriber)
        return "CUPTI is already recording in this process.";
    const char *problem = cupti_library_load(cuda_major);
    if (problem)
        return problem;

    void *granted = NULL;
    int result = cupti_library.subscribe(&granted, on_callback, NULL);
    if (result != ABI_CUPTI_SUCCESS)
        return explain_failed_subscription(result);
    subscriber = granted;
    problem = enable_callbacks();
    if (problem) {
        cupti_stop();
        return problem;
    }
    /* Only now, so that no allocation is seen while its free would not be. */
    current_sink = *sink;
    listening = true;
    return NULL;
}

void cupti_stop(void) {
    if (!subscriber)
        return;
    listening = false;
    /* This also disables our callbacks. It fails only if another tool has finalised CUPTI. */
    cupti_library.unsubscribe(subscriber);
    subscriber = NULL;
    while (callbacks_running)
        sched_yield();
    cupti_blocks_clear();
    cupti_pools_clear();
    cupti_streams_clear();
}

/* The tables and their locks may have been copied in mid-change, so they are never touched again.
 * A child of a process that never loaded CUPTI may still start it. */
void cupti_abandon_in_child(void) {
    listening = false;
    subscriber = NULL;
    abandoned = cupti_library.subscribe != NULL;
}
