/* NVML: identity, memory and processes. It shows all devices whatever CUDA_VISIBLE_DEVICES says.
 * nvml.h is in no wheel that torch installs, so the few types are declared here. */
#include "sim.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    VERSION_MISMATCH = 25,
};

/* Above the kernel's limit, so no real process has it. */
#define OTHER_PROCESS_ID 5000000
#define OWN_ID_ON_HOST 5000001

/* What the driver keeps for itself. An A100 of 80 GiB has about this share. */
#define RESERVED_BYTES (machine.device_bytes / 128)

struct memory {
    uint64_t total, free, used;
};

struct memory_v2 {
    uint32_t version;
    uint64_t total, reserved, free, used;
};

struct process {
    uint32_t pid;
    uint64_t used;
};

struct process_v2 {
    struct process process;
    uint32_t gpu_instance, compute_instance;
};

static atomic_int users;
static atomic_bool shows_host_ids;

void gpusim_show_host_process_ids(int show) {
    shows_host_ids = show;
}

int nvmlInit_v2(void) {
    int result = forced_result("nvmlInit", 0);
    users += result == SUCCESS;
    return result;
}

int nvmlInit(void) {
    return nvmlInit_v2();
}

int nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    return nvmlInit_v2();
}

int nvmlShutdown(void) {
    int count = users;
    while (count && !atomic_compare_exchange_weak(&users, &count, count - 1)) {
    }
    return count ? SUCCESS : UNINITIALIZED;
}

const char *nvmlErrorString(int result) {
    return result == SUCCESS ? "Success" : "Simulated NVML error";
}

static int check(const struct device *device) {
    if (!users)
        return UNINITIALIZED;
    for (int i = 0; i < machine.device_count; i++)
        if (device == &devices[i])
            return SUCCESS;
    return INVALID_ARGUMENT;
}

static int check_for(const char *function, const struct device *device) {
    int result = check(device);
    return result == SUCCESS ? forced_result(function, 0) : result;
}

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    *version = CUDA_VERSION;
    return SUCCESS;
}

int nvmlSystemGetCudaDriverVersion(int *version) {
    return nvmlSystemGetCudaDriverVersion_v2(version);
}

/* The first release that supports this major version of CUDA. */
int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    snprintf(text, size, CUDA_VERSION >= 13000 ? "580.0" : "525.0");
    return users ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = machine.device_count;
    return users ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct device **device) {
    *device = index < (unsigned)machine.device_count ? &devices[index] : NULL;
    return check(*device);
}

int nvmlDeviceGetHandleByUUID(const char *wanted, struct device **device) {
    for (int i = 0; i < machine.device_count; i++) {
        char uuid[64];
        device_uuid_text(&devices[i], uuid, sizeof uuid);
        if (strcmp(wanted, uuid) == 0)
            return nvmlDeviceGetHandleByIndex_v2(i, device);
    }
    return users ? NOT_FOUND : UNINITIALIZED;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, struct device **device) {
    unsigned bus;
    if (sscanf(bus_id, "%*x:%x", &bus) != 1)
        return INVALID_ARGUMENT;
    return bus - 1 < (unsigned)machine.device_count ? nvmlDeviceGetHandleByIndex_v2(bus - 1, device)
                                                    : NOT_FOUND;
}

int nvmlDeviceGetUUID(const struct device *device, char *text, unsigned size) {
    int result = check(device);
    if (result == SUCCESS)
        device_uuid_text(device, text, size);
    return result;
}

int nvmlDeviceGetName(const struct device *device, char *text, unsigned size) {
    snprintf(text, size, DEVICE_NAME);
    return check(device);
}

/* Version 1 counts the reserve as used. Version 2, like nvidia-smi, gives it apart. */
int nvmlDeviceGetMemoryInfo(const struct device *device, struct memory *memory) {
    int result = check_for("nvmlDeviceGetMemoryInfo", device);
    if (result != SUCCESS)
        return result;
    lock_driver();
    uint64_t free_bytes = device_free_bytes(device);
    unlock_driver();
    uint64_t total = machine.device_bytes + RESERVED_BYTES;
    *memory = (struct memory){total, free_bytes, total - free_bytes};
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(const struct device *device, struct memory_v2 *memory) {
    if (memory->version != (2 << 24 | sizeof *memory))
        return VERSION_MISMATCH;
    struct memory plain;
    int result = forced_result(__func__, 0);
    if (result == SUCCESS)
        result = nvmlDeviceGetMemoryInfo(device, &plain);
    if (result == SUCCESS)
        *memory = (struct memory_v2){memory->version, plain.total, RESERVED_BYTES, plain.free,
                                     plain.used - RESERVED_BYTES};
    return result;
}

/* Writes entries of `stride` bytes: struct process, or the longer struct process_v2. */
static int list_processes(const struct device *device, enum listing listing, unsigned *count,
                          void *entries, size_t stride) {
    int result = check_for("nvmlDeviceGetComputeRunningProcesses", device);
    if (result != SUCCESS)
        return result;
    struct process found[2];
    unsigned room = *count;
    *count = 0;
    lock_driver();
    if (device->other_process_bytes && device->other_process_listing == listing)
        found[(*count)++] = (struct process){OTHER_PROCESS_ID, device->other_process_bytes};
    uint32_t own_id = shows_host_ids ? OWN_ID_ON_HOST : forked_after_init() ? getppid() : getpid();
    if (device_own_bytes(device) && listing == LISTED_AS_COMPUTE)
        found[(*count)++] = (struct process){own_id, device_own_bytes(device)};
    unlock_driver();
    if (*count > room)
        return INSUFFICIENT_SIZE;
    if (*count && !entries)
        return INVALID_ARGUMENT;
    for (unsigned i = 0; i < *count; i++)
        memcpy((char *)entries + i * stride, &(struct process_v2){found[i], UINT32_MAX, UINT32_MAX},
               stride);
    return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses(const struct device *device, unsigned *count,
                                         struct process *entries) {
    return list_processes(device, LISTED_AS_COMPUTE, count, entries, sizeof *entries);
}

int nvmlDeviceGetComputeRunningProcesses_v2(const struct device *device, unsigned *count,
                                            struct process_v2 *entries) {
    return list_processes(device, LISTED_AS_COMPUTE, count, entries, sizeof *entries);
}

int nvmlDeviceGetComputeRunningProcesses_v3(const struct device *device, unsigned *count,
                                            struct process_v2 *entries) {
    return list_processes(device, LISTED_AS_COMPUTE, count, entries, sizeof *entries);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(const struct device *device, unsigned *count,
                                             struct process_v2 *entries) {
    return list_processes(device, LISTED_AS_GRAPHICS, count, entries, sizeof *entries);
}

/* PyTorch requires these to exist. The devices have no NVLink. */
int nvmlDeviceGetNvLinkRemoteDeviceType(void) {
    return NOT_SUPPORTED;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) {
    return NOT_SUPPORTED;
}

int nvmlDeviceGetGpuFabricInfoV(void) {
    return NOT_SUPPORTED;
}
