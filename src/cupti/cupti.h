/* Driver allocations and kernel launches from CUPTI's callbacks, and GPU times from its activity
 * records.
 *
 * Any thread may call these functions, but never from the sink. Starting, flushing, yielding and
 * stopping wait for each other and for the sink, so hold no lock that it takes.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum driver_memory {
    DRIVER_ADDRESS, /* device memory keyed by address */
    DRIVER_HANDLE,  /* device memory keyed by a handle: virtual memory and arrays */
    DRIVER_PINNED,  /* pinned host memory */
};

/* The first four are called on the thread that made the driver call, and only if it succeeded.
 * None is called under a lock that guards this module's tables. They must make no CUDA call and
 * never wait for the GIL. A device is a CUDA ordinal, or -1 when unknown. A name is mangled, or is
 * a fixed text for a graph replay or an unknown kernel, and is valid only during the call. */
struct driver_sink {
    void (*allocated)(enum driver_memory kind, int device, uint64_t key, uint64_t bytes);
    /* Has returned before `allocated` is called for the same key again, so it can come from the
     * thread that got the key next. The key may be older than cupti_start. */
    void (*freed)(enum driver_memory kind, uint64_t key);
    /* For every range, also one that was mapped before cupti_start. */
    void (*unmapped)(uint64_t address, uint64_t bytes);
    /* Returns a token, UINT32_MAX for none. */
    uint32_t (*launched)(int device, const char *name);
    /* From an activity record, on any thread and in no order. `token` is that of the launch with
     * the record's correlation id (one graph replay gives many records), or UINT32_MAX. Times are
     * CLOCK_MONOTONIC nanoseconds. */
    void (*kernel_ran)(uint32_t token, const char *name, int device, uint32_t stream,
                       uint64_t start_ns, uint64_t end_ns);
    /* How many training steps have ended. Asked after some launches. */
    uint64_t (*training_steps)(void);
};

/* Which activity records to take. */
enum cupti_records {
    RECORDS_NONE,
    RECORDS_IN_WINDOW, /* all of memory, and those of the kernels that window.h picks */
    RECORDS_ALL,
};

/* Call once CUDA is initialised. The sink is copied. Without `kernels` there are no launch
 * callbacks and no kernel records. Take no records while torch.profiler runs: CUPTI cannot be asked
 * whether they are in use. Returns NULL, or a sentence that says why CUPTI cannot be used, which is
 * valid until the next start. A start whose records are refused is a success. */
const char *cupti_start(int cuda_major, const struct driver_sink *sink, bool kernels,
                        enum cupti_records records);

/* Delivers the buffers whose records are all complete. May block. It does not synchronise the GPU,
 * and one unfinished kernel holds back its whole buffer. */
void cupti_flush(void);

/* Flushes and disables our activity kinds until the next start. Call it before torch.profiler
 * begins. Callbacks go on. May block. Kernels that have not finished count as dropped. */
void cupti_yield_activity(void);

struct cupti_totals {
    /* NULL, or a constant sentence on why there are no activity records, or only some. */
    const char *activity_refusal;
    uint64_t kernel_records;   /* calls to kernel_ran */
    uint64_t dropped_records;  /* lost by CUPTI, or kernel records that had no usable times */
    uint64_t unjoined_records; /* kernel records whose launch is not known */
    uint64_t memory_records;
    uint64_t memory_mismatches; /* those that the callbacks did not see, or saw with another size */
};

/* Since the last start, and still valid after cupti_stop. Never waits for CUPTI. */
struct cupti_totals cupti_totals(void);

/* How many launches on the device were made while kernels were timed. As cupti_totals. */
uint64_t cupti_timed_launches(int device);

/* What the device's stream-ordered pools hold, by the latest records that were delivered. 0 if
 * unknown, as it is after a yield. Never waits for CUPTI. */
uint64_t cupti_pool_bytes(int device);

/* Delivers the remaining records; kernels that have not finished count as dropped. There are no
 * calls to the sink afterwards. Does nothing unless started. */
void cupti_stop(void);

/* For the child after fork: makes no CUPTI call and takes no lock. */
void cupti_abandon_in_child(void);
