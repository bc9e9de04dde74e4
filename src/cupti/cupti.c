/* The subscription. cuptiFinalize is never called, because it can crash other threads and leaves
 * torch.profiler unable to record. */
#include "cupti/cupti.h"

#include "cupti/activity.h"
#include "cupti/blocks.h"
#include "cupti/calls.h"
#include "cupti/crosscheck.h"
#include "cupti/launches.h"
#include "cupti/library.h"
#include "cupti/pool_sizes.h"
#include "cupti/pools.h"
#include "cupti/streams.h"

#include <pthread.h>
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

static const char YIELDED[] = "CUPTI's activity records were left to torch.profiler, so there are "
                              "no GPU times from its start on.";

/* Set only in a forked child, before it has a second thread. */
static bool abandoned;
static atomic_bool start_was_tried;

/* Guards the next two. It is held across CUPTI calls, so no callback may take it. */
static pthread_mutex_t control = PTHREAD_MUTEX_INITIALIZER;
static void *subscriber; /* NULL unless started */
static char refusal[200];

/* A callback uses the sink and the tables only if it finds `listening` set after it has counted
 * itself. cupti_stop clears the flag and then waits for the count. */
static struct driver_sink current_sink;
static atomic_bool listening;
static atomic_int callbacks_running;

static void on_driver_call(uint32_t id, const struct abi_callback *data) {
    cupti_calls_handle(&current_sink, id, data);
    /* Only this kind of callback may flush or switch records, and a capture is left in peace. */
    if (data->site != ABI_CUPTI_API_ENTER && !cupti_streams_any_capture())
        cupti_activity_tend(cupti_calls_is_launch(id));
}

static void on_fatal_error(void) {
    cupti_library_failed = true;
    cupti_activity_explain("CUPTI shut itself down after a fatal error, so later driver "
                           "allocations, launches and GPU times are missing.");
}

static void on_callback(void *userdata, int domain, uint32_t id, const void *data) {
    (void)userdata;
    if (!listening ||
        (domain == ABI_CUPTI_CB_DOMAIN_DRIVER_API && !cupti_calls_is_wanted(id, data)))
        return;
    callbacks_running++;
    if (listening) {
        if (domain == ABI_CUPTI_CB_DOMAIN_DRIVER_API)
            on_driver_call(id, data);
        else if (domain == ABI_CUPTI_CB_DOMAIN_RESOURCE &&
                 id == ABI_CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING)
            cupti_blocks_free_context(&current_sink, ((const struct abi_resource *)data)->context);
        else if (domain == ABI_CUPTI_CB_DOMAIN_STATE && id == ABI_CUPTI_CBID_STATE_FATAL_ERROR)
            on_fatal_error();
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

static const char *enable_callbacks(bool kernels) {
    for (size_t i = 0; i < sizeof driver_calls / sizeof *driver_calls; i++) {
        if (!kernels && cupti_calls_is_launch(driver_calls[i].id))
            continue;
        if (!enable(&driver_calls[i]) && driver_calls[i].needed) {
            (void)snprintf(refusal, sizeof refusal, "This CUPTI does not report calls to %s.",
                           driver_calls[i].name);
            return refusal;
        }
    }
    /* If this is refused, what a destroyed context held stays counted until its key is reused. */
    cupti_library.enable_callback(1, subscriber, ABI_CUPTI_CB_DOMAIN_RESOURCE,
                                  ABI_CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING);
    /* Refused before CUPTI 12.2. */
    cupti_library.enable_callback(1, subscriber, ABI_CUPTI_CB_DOMAIN_STATE,
                                  ABI_CUPTI_CBID_STATE_FATAL_ERROR);
    return NULL;
}

static void unsubscribe_locked(void) {
    listening = false;
    /* This also disables our callbacks. It fails only if another tool has finalised CUPTI. */
    if (!cupti_library_failed)
        cupti_library.unsubscribe(subscriber);
    subscriber = NULL;
    while (callbacks_running)
        sched_yield();
    cupti_blocks_clear();
    cupti_pools_clear();
    cupti_streams_clear();
    cupti_crosscheck_release();
}

static const char *subscribe_locked(int cuda_major, const struct driver_sink *sink, bool kernels) {
    const char *problem = cupti_library_load(cuda_major);
    if (problem)
        return problem;
    void *granted = NULL;
    int result = cupti_library.subscribe(&granted, on_callback, NULL);
    if (result != ABI_CUPTI_SUCCESS)
        return explain_failed_subscription(result);
    subscriber = granted;
    problem = enable_callbacks(kernels);
    if (problem) {
        unsubscribe_locked();
        return problem;
    }
    /* Only now, so that no allocation is seen while its free would not be. */
    current_sink = *sink;
    listening = true;
    return NULL;
}

const char *cupti_start(int cuda_major, const struct driver_sink *sink, bool kernels,
                        enum cupti_records records) {
    if (abandoned)
        return "CUPTI cannot be used in a process that was forked after CUDA was initialised.";
    start_was_tried = true;
    const char *problem = "CUPTI is already recording in this process.";
    pthread_mutex_lock(&control);
    if (!subscriber) {
        cupti_activity_reset();
        problem = subscribe_locked(cuda_major, sink, kernels);
        if (!problem && records != RECORDS_NONE)
            cupti_activity_start(sink, kernels, records == RECORDS_IN_WINDOW);
    }
    pthread_mutex_unlock(&control);
    return problem;
}

static void if_started(void (*action_locked)(void)) {
    if (abandoned)
        return;
    pthread_mutex_lock(&control);
    if (subscriber)
        action_locked();
    pthread_mutex_unlock(&control);
}

void cupti_flush(void) {
    if_started(cupti_activity_flush);
}

static void yield_locked(void) {
    if (cupti_activity_end() && !cupti_library_failed)
        cupti_activity_explain(YIELDED);
    cupti_pool_sizes_clear();
}

void cupti_yield_activity(void) {
    if_started(yield_locked);
}

/* The callbacks end last, or other threads would make records that no callback has seen. */
static void stop_locked(void) {
    cupti_activity_end();
    unsubscribe_locked();
}

void cupti_stop(void) {
    if_started(stop_locked);
}

struct cupti_totals cupti_totals(void) {
    return abandoned ? (struct cupti_totals){0} : cupti_activity_totals();
}

uint64_t cupti_timed_launches(int device) {
    return cupti_launches_timed_on(device);
}

uint64_t cupti_pool_bytes(int device) {
    return abandoned ? 0 : cupti_pool_sizes_total((uint32_t)device);
}

/* The tables and their locks may have been copied in mid-change, so they are never touched again.
 * A child of a process that never tried to start CUPTI may still start it. */
void cupti_abandon_in_child(void) {
    listening = false;
    abandoned = start_was_tried;
    if (abandoned)
        cupti_activity_abandon_in_child();
}
