/* What the recorder remembers about each thread. Only that thread uses it, so it needs no lock. */
#pragma once

#include "recorder/calls.h"
#include "recorder/nodes.h"
#include "steps/loops.h"

#include <stdatomic.h>

enum thread_role { ROLE_OTHER, ROLE_AUTOGRAD, ROLE_PARALLEL_WORKER };

/* The call of a model that a thread's last event was in. The pointers may be dead. */
struct model_call {
    const PyObject *model; /* NULL if the event was in none */
    void *frame;
    const PyCodeObject *code;
    uint64_t tick;
    struct watched_model *watched;
};

struct thread {
    uint32_t recording; /* the serial of the one that the rest is about */
    unsigned backward_depth;
    enum thread_role role;
    bool runs_node;         /* in a backward pass */
    struct node_name node;  /* the one that it runs, or ran last */
    struct shape requested; /* of the tensor that it is making; unknown at any other time */
    struct model_call model_call;
    /* The model that has made a node in grad mode since the last event, or NULL. Only compared. */
    const PyObject *model_with_grad;
    struct call_memory call;
    struct thread_stack stack;
    struct thread_stack node_stack; /* apart, as making a node must not tell of a loop's pass */
};

/* The thread that has begun a model's call, and is to read its inputs once it has the GIL. */
extern _Atomic(const PyThreadState *) threads_reader_of_inputs;

/* Needs the GIL, and must come before the next. False if the system has no key left. */
bool threads_install(void);

/* The calling thread's, which is freed when the thread ends. NULL if there is no memory. */
struct thread *threads_this(void);
