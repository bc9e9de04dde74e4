/* Failures that a test has asked for. Any thread, no lock. */
#include "sim.h"

#include <stdatomic.h>

#define ANY_ARGUMENT (-1)

static struct refusal {
    const char *function;
    atomic_int result, argument;
} refusals[] = {
    {.function = "cuptiSubscribe"},
    {.function = "cuptiEnableCallback"},
    {.function = "cuptiGetDeviceId"},
    {.function = "cuptiGetTimestamp"},
    {.function = "cuptiActivityRegisterCallbacks"},
    {.function = "cuptiActivitySetAttribute"},
    {.function = "cuptiActivityEnable"},
    {.function = "cuptiActivityDisable"},
    {.function = "cuptiActivityFlushAll"},
    {.function = "cuptiActivityGetNumDroppedRecords"},
    {.function = "nvmlInit"},
    {.function = "nvmlDeviceGetMemoryInfo"},
    {.function = "nvmlDeviceGetMemoryInfo_v2"},
    {.function = "nvmlDeviceGetComputeRunningProcesses"},
};

static struct refusal *refusal_of(const char *function) {
    for (size_t i = 0; i < LENGTH(refusals); i++)
        if (strcmp(refusals[i].function, function) == 0)
            return &refusals[i];
    return NULL;
}

int forced_result(const char *function, int argument) {
    const struct refusal *refusal = refusal_of(function);
    return refusal->argument == ANY_ARGUMENT || refusal->argument == argument ? refusal->result : 0;
}

int gpusim_force_result(const char *function, int result, int argument) {
    struct refusal *refusal = refusal_of(function);
    if (!refusal)
        return -1;
    refusal->argument = argument;
    refusal->result = result;
    return 0;
}

/* GPUSIM_REFUSE=function=result,... reaches programs that a test cannot change. */
__attribute__((constructor)) static void read_environment(void) {
    const char *list = getenv("GPUSIM_REFUSE");
    char *copy = strdup(list ? list : ""), *rest = copy;
    for (char *entry; (entry = strsep(&rest, ",")) && *entry;) {
        const char *function = strsep(&entry, "=");
        if (!entry || gpusim_force_result(function, atoi(entry), ANY_ARGUMENT) != 0)
            die("GPUSIM_REFUSE wants function=result, with a function that can be made to fail");
    }
    free(copy);
}
