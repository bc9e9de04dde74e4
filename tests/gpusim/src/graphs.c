/* Captured graphs. A replay is counted and has kernel records, but repeats no copy. */
#include "sim.h"

struct CUgraphExec_st {
    uint32_t id;
    size_t kernel_count;
    const char *kernels[];
};

void graph_add_kernel(CUgraph graph, const char *name) {
    graph->kernels = realloc(graph->kernels, (graph->kernel_count + 1) * sizeof *graph->kernels);
    if (!graph->kernels)
        die("the host is out of memory");
    graph->kernels[graph->kernel_count++] = lasting_name(name);
}

static CUresult instantiate(CUgraphExec *executable, CUgraph graph) {
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    *executable = must_allocate(sizeof **executable + graph->kernel_count * sizeof *graph->kernels);
    (*executable)->id = graph->capture_id;
    (*executable)->kernel_count = graph->kernel_count;
    for (size_t i = 0; i < graph->kernel_count; i++)
        (*executable)->kernels[i] = graph->kernels[i];
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
    return DRIVER_CALL(cuGraphInstantiateWithFlags, instantiate(executable, graph), executable,
                       graph, flags);
}

/* Nodes have no handles, so only their number can be asked for. */
CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    return DRIVER_CALL(cuGraphGetNodes,
                       nodes ? CUDA_ERROR_NOT_SUPPORTED : (*count = graph->nodes, CUDA_SUCCESS),
                       graph, nodes, count);
}

static CUresult destroy(CUgraph graph) {
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    free(graph->kernels);
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    return DRIVER_CALL(cuGraphDestroy, destroy(graph), graph);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return DRIVER_CALL(cuGraphExecDestroy, (free(executable), CUDA_SUCCESS), executable);
}

static CUresult replay(CUgraphExec executable, CUstream stream) {
    if (!current_device())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!executable)
        return CUDA_ERROR_INVALID_VALUE;
    bool runs = stream_submit(stream);
    current_device()->counts.graph_launches += runs;
    for (size_t i = 0; i < executable->kernel_count; i++) {
        if (runs)
            record_kernel(executable->kernels[i], stream, executable->id, i);
        else
            graph_add_kernel(stream_captured_graph(stream), executable->kernels[i]);
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    return DRIVER_CALL(cuGraphLaunch, replay(executable, stream), executable, stream);
}

CUresult cuGraphLaunch_ptsz(CUgraphExec executable, CUstream stream) {
    return DRIVER_CALL(cuGraphLaunch_ptsz, replay(executable, per_thread(stream)), executable,
                       stream);
}
