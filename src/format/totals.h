/* What a report needs of a running recording, which is all but the blocks themselves. */
#pragma once

#include "state/state.h"

/* Takes a zeroed copy, which the caller releases whatever the result. It can be listed as a decoded
 * state can, but not searched or added to. False if there is no memory. */
bool totals_copy(struct state *copy, const struct state *state);
