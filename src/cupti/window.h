/* Which kernels are timed by default.
 *
 * The window opens with the recording, and closes after so many kernels or training steps. If
 * set-up has used it up, it opens once more when the next training step ends. Both together are
 * about as many kernels as one of CUPTI's buffers for times holds.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct cupti_progress {
    uint64_t kernels; /* that were timed */
    uint64_t steps;   /* of training */
};

/* A zeroed one has just opened. The caller serialises access. */
struct cupti_window {
    enum { WINDOW_FIRST, WINDOW_WAITING, WINDOW_SECOND, WINDOW_OVER } phase;
    struct cupti_progress began; /* this phase */
};

/* Returns whether it is open now. */
bool cupti_window_advance(struct cupti_window *window, struct cupti_progress now);
