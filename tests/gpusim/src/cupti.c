/* CUPTI's callback API. Where the real library may hang or leaves a value undefined, this one
 * aborts or gives a pointer that faults, so that misuse fails a test. */
#include "sim.h"

#include <dlfcn.h>
#include <stdatomic.h>

#define GARBAGE ((void *)0xdead)
#define ID_LIMIT 2048

#define DRIVER_CALLBACK(name) [CUPTI_DRIVER_TRACE_CBID_##name] = #name,
static const char *const driver_names[ID_LIMIT] = {
#include "driver_callbacks.inc"
};

#define RUNTIME_CALLBACK(name) [CUPTI_RUNTIME_TRACE_CBID_##name] = #name,
static const char *const runtime_names[ID_LIMIT] = {
#include "runtime_callbacks.inc"
};

/* Never freed: a callback may still be running after cuptiUnsubscribe, and no handle is reused. */
struct CUpti_Subscriber_st {
    CUpti_CallbackFunc callback;
    void *userdata;
    atomic_bool enabled[CUPTI_CB_DOMAIN_SIZE][ID_LIMIT];
    atomic_flag changing;
};

static _Atomic(CUpti_SubscriberHandle) subscriber;
static atomic_uint last_correlation_id; /* restarts when the subscriber leaves */
static atomic_bool ids_withheld, callbacks_muted, callbacks_swallowed;

/* The driver call that this thread is making. */
static _Thread_local struct call {
    CUpti_CallbackId id;
    const void *params;
    CUfunction kernel;
    uint64_t correlation_data;
    uint32_t correlation_id;
} call;
static _Thread_local CUpti_CallbackDomain in_callback; /* or 0 */

static CUpti_SubscriberHandle listener(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    CUpti_SubscriberHandle current = subscriber;
    bool silent = callbacks_muted || forked_after_init();
    return current && current->enabled[domain][id] && !silent ? current : NULL;
}

static void deliver(CUpti_SubscriberHandle to, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                    const void *data) {
    in_callback = domain;
    if (!callbacks_swallowed)
        to->callback(to->userdata, domain, id, data);
    in_callback = CUPTI_CB_DOMAIN_INVALID;
}

/* Each site is decided by itself, so a subscriber can get an EXIT without its ENTER. */
static void fire(CUpti_ApiCallbackSite site, CUresult *result) {
    CUpti_SubscriberHandle to = listener(CUPTI_CB_DOMAIN_DRIVER_API, call.id);
    if (!to)
        return;
    char *symbol = call.kernel ? strdup(call.kernel->name) : NULL;
    CUcontext context = current_context();
    CUpti_CallbackData data = {
        .callbackSite = site,
        .functionName = driver_names[call.id],
        .functionParams = call.params,
        .functionReturnValue = result,
        .symbolName = call.kernel ? symbol : GARBAGE,
        .context = context,
        .contextUid = context ? context->device->index + 1 : 0,
        .correlationData = &call.correlation_data,
        .correlationId = call.correlation_id,
    };
    deliver(to, CUPTI_CB_DOMAIN_DRIVER_API, call.id, &data);
    if (symbol) {
        explicit_bzero(symbol, strlen(symbol));
        free(symbol);
    }
}

bool call_enter(CUpti_CallbackId id, const void *params, CUfunction kernel) {
    if (!in_callback) {
        call = (struct call){.id = id, .params = params, .kernel = kernel};
        call.correlation_id = ids_withheld ? 0 : ++last_correlation_id;
        fire(CUPTI_API_ENTER, GARBAGE);
    } else if (id != CUPTI_DRIVER_TRACE_CBID_cuCtxSynchronize &&
               id != CUPTI_DRIVER_TRACE_CBID_cuStreamSynchronize) {
        die("a CUPTI callback made a CUDA call, which may hang on a GPU");
    }
    lock_driver();
    return driver_is_ready();
}

CUresult call_exit(CUresult result) {
    unlock_driver();
    if (!in_callback) {
        activity_write_queued();
        fire(CUPTI_API_EXIT, &(CUresult){result});
        activity_finish_kernels();
    }
    return result;
}

uint32_t call_correlation_id(void) {
    return call.correlation_id;
}

bool in_resource_callback(void) {
    return in_callback && in_callback != CUPTI_CB_DOMAIN_DRIVER_API;
}

void announce_context(CUpti_CallbackIdResource event, CUcontext context) {
    CUpti_SubscriberHandle to = listener(CUPTI_CB_DOMAIN_RESOURCE, event);
    if (to)
        deliver(to, CUPTI_CB_DOMAIN_RESOURCE, event, &(CUpti_ResourceData){.context = context});
}

void forbid_after_fork(void) {
    if (forked_after_init())
        die("a forked child made a CUPTI call, which may hang on a GPU");
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback,
                           void *userdata) {
    CUPTI_ENTRY(0);
    if (!handle || !callback)
        return CUPTI_ERROR_INVALID_PARAMETER;
    CUpti_SubscriberHandle none = NULL, created = must_allocate(sizeof *created);
    created->callback = callback;
    created->userdata = userdata;
    if (!atomic_compare_exchange_strong(&subscriber, &none, created)) {
        free(created);
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    }
    *handle = created;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    forbid_after_fork();
    if (!handle || !atomic_compare_exchange_strong(&subscriber, &handle, NULL))
        return CUPTI_ERROR_INVALID_PARAMETER;
    last_correlation_id = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize(void) {
    forbid_after_fork();
    subscriber = NULL;
    activity_finalize();
    return CUPTI_SUCCESS;
}

/* CUPTI 12.1 has no way to announce this. */
void gpusim_fail_fatally(void) {
#if CUPTI_API_VERSION >= 20
    CUpti_SubscriberHandle to = listener(CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR);
    if (to)
        deliver(to, CUPTI_CB_DOMAIN_STATE, CUPTI_CBID_STATE_FATAL_ERROR,
                &(CUpti_StateData){.notification.result = CUPTI_ERROR_UNKNOWN});
#endif
    cuptiFinalize();
}

void gpusim_withhold_correlation_ids(int withhold) {
    ids_withheld = withhold;
}

void gpusim_swallow_callbacks(int swallow) {
    callbacks_swallowed = swallow;
}

void gpusim_mute_callbacks(int mute) {
    callbacks_muted = mute;
}

static const char *api_name(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    if (id >= ID_LIMIT)
        return NULL;
    if (domain == CUPTI_CB_DOMAIN_DRIVER_API)
        return driver_names[id];
    return domain == CUPTI_CB_DOMAIN_RUNTIME_API ? runtime_names[id] : NULL;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    forbid_after_fork();
    if (!name || !api_name(domain, id))
        return CUPTI_ERROR_INVALID_PARAMETER;
    *name = api_name(domain, id);
    return CUPTI_SUCCESS;
}

static bool is_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    switch (domain) {
    case CUPTI_CB_DOMAIN_RESOURCE:
        return id > 0 && id < CUPTI_CBID_RESOURCE_SIZE;
    case CUPTI_CB_DOMAIN_SYNCHRONIZE:
        return id > 0 && id < CUPTI_CBID_SYNCHRONIZE_SIZE;
#if CUPTI_API_VERSION >= 20
    case CUPTI_CB_DOMAIN_STATE:
        return id > 0 && id < CUPTI_CBID_STATE_SIZE;
#endif
    default:
        return api_name(domain, id) != NULL;
    }
}

static CUptiResult set_enabled(bool enable, CUpti_SubscriberHandle handle,
                               CUpti_CallbackDomain domain, CUpti_CallbackId first,
                               CUpti_CallbackId end) {
    forbid_after_fork();
    if (!handle || handle != subscriber || domain == CUPTI_CB_DOMAIN_INVALID ||
        domain >= CUPTI_CB_DOMAIN_SIZE)
        return CUPTI_ERROR_INVALID_PARAMETER;
    if (atomic_flag_test_and_set(&handle->changing))
        die("two threads enabled callbacks of one subscriber at once");
    for (CUpti_CallbackId id = first; id < end; id++)
        handle->enabled[domain][id] = enable;
    atomic_flag_clear(&handle->changing);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    CUPTI_ENTRY(id);
    return is_callback(domain, id) ? set_enabled(enable, handle, domain, id, id + 1)
                                   : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiEnableDomain(uint32_t enable, CUpti_SubscriberHandle handle,
                              CUpti_CallbackDomain domain) {
    return set_enabled(enable, handle, domain, 0, ID_LIMIT);
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t *ordinal) {
    CUPTI_ENTRY(0);
    if (!ordinal)
        return CUPTI_ERROR_INVALID_PARAMETER;
    if (!context)
        context = current_context();
    for (int i = 0; i < machine.device_count; i++) {
        if (context == &devices[i].context) {
            *ordinal = devices[i].ordinal;
            return CUPTI_SUCCESS;
        }
    }
    return CUPTI_ERROR_INVALID_CONTEXT;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
#define NAMED(code) [code] = #code
    static const char *const names[] = {
        NAMED(CUPTI_SUCCESS),
        NAMED(CUPTI_ERROR_INVALID_PARAMETER),
        NAMED(CUPTI_ERROR_INVALID_CONTEXT),
        NAMED(CUPTI_ERROR_INVALID_OPERATION),
        NAMED(CUPTI_ERROR_MAX_LIMIT_REACHED),
        NAMED(CUPTI_ERROR_NOT_COMPATIBLE),
        NAMED(CUPTI_ERROR_NOT_INITIALIZED),
        NAMED(CUPTI_ERROR_INVALID_KIND),
        NAMED(CUPTI_ERROR_NOT_SUPPORTED),
        NAMED(CUPTI_ERROR_INSUFFICIENT_PRIVILEGES),
        NAMED(CUPTI_ERROR_UNKNOWN),
        NAMED(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED),
    };
    if (!text || (size_t)result >= LENGTH(names) || !names[result])
        return CUPTI_ERROR_INVALID_PARAMETER;
    *text = names[result];
    return CUPTI_SUCCESS;
}

/* ---- For python/gpusim_oracle.py ---- */

static _Atomic uint64_t cupti_calls, cupti_calls_with_gil;

/* A call from a callback is left out, since that thread's state is the program's. */
void count_cupti_call(void) {
    if (in_callback)
        return;
    int (*has_gil)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "PyGILState_Check");
    cupti_calls++;
    cupti_calls_with_gil += has_gil && has_gil();
}

uint64_t gpusim_cupti_calls(int with_gil) {
    return with_gil ? cupti_calls_with_gil : cupti_calls;
}

int gpusim_has_subscriber(void) {
    return subscriber != NULL;
}
