/* All that a trace says about a run. The recorder keeps one, and the decoder rebuilds it.
 * The caller serialises all access.
 */
#pragma once

#include "base/interner.h"
#include "state/history.h"

/* A stack is the id of its innermost frame. Stack 0 is empty, and string 0 is "". */
struct frame {
    uint32_t caller, file, function, line;
};

/* Bytes that the Python side keeps in the trace. A new note replaces the one with its key. */
struct note {
    uint32_t key; /* a string id */
    size_t length;
    char *bytes; /* owned by the state */
};

struct state {
    struct interner strings;
    struct interner frames;
    struct ledger ledger;
    struct history history;
    ARRAY(struct note) notes;
};

/* Takes a zeroed state. These two return false if there is no memory. */
bool state_init(struct state *state);
bool state_set_note(struct state *state, uint32_t key, const void *bytes, size_t length);

/* A program that generates code can make new names and stacks without end. Past a bound these
 * give a stand-in for what is new, so that the state stays small. NO_ID if there is no memory. */
uint32_t state_name(struct state *state, const char *text);
uint32_t state_stack(struct state *state, struct frame frame);
uint32_t state_site(struct state *state, struct site_key key);

/* About how much memory the state has touched. */
size_t state_bytes(const struct state *state);

/* Leaves the state zeroed. */
void state_release(struct state *state);

static inline const struct frame *state_frame(const struct state *state, uint32_t stack) {
    return interner_get(&state->frames, stack, NULL);
}
