/* The part of the CUPTI and CUDA driver ABI that we use, so that building needs no NVIDIA header.
 * It is the same in CUDA 12 and 13. test_cupti_abi.py reads this file and checks each id,
 * constant and field against the real headers.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* X(name, callback id, needed). Without a needed call the totals would be wrong, so CUPTI is not
 * used at all. The others are old, new or rare, and a CUPTI may lack them. A _ptsz call reads the
 * null stream as the calling thread's own. */
#define ABI_DRIVER_CALLS(X)                                                                        \
    X(cuMemAlloc_v2, 243, 1)                                                                       \
    X(cuMemAllocPitch_v2, 244, 1)                                                                  \
    X(cuMemAllocManaged, 371, 1)                                                                   \
    X(cuMemFree_v2, 245, 1)                                                                        \
    X(cuMemAllocAsync, 598, 1)                                                                     \
    X(cuMemAllocAsync_ptsz, 599, 1)                                                                \
    X(cuMemAllocFromPoolAsync, 611, 1)                                                             \
    X(cuMemAllocFromPoolAsync_ptsz, 612, 1)                                                        \
    X(cuMemFreeAsync, 600, 1)                                                                      \
    X(cuMemFreeAsync_ptsz, 601, 1)                                                                 \
    X(cuMemPoolCreate, 607, 0)                                                                     \
    X(cuMemPoolDestroy, 608, 0)                                                                    \
    X(cuDeviceGetDefaultMemPool, 606, 0)                                                           \
    X(cuDeviceGetMemPool, 610, 0)                                                                  \
    X(cuMemCreate, 549, 1)                                                                         \
    X(cuMemRelease, 550, 1)                                                                        \
    X(cuMemMap, 551, 1)                                                                            \
    X(cuMemUnmap, 552, 1)                                                                          \
    X(cuMemRetainAllocationHandle, 565, 1)                                                         \
    X(cuMemHostAlloc, 39, 1)                                                                       \
    X(cuMemAllocHost_v2, 294, 1)                                                                   \
    X(cuMemFreeHost, 38, 1)                                                                        \
    X(cuMemHostRegister, 301, 0)                                                                   \
    X(cuMemHostRegister_v2, 379, 1)                                                                \
    X(cuMemHostUnregister, 302, 1)                                                                 \
    X(cuArrayCreate_v2, 272, 0)                                                                    \
    X(cuArray3DCreate_v2, 274, 0)                                                                  \
    X(cuArrayDestroy, 89, 1)                                                                       \
    X(cuMipmappedArrayCreate, 347, 0)                                                              \
    X(cuMipmappedArrayDestroy, 349, 1)                                                             \
    X(cuLaunchKernel, 307, 1)                                                                      \
    X(cuLaunchKernel_ptsz, 442, 1)                                                                 \
    X(cuLaunchKernelEx, 652, 1)                                                                    \
    X(cuLaunchKernelEx_ptsz, 653, 1)                                                               \
    X(cuLaunchCooperativeKernel, 477, 1)                                                           \
    X(cuLaunchCooperativeKernel_ptsz, 478, 1)                                                      \
    X(cuLaunchCooperativeKernelMultiDevice, 480, 0)                                                \
    X(cuLaunch, 115, 0)                                                                            \
    X(cuLaunchGrid, 116, 0)                                                                        \
    X(cuLaunchGridAsync, 117, 0)                                                                   \
    X(cuGraphLaunch, 514, 1)                                                                       \
    X(cuGraphLaunch_ptsz, 515, 1)                                                                  \
    X(cuStreamBeginCapture, 495, 0)                                                                \
    X(cuStreamBeginCapture_ptsz, 496, 0)                                                           \
    X(cuStreamBeginCapture_v2, 539, 1)                                                             \
    X(cuStreamBeginCapture_v2_ptsz, 540, 1)                                                        \
    X(cuStreamBeginCaptureToGraph, 720, 0)                                                         \
    X(cuStreamBeginCaptureToGraph_ptsz, 721, 0)                                                    \
    X(cuStreamEndCapture, 497, 1)                                                                  \
    X(cuStreamEndCapture_ptsz, 498, 1)                                                             \
    X(cuStreamDestroy_v2, 326, 1)                                                                  \
    X(cuEventRecord, 119, 1)                                                                       \
    X(cuEventRecord_ptsz, 441, 1)                                                                  \
    X(cuEventRecordWithFlags, 587, 1)                                                              \
    X(cuEventRecordWithFlags_ptsz, 588, 1)                                                         \
    X(cuStreamWaitEvent, 295, 1)                                                                   \
    X(cuStreamWaitEvent_ptsz, 436, 1)

enum abi_driver_call {
#define ABI_CALL_ID(name, id, needed) CALL_##name = (id),
    ABI_DRIVER_CALLS(ABI_CALL_ID)
#undef ABI_CALL_ID
};

/* NVIDIA's names, after ABI_. */
enum {
    ABI_CUPTI_SUCCESS = 0,
    ABI_CUPTI_ERROR_MAX_LIMIT_REACHED = 12,
    ABI_CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED = 39,
    ABI_CUPTI_CB_DOMAIN_DRIVER_API = 1,
    ABI_CUPTI_CB_DOMAIN_RESOURCE = 3,
    ABI_CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING = 2,
    ABI_CUPTI_CB_DOMAIN_STATE = 6,
    ABI_CUPTI_CBID_STATE_FATAL_ERROR = 1,
    ABI_CUPTI_API_ENTER = 0,

    ABI_CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED = 8,
    ABI_CUPTI_ACTIVITY_FLAG_FLUSH_FORCED = 1,
    ABI_CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL = 10,
    ABI_CUPTI_ACTIVITY_KIND_MEMORY2 = 49,
    ABI_CUPTI_ACTIVITY_KIND_MEMORY_POOL = 50,
    ABI_CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE = 2,
    ABI_CUPTI_ACTIVITY_MEMORY_KIND_PINNED = 2,
    ABI_CUPTI_ACTIVITY_MEMORY_KIND_DEVICE = 3,
    ABI_CUPTI_ACTIVITY_MEMORY_KIND_MANAGED = 5,
    ABI_CUPTI_ACTIVITY_MEMORY_POOL_TYPE_LOCAL = 1,
    ABI_CUPTI_ACTIVITY_MEMORY_POOL_OPERATION_TYPE_DESTROYED = 2,

    ABI_CUDA_SUCCESS = 0,
    ABI_CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD = 908,
    ABI_CU_STREAM_PER_THREAD = 2,
    ABI_CU_MEM_LOCATION_TYPE_DEVICE = 1,
};

#define ABI_CU_EVENT_RECORD_EXTERNAL 0x01U
#define ABI_CU_EVENT_WAIT_EXTERNAL 0x01U
#define ABI_CUDA_ARRAY3D_LAYERED 0x01U
#define ABI_CUDA_ARRAY3D_CUBEMAP 0x04U
#define ABI_CUDA_ARRAY3D_SPARSE 0x40U
#define ABI_CUDA_ARRAY3D_DEFERRED_MAPPING 0x80U

/* X(NVIDIA's name after CU_AD_FORMAT_, value, bits in one channel, bits in one element). A format
 * has one of the two sizes. */
#define ABI_ARRAY_FORMATS(X)                                                                       \
    X(UNSIGNED_INT8, 0x01, 8, 0)                                                                   \
    X(UNSIGNED_INT16, 0x02, 16, 0)                                                                 \
    X(UNSIGNED_INT32, 0x03, 32, 0)                                                                 \
    X(SIGNED_INT8, 0x08, 8, 0)                                                                     \
    X(SIGNED_INT16, 0x09, 16, 0)                                                                   \
    X(SIGNED_INT32, 0x0a, 32, 0)                                                                   \
    X(HALF, 0x10, 16, 0)                                                                           \
    X(FLOAT, 0x20, 32, 0)                                                                          \
    X(UNORM_INT16X1, 0xc3, 16, 0)                                                                  \
    X(UNORM_INT16X2, 0xc4, 16, 0)                                                                  \
    X(UNORM_INT16X4, 0xc5, 16, 0)                                                                  \
    X(SNORM_INT16X1, 0xc9, 16, 0)                                                                  \
    X(SNORM_INT16X2, 0xca, 16, 0)                                                                  \
    X(SNORM_INT16X4, 0xcb, 16, 0)                                                                  \
    X(NV12, 0xb0, 0, 12)                                                                           \
    X(BC1_UNORM, 0x91, 0, 4)                                                                       \
    X(BC1_UNORM_SRGB, 0x92, 0, 4)                                                                  \
    X(BC2_UNORM, 0x93, 0, 8)                                                                       \
    X(BC2_UNORM_SRGB, 0x94, 0, 8)                                                                  \
    X(BC3_UNORM, 0x95, 0, 8)                                                                       \
    X(BC3_UNORM_SRGB, 0x96, 0, 8)                                                                  \
    X(BC4_UNORM, 0x97, 0, 4)                                                                       \
    X(BC4_SNORM, 0x98, 0, 4)                                                                       \
    X(BC5_UNORM, 0x99, 0, 8)                                                                       \
    X(BC5_SNORM, 0x9a, 0, 8)                                                                       \
    X(BC6H_UF16, 0x9b, 0, 8)                                                                       \
    X(BC6H_SF16, 0x9c, 0, 8)                                                                       \
    X(BC7_UNORM, 0x9d, 0, 8)                                                                       \
    X(BC7_UNORM_SRGB, 0x9e, 0, 8)

/* CUPTI owns these, and all that they point to, only during a callback. Each declares the leading
 * fields of NVIDIA's struct. Addresses and handles are only keys to us, so they are integers.
 * A pointer named *_out is valid at the exit of a call that succeeded. */

struct abi_callback {
    int site;
    const char *function_name;
    const void *params;
    const int *result;       /* at exit only */
    const char *symbol_name; /* garbage unless a kernel is launched */
    void *context;           /* may be NULL */
    uint32_t context_uid;
    uint64_t *correlation_data; /* ours, from entry to exit */
    uint32_t correlation_id;
};

struct abi_resource {
    void *context;
};

/* Any call of which only the first argument matters. */
struct abi_key {
    uint64_t key;
};

struct abi_alloc {
    const uint64_t *address_out;
    size_t bytes;
};

struct abi_alloc_pitch {
    const uint64_t *address_out;
    const size_t *pitch_out;
    size_t width;
    size_t height;
};

struct abi_alloc_async {
    const uint64_t *address_out;
    size_t bytes;
    uint64_t stream;
};

struct abi_alloc_from_pool {
    const uint64_t *address_out;
    size_t bytes;
    uint64_t pool;
    uint64_t stream;
};

/* An address, a graph or an event, and the stream that it is given to. */
struct abi_key_on_stream {
    uint64_t key;
    uint64_t stream;
};

struct abi_range {
    uint64_t address;
    size_t bytes;
};

struct abi_memory_properties {
    int type;
    int handle_types;
    int location_type;
    int location_id;
};

struct abi_pool_create {
    const uint64_t *pool_out;
    const struct abi_memory_properties *properties;
};

struct abi_device_pool {
    const uint64_t *pool_out;
    int device;
};

struct abi_create {
    const uint64_t *handle_out;
    size_t bytes;
    const struct abi_memory_properties *properties;
};

struct abi_retain {
    const uint64_t *handle_out;
};

struct abi_map {
    uint64_t address;
    size_t bytes;
    size_t offset;
    uint64_t handle;
};

struct abi_shape_2d {
    size_t width;
    size_t height;
    int format;
    unsigned channels;
};

struct abi_shape_3d {
    size_t width;
    size_t height;
    size_t depth;
    int format;
    unsigned channels;
    unsigned flags;
};

struct abi_array_2d {
    const uint64_t *handle_out;
    const struct abi_shape_2d *shape;
};

struct abi_array_3d {
    const uint64_t *handle_out;
    const struct abi_shape_3d *shape;
};

struct abi_array_mipmapped {
    const uint64_t *handle_out;
    const struct abi_shape_3d *shape;
    unsigned levels;
};

struct abi_launch {
    uint64_t function;
    unsigned unused_shape[7];
    uint64_t stream;
};

struct abi_launch_config {
    unsigned unused_shape[7];
    uint64_t stream;
};

struct abi_launch_ex {
    const struct abi_launch_config *config;
};

struct abi_launch_grid_async {
    uint64_t function;
    int unused_shape[2];
    uint64_t stream;
};

struct abi_launch_multi_device {
    const void *launches;
    unsigned count;
};

struct abi_event_record {
    uint64_t event;
    uint64_t stream;
    unsigned flags;
};

struct abi_stream_wait {
    uint64_t stream;
    uint64_t event;
    unsigned flags;
};

/* Activity records. Each version of CUPTI has only added fields after these. */

struct abi_kernel_record {
    int kind;
    uint32_t unused_configuration[3];
    uint64_t start; /* both are 0 if the kernel had not finished */
    uint64_t end;
    uint64_t unused_completed[1];
    uint32_t device;
    uint32_t unused_context[1];
    uint32_t stream;
    uint32_t unused_shape[10];
    uint32_t correlation_id;
    uint64_t unused_grid[1];
    const char *name; /* CUPTI's, and may be NULL */
    uint32_t unused_launch[11];
    uint32_t graph_id; /* 0 outside a graph */
};

struct abi_memory_record {
    int kind;
    int operation;
    int memory_kind;
    uint32_t correlation_id;
    uint64_t address;
    uint64_t bytes;
    uint64_t timestamp;
    uint32_t unused_caller[3];
    uint32_t device;
    uint32_t unused_stream[6];
    int pool_type;
    uint64_t pool_address;
    uint64_t unused_threshold[1];
    uint64_t pool_bytes; /* of a local pool only */
};

struct abi_pool_record {
    int kind;
    int operation;
    int pool_type;
    uint32_t unused_caller[2];
    uint32_t device;
    uint64_t unused_kept[1];
    uint64_t address;
    uint64_t bytes; /* of a local pool only */
    uint64_t unused_threshold[1];
    uint64_t timestamp;
};

typedef void abi_buffer_wanted(uint8_t **buffer, size_t *bytes, size_t *most_records);
typedef void abi_buffer_filled(void *context, uint32_t stream, uint8_t *buffer, size_t bytes,
                               size_t valid_bytes);
typedef void abi_callback_function(void *userdata, int domain, uint32_t id, const void *data);
