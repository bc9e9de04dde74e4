/* Turns CUPTI's activity records on and off, and receives them.
 *
 * The caller serialises reset, start and end, and holds no lock that a callback takes.
 */
#pragma once

#include "cupti/cupti.h"

void cupti_activity_reset(void);
/* Call once subscribed. The totals tell of any failure. */
void cupti_activity_start(const struct driver_sink *sink, bool kernels, bool in_window);

/* Any thread, but not from a buffer callback. */
void cupti_activity_flush(void);

/* For the exit of each API callback. Moves the window, and flushes when that is due. */
void cupti_activity_tend(bool after_launch);

/* Delivers what is left, and waits for calls to kernel_ran. False if records were not on. */
bool cupti_activity_end(void);

/* The sentence is constant. It replaces any earlier one. Any thread. */
void cupti_activity_explain(const char *reason);
struct cupti_totals cupti_activity_totals(void);

void cupti_activity_abandon_in_child(void);
