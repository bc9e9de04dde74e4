/* NCCL within one process: enough for DataParallel, and for a process group of one rank.
 * Broadcasts copy. A reduction gives each rank its own input back.
 *
 * nccl.h needs headers of the CUDA compiler, so its enums appear here as ints. */
#include "sim.h"

enum { SUCCESS = 0, CUDA_FAILURE = 1, INVALID_ARGUMENT = 4, INVALID_USAGE = 5 };

/* Like the real one, a communicator takes device memory that PyTorch's allocator does not see. */
#define COMMUNICATOR_BYTES (4 * MIB)

struct unique_id {
    char bytes[128];
};

struct communicator {
    int rank, size, ordinal;
    CUdeviceptr memory;
};

struct transfer {
    const char *name;
    const struct communicator *communicator;
    const void *from; /* NULL: from the root of this broadcast */
    void *to;         /* NULL: this rank receives nothing */
    size_t bytes;
    cudaStream_t stream;
};

/* The open group of this thread. Ranks make their calls in turn, so a broadcast's root is known
 * only once each rank has made its own. */
static _Thread_local struct transfer waiting[MOST_DEVICES];
static _Thread_local int waiting_count;

static size_t element_bytes(int type) {
    static const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
    return (size_t)type < LENGTH(sizes) ? sizes[type] : 1;
}

/* NCCL works on the communicator's device and leaves the caller's as it was. */
static int perform(const struct transfer *transfer) {
    CUcontext callers = current_context();
    bool failed = cudaSetDevice(transfer->communicator->ordinal) ||
                  launch_named(transfer->name, transfer->stream);
    if (!failed && transfer->to && transfer->to != transfer->from)
        failed = cudaMemcpyAsync(transfer->to, transfer->from, transfer->bytes, cudaMemcpyDefault,
                                 transfer->stream);
    cuCtxSetCurrent(callers);
    return failed ? CUDA_FAILURE : SUCCESS;
}

int ncclBroadcast(const void *from, void *to, size_t count, int type, int root,
                  const struct communicator *communicator, cudaStream_t stream) {
    if (root < 0 || root >= communicator->size)
        return INVALID_ARGUMENT;
    from = communicator->rank == root ? from : NULL;
    waiting[waiting_count++] = (struct transfer){
        "ncclBroadcast", communicator, from, to, count * element_bytes(type), stream};
    if (waiting_count < communicator->size)
        return SUCCESS;

    for (int i = 0; i < waiting_count && !from; i++)
        from = waiting[i].from;
    int result = SUCCESS;
    for (int i = 0; i < waiting_count && result == SUCCESS; i++) {
        waiting[i].from = from;
        result = perform(&waiting[i]);
    }
    waiting_count = 0;
    return result;
}

int ncclBcast(void *buffer, size_t count, int type, int root,
              const struct communicator *communicator, cudaStream_t stream) {
    return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}

int ncclReduce(const void *from, void *to, size_t count, int type, int operation, int root,
               const struct communicator *communicator, cudaStream_t stream) {
    (void)operation;
    to = communicator->rank == root ? to : NULL;
    return perform(&(struct transfer){"ncclReduce", communicator, from, to,
                                      count * element_bytes(type), stream});
}

int ncclAllReduce(const void *from, void *to, size_t count, int type, int operation,
                  const struct communicator *communicator, cudaStream_t stream) {
    (void)operation;
    return perform(&(struct transfer){"ncclAllReduce", communicator, from, to,
                                      count * element_bytes(type), stream});
}

int ncclAllGather(const void *from, char *to, size_t count, int type,
                  const struct communicator *communicator, cudaStream_t stream) {
    size_t bytes = count * element_bytes(type);
    return perform(&(struct transfer){"ncclAllGather", communicator, from,
                                      to + communicator->rank * bytes, bytes, stream});
}

int ncclReduceScatter(const char *from, void *to, size_t count, int type, int operation,
                      const struct communicator *communicator, cudaStream_t stream) {
    (void)operation;
    size_t bytes = count * element_bytes(type);
    return perform(&(struct transfer){"ncclReduceScatter", communicator,
                                      from + communicator->rank * bytes, to, bytes, stream});
}

/* Reductions compute nothing, so the factor is not kept. */
int ncclRedOpCreatePreMulSum(int *operation) {
    *operation = 0;
    return 0;
}

int ncclGroupStart(void) {
    return SUCCESS;
}

int ncclGroupEnd(void) {
    bool rank_missing = waiting_count != 0;
    waiting_count = 0;
    return rank_missing ? INVALID_USAGE : SUCCESS;
}

static int create(struct communicator **created, int rank, int size, int ordinal) {
    CUcontext callers = current_context();
    CUdeviceptr memory;
    bool failed = cudaSetDevice(ordinal) || cuMemAlloc_v2(&memory, COMMUNICATOR_BYTES);
    cuCtxSetCurrent(callers);
    if (failed)
        return CUDA_FAILURE;
    *created = must_allocate(sizeof **created);
    **created = (struct communicator){rank, size, ordinal, memory};
    return SUCCESS;
}

int ncclCommInitAll(struct communicator **created, int size, const int *ordinals) {
    int result = size <= machine.device_count ? SUCCESS : INVALID_ARGUMENT;
    for (int rank = 0; rank < size && result == SUCCESS; rank++)
        result = create(&created[rank], rank, size, ordinals ? ordinals[rank] : rank);
    return result;
}

int ncclCommInitRank(struct communicator **created, int size, struct unique_id id, int rank) {
    (void)id;
    if (size != 1)
        return gpusim_refuse("NCCL between processes", INVALID_USAGE);
    int ordinal;
    return cudaGetDevice(&ordinal) ? CUDA_FAILURE : create(created, rank, size, ordinal);
}

int ncclCommInitRankConfig(struct communicator **created, int size, struct unique_id id, int rank,
                           void *config) {
    (void)config;
    return ncclCommInitRank(created, size, id, rank);
}

int ncclCommDestroy(struct communicator *communicator) {
    if (communicator)
        cuMemFree_v2(communicator->memory);
    free(communicator);
    return SUCCESS;
}

int ncclCommAbort(struct communicator *communicator) {
    return ncclCommDestroy(communicator);
}

int ncclCommRegister(const struct communicator *communicator, void *buffer, size_t bytes,
                     void **registration) {
    (void)communicator, (void)bytes;
    *registration = buffer;
    return SUCCESS;
}

int ncclCommCount(const struct communicator *communicator, int *size) {
    *size = communicator->size;
    return SUCCESS;
}

int ncclCommUserRank(const struct communicator *communicator, int *rank) {
    *rank = communicator->rank;
    return SUCCESS;
}

int ncclCommGetAsyncError(const struct communicator *communicator, int *error) {
    (void)communicator;
    *error = SUCCESS;
    return SUCCESS;
}

int ncclGetUniqueId(struct unique_id *id) {
    *id = (struct unique_id){"gpusim"};
    return SUCCESS;
}

int ncclGetVersion(int *version) {
    *version = NCCL_VERSION_CODE;
    return SUCCESS;
}

const char *ncclGetErrorString(int result) {
    if (result == SUCCESS)
        return "no error";
    return result == CUDA_FAILURE ? "unhandled cuda error" : "invalid usage";
}

const char *ncclGetLastError(const struct communicator *communicator) {
    (void)communicator;
    return "";
}
