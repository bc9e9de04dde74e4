#include "cupti/calls.h"

#include "cupti/arrays.h"
#include "cupti/blocks.h"
#include "cupti/crosscheck.h"
#include "cupti/launches.h"
#include "cupti/library.h"
#include "cupti/pools.h"
#include "cupti/streams.h"

static const char GRAPH_REPLAY[] = "<CUDA graph>";

/* Borrowed from the callback. */
struct call {
    const struct driver_sink *sink;
    const struct abi_callback *data;
    const void *params;
    bool entering, succeeded;
    bool null_stream_is_per_thread;
};

static int current_device(const struct call *call) {
    uint32_t device = 0;
    void *context = call->data->context;
    bool known = context && cupti_library.get_device_id(context, &device) == ABI_CUPTI_SUCCESS;
    return known ? (int)device : -1;
}

static uint64_t stream_key(const struct call *call, uint64_t stream) {
    return cupti_stream_key(stream, call->null_stream_is_per_thread);
}

static bool is_captured(const struct call *call, uint64_t stream) {
    return cupti_streams_capturing(stream_key(call, stream));
}

static uint64_t first_argument(const struct call *call) {
    return ((const struct abi_key *)call->params)->key;
}

/* ---- Allocations ---- */

static void add_to_context(const struct call *call, enum driver_memory kind, uint64_t key,
                           uint64_t bytes) {
    cupti_blocks_add(call->sink, (struct cupti_allocation){
                                     .keys = kind == DRIVER_HANDLE ? KEYS_HANDLES : KEYS_ADDRESSES,
                                     .key = key,
                                     .bytes = bytes,
                                     .kind = kind,
                                     .device = current_device(call),
                                     .context = call->data->context,
                                 });
}

/* Stream-ordered and virtual memory belong to no context, and may be on the host. */
static void add_at_location(const struct call *call, enum cupti_keys keys, uint64_t key,
                            uint64_t bytes, struct cupti_location location) {
    enum driver_memory on_device = keys == KEYS_HANDLES ? DRIVER_HANDLE : DRIVER_ADDRESS;
    cupti_blocks_add(call->sink, (struct cupti_allocation){
                                     .keys = keys,
                                     .key = key,
                                     .bytes = bytes,
                                     .kind = location.on_host ? DRIVER_PINNED : on_device,
                                     .device = location.device,
                                 });
}

static struct cupti_location location_of(const struct abi_memory_properties *properties) {
    bool on_host = properties->location_type > ABI_CU_MEM_LOCATION_TYPE_DEVICE;
    bool on_device = properties->location_type == ABI_CU_MEM_LOCATION_TYPE_DEVICE;
    return (struct cupti_location){on_host, on_device ? properties->location_id : -1};
}

static void on_alloc(const struct call *call) {
    const struct abi_alloc *params = call->params;
    add_to_context(call, DRIVER_ADDRESS, *params->address_out, params->bytes);
}

static void on_alloc_pitch(const struct call *call) {
    const struct abi_alloc_pitch *params = call->params;
    add_to_context(call, DRIVER_ADDRESS, *params->address_out, *params->pitch_out * params->height);
}

static void on_alloc_pinned(const struct call *call) {
    const struct abi_alloc *params = call->params;
    add_to_context(call, DRIVER_PINNED, *params->address_out, params->bytes);
}

static void on_register(const struct call *call) {
    const struct abi_range *params = call->params;
    add_to_context(call, DRIVER_PINNED, params->address, params->bytes);
}

/* A captured allocation only defines a node. The graph takes memory later, with no call. */
static void on_alloc_async(const struct call *call) {
    const struct abi_alloc_async *params = call->params;
    if (!is_captured(call, params->stream))
        add_at_location(call, KEYS_ADDRESSES, *params->address_out, params->bytes,
                        (struct cupti_location){.device = current_device(call)});
}

static void on_alloc_from_pool(const struct call *call) {
    const struct abi_alloc_from_pool *params = call->params;
    if (!is_captured(call, params->stream))
        add_at_location(call, KEYS_ADDRESSES, *params->address_out, params->bytes,
                        cupti_pools_locate(params->pool));
}

static void on_pool_create(const struct call *call) {
    const struct abi_pool_create *params = call->params;
    cupti_pools_note(*params->pool_out, location_of(params->properties));
}

static void on_device_pool(const struct call *call) {
    const struct abi_device_pool *params = call->params;
    cupti_pools_note(*params->pool_out, (struct cupti_location){.device = params->device});
}

static void on_pool_destroy(const struct call *call) {
    cupti_pools_forget(first_argument(call));
}

static void on_create(const struct call *call) {
    const struct abi_create *params = call->params;
    add_at_location(call, KEYS_HANDLES, *params->handle_out, params->bytes,
                    location_of(params->properties));
}

static void on_retain(const struct call *call) {
    const struct abi_retain *params = call->params;
    cupti_blocks_retain(*params->handle_out);
}

static void on_map(const struct call *call) {
    const struct abi_map *params = call->params;
    cupti_blocks_map(params->address, params->handle);
    /* CUPTI does not say whether it would record the handle or the mapping. */
    cupti_crosscheck_callback(params->address, params->bytes);
}

static void on_array_2d(const struct call *call) {
    const struct abi_array_2d *params = call->params;
    const struct abi_shape_3d shape = {.width = params->shape->width,
                                       .height = params->shape->height,
                                       .format = params->shape->format,
                                       .channels = params->shape->channels};
    add_to_context(call, DRIVER_HANDLE, *params->handle_out, cupti_array_bytes(&shape, 1));
}

static void on_array_3d(const struct call *call) {
    const struct abi_array_3d *params = call->params;
    add_to_context(call, DRIVER_HANDLE, *params->handle_out, cupti_array_bytes(params->shape, 1));
}

static void on_array_mipmapped(const struct call *call) {
    const struct abi_array_mipmapped *params = call->params;
    add_to_context(call, DRIVER_HANDLE, *params->handle_out,
                   cupti_array_bytes(params->shape, params->levels));
}

/* ---- Frees: see blocks.h for the ticket that they carry from entry to exit ---- */

static void follow_free(const struct call *call, enum cupti_keys keys, enum driver_memory kind) {
    uint64_t *ticket = call->data->correlation_data;
    if (call->entering)
        *ticket = cupti_blocks_ticket_to_free(keys, first_argument(call), kind);
    else
        cupti_blocks_release(call->sink, keys, first_argument(call), *ticket, call->succeeded);
}

static void on_free(const struct call *call) {
    follow_free(call, KEYS_ADDRESSES, DRIVER_ADDRESS);
}

static void on_free_async(const struct call *call) {
    const struct abi_key_on_stream *params = call->params;
    if (!is_captured(call, params->stream))
        on_free(call);
}

static void on_free_pinned(const struct call *call) {
    follow_free(call, KEYS_ADDRESSES, DRIVER_PINNED);
}

static void on_array_destroy(const struct call *call) {
    follow_free(call, KEYS_HANDLES, DRIVER_HANDLE);
}

static void on_release(const struct call *call) {
    uint64_t *ticket = call->data->correlation_data;
    if (call->entering)
        *ticket = cupti_blocks_ticket();
    else
        cupti_blocks_release(call->sink, KEYS_HANDLES, first_argument(call), *ticket,
                             call->succeeded);
}

static void on_unmap(const struct call *call) {
    const struct abi_range *params = call->params;
    uint64_t *ticket = call->data->correlation_data;
    if (call->entering)
        *ticket = cupti_blocks_ticket();
    if (!call->succeeded)
        return;
    cupti_blocks_unmap(call->sink, params->address, params->bytes, *ticket);
    call->sink->unmapped(params->address, params->bytes);
}

/* ---- Launches ---- */

static void report_launch(const struct call *call, int device, const char *name) {
    uint32_t token = call->sink->launched(device, name);
    cupti_launches_note(
        (struct cupti_launch){call->data->correlation_id, token, device, name == GRAPH_REPLAY});
}

static void report_kernel(const struct call *call, uint64_t stream) {
    if (is_captured(call, stream))
        return;
    const char *name = call->data->context ? call->data->symbol_name : NULL;
    report_launch(call, current_device(call), name ? name : CUPTI_UNKNOWN_KERNEL);
}

static void on_launch(const struct call *call) {
    report_kernel(call, ((const struct abi_launch *)call->params)->stream);
}

static void on_launch_ex(const struct call *call) {
    report_kernel(call, ((const struct abi_launch_ex *)call->params)->config->stream);
}

static void on_launch_without_stream(const struct call *call) {
    report_kernel(call, 0);
}

static void on_launch_grid_async(const struct call *call) {
    report_kernel(call, ((const struct abi_launch_grid_async *)call->params)->stream);
}

/* Its streams decide the devices, and it cannot be captured. No name is promised for it. */
static void on_launch_multi_device(const struct call *call) {
    const struct abi_launch_multi_device *params = call->params;
    for (unsigned i = 0; i < params->count; i++)
        report_launch(call, -1, CUPTI_UNKNOWN_KERNEL);
}

static void on_graph_launch(const struct call *call) {
    const struct abi_key_on_stream *params = call->params;
    if (!is_captured(call, params->stream))
        report_launch(call, current_device(call), GRAPH_REPLAY);
}

/* ---- Stream capture ---- */

static void on_begin_capture(const struct call *call) {
    cupti_streams_begin_capture(stream_key(call, first_argument(call)));
}

/* A capture that went wrong ends too, though the call fails. */
static void on_end_capture(const struct call *call) {
    if (!call->entering && *call->data->result != ABI_CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
        cupti_streams_end_capture(stream_key(call, first_argument(call)));
}

static void on_stream_destroy(const struct call *call) {
    cupti_streams_destroy(first_argument(call));
}

static void on_event_record(const struct call *call) {
    const struct abi_key_on_stream *params = call->params;
    cupti_streams_record_event(params->key, stream_key(call, params->stream));
}

/* An external event is a node of the graph, and draws no stream into the capture. */
static void on_event_record_with_flags(const struct call *call) {
    const struct abi_event_record *params = call->params;
    bool external = params->flags & ABI_CU_EVENT_RECORD_EXTERNAL;
    cupti_streams_record_event(params->event, external ? 0 : stream_key(call, params->stream));
}

static void on_stream_wait(const struct call *call) {
    const struct abi_stream_wait *params = call->params;
    if (!(params->flags & ABI_CU_EVENT_WAIT_EXTERNAL))
        cupti_streams_wait_for_event(stream_key(call, params->stream), params->event);
}

/* ---- Dispatch ---- */

#define PTSZ 1U   /* the null stream is the calling thread's own */
#define ALWAYS 2U /* also at entry and after a failure, not only after success */
#define LAUNCH 4U

static const struct handler {
    void (*handle)(const struct call *call);
    unsigned flags;
} handlers[] = {
    [CALL_cuMemAlloc_v2] = {on_alloc, 0},
    [CALL_cuMemAllocPitch_v2] = {on_alloc_pitch, 0},
    [CALL_cuMemAllocManaged] = {on_alloc, 0},
    [CALL_cuMemFree_v2] = {on_free, ALWAYS},
    [CALL_cuMemAllocAsync] = {on_alloc_async, 0},
    [CALL_cuMemAllocAsync_ptsz] = {on_alloc_async, PTSZ},
    [CALL_cuMemAllocFromPoolAsync] = {on_alloc_from_pool, 0},
    [CALL_cuMemAllocFromPoolAsync_ptsz] = {on_alloc_from_pool, PTSZ},
    [CALL_cuMemFreeAsync] = {on_free_async, ALWAYS},
    [CALL_cuMemFreeAsync_ptsz] = {on_free_async, ALWAYS | PTSZ},
    [CALL_cuMemPoolCreate] = {on_pool_create, 0},
    [CALL_cuMemPoolDestroy] = {on_pool_destroy, 0},
    [CALL_cuDeviceGetDefaultMemPool] = {on_device_pool, 0},
    [CALL_cuDeviceGetMemPool] = {on_device_pool, 0},
    [CALL_cuMemCreate] = {on_create, 0},
    [CALL_cuMemRelease] = {on_release, ALWAYS},
    [CALL_cuMemMap] = {on_map, 0},
    [CALL_cuMemUnmap] = {on_unmap, ALWAYS},
    [CALL_cuMemRetainAllocationHandle] = {on_retain, 0},
    [CALL_cuMemHostAlloc] = {on_alloc_pinned, 0},
    [CALL_cuMemAllocHost_v2] = {on_alloc_pinned, 0},
    [CALL_cuMemFreeHost] = {on_free_pinned, ALWAYS},
    [CALL_cuMemHostRegister] = {on_register, 0},
    [CALL_cuMemHostRegister_v2] = {on_register, 0},
    [CALL_cuMemHostUnregister] = {on_free_pinned, ALWAYS},
    [CALL_cuArrayCreate_v2] = {on_array_2d, 0},
    [CALL_cuArray3DCreate_v2] = {on_array_3d, 0},
    [CALL_cuArrayDestroy] = {on_array_destroy, ALWAYS},
    [CALL_cuMipmappedArrayCreate] = {on_array_mipmapped, 0},
    [CALL_cuMipmappedArrayDestroy] = {on_array_destroy, ALWAYS},
    [CALL_cuLaunchKernel] = {on_launch, LAUNCH},
    [CALL_cuLaunchKernel_ptsz] = {on_launch, LAUNCH | PTSZ},
    [CALL_cuLaunchKernelEx] = {on_launch_ex, LAUNCH},
    [CALL_cuLaunchKernelEx_ptsz] = {on_launch_ex, LAUNCH | PTSZ},
    [CALL_cuLaunchCooperativeKernel] = {on_launch, LAUNCH},
    [CALL_cuLaunchCooperativeKernel_ptsz] = {on_launch, LAUNCH | PTSZ},
    [CALL_cuLaunchCooperativeKernelMultiDevice] = {on_launch_multi_device, LAUNCH},
    [CALL_cuLaunch] = {on_launch_without_stream, LAUNCH},
    [CALL_cuLaunchGrid] = {on_launch_without_stream, LAUNCH},
    [CALL_cuLaunchGridAsync] = {on_launch_grid_async, LAUNCH},
    [CALL_cuGraphLaunch] = {on_graph_launch, LAUNCH},
    [CALL_cuGraphLaunch_ptsz] = {on_graph_launch, LAUNCH | PTSZ},
    [CALL_cuStreamBeginCapture] = {on_begin_capture, 0},
    [CALL_cuStreamBeginCapture_ptsz] = {on_begin_capture, PTSZ},
    [CALL_cuStreamBeginCapture_v2] = {on_begin_capture, 0},
    [CALL_cuStreamBeginCapture_v2_ptsz] = {on_begin_capture, PTSZ},
    [CALL_cuStreamBeginCaptureToGraph] = {on_begin_capture, 0},
    [CALL_cuStreamBeginCaptureToGraph_ptsz] = {on_begin_capture, PTSZ},
    [CALL_cuStreamEndCapture] = {on_end_capture, ALWAYS},
    [CALL_cuStreamEndCapture_ptsz] = {on_end_capture, ALWAYS | PTSZ},
    [CALL_cuStreamDestroy_v2] = {on_stream_destroy, 0},
    [CALL_cuEventRecord] = {on_event_record, 0},
    [CALL_cuEventRecord_ptsz] = {on_event_record, PTSZ},
    [CALL_cuEventRecordWithFlags] = {on_event_record_with_flags, 0},
    [CALL_cuEventRecordWithFlags_ptsz] = {on_event_record_with_flags, PTSZ},
    [CALL_cuStreamWaitEvent] = {on_stream_wait, 0},
    [CALL_cuStreamWaitEvent_ptsz] = {on_stream_wait, PTSZ},
};

bool cupti_calls_is_launch(uint32_t id) {
    return id < sizeof handlers / sizeof *handlers && handlers[id].flags & LAUNCH;
}

bool cupti_calls_is_wanted(uint32_t id, const struct abi_callback *data) {
    return data->site != ABI_CUPTI_API_ENTER ||
           (id < sizeof handlers / sizeof *handlers && handlers[id].flags & ALWAYS);
}

void cupti_calls_handle(const struct driver_sink *sink, uint32_t id,
                        const struct abi_callback *data) {
    if (id >= sizeof handlers / sizeof *handlers || !handlers[id].handle)
        return;
    bool entering = data->site == ABI_CUPTI_API_ENTER;
    const struct call call = {
        .sink = sink,
        .data = data,
        .params = data->params,
        .entering = entering,
        .succeeded = !entering && *data->result == ABI_CUDA_SUCCESS,
        .null_stream_is_per_thread = handlers[id].flags & PTSZ,
    };
    if (call.succeeded || handlers[id].flags & ALWAYS)
        handlers[id].handle(&call);
}
