#include "hooks/graph_nodes.h"

#include "hooks/c10_abi.h"
#include "hooks/got.h"
#include "hooks/model_inputs.h"
#include "recorder/recorder.h"
#include "recorder/threads.h"

enum { MOST_WORDS_BEFORE_SEQUENCE = 8 };

/* Set before the hooks go in. */
static at_counter real_next_sequence, current_thread;
static torch_evaluate real_evaluate;
static size_t sequence_word;

static struct node_name name_of(const void *node) {
    const struct torch_node_fields *fields = (const void *)((const uint64_t *)node + sequence_word);
    return (struct node_name){fields->thread, fields->sequence};
}

static uint64_t next_sequence(void) {
    uint64_t sequence = real_next_sequence();
    if (recorder_is_active())
        recorder_node_made((struct node_name){current_thread(), sequence},
                           model_inputs_have_grad());
    return sequence;
}

struct evaluation {
    struct thread *thread;
    struct node_name outer; /* a node may run a backward pass of its own */
    bool has_outer;
};

/* Runs also as an exception passes through. */
static void end_evaluation(const struct evaluation *evaluation) {
    if (!evaluation->thread)
        return;
    evaluation->thread->runs_node = evaluation->has_outer;
    if (evaluation->has_outer)
        evaluation->thread->node = evaluation->outer;
}

static struct evaluation begin_evaluation(const void *node) {
    struct thread *thread = recorder_is_active() ? threads_this() : NULL;
    if (!thread)
        return (struct evaluation){0};
    struct evaluation evaluation = {thread, thread->node, thread->runs_node};
    /* Accumulation runs right after the node that made the gradient, and counts as that. */
    if (name_of(node).sequence != TORCH_ACCUMULATION_SEQUENCE)
        thread->node = name_of(node);
    thread->runs_node = true;
    return evaluation;
}

static void evaluate(void *engine, void *task, void *node, void *inputs, void *queue) {
    struct evaluation evaluation __attribute__((cleanup(end_evaluation), unused)) =
        begin_evaluation(node);
    real_evaluate(engine, task, node, inputs, queue);
}

/* The wrapper begins with a pointer to its node. */
static bool learn_layout(PyObject *probe, uint64_t sequence) {
    if ((size_t)Py_TYPE(probe)->tp_basicsize < sizeof *probe + sizeof(void *))
        return false;
    const uint64_t *node = *(void **)(probe + 1);
    while (node && sequence_word < MOST_WORDS_BEFORE_SEQUENCE && node[sequence_word] != sequence)
        sequence_word++;
    return node && sequence_word < MOST_WORDS_BEFORE_SEQUENCE &&
           name_of(node).thread == current_thread();
}

void graph_node_hooks_install(PyObject *probe, uint64_t sequence) {
    real_next_sequence = (at_counter)got_find_symbol("libtorch_cpu.so", AT_NEXT_SEQUENCE);
    current_thread = (at_counter)got_find_symbol("libtorch_cpu.so", AT_CURRENT_THREAD);
    real_evaluate = (torch_evaluate)got_find_symbol("libtorch_cpu.so", TORCH_EVALUATE);
    if (!real_next_sequence || !current_thread || !real_evaluate || !learn_layout(probe, sequence))
        return;
    struct got_patch patches[] = {{AT_NEXT_SEQUENCE, (void *)next_sequence, 0},
                                  {TORCH_EVALUATE, (void *)evaluate, 0}};
    got_patch_libraries("libtorch", patches, Py_ARRAY_LENGTH(patches));
}
