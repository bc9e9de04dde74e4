#include "format/decoder.h"

#include "format/shapes.h"

#include <stdlib.h>

/* Each lies above what state/state.c lets a recording reach, so the cost of any trace is bounded
 * by these and by its length. */
static const struct limit {
    size_t most;
    const char *text;
} NAMES = {20000, "20,000 names"}, TEXT = {8 << 20, "8 MiB of names"},
  FRAMES = {140000, "140,000 frames"}, SITES = {110000, "110,000 sites"}, NOTES = {64, "64 notes"};

struct decoder {
    struct state *state;
    struct event_log *log;
    struct slot_input input;
    struct decoding result;
    uint64_t addresses[POOL_COUNT];
    uint64_t kernel_start_ns, clock_ns;
    struct told_shapes shapes;
    bool in_checkpoint;
    bool is_step_whole; /* the one that has not ended; a checkpoint may have taken its start */
    struct step_start {
        uint64_t offset, time_ns;
    } step, first_whole_step;
    /* For each space, a list of the sites that have changed since its last refusal. */
    uint32_t first_moved[SPACE_COUNT]; /* 1 more than a site's id, or 0 */
    ARRAY(struct moved {
        uint32_t next; /* likewise */
        bool is_listed;
    })
    moved;
};

static void check_limit(struct decoder *decoder, size_t total, struct limit limit) {
    if (!decoder->input.malformed && total > limit.most) {
        decoder->result.limit = limit.text;
        decoder->input.malformed = true;
    }
}

static inline uint64_t number(struct decoder *decoder) {
    return input_number(&decoder->input);
}

static bool log_event(const struct decoder *decoder, struct event event) {
    return event_log_add(decoder->log, event);
}

static void mark_moved(struct decoder *decoder, uint32_t site) {
    if (!decoder->moved.at[site].is_listed) {
        uint32_t *first = &decoder->first_moved[decoder->state->ledger.sites.at[site].key.space];
        decoder->moved.at[site] = (struct moved){*first, true};
        *first = site + 1;
    }
}

static bool level_changed(struct decoder *decoder, uint32_t site) {
    mark_moved(decoder, site);
    const struct ledger *ledger = &decoder->state->ledger;
    uint32_t space = ledger->sites.at[site].key.space;
    return log_event(
        decoder, (struct event){EVENT_LEVEL, space, .amount = ledger->spaces[space].live_bytes});
}

static uint32_t id_below(struct decoder *decoder, uint64_t limit) {
    return input_check_id(&decoder->input, number(decoder), limit);
}

static uint32_t string_id(struct decoder *decoder) {
    return id_below(decoder, interner_count(&decoder->state->strings));
}

static uint32_t stack_id(struct decoder *decoder) {
    return id_below(decoder, interner_count(&decoder->state->frames));
}

static uint32_t site_id(struct decoder *decoder) {
    return id_below(decoder, decoder->state->ledger.sites.count);
}

static uint64_t address(struct decoder *decoder, enum pool pool) {
    return decoder->addresses[pool] += unzigzag(number(decoder));
}

static void begin_step(struct decoder *decoder) {
    decoder->step = (struct step_start){input_position(&decoder->input), decoder->clock_ns};
    if (!decoder->is_step_whole)
        decoder->first_whole_step = decoder->step;
    decoder->is_step_whole = true;
}

/* The peak step ends here. Where a merged one begins is not known, so earlier steps come with it.
 */
static void locate_peak_step(struct decoder *decoder, struct step_outcome step) {
    struct step_start start = step.is_merged ? decoder->first_whole_step : decoder->step;
    bool is_whole = decoder->is_step_whole && (!step.is_merged || start.time_ns <= step.start_ns);
    decoder->result.is_peak_step_attached = false;
    decoder->result.peak_step = (struct excerpt){
        .length = is_whole ? input_position(&decoder->input) : 0, .step_offset = start.offset};
}

/* A checkpoint of format 1 has no step peaks. In format 2 they follow, and replace these. */
static void expect_step_peaks(struct decoder *decoder) {
    for (size_t i = 0; i < decoder->state->ledger.tensor_space_count; i++)
        decoder->state->history.restored_peaks.bytes[i] = UNKNOWN_PEAK;
}

/* Each function below applies one record, and returns false only if there is no memory. */

/* Ids are implied by order, so a repeated definition would shift all later ones. */
static bool check_new_id(struct decoder *decoder, uint32_t id, size_t expected) {
    decoder->input.malformed |= id != expected;
    return id != NO_ID;
}

static bool define(struct decoder *decoder, struct interner *table, const void *bytes,
                   size_t length) {
    size_t expected = interner_count(table);
    return decoder->input.malformed ||
           check_new_id(decoder, interner_add(table, bytes, length), expected);
}

static bool read_string(struct decoder *decoder) {
    size_t length;
    const uint8_t *text = input_bytes(&decoder->input, &length);
    struct interner *strings = &decoder->state->strings;
    check_limit(decoder, interner_count(strings) + 1, NAMES);
    check_limit(decoder, strings->bytes.count + length, TEXT);
    return define(decoder, strings, text, length);
}

static bool read_frame(struct decoder *decoder) {
    struct frame frame;
    frame.caller = stack_id(decoder);
    frame.file = string_id(decoder);
    frame.function = string_id(decoder);
    frame.line = id_below(decoder, NO_ID);
    check_limit(decoder, interner_count(&decoder->state->frames) + 1, FRAMES);
    return define(decoder, &decoder->state->frames, &frame, sizeof frame);
}

static bool read_site(struct decoder *decoder) {
    struct ledger *ledger = &decoder->state->ledger;
    struct site_key key;
    key.stack = stack_id(decoder);
    key.space = id_below(decoder, SPACE_COUNT);
    key.module = id_below(decoder, NO_ID);
    key.kernel = string_id(decoder);
    key.stream = (uint32_t)number(decoder);
    size_t expected = ledger->sites.count;
    check_limit(decoder, expected + 1, SITES);
    return decoder->input.malformed || (ARRAY_RESERVE(decoder->moved, expected + 1) &&
                                        check_new_id(decoder, ledger_site(ledger, &key), expected));
}

static uint32_t lot_of(struct decoder *decoder, uint32_t site, uint64_t size) {
    struct ledger *ledger = &decoder->state->ledger;
    if (size < SMALLEST_IN_LOT || !space_holds_tensors(ledger->sites.at[site].key.space))
        return NO_ID;
    struct told_shape *told = told_shapes_find(&decoder->shapes, site, size);
    if (!told)
        return lots_find(ledger, site, size, &UNKNOWN_SHAPE);
    if (!lots_matches(&ledger->lots, told->id, site, size, &told->shape))
        told->id = lots_find(ledger, site, size, &told->shape);
    return told->id;
}

static bool read_allocation(struct decoder *decoder, enum pool pool) {
    uint32_t site = site_id(decoder);
    uint64_t start = address(decoder, pool);
    uint64_t size = number(decoder);
    if (decoder->input.malformed)
        return true;
    struct ledger *ledger = &decoder->state->ledger;
    uint32_t displaced = ledger_block(ledger, pool, start).site;
    if (displaced != NO_ID)
        mark_moved(decoder, displaced);
    return ledger_allocate(ledger, site, pool, start, size, lot_of(decoder, site, size)) &&
           level_changed(decoder, site);
}

static bool read_free(struct decoder *decoder, enum pool pool) {
    uint64_t start = address(decoder, pool);
    uint32_t site =
        decoder->input.malformed ? NO_ID : ledger_free(&decoder->state->ledger, pool, start);
    /* The writer records no free of a block that it does not know. */
    decoder->input.malformed = site == NO_ID;
    return decoder->input.malformed || level_changed(decoder, site);
}

static bool read_launch(struct decoder *decoder) {
    uint32_t site = site_id(decoder);
    if (!decoder->input.malformed)
        decoder->state->ledger.sites.at[site].calls++;
    return decoder->input.malformed ||
           log_event(decoder, (struct event){EVENT_LAUNCH, .subject = site});
}

static bool read_clock(struct decoder *decoder) {
    decoder->clock_ns += number(decoder);
    if (decoder->input.malformed)
        return true;
    decoder->result.reached_clock = true;
    if (decoder->in_checkpoint) {
        decoder->in_checkpoint = false;
        decoder->result.events_offset = input_position(&decoder->input);
        decoder->state->history.peak_step.rank = ledger_peak_rank(&decoder->state->ledger);
    }
    return log_event(decoder, (struct event){EVENT_CLOCK, .time_ns = decoder->clock_ns});
}

static struct step step_fields(struct decoder *decoder) {
    struct step step;
    step.number = number(decoder);
    step.time_ns = number(decoder);
    step.host_bytes = number(decoder);
    step.kind = (enum step_kind)id_below(decoder, STEP_KIND_COUNT);
    step.loop = stack_id(decoder);
    return step;
}

static bool read_step(struct decoder *decoder) {
    struct step step = step_fields(decoder);
    if (decoder->input.malformed)
        return true;
    struct history *history = &decoder->state->history;
    if (!history_add_step(history, &decoder->state->ledger, step))
        return false;
    if (history->last_step.holds_peak)
        locate_peak_step(decoder, history->last_step);
    begin_step(decoder);
    return log_event(decoder,
                     (struct event){EVENT_STEP, .time_ns = step.time_ns, .amount = step.number});
}

static bool read_note(struct decoder *decoder) {
    uint32_t key = string_id(decoder);
    size_t length;
    const uint8_t *bytes = input_bytes(&decoder->input, &length);
    if (!decoder->input.malformed && !state_set_note(decoder->state, key, bytes, length))
        return false;
    check_limit(decoder, decoder->state->notes.count, NOTES);
    return true;
}

static bool read_kernel_ran(struct decoder *decoder) {
    uint32_t site = site_id(decoder);
    uint32_t launches_ago = id_below(decoder, NO_ID);
    uint64_t start_ns = decoder->kernel_start_ns += unzigzag(number(decoder));
    uint64_t ns = number(decoder);
    if (!decoder->input.malformed)
        decoder->state->ledger.sites.at[site].total += ns;
    return decoder->input.malformed ||
           log_event(decoder, (struct event){EVENT_KERNEL, site, start_ns, ns, launches_ago});
}

static bool read_backward(struct decoder *decoder) {
    bool runs = decoder->state->ledger.in_backward = id_below(decoder, 2);
    return decoder->input.malformed ||
           log_event(decoder, (struct event){EVENT_BACKWARD, .amount = runs});
}

/* As ledger_refuse, but without a look at every site, which a few bytes must not cost. */
static void refuse(struct decoder *decoder, struct refusal refusal) {
    struct ledger *ledger = &decoder->state->ledger;
    uint32_t space = ledger->sites.at[refusal.site].key.space;
    ledger->spaces[space].refusal = refusal;
    /* One in a checkpoint is long past, and the lots that were live then are listed. */
    ledger->spaces[space].refusal_serial += decoder->result.reached_clock;
    for (uint32_t *first = &decoder->first_moved[space]; *first;) {
        uint32_t id = *first - 1;
        ledger->sites.at[id].bytes_at_refusal = ledger->sites.at[id].live_bytes;
        decoder->moved.at[id].is_listed = false;
        *first = decoder->moved.at[id].next;
    }
}

static bool read_refusal(struct decoder *decoder) {
    struct refusal refusal = {0};
    refusal.site = site_id(decoder);
    refusal.size = number(decoder);
    refusal.reserved_bytes = number(decoder);
    refusal.time_ns = number(decoder);
    refusal.count = number(decoder);
    if (!decoder->input.malformed)
        refuse(decoder, refusal);
    return true;
}

static bool read_site_totals(struct decoder *decoder) {
    struct ledger *ledger = &decoder->state->ledger;
    uint32_t id = site_id(decoder);
    if (decoder->input.malformed)
        return true;
    struct site site = ledger->sites.at[id];
    site.calls = number(decoder);
    site.total = number(decoder);
    site.at_peak.bytes = number(decoder);
    site.at_peak.freed_by_backward = number(decoder);
    site.bytes_at_refusal = number(decoder);
    site.peak_serial = ledger->spaces[site.key.space].peak_serial;
    if (!decoder->input.malformed)
        ledger->sites.at[id] = site;
    mark_moved(decoder, id);
    return true;
}

static bool read_space_peak(struct decoder *decoder) {
    uint32_t id = id_below(decoder, SPACE_COUNT);
    uint64_t peak = number(decoder), segments = number(decoder), outside = number(decoder);
    if (!decoder->input.malformed) {
        struct space *space = &decoder->state->ledger.spaces[id];
        space->peak_bytes = peak;
        space->segments_at_peak = segments;
        space->outside_at_peak = outside;
    }
    return true;
}

static bool read_change(struct decoder *decoder) {
    struct change change;
    change.site = site_id(decoder);
    change.live_bytes = number(decoder);
    change.live_blocks = number(decoder);
    return decoder->input.malformed ||
           history_restore_change(&decoder->state->history, &decoder->state->ledger, change);
}

static bool read_sample(struct decoder *decoder) {
    struct sample sample = {.step = step_fields(decoder)};
    sample.tensor_bytes = number(decoder);
    sample.tensor_bytes_ever = number(decoder);
    if (decoder->input.malformed)
        return true;
    bool had_memory =
        history_restore_sample(&decoder->state->history, &decoder->state->ledger, &sample);
    expect_step_peaks(decoder);
    return had_memory;
}

/* Every checkpoint has this record, after its blocks and before its samples. */
static bool read_bytes_ever(struct decoder *decoder) {
    decoder->state->ledger.tensor_bytes_ever = number(decoder);
    decoder->in_checkpoint = true;
    decoder->is_step_whole = false;
    expect_step_peaks(decoder);
    return true;
}

static void read_step_peaks(struct decoder *decoder, struct optional *record) {
    const struct ledger *ledger = &decoder->state->ledger;
    while (record->numbers_left >= 2 && !decoder->input.malformed) {
        size_t index = ledger_tensor_space_index(ledger, input_field(&decoder->input, record));
        uint64_t bytes = input_field(&decoder->input, record);
        if (index < ledger->tensor_space_count && !decoder->input.malformed)
            decoder->state->history.restored_peaks.bytes[index] = bytes;
    }
}

static void read_peak_step(struct decoder *decoder, struct optional *record) {
    struct excerpt excerpt;
    excerpt.step_offset = input_field(&decoder->input, record);
    uint64_t end_ns = input_field(&decoder->input, record);
    excerpt.checksum_before = input_field(&decoder->input, record);
    excerpt.checksum_after = input_field(&decoder->input, record);
    excerpt.length = input_end_optional(&decoder->input, record);
    excerpt.offset = input_position(&decoder->input) - excerpt.length;
    if (!decoder->input.malformed) {
        decoder->state->history.peak_step.end_ns = end_ns;
        decoder->result.peak_step = excerpt;
        decoder->result.is_peak_step_attached = true;
    }
}

static uint32_t site_field(struct decoder *decoder, struct optional *record) {
    return input_check_id(&decoder->input, input_field(&decoder->input, record),
                          decoder->state->ledger.sites.count);
}

static void read_lot_counts(struct decoder *decoder, struct optional *record) {
    struct ledger *ledger = &decoder->state->ledger;
    uint32_t site = site_field(decoder, record);
    uint64_t size = input_field(&decoder->input, record);
    uint64_t at_peak = input_field(&decoder->input, record);
    uint64_t at_refusal = input_field(&decoder->input, record);
    struct shape shape;
    shape_read(&decoder->input, record, &shape);
    uint32_t lot = decoder->input.malformed ? NO_ID : lots_find(ledger, site, size, &shape);
    if (lot != NO_ID) {
        lots_restore_count(ledger, lot, AT_PEAK, at_peak);
        lots_restore_count(ledger, lot, AT_REFUSAL, at_refusal);
    }
}

static void read_refused_shape(struct decoder *decoder, struct optional *record) {
    struct ledger *ledger = &decoder->state->ledger;
    uint32_t site = site_field(decoder, record);
    struct shape shape;
    shape_read(&decoder->input, record, &shape);
    if (!decoder->input.malformed)
        ledger->spaces[ledger->sites.at[site].key.space].refusal.shape = shape;
}

/* The kinds that describe single blocks are left to lifetimes.c. */
static __attribute__((noinline)) bool read_optional(struct decoder *decoder) {
    struct optional record = input_begin_optional(&decoder->input);
    if (record.kind == OPTIONAL_PEAK_STEP) {
        read_peak_step(decoder, &record);
        return true;
    }
    if (record.kind == OPTIONAL_STEP_PEAKS)
        read_step_peaks(decoder, &record);
    if (record.kind == OPTIONAL_LOT_COUNTS)
        read_lot_counts(decoder, &record);
    if (record.kind == OPTIONAL_REFUSED_SHAPE)
        read_refused_shape(decoder, &record);
    if (record.kind == OPTIONAL_NEXT_SHAPE &&
        !told_shapes_read(&decoder->shapes, &decoder->input, &record,
                          decoder->state->ledger.sites.count))
        return false;
    input_end_optional(&decoder->input, &record);
    if (record.kind == OPTIONAL_LIVE_BLOCKS) {
        told_shapes_forget(&decoder->shapes);
        begin_step(decoder);
    }
    return true;
}

static bool read_record(struct decoder *decoder, unsigned tag) {
    static bool (*const readers[TAG_ALLOCATE])(struct decoder *) = {
        [TAG_STRING] = read_string,
        [TAG_FRAME] = read_frame,
        [TAG_SITE] = read_site,
        [TAG_LAUNCH] = read_launch,
        [TAG_STEP] = read_step,
        [TAG_NOTE] = read_note,
        [TAG_REFUSAL] = read_refusal,
        [TAG_BACKWARD] = read_backward,
        [TAG_KERNEL_RAN] = read_kernel_ran,
        [TAG_CLOCK] = read_clock,
        [TAG_SITE_TOTALS] = read_site_totals,
        [TAG_SPACE_PEAK] = read_space_peak,
        [TAG_CHANGE] = read_change,
        [TAG_SAMPLE] = read_sample,
        [TAG_BYTES_EVER] = read_bytes_ever,
    };
    if (tag >= TAG_ALLOCATE && tag < TAG_ALLOCATE + KEYED_POOLS)
        return read_allocation(decoder, (enum pool)(tag - TAG_ALLOCATE));
    if (tag >= TAG_FREE && tag < TAG_FREE + KEYED_POOLS)
        return read_free(decoder, (enum pool)(tag - TAG_FREE));
    if (tag < TAG_ALLOCATE && readers[tag])
        return readers[tag](decoder);
    if (tag == TAG_OPTIONAL)
        return read_optional(decoder);
    decoder->input.malformed = true;
    return true;
}

static enum outcome replay(struct decoder *decoder, struct slot_reader reader, uint64_t commit) {
    struct slot_input *input = &decoder->input;
    if ((commit & COMMIT_LENGTH_MASK) < input->length)
        return DECODED_DAMAGED;
    input->reader = reader;
    input->unread = (commit & COMMIT_LENGTH_MASK) - input->length;
    for (unsigned tag; input_tag(input, &tag);)
        if (!read_record(decoder, tag))
            return DECODED_NO_MEMORY;
    if (input->has_no_memory)
        return DECODED_NO_MEMORY;
    if (decoder->result.limit)
        return DECODED_PAST_LIMIT;
    if (history_open_step_has_peak(&decoder->state->history, &decoder->state->ledger))
        locate_peak_step(decoder, (struct step_outcome){0});
    decoder->result.length = input_position(input);
    if (input->length < (commit & COMMIT_LENGTH_MASK) && (input->ran_out || !input->malformed))
        return DECODED_CUT_OFF;
    bool whole = !input->malformed && commit_word(input->length, input->checksum) == commit;
    return whole ? DECODED_WHOLE : DECODED_DAMAGED;
}

struct decoder *decoder_open(struct state *state, struct event_log *log) {
    struct decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder)
        return NULL;
    decoder->state = state;
    decoder->log = log;
    decoder->is_step_whole = true;
    /* Addresses only tell blocks apart. Shifted and hashed in a way that no file can know, they
     * cannot be chosen to pile up in the tables. */
    state->ledger.blocks.seed = hash_mix((uintptr_t)&decoder);
    for (size_t pool = 0; pool < POOL_COUNT; pool++)
        decoder->addresses[pool] = state->ledger.blocks.seed;
    if (state_init(state) && input_open(&decoder->input, (struct slot_reader){0}, 0))
        return decoder;
    decoder_close(decoder);
    return NULL;
}

struct decoding decoder_continue(struct decoder *decoder, struct slot_reader reader,
                                 uint64_t commit) {
    if (decoder->result.outcome != DECODED_WHOLE)
        return decoder->result;
    decoder->result.outcome = replay(decoder, reader, commit);
    if (decoder->result.outcome != DECODED_NO_MEMORY)
        history_tidy(&decoder->state->history);
    return decoder->result;
}

void decoder_close(struct decoder *decoder) {
    if (!decoder)
        return;
    ARRAY_RELEASE(decoder->moved);
    ARRAY_RELEASE(decoder->shapes.slots);
    input_close(&decoder->input);
    free(decoder);
}

struct decoding decode_slot(struct state *state, struct event_log *log, struct slot_reader reader,
                            uint64_t commit) {
    struct decoder *decoder = decoder_open(state, log);
    struct decoding result = {.outcome = DECODED_NO_MEMORY};
    if (decoder)
        result = decoder_continue(decoder, reader, commit);
    decoder_close(decoder);
    return result;
}
