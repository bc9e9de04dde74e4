/* What the recorder remembers about each thread. Only that thread uses it, so it needs no lock. */
#pragma once

#include "steps/loops.h"

enum thread_role { ROLE_OTHER, ROLE_AUTOGRAD, ROLE_PARALLEL_WORKER };

struct thread {
    uint32_t recording; /* the serial of the one that the rest is about */
    unsigned backward_depth;
    enum thread_role role;
    struct call_memory call;
    struct thread_stack stack;
};

/* Needs the GIL, and must come before the next. False if the system has no key left. */
bool threads_install(void);

/* The calling thread's, which is freed when the thread ends. NULL if there is no memory. */
struct thread *threads_this(void);

/* A count of each thread's PyTorch calls. Two threads may by rare chance share one. */
void threads_count_operation(const PyThreadState *python);
uint64_t threads_operations(const PyThreadState *python);
