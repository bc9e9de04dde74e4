#include "cupti/window.h"

enum {
    MOST_KERNELS = 50000,
    MOST_STEPS = 32,
    ENOUGH_STEPS = 3, /* the first also tunes and compiles */
};

bool cupti_window_advance(struct cupti_window *window, struct cupti_progress now) {
    /* The count starts again when a better source of steps is found. */
    if (now.steps < window->began.steps)
        window->began.steps = 0;
    uint64_t steps = now.steps - window->began.steps;
    bool is_spent = now.kernels - window->began.kernels >= MOST_KERNELS || steps >= MOST_STEPS;
    if (window->phase == WINDOW_FIRST && is_spent)
        *window = (struct cupti_window){steps < ENOUGH_STEPS ? WINDOW_WAITING : WINDOW_OVER, now};
    else if (window->phase == WINDOW_WAITING && steps > 0)
        *window = (struct cupti_window){WINDOW_SECOND, now};
    else if (window->phase == WINDOW_SECOND && is_spent)
        window->phase = WINDOW_OVER;
    return window->phase == WINDOW_FIRST || window->phase == WINDOW_SECOND;
}
