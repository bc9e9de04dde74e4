#include "recorder/recorder.h"

#include "hooks/c10_abi.h"
#include "hooks/cuda_allocator.h"
#include "hooks/got.h"
#include "pause/operations.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

enum { CUDA_ERROR_MEMORY_ALLOCATION = 2, DEVICE_BITS = 8 };

static const char ALLOCATOR_LIBRARY[] = "libc10_cuda.so";

/* Set before the hooks go in. */
static c10_allocate real_allocate;
static c10_deleter real_pluggable_deleter; /* NULL under any other allocator */
static struct {
    int (*get_device)(int *device);
    int (*malloc)(void **address, size_t size);
    int (*malloc_async)(void **address, size_t size, void *stream);
    int (*free)(void *address);
    int (*free_async)(void *address, void *stream);
} runtime;

/* That of the blocks which the allocator reports, once one has been seen. */
static _Atomic(c10_deleter) reporting_deleter;
static atomic_bool hides_tensors;

/* A serial number, and the device in its low bits. 0 for none. */
static _Atomic uint64_t standing_refusal;

static _Thread_local struct caller {
    unsigned depth;
    bool owes_refusal; /* the driver refused, and the allocator has not said so */
    uint64_t refusal, refused_in_operation;
} this_caller;

/* ---- Refusals ---- */

static uint64_t this_operation(void) {
    return operations_whereabouts().operation;
}

void cuda_allocator_refused(int device, uint64_t size, uint64_t reserved_bytes) {
    static _Atomic uint64_t serial;
    this_caller.owes_refusal = false;
    this_caller.refused_in_operation = this_operation();
    standing_refusal = this_caller.refusal = ++serial << DEVICE_BITS | (uint8_t)device;
    recorder_refused(POOL_CUDA_TENSORS, device, size, reserved_bytes);
}

/* One operation may try smaller and smaller requests, as cuDNN does for its workspace. */
static __attribute__((cold, noinline)) void note_success(struct caller *caller) {
    if (caller->refused_in_operation == this_operation())
        return;
    atomic_compare_exchange_strong(&standing_refusal, &caller->refusal, 0);
    caller->refusal = 0;
}

static void keep_if_in_this_step(const struct state *state, void *context) {
    int *device = context;
    const struct refusal *refusal =
        &state->ledger.spaces[space_of(POOL_CUDA_TENSORS, *device)].refusal;
    size_t steps = state->history.samples.count;
    if (!refusal->count ||
        (steps && state->history.samples.at[steps - 1].step.time_ns > refusal->time_ns))
        *device = -1;
}

int cuda_allocator_standing_refusal(void) {
    uint64_t refusal = standing_refusal;
    int device = (uint8_t)refusal;
    return refusal && recorder_read(keep_if_in_this_step, &device) ? device : -1;
}

/* ---- The runtime, as the native and the stream-ordered allocator call it ---- */

static int note_result(int result) {
    this_caller.owes_refusal = result == CUDA_ERROR_MEMORY_ALLOCATION;
    return result;
}

static int cuda_malloc(void **address, size_t size) {
    return note_result(runtime.malloc(address, size));
}

static int cuda_malloc_async(void **address, size_t size, void *stream) {
    return note_result(runtime.malloc_async(address, size, stream));
}

static int cuda_free(void *address) {
    recorder_freed(POOL_CUDA_TENSORS, (uintptr_t)address);
    return runtime.free(address);
}

static int cuda_free_async(void *address, void *stream) {
    recorder_freed(POOL_CUDA_TENSORS, (uintptr_t)address);
    return runtime.free_async(address, stream);
}

/* ---- A pluggable allocator may free by any means, so its deleter is replaced ---- */

/* Some releases give the deleter a context that is not the address. The lock guards the map. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map addresses; /* by context */

static bool keep_address(struct c10_data_ptr block) {
    if (block.context == block.data)
        return true;
    pthread_mutex_lock(&lock);
    struct map_entry *entry = map_insert(&addresses, (uintptr_t)block.context);
    if (entry)
        entry->amount = (uintptr_t)block.data;
    pthread_mutex_unlock(&lock);
    return entry != NULL;
}

static void delete_pluggable(void *context) {
    pthread_mutex_lock(&lock);
    struct map_entry *entry = context ? map_find(&addresses, (uintptr_t)context) : NULL;
    uint64_t address = entry ? entry->amount : (uintptr_t)context;
    if (entry)
        map_remove(&addresses, entry);
    pthread_mutex_unlock(&lock);
    recorder_freed(POOL_CUDA_TENSORS, address);
    real_pluggable_deleter(context);
}

static c10_deleter pluggable_deleter(const void *allocator) {
    return delete_pluggable;
}

/* ---- Every allocator ---- */

struct request {
    struct caller *caller;
    size_t size;
    bool is_met;
};

static __attribute__((cold, noinline)) void note_failure(const struct request *request) {
    int device = -1;
    if ((request->caller->owes_refusal || real_pluggable_deleter) &&
        runtime.get_device(&device) == 0)
        cuda_allocator_refused(device, request->size, 0);
}

/* Runs also as an exception passes through. */
static void end_request(const struct request *request) {
    request->caller->depth--;
    if (!request->is_met)
        note_failure(request);
    else if (request->caller->refusal)
        note_success(request->caller);
}

static __attribute__((noinline)) void record_unless_reported(struct c10_data_ptr block,
                                                             size_t size) {
    if (real_pluggable_deleter) {
        if (block.deleter != delete_pluggable || !keep_address(block))
            return;
    } else if (recorder_find_tensor((uintptr_t)block.data).size >= size) {
        reporting_deleter = block.deleter;
        return;
    }
    hides_tensors = true;
    recorder_allocated(POOL_CUDA_TENSORS, block.device.index, (uintptr_t)block.data, size);
}

static struct c10_data_ptr allocate(void *allocator, size_t size) {
    struct request request __attribute__((cleanup(end_request))) = {&this_caller, size, false};
    request.caller->depth++;
    request.caller->owes_refusal = false;
    struct c10_data_ptr block = real_allocate(allocator, size);
    request.is_met = block.data || !size;
    if (block.deleter != atomic_load_explicit(&reporting_deleter, memory_order_relaxed) &&
        block.data && size)
        record_unless_reported(block, size);
    return block;
}

bool cuda_allocator_is_running(void) {
    return this_caller.depth > 0;
}

bool cuda_allocator_hides_tensors(void) {
    return hides_tensors;
}

/* ---- Installing ---- */

/* What the allocator's own call would reach: a preloaded replacement, or else its runtime. */
static void *runtime_function(const char *name) {
    Dl_info owner;
    void *global = dlsym(RTLD_DEFAULT, name);
    bool is_replaced = global && dladdr(global, &owner) && !strstr(owner.dli_fname, "libcudart.so");
    return is_replaced ? global : got_find_symbol(ALLOCATOR_LIBRARY, name);
}

#define FIND(field, name) (runtime.field = (__typeof__(runtime.field))runtime_function(name))

static bool hook_runtime(void) {
    struct got_patch calls[] = {
        {"cudaMalloc", (void *)cuda_malloc, 0},
        {"cudaMallocAsync", (void *)cuda_malloc_async, 0},
        {"cudaFree", (void *)cuda_free, 0},
        {"cudaFreeAsync", (void *)cuda_free_async, 0},
    };
    FIND(get_device, "cudaGetDevice");
    FIND(malloc, "cudaMalloc");
    FIND(malloc_async, "cudaMallocAsync");
    FIND(free, "cudaFree");
    FIND(free_async, "cudaFreeAsync");
    if (!runtime.get_device || !runtime.malloc || !runtime.malloc_async || !runtime.free ||
        !runtime.free_async)
        return false;
    got_patch_libraries(ALLOCATOR_LIBRARY, calls, sizeof calls / sizeof *calls);
    return calls[2].slots && calls[3].slots;
}

/* Frees are hooked first, so that no block is seen to come and then not seen to go. */
static bool install(bool is_pluggable) {
    void ****current = got_find_symbol(ALLOCATOR_LIBRARY, C10_CUDA_ALLOCATOR);
    if (!current || !hook_runtime())
        return false;
    void **methods = **current;
    if (is_pluggable) {
        real_pluggable_deleter = ((c10_raw_deleter)methods[C10_RAW_DELETER_METHOD])(*current);
        if (!got_patch_slot(&methods[C10_RAW_DELETER_METHOD], (void *)pluggable_deleter))
            return false;
    }
    real_allocate = (c10_allocate)methods[C10_ALLOCATE_METHOD];
    return got_patch_slot(&methods[C10_ALLOCATE_METHOD], (void *)allocate);
}

bool cuda_allocator_hook(bool is_pluggable) {
    static bool tried, installed;
    if (!tried)
        installed = install(is_pluggable);
    tried = true;
    hides_tensors = false;
    standing_refusal = 0;
    return installed;
}
