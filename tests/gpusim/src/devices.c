/* The devices: which are visible, what they are, and how full. */
#include "sim.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

struct device devices[MOST_DEVICES];
struct counts pinned_counts;

/* Written once, by initialise(). */
static struct device *visible[MOST_DEVICES];
static int visible_count;
static CUresult init_result;
static atomic_bool ready, forked;

CUuuid device_uuid(const struct device *device) {
    CUuuid uuid;
    memset(uuid.bytes, 0x11 * (device->index + 1), sizeof uuid.bytes);
    return uuid;
}

void device_uuid_text(const struct device *device, char *text, size_t size) {
    unsigned four = 0x1111 * (device->index + 1);
    snprintf(text, size, "GPU-%x%x-%x-%x-%x-%x%x%x", four, four, four, four, four, four, four,
             four);
}

void device_bus_id(const struct device *device, char *text, size_t size) {
    snprintf(text, size, "0000:%02X:00.0", device->index + 1);
}

/* An entry of CUDA_VISIBLE_DEVICES is an index or the start of a UUID. */
static struct device *device_named(const char *entry) {
    char *end;
    long index = strtol(entry, &end, 10);
    if (end != entry)
        return index >= 0 && index < machine.device_count ? &devices[index] : NULL;
    size_t length = strcspn(entry, ",");
    for (int i = 0; i < machine.device_count; i++) {
        char uuid[64];
        device_uuid_text(&devices[i], uuid, sizeof uuid);
        if (length > strlen("GPU-") && strncmp(entry, uuid, length) == 0)
            return &devices[i];
    }
    return NULL;
}

/* As in CUDA, the list ends at its first bad entry, and a repeated device is an error. */
static CUresult choose_visible(const char *list) {
    for (struct device *device; list && (device = device_named(list));) {
        for (int i = 0; i < visible_count; i++)
            if (visible[i] == device)
                return CUDA_ERROR_INVALID_DEVICE;
        device->ordinal = visible_count;
        visible[visible_count++] = device;
        const char *comma = strchr(list, ',');
        list = comma ? comma + 1 : NULL;
    }
    return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

static void note_fork(void) {
    forked = true;
    ready = false;
}

static void initialise(void) {
    const char *list = getenv("CUDA_VISIBLE_DEVICES");
    init_result = choose_visible(list ? list : "0,1,2,3,4,5,6,7");
    ready = init_result == CUDA_SUCCESS;
    pthread_atfork(NULL, NULL, note_fork);
}

CUresult cuInit(unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_once(&once, initialise);
    return forked ? CUDA_ERROR_NOT_INITIALIZED : init_result;
}

bool driver_is_ready(void) {
    return ready;
}

bool forked_after_init(void) {
    return forked;
}

struct device *device_by_ordinal(int ordinal) {
    return ready && ordinal >= 0 && ordinal < visible_count ? visible[ordinal] : NULL;
}

uint64_t device_own_bytes(const struct device *device) {
    return device->counts.live_bytes + device->timing.device_bytes +
           (device->context.active ? CONTEXT_BYTES : 0);
}

uint64_t device_free_bytes(const struct device *device) {
    return machine.device_bytes - device_own_bytes(device) - device->other_process_bytes;
}

CUresult cuDriverGetVersion(int *version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    return DRIVER_CALL(cuDeviceGetCount, (*count = visible_count, CUDA_SUCCESS), count);
}

static CUresult get_device(CUdevice *device, int ordinal) {
    if (!device_by_ordinal(ordinal))
        return CUDA_ERROR_INVALID_DEVICE;
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    return DRIVER_CALL(cuDeviceGet, get_device(device, ordinal), device, ordinal);
}

/* A small card. What is not listed is 0. */
static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
    [CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT] = 16,
    [CU_DEVICE_ATTRIBUTE_WARP_SIZE] = 32,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR] = 2048,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR] = 32,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y] = 1024,
    [CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z] = 64,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X] = INT32_MAX,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y] = 65535,
    [CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z] = 65535,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK] = 48 << 10,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN] = 163 << 10,
    [CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR] = 164 << 10,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK] = 65536,
    [CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR] = 65536,
    [CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE] = 4 << 20,
    [CU_DEVICE_ATTRIBUTE_CLOCK_RATE] = 1000000,
    [CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE] = 1000000,
    [CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH] = 256,
    [CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING] = 1,
    [CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY] = 1,
    [CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH] = 1,
    [CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED] = 1,
    [CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM] = 1,
};

static CUresult get_attribute(int *value, CUdevice_attribute attribute, CUdevice ordinal) {
    const struct device *device = device_by_ordinal(ordinal);
    if (!device)
        return CUDA_ERROR_INVALID_DEVICE;
    if ((size_t)attribute >= LENGTH(attributes))
        return CUDA_ERROR_INVALID_VALUE;
    *value = attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID                 ? device->index + 1
             : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? machine.major
             : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? machine.minor
                                                                         : attributes[attribute];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice ordinal) {
    return DRIVER_CALL(cuDeviceGetAttribute, get_attribute(value, attribute, ordinal), value,
                       attribute, ordinal);
}
