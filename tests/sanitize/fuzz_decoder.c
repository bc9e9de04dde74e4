/* The decoder as a target for libFuzzer. The input is one slot. For a long run:
 *
 *   clang -g -O1 -D_GNU_SOURCE -D__SANITIZE_ADDRESS__ -Isrc -fsanitize=fuzzer,address,undefined \
 *       -fno-sanitize-recover=all tests/sanitize/fuzz_decoder.c \
 *       $(find src/base src/state src/format -name '*.c')
 *   ./a.out -max_total_time=300 -timeout=5 CORPUS
 */
#include "format/decoder.h"
#include "format/lifetimes.h"

#include <stdlib.h>

static void require(bool condition) {
    if (!condition)
        abort();
}

/* What the Python side relies on, whatever the outcome. */
static void check_references(const struct state *state, const struct event_log *log) {
    size_t strings = interner_count(&state->strings), frames = interner_count(&state->frames);
    size_t sites = state->ledger.sites.count, changes_end = 0;
    for (uint32_t id = 1; id < frames; id++) {
        const struct frame *frame = state_frame(state, id);
        require(frame->caller < id && frame->file < strings && frame->function < strings);
    }
    for (size_t id = 0; id < sites; id++) {
        const struct site_key *key = &state->ledger.sites.at[id].key;
        require(key->stack < frames && key->kernel < strings && key->space < SPACE_COUNT);
    }
    for (size_t i = 0; i < state->history.samples.count; i++) {
        const struct sample *sample = &state->history.samples.at[i];
        require(sample->changes_end >= changes_end && sample->step.loop < frames);
        require(i == 0 || sample->step.number > sample[-1].step.number);
        changes_end = sample->changes_end;
    }
    require(changes_end <= state->history.changes.count);
    for (size_t i = 0; i < state->history.changes.count; i++)
        require(state->history.changes.at[i].site < sites);
    for (size_t i = 0; i < log->ring.count; i++)
        if (log->ring.at[i].kind == EVENT_LAUNCH || log->ring.at[i].kind == EVENT_KERNEL)
            require(log->ring.at[i].subject < sites);
}

struct input {
    const uint8_t *next, *end;
};

/* In small pieces, so that many records lie across two of them. */
static size_t read_input(void *context, uint8_t *bytes, size_t size) {
    enum { PIECE = 61 };
    struct input *input = context;
    size_t left = (size_t)(input->end - input->next);
    size = size < left ? size : left;
    size = size < PIECE ? size : PIECE;
    memcpy(bytes, input->next, size);
    input->next += size;
    return size;
}

static void check_lifetimes(const uint8_t *bytes, size_t length, const struct state *state) {
    static struct lifetimes list;
    static const uint16_t table_of_site[] = {0, 1, 1, 0, 1, 0, 0, 1};
    struct lifetimes_request request = {
        .reader = {read_input, &(struct input){bytes, bytes + length}},
        .length = length,
        .first_listed_offset = length / 2,
        .table_of_site = table_of_site,
        .site_count = state->ledger.sites.count < 8 ? state->ledger.sites.count : 8,
        .most_rows = 250};
    bool is_listed = lifetimes_read(&list, &request) <= LISTED_UNTIL_DAMAGE;
    for (size_t table = 0; is_listed && table < 2; table++)
        for (size_t i = 0; i < list.tables[table].rows.count; i++) {
            const struct lifetime *row = &list.tables[table].rows.at[i];
            require(row->site == NO_ID || (row->site < request.site_count &&
                                           row->born < row->freed && row->freed <= list.moments &&
                                           row->shape < (int32_t)interner_count(&list.shapes)));
        }
    lifetimes_release(&list);
    memset(&list, 0, sizeof list);
}

__attribute__((visibility("default"))) int LLVMFuzzerTestOneInput(const uint8_t *bytes,
                                                                  size_t length) {
    static struct state state;
    struct event_log log = {.capacity = 7};
    struct slot_reader reader = {read_input, &(struct input){bytes, bytes + length}};
    if (decode_slot(&state, &log, reader, length).outcome != DECODED_NO_MEMORY)
        check_references(&state, &log);
    check_lifetimes(bytes, length, &state);
    state_release(&state);
    ARRAY_RELEASE(log.ring);
    return 0;
}
