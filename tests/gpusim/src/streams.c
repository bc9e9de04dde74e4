/* Streams, events and stream capture. Work is done, or captured, as it is submitted. */
#include "sim.h"

#include <time.h>

/* Never freed: streams and events still point to it when it has ended. */
struct capture {
    CUgraph graph; /* NULL once ended, when the program owns it */
    CUstream origin;
};

struct CUstream_st {
    int priority;
    uint32_t id; /* 0 until it is asked for */
    struct capture *capture;
};

struct CUevent_st {
    double recorded_ms; /* 0 if never */
    struct capture *capture;
};

static struct CUstream_st legacy_stream;
static _Thread_local struct CUstream_st thread_stream;

CUstream per_thread(CUstream stream) {
    return stream ? stream : CU_STREAM_PER_THREAD;
}

static CUstream resolve(CUstream stream) {
    if (!stream || stream == CU_STREAM_LEGACY)
        return &legacy_stream;
    return stream == CU_STREAM_PER_THREAD ? &thread_stream : stream;
}

/* Traces from GPUs commonly show the default stream as 7. */
uint32_t stream_id(CUstream stream) {
    static uint32_t last_id = 7;
    stream = resolve(stream);
    if (!stream->id)
        stream->id = stream == &legacy_stream ? 7 : ++last_id;
    return stream->id;
}

CUgraph stream_captured_graph(CUstream stream) {
    const struct capture *capture = resolve(stream)->capture;
    return capture ? capture->graph : NULL;
}

bool stream_submit(CUstream stream) {
    CUgraph graph = stream_captured_graph(stream);
    if (graph)
        graph->nodes++;
    return !graph;
}

static CUresult create_stream(CUstream *stream, int priority) {
    *stream = must_allocate(sizeof **stream);
    (*stream)->priority = priority;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    return DRIVER_CALL(cuStreamCreate, create_stream(stream, 0), stream, flags);
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    return DRIVER_CALL(cuStreamCreateWithPriority, create_stream(stream, priority), stream, flags,
                       priority);
}

static CUresult destroy_stream(CUstream stream) {
    if (resolve(stream) != stream)
        return CUDA_ERROR_INVALID_HANDLE;
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    return DRIVER_CALL(cuStreamDestroy_v2, destroy_stream(stream), stream);
}

CUresult cuStreamGetPriority(CUstream stream, int *priority) {
    return DRIVER_CALL(cuStreamGetPriority, (*priority = resolve(stream)->priority, CUDA_SUCCESS),
                       stream, priority);
}

static CUresult wait_for(CUstream stream) {
    return stream_captured_graph(stream) ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
    return DRIVER_CALL(cuStreamSynchronize, wait_for(stream), stream);
}

CUresult cuStreamQuery(CUstream stream) {
    return DRIVER_CALL(cuStreamQuery, wait_for(stream), stream);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    return DRIVER_CALL(cuEventCreate, (*event = must_allocate(sizeof **event), CUDA_SUCCESS), event,
                       flags);
}

CUresult cuEventDestroy_v2(CUevent event) {
    return DRIVER_CALL(cuEventDestroy_v2, (free(event), CUDA_SUCCESS), event);
}

static CUresult record(CUevent event, CUstream stream, unsigned flags) {
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->recorded_ms = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    event->capture = flags & CU_EVENT_RECORD_EXTERNAL ? NULL : resolve(stream)->capture;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return DRIVER_CALL(cuEventRecord, record(event, stream, 0), event, stream);
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    return DRIVER_CALL(cuEventRecordWithFlags, record(event, stream, flags), event, stream, flags);
}

CUresult cuEventQuery(CUevent event) {
    return DRIVER_CALL(cuEventQuery, event ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE, event);
}

CUresult cuEventSynchronize(CUevent event) {
    return DRIVER_CALL(cuEventSynchronize, event ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE, event);
}

static CUresult elapsed(float *ms, CUevent start, CUevent end) {
    if (!start || !end || !start->recorded_ms || !end->recorded_ms)
        return CUDA_ERROR_INVALID_HANDLE;
    *ms = end->recorded_ms - start->recorded_ms;
    return CUDA_SUCCESS;
}

/* cuda.h may rename this to a later version, which has the same arguments. */
CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
    return DRIVER_CALL(cuEventElapsedTime, elapsed(ms, start, end), ms, start, end);
}

/* Waiting for a captured event draws the stream into that capture. */
static CUresult wait_for_event(CUstream stream, CUevent event, unsigned flags) {
    if (!event)
        return CUDA_ERROR_INVALID_HANDLE;
    if (!event->capture || !event->capture->graph || flags & CU_EVENT_WAIT_EXTERNAL)
        return CUDA_SUCCESS;
    if (resolve(stream) == &legacy_stream)
        return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    resolve(stream)->capture = event->capture;
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    return DRIVER_CALL(cuStreamWaitEvent, wait_for_event(stream, event, flags), stream, event,
                       flags);
}

static CUresult begin_capture(CUstream stream) {
    static unsigned long long last_id;
    if (stream == &legacy_stream)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream_captured_graph(stream))
        return CUDA_ERROR_ILLEGAL_STATE;
    stream->capture = must_allocate(sizeof *stream->capture);
    stream->capture->origin = stream;
    stream->capture->graph = must_allocate(sizeof *stream->capture->graph);
    stream->capture->graph->capture_id = ++last_id;
    return CUDA_SUCCESS;
}

static CUresult end_capture(CUstream stream, CUgraph *graph) {
    if (!stream_captured_graph(stream))
        return CUDA_ERROR_ILLEGAL_STATE;
    if (stream->capture->origin != stream)
        return CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
    *graph = stream->capture->graph;
    stream->capture->graph = NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    return DRIVER_CALL(cuStreamBeginCapture_v2, begin_capture(resolve(stream)), stream, mode);
}

CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode) {
    return DRIVER_CALL(cuStreamBeginCapture_v2_ptsz, begin_capture(resolve(per_thread(stream))),
                       stream, mode);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    return DRIVER_CALL(cuStreamEndCapture, end_capture(resolve(stream), graph), stream, graph);
}

CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph) {
    return DRIVER_CALL(cuStreamEndCapture_ptsz, end_capture(resolve(per_thread(stream)), graph),
                       stream, graph);
}
