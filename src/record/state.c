#include "record/state.h"

#include <stdlib.h>
#include <string.h>

bool state_init(struct state *state) {
    struct frame none = {0};
    return interner_add(&state->strings, "", 0) == 0 &&
           interner_add(&state->frames, &none, sizeof none) == 0;
}

bool state_set_note(struct state *state, uint32_t key, const void *bytes, size_t length) {
    size_t index = 0;
    while (index < state->notes.count && state->notes.at[index].key != key)
        index++;
    if (index == state->notes.count && !ARRAY_PUSH(state->notes, (struct note){.key = key}))
        return false;
    struct note *note = &state->notes.at[index];
    char *copy = realloc(note->bytes, length + 1);
    if (!copy)
        return false;
    note->bytes = memcpy(copy, bytes, length);
    note->length = length;
    return true;
}

void state_release(struct state *state) {
    interner_release(&state->strings);
    interner_release(&state->frames);
    ledger_release(&state->ledger);
    history_release(&state->history);
    for (size_t i = 0; i < state->notes.count; i++)
        free(state->notes.at[i].bytes);
    ARRAY_RELEASE(state->notes);
}
