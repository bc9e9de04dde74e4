/* Captured graphs. A replay is counted, but repeats nothing, not even copies. */
#include "sim.h"

struct CUgraphExec_st {
    size_t nodes;
};

static CUresult instantiate(CUgraphExec *executable, CUgraph graph) {
    if (!graph)
        return CUDA_ERROR_INVALID_VALUE;
    *executable = must_allocate(sizeof **executable);
    (*executable)->nodes = graph->nodes;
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

CUresult cuGraphDestroy(CUgraph graph) {
    return DRIVER_CALL(cuGraphDestroy, (free(graph), CUDA_SUCCESS), graph);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return DRIVER_CALL(cuGraphExecDestroy, (free(executable), CUDA_SUCCESS), executable);
}

static CUresult replay(CUgraphExec executable, CUstream stream) {
    if (!current_device())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (!executable)
        return CUDA_ERROR_INVALID_VALUE;
    if (stream_submit(stream))
        current_device()->counts.graph_launches++;
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    return DRIVER_CALL(cuGraphLaunch, replay(executable, stream), executable, stream);
}

CUresult cuGraphLaunch_ptsz(CUgraphExec executable, CUstream stream) {
    return DRIVER_CALL(cuGraphLaunch_ptsz, replay(executable, per_thread(stream)), executable,
                       stream);
}
