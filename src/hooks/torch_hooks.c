#include "recorder/recorder.h"

#include "hooks/adopted_segments.h"
#include "hooks/c10_abi.h"
#include "hooks/cuda_allocator.h"
#include "hooks/got.h"
#include "hooks/model_inputs.h"
#include "hooks/torch_hooks.h"
#include "pause/pause.h"

static c10_alloc_cpu real_alloc_cpu;
static c10_free_cpu real_free_cpu;
static c10_report_usage real_report_usage;
static c10_report_out_of_memory real_report_out_of_memory;
static at_autocast_nesting autocast_enter, autocast_leave;

struct cpu_request {
    size_t size;
    bool returned;
};

static void note_if_refused(const struct cpu_request *request) {
    if (!request->returned)
        recorder_refused(POOL_CPU_TENSORS, 0, request->size, 0);
}

/* The real function throws on failure, and the clean-up runs as that exception passes through. */
static void *alloc_cpu(size_t size) {
    struct cpu_request request __attribute__((cleanup(note_if_refused))) = {size, false};
    void *address = real_alloc_cpu(size);
    request.returned = true;
    if (address)
        recorder_allocated(POOL_CPU_TENSORS, 0, (uintptr_t)address, size);
    return address;
}

/* Recorded first, or another thread could be given the address and record that earlier. */
static void free_cpu(void *address) {
    if (address)
        recorder_freed(POOL_CPU_TENSORS, (uintptr_t)address);
    real_free_cpu(address);
}

/* CPU events come here for shared memory, and a second time for all while torch.profiler runs. */
static void report_usage(void *address, int64_t size, size_t allocated, size_t reserved,
                         struct c10_device device) {
    bool cuda = device.type == C10_DEVICE_CUDA;
    if (address && (cuda || device.type == C10_DEVICE_CPU)) {
        enum pool pool = cuda ? POOL_CUDA_TENSORS : POOL_CPU_TENSORS;
        if (size < 0 && cuda)
            adopted_tensor_freed(device.index, (uintptr_t)address, (uint64_t)-size);
        if (size < 0)
            recorder_freed(pool, (uintptr_t)address);
        else if (cuda || recorder_find_tensor((uintptr_t)address).size != (uint64_t)size)
            recorder_allocated(pool, cuda ? device.index : 0, (uintptr_t)address, (uint64_t)size);
    }
    real_report_usage(address, size, allocated, reserved, device);
}

static void report_out_of_memory(int64_t size, size_t allocated, size_t reserved,
                                 struct c10_device device) {
    if (device.type == C10_DEVICE_CUDA)
        cuda_allocator_refused(device.index, (uint64_t)size, reserved);
    real_report_out_of_memory(size, allocated, reserved, device);
}

/* PyTorch calls this to get the GIL back after an operation. */
static __attribute__((flatten, hot)) void restore_thread(PyThreadState *thread) {
    pause_operation_ends(thread);
    model_inputs_read_if_due(thread);
}

static const char *install(void) {
    real_alloc_cpu = (c10_alloc_cpu)got_find_symbol("libc10.so", C10_ALLOC_CPU);
    real_free_cpu = (c10_free_cpu)got_find_symbol("libc10.so", C10_FREE_CPU);
    real_report_usage = (c10_report_usage)got_find_symbol("libc10.so", C10_REPORT_USAGE);
    real_report_out_of_memory =
        (c10_report_out_of_memory)got_find_symbol("libc10.so", C10_REPORT_OUT_OF_MEMORY);
    autocast_enter = (at_autocast_nesting)got_find_symbol("libtorch_cpu.so", AT_AUTOCAST_ENTER);
    autocast_leave = (at_autocast_nesting)got_find_symbol("libtorch_cpu.so", AT_AUTOCAST_LEAVE);
    if (!real_alloc_cpu || !real_free_cpu || !real_report_usage || !real_report_out_of_memory)
        return "the allocator functions of libc10.so";

    /* Frees are hooked first, so that no block is seen to come and then not seen to go. */
    struct got_patch frees[] = {{C10_FREE_CPU, (void *)free_cpu, 0}};
    struct got_patch others[] = {
        {C10_ALLOC_CPU, (void *)alloc_cpu, 0},
        {C10_REPORT_USAGE, (void *)report_usage, 0},
        {C10_REPORT_OUT_OF_MEMORY, (void *)report_out_of_memory, 0},
    };
    struct got_patch gil[] = {{"PyEval_RestoreThread", (void *)restore_thread, 0},
                              {"PyEval_SaveThread", (void *)pause_operation_begins, 0}};
    got_patch_libraries("libc10", frees, 1);
    got_patch_libraries("libtorch", frees, 1);
    got_patch_libraries("libc10", others, sizeof others / sizeof *others);
    got_patch_libraries("libtorch", others, sizeof others / sizeof *others);
    got_patch_libraries("libtorch_python", gil, sizeof gil / sizeof *gil);
    if (!frees->slots || !others->slots)
        return "the calls of c10::alloc_cpu and c10::free_cpu";
    return gil->slots ? NULL : "the calls of PyEval_RestoreThread";
}

const char *torch_hooks_install(void) {
    static bool installed;
    const char *missing = installed ? NULL : install();
    installed = missing == NULL;
    return missing;
}

bool torch_in_autocast(void) {
    if (!autocast_enter || !autocast_leave)
        return false;
    autocast_enter();
    return autocast_leave() > 0;
}
