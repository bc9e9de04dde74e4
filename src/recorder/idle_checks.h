/* Answers the checks at which no memory has changed, so that they need no pause.
 *
 * These need the GIL, which guards their state, and must not be called under the recorder's lock.
 */
#pragma once

#include "recorder/recorder.h"

enum { MOST_IDLE_CHECKS = 8 };

/* The ticks of the checks that follow the watch's own, as long as memory stays as it is now. */
struct idle_checks {
    size_t count;
    uint64_t ticks[MOST_IDLE_CHECKS];
};

/* Sets the recorder's watch. */
void idle_checks_watch(struct watch watch, struct idle_checks later);

/* Call it when a step asks for a pause. If true, the watch has moved on to the next check. */
bool idle_checks_answer(void);
