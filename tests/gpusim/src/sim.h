/* What the parts of the simulated driver share.
 *
 * One lock guards all driver state. DRIVER_CALL holds it around the work of each call, and every
 * function declared here needs it unless its comment says otherwise. */
#pragma once

/* Old entry points are simulated too. */
#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cupti.h>

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((size_t)1 << 20)
#define MOST_DEVICES 8
#define CONTEXT_BYTES (16 * MIB)
#define DEVICE_NAME "Simulated GPU"
#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* Says that `name` is not simulated, and returns `status`. Any thread, no lock. */
int gpusim_refuse(const char *name, int status);

/* These do not leave the library, so they cannot collide with names in the program. */
#pragma GCC visibility push(hidden)

/* ---- process.c: any thread, no lock ---- */

void lock_driver(void);
void unlock_driver(void);
_Noreturn void die(const char *message);
/* Zeroed and owned by the caller. Dies when the host is out of memory. */
void *must_allocate(size_t bytes);

/* ---- machine.c: constant once the library is loaded ---- */

extern struct machine {
    int device_count;
    uint64_t device_bytes; /* as CUDA counts them, without the driver's reserve */
    int major, minor;      /* the compute capability */
} machine;

/* ---- devices.c ---- */

struct counts {
    uint64_t allocations, frees, live_bytes, launches, graph_launches;
};

struct CUmemPoolHandle_st {
    struct device *device;
    uint64_t used_bytes, peak_bytes;
};

/* Each device has only its primary context. */
struct CUctx_st {
    struct device *device;
    bool active;
};

/* How NVML shows the other process. The values are those of python/gpusim_oracle.py. */
enum listing { LISTED_AS_COMPUTE, LISTED_AS_GRAPHICS, NOT_LISTED };

struct timing_memory {
    uint64_t buffers, device_bytes, kept_kernels;
};

struct device {
    int index;   /* as NVML numbers it */
    int ordinal; /* as CUDA numbers it, once the driver is initialised */
    struct CUctx_st context;
    struct CUmemPoolHandle_st default_pool;
    struct counts counts;
    struct timing_memory timing;
    uint64_t other_process_bytes;
    enum listing other_process_listing;
};

extern struct device devices[MOST_DEVICES];
extern struct counts pinned_counts;

uint64_t device_own_bytes(const struct device *device);
uint64_t device_free_bytes(const struct device *device);

/* These need no lock. */
bool driver_is_ready(void);
bool forked_after_init(void);
struct device *device_by_ordinal(int ordinal); /* or NULL */
CUuuid device_uuid(const struct device *device);
void device_uuid_text(const struct device *device, char *text, size_t size);
void device_bus_id(const struct device *device, char *text, size_t size);

/* ---- contexts.c ---- */

CUcontext current_context(void);     /* of this thread, or NULL; needs no lock */
struct device *current_device(void); /* NULL without an active context */

/* ---- regions.c ---- */

enum region_kind {
    REGION_DEVICE,
    REGION_MANAGED,
    REGION_POOLED,
    REGION_GRAPH, /* allocated during capture: an address, with no memory behind it */
    REGION_PINNED,
    REGION_REGISTERED,
    REGION_ARRAY,
    REGION_PHYSICAL, /* from cuMemCreate */
    REGION_MAPPING,
};

/* A range of addresses that the driver knows. Arrays and physical memory take one too, and its
 * base is their handle, so handles are reused as promptly as addresses. The table owns it. */
struct region {
    enum region_kind kind;
    uintptr_t base;
    size_t bytes;
    struct device *device;
    CUmemoryPool pool;       /* REGION_POOLED */
    struct region *physical; /* REGION_MAPPING */
    int handles, mappings;   /* REGION_PHYSICAL */
};

/* Takes new addresses and charges the device, which may be NULL for want of a context. */
CUresult region_create(enum region_kind kind, struct device *device, size_t bytes,
                       struct region **created);
/* The same for stream-ordered memory, which also charges the pool. */
CUresult region_create_in_pool(CUmemoryPool pool, size_t bytes, struct region **created);
/* Records addresses that the caller already has. NULL if they overlap a region. */
struct region *region_adopt(enum region_kind kind, struct device *device, uintptr_t base,
                            size_t bytes);
void region_destroy(struct region *region);
void regions_destroy_with_context(const struct device *device);
struct region *region_containing(uintptr_t address);
struct region *region_at(uintptr_t base, enum region_kind kind);
bool region_is_on_device(const struct region *region); /* false for NULL */

/* ---- memory.c ---- */

CUresult free_device_memory(CUdeviceptr address);

/* ---- contents.c ---- */

void contents_discard(uintptr_t address, size_t bytes);

/* ---- streams.c ---- */

struct CUgraph_st {
    unsigned long long capture_id;
    size_t nodes;
    const char **kernels; /* owns the array; the names are from lasting_name */
    size_t kernel_count;
};

CUstream per_thread(CUstream stream); /* what a _ptsz call means by the stream; needs no lock */
uint32_t stream_id(CUstream stream);  /* as in activity records */
CUgraph stream_captured_graph(CUstream stream); /* NULL unless it is being captured */
/* Whether work put on the stream runs now. If not, it becomes a node of the captured graph. */
bool stream_submit(CUstream stream);

/* ---- graphs.c ---- */

void graph_add_kernel(CUgraph graph, const char *name);

/* ---- kernels.c ---- */

struct CUfunc_st {
    const char *name;
};

/* For the simulated libraries: launches a kernel of that name. Call without the lock. */
CUresult launch_named(const char *name, CUstream stream);

/* ---- cupti.c: call without the lock ---- */

/* Fires the ENTER callback and takes the lock. Returns whether the driver is ready. */
bool call_enter(CUpti_CallbackId id, const void *params, CUfunction kernel);
/* Drops the lock and fires the EXIT callback. Returns `result`. */
CUresult call_exit(CUresult result);
void announce_context(CUpti_CallbackIdResource event, CUcontext context);
uint32_t call_correlation_id(void); /* of this thread's driver call; the lock may be held */
bool in_resource_callback(void);
void forbid_after_fork(void);
void count_cupti_call(void);

/* Opens a CUPTI function that faults.c can make fail. */
#define CUPTI_ENTRY(argument)                                                                      \
    do {                                                                                           \
        count_cupti_call();                                                                        \
        forbid_after_fork();                                                                       \
        int forced = forced_result(__func__, argument);                                            \
        if (forced)                                                                                \
            return forced;                                                                         \
    } while (0)

/* Evaluates `work` between the callbacks of the driver call `name`, and has its value. The other
 * arguments fill the call's params struct. */
#define KERNEL_CALL(name, kernel, work, ...)                                                       \
    call_exit(call_enter(CUPTI_DRIVER_TRACE_CBID_##name, &(name##_params){__VA_ARGS__}, kernel)    \
                  ? (work)                                                                         \
                  : CUDA_ERROR_NOT_INITIALIZED)
#define DRIVER_CALL(name, work, ...)                                                               \
    call_exit(call_enter(CUPTI_DRIVER_TRACE_CBID_##name, &(name##_params){__VA_ARGS__}, NULL)      \
                  ? (work)                                                                         \
                  : CUDA_ERROR_NOT_INITIALIZED)

/* ---- faults.c: any thread, no lock ---- */

/* The error that a test wants from the function, or 0. */
int forced_result(const char *function, int argument);

/* ---- activity_clock.c: any thread, no lock ---- */

uint64_t cupti_now(void);
uint64_t cupti_ticks(uint64_t nanoseconds);

/* ---- activity_memory.c ---- */

/* False if there is no room for one more kernel's times. */
bool activity_take_room(struct device *device, bool for_good);

/* ---- activity_records.c ---- */

/* A copy that is shared and never freed. */
const char *lasting_name(const char *name);
/* These do nothing unless their kind is enabled. `position` is the kernel's place in its graph. */
void record_kernel(const char *name, CUstream stream, uint32_t graph_id, size_t position);
void record_memory(const struct region *region, CUpti_ActivityMemoryOperationType operation);
void record_pool(CUmemoryPool pool, CUpti_ActivityMemoryPoolOperationType operation);

/* These need no lock. */
size_t record_bytes(CUpti_ActivityKind kind); /* 0 for a kind that is not simulated */
bool record_is_kernel(const CUpti_Activity *record);
void record_erase_times(CUpti_Activity *record);

/* ---- activity.c ---- */

bool activity_is_enabled(CUpti_ActivityKind kind);
/* A zeroed record for the caller to fill, or NULL if the kind is off. This thread's queue owns it.
 */
void *activity_queue(CUpti_ActivityKind kind);

/* Call these without the lock. */
void activity_write_queued(void);
void activity_finish_kernels(void);
void activity_finalize(void);

/* ---- runtime_devices.c: call without the lock ---- */

/* Initialises the driver and gives this thread a context, as any runtime call does. */
CUresult runtime_prepare(void);
/* Remembers a failure for cudaGetLastError. The two APIs number their errors alike. */
cudaError_t runtime_result(CUresult result);

#define RUNTIME_CALL(driver_call)                                                                  \
    runtime_result(runtime_prepare() == CUDA_SUCCESS ? (driver_call) : runtime_prepare())

#pragma GCC visibility pop
