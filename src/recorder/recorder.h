/* The one recording of this process: events come in from any thread, and go to the trace.
 *
 * Every function takes the recorder's lock itself, needs no GIL, calls no Python, and does
 * nothing while no recording runs. Nothing that can wait for another lock runs under this one.
 */
#pragma once

#include "format/sink.h"
#include "recorder/calls.h"
#include "recorder/modules.h"
#include "recorder/nodes.h"
#include "state/peak_meter.h"
#include "state/state.h"

/* With no trace, only the totals are kept. Returns 0 or an errno. The caller serialises these two.
 */
int recorder_start(const struct sink_request *trace);

/* Gives a trace to a recording that has had none. Returns 0 or an errno. */
int recorder_open_trace(const struct sink_request *trace);

/* Returns 0, ENOMEM if the recording stopped early, or the errno with which only its trace did. */
int recorder_stop(bool program_failed);

/* It takes no lock, so the answer may be out of date. */
bool recorder_is_active(void);

bool recorder_has_courier(void);

/* Waits until all that has been recorded is in the trace. */
void recorder_flush(void);
void recorder_trace_moved(const struct placement *placement);

/* See totals_copy. It also works once the recording has stopped early, until recorder_stop. */
enum copied { COPIED_NOTHING, COPIED_BEGINNING, COPIED_ALL };
enum copied recorder_copy_totals(struct state *copy);

/* A tensor block, or a refused one, has the shape that its thread has `requested`. */
void recorder_allocated(enum pool pool, int device, uint64_t address, uint64_t size);
void recorder_freed(enum pool pool, uint64_t address);
void recorder_refused(enum pool pool, int device, uint64_t size, uint64_t reserved_bytes);

/* Driver memory that PyTorch's allocator took. `pool` is that of its key. */
void recorder_reserved(enum pool pool, int device, uint64_t key, uint64_t size);

/* Returns the launch's number, or NO_ID, to be passed back when the kernel has run. */
uint32_t recorder_launched(int device, const char *kernel);
void recorder_kernel_ran(uint32_t launch, const char *kernel, int device, uint32_t stream,
                         uint64_t start_ns, uint64_t end_ns);

/* Lists a block that was allocated before recording began, unless it is listed already.
 * `pool` may be POOL_SEGMENTS. */
void recorder_adopt(enum pool pool, int device, uint64_t address, uint64_t size);

/* Brackets a backward pass. Autograd's own threads are given the stack that began it. */
void recorder_backward_begins(void);
void recorder_backward_ends(void);

/* `has_grad` is the grad mode: a custom Function makes its node in either. */
void recorder_node_made(struct node_name name, bool has_grad);
void recorder_replicated(const void *replica, struct module_identity original);

/* Describes the call that the calling thread has just begun. */
void recorder_model_called(const struct call *call);

/* The latest call of the model that did most in the step of the latest refusal, and the largest
 * before it. False if there was none, or if that step has ended. */
bool recorder_call_at_refusal(struct call *latest, struct call *earlier);

void recorder_mark_step(void);
void recorder_optimizer_step(const void *optimizer);
void recorder_note(const char *key, const void *bytes, size_t length);

/* No loop in or under a frame of that code counts as steps, until the next call. It may be NULL. */
void recorder_ignore_loops(const void *code);

/* Appends the sites at the peak since the last call. False if there was no such call since the
 * recording began or since recorder_stop_metering, or if there is no memory. */
bool recorder_take_peak(metered_sites *sites);
void recorder_stop_metering(void);

/* So much more of the resident memory is ours, and is left out of the program's. */
void recorder_add_own_memory(int64_t host_bytes);

/* Asks for a pause at each step from `tick` on, at any where either total has risen that far above
 * its lowest since this call, and at any whose kind is `step_kind` or better. */
struct watch {
    uint64_t tick, tensor_rise, host_rise, step_kind;
};
void recorder_watch(struct watch watch);

struct progress {
    bool recording;
    uint64_t ticks; /* how often a step has ended; unlike `steps`, it never goes down */
    uint64_t steps;
    enum step_kind step_kind;
    uint64_t time_ns, tensor_bytes, host_bytes;
    uint64_t tensor_rise, host_rise; /* as the watch measures them */
    uint64_t site_changes;           /* how often a step has left a site with other live blocks */
};
struct progress recorder_progress(void);

struct found_block {
    uint32_t site;
    uint64_t size; /* 0 if no recorded block starts at the address */
};
struct found_block recorder_find_tensor(uint64_t address);

/* False past the last number. */
bool recorder_module(uint32_t number, struct module_identity *identity);

/* Runs `read` under the lock, so it must not allocate or free a tensor, nor call Python.
 * False if no recording runs. */
bool recorder_read(void (*read)(const struct state *state, void *context), void *context);
