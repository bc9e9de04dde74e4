#include "format/writer.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

enum { MOST_FIELDS = 8, LONGEST_RECORD = 1 + MOST_FIELDS * LONGEST_NUMBER };
enum { LONGEST_SHAPE_RECORD = 3 * LONGEST_RECORD };
_Static_assert((int)MOST_DIMENSIONS <= (int)MOST_FIELDS, "put_numbers takes all the sizes at once");

/* In parts of a slot's limit. */
enum {
    PARTS = 32,
    LIST_GAP_PARTS = 1,       /* at least, from one list of live blocks to the next */
    LARGEST_LIST_PARTS = 2,   /* at USUAL_LISTED_BLOCK bytes each; it may take twice that */
    STEP_PARTS = 8,           /* each step begins with this much room */
    EVENT_PARTS = 12,         /* the peak step must leave this much */
    LARGEST_SHAPES_PARTS = 4, /* at USUAL_LOT bytes each, or a checkpoint does without them */
    LARGEST_STATE_PARTS = 16, /* for a slot to end early */
};
enum { USUAL_LISTED_BLOCK = 12, USUAL_LOT = 24, LIST_GAP_FACTOR = 3 };

/* Returns the record's length. */
static inline __attribute__((always_inline)) size_t encode(struct sink *sink, uint8_t *place,
                                                           unsigned tag, const uint64_t *fields,
                                                           size_t count) {
    uint64_t checksum = checksum_add(sink->checksum, tag);
    uint8_t *end = place;
    *end++ = (uint8_t)tag;
#pragma GCC unroll 5
    for (size_t i = 0; i < count; i++) {
        end = number_encode(end, fields[i]);
        checksum = checksum_add(checksum, fields[i]);
    }
    sink->checksum = checksum;
    return (size_t)(end - place);
}

static void put_record(struct writer *writer, unsigned tag, const uint64_t *fields, size_t count) {
    uint8_t record[LONGEST_RECORD];
    sink_write(&writer->sink, record, encode(&writer->sink, record, tag, fields, count));
}

/* For the common events. It needs is_ready, and commits. */
static inline __attribute__((always_inline)) void
put_in_place(struct writer *writer, unsigned tag, const uint64_t *fields, size_t count) {
    struct sink *sink = &writer->sink;
    sink_advance(sink, encode(sink, sink->next, tag, fields, count));
    sink_commit(sink);
}

#define FIELDS(...)                                                                                \
    (const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t)

#define PUT(writer, tag, ...) put_record(writer, tag, FIELDS(__VA_ARGS__))

static void put_bytes(struct writer *writer, const void *bytes, size_t length) {
    writer->sink.checksum = checksum_add_bytes(writer->sink.checksum, bytes, length);
    sink_write(&writer->sink, bytes, length);
}

/* The numbers of an optional record follow PUT(TAG_OPTIONAL, kind, count), and its last is the
 * length of the attached bytes. */
static void put_numbers(struct writer *writer, const uint64_t *numbers, size_t count) {
    uint8_t encoded[LONGEST_RECORD], *end = encoded;
    for (size_t i = 0; i < count; i++) {
        end = number_encode(end, numbers[i]);
        writer->sink.checksum = checksum_add(writer->sink.checksum, numbers[i]);
    }
    sink_write(&writer->sink, encoded, (size_t)(end - encoded));
}

#define PUT_NUMBERS(writer, ...) put_numbers(writer, FIELDS(__VA_ARGS__))

static uint64_t parts_of_slot(const struct sink *sink, unsigned parts) {
    return sink->limit / PARTS * parts;
}

static uint64_t relative_address(struct writer *writer, enum pool pool, uint64_t address) {
    uint64_t difference = address - writer->addresses[pool];
    writer->addresses[pool] = address;
    return zigzag(difference);
}

static void put_allocation(struct writer *writer, uint32_t site, enum pool pool, uint64_t address,
                           uint64_t size) {
    uint64_t relative = relative_address(writer, pool, address);
    PUT(writer, TAG_ALLOCATE + pool, site, relative, size);
}

/* An optional record of some numbers and then a shape. */
static void put_with_shape(struct writer *writer, enum optional_kind kind,
                           const struct shape *shape, const uint64_t *numbers, size_t count) {
    PUT(writer, TAG_OPTIONAL, kind, count + 2 + shape->rank);
    put_numbers(writer, numbers, count);
    PUT_NUMBERS(writer, shape->dtype, shape->rank);
    put_numbers(writer, shape->sizes, shape->rank);
    PUT_NUMBERS(writer, 0);
}

static void put_next_shape(struct writer *writer, uint32_t site, uint64_t size, uint32_t lot) {
    const struct lots *lots = &writer->state->ledger.lots;
    const struct shape *shape = lot == NO_ID ? &UNKNOWN_SHAPE : &lots->all.at[lot].shape;
    if (shape->dtype || writer_told_lot(writer, site, size) != NO_ID)
        put_with_shape(writer, OPTIONAL_NEXT_SHAPE, shape, FIELDS(site, size));
    writer->told_lots[shape_slot(site, size)] = lot + 1;
}

static void put_note(struct writer *writer, uint32_t key, const void *bytes, size_t length) {
    PUT(writer, TAG_NOTE, key, length);
    put_bytes(writer, bytes, length);
}

static void put_refusal(struct writer *writer, const struct refusal *refusal) {
    PUT(writer, TAG_REFUSAL, refusal->site, refusal->size, refusal->reserved_bytes,
        refusal->time_ns, refusal->count);
    if (refusal->shape.dtype)
        put_with_shape(writer, OPTIONAL_REFUSED_SHAPE, &refusal->shape, FIELDS(refusal->site));
}

/* An upper bound on the bytes that put_definitions would write. */
static size_t pending_size(const struct writer *writer) {
    const struct state *state = writer->state;
    size_t records = interner_count(&state->strings) - writer->strings +
                     interner_count(&state->frames) - writer->frames + state->ledger.sites.count -
                     writer->sites;
    if (records == 0)
        return 0;
    size_t text = state->strings.bytes.count - state->strings.ends.at[writer->strings - 1];
    return records * LONGEST_RECORD + text;
}

static void put_definitions(struct writer *writer) {
    const struct state *state = writer->state;
    for (; writer->strings < interner_count(&state->strings); writer->strings++) {
        size_t length;
        const void *text = interner_get(&state->strings, (uint32_t)writer->strings, &length);
        PUT(writer, TAG_STRING, length);
        put_bytes(writer, text, length);
    }
    for (; writer->frames < interner_count(&state->frames); writer->frames++) {
        const struct frame *frame = state_frame(state, (uint32_t)writer->frames);
        PUT(writer, TAG_FRAME, frame->caller, frame->file, frame->function, frame->line);
    }
    for (; writer->sites < state->ledger.sites.count; writer->sites++) {
        const struct site_key *key = &state->ledger.sites.at[writer->sites].key;
        PUT(writer, TAG_SITE, key->stack, key->space, key->module, key->kernel, key->stream);
    }
}

static void put_blocks(struct writer *writer, const struct ledger *ledger, bool live_at_peak,
                       bool with_shapes) {
    for (size_t i = 0; i < ledger->blocks.slots.count; i++) {
        const struct block_entry *entry = &ledger->blocks.slots.at[i];
        struct block block = entry->key ? blocks_unpack(&ledger->blocks, entry) : NO_BLOCK;
        if (block.site == NO_ID || ledger_was_live_at_peak(ledger, block) != live_at_peak)
            continue;
        block = ledger_with_size(ledger, block);
        enum pool pool = pool_of_key(entry->key);
        if (with_shapes && pool <= POOL_CUDA_TENSORS &&
            writer_told_lot(writer, block.site, block.size) != block.lot)
            put_next_shape(writer, block.site, block.size, block.lot);
        put_allocation(writer, block.site, pool, entry->key & ADDRESS_MASK, block.size);
    }
}

/* The blocks alone tell of a lot that has not changed since the peak. */
static void put_lot_counts(struct writer *writer, const struct ledger *ledger) {
    for (size_t id = 0; id < ledger->lots.all.count; id++) {
        const struct lot *lot = &ledger->lots.all.at[id];
        if (lots_is_counted(ledger, lot) && (lots_has_changed_since(ledger, lot, AT_PEAK) ||
                                             lots_count_at(ledger, lot, AT_REFUSAL)))
            put_with_shape(writer, OPTIONAL_LOT_COUNTS, &lot->shape,
                           FIELDS(lot->site, lot->size, lots_count_at(ledger, lot, AT_PEAK),
                                  lots_count_at(ledger, lot, AT_REFUSAL)));
    }
}

/* The order lets a reader replay it like any other records: blocks older than a peak come before
 * it, and the totals, which all the rest disturbs, come last. */
static void put_ledger(struct writer *writer, const struct ledger *ledger, bool with_shapes) {
    put_blocks(writer, ledger, true, with_shapes);
    for (size_t id = 0; id < SPACE_COUNT; id++) {
        const struct space *space = &ledger->spaces[id];
        if (space->peak_bytes)
            PUT(writer, TAG_SPACE_PEAK, id, space->peak_bytes, space->segments_at_peak,
                space->outside_at_peak);
        if (space->refusal.count)
            put_refusal(writer, &space->refusal);
    }
    put_blocks(writer, ledger, false, with_shapes);
    for (size_t id = 0; id < ledger->sites.count; id++) {
        const struct site *site = &ledger->sites.at[id];
        struct site_at_peak at_peak = ledger_site_at_peak(ledger, site);
        PUT(writer, TAG_SITE_TOTALS, id, site->calls, site->total, at_peak.bytes,
            at_peak.freed_by_backward, site->bytes_at_refusal);
    }
    if (with_shapes)
        put_lot_counts(writer, ledger);
    PUT(writer, TAG_BYTES_EVER, ledger->tensor_bytes_ever);
    PUT(writer, TAG_BACKWARD, ledger->in_backward);
}

static void put_step_peaks(struct writer *writer, const struct step_peaks *peaks) {
    const struct ledger *ledger = &writer->state->ledger;
    PUT(writer, TAG_OPTIONAL, OPTIONAL_STEP_PEAKS, 2 * ledger->tensor_space_count);
    for (size_t i = 0; i < ledger->tensor_space_count; i++)
        PUT_NUMBERS(writer, ledger->tensor_spaces[i], peaks->bytes[i]);
    PUT_NUMBERS(writer, 0);
}

static void put_history(struct writer *writer, const struct history *history) {
    size_t next = 0;
    for (size_t i = 0; i < history->samples.count; i++) {
        const struct sample *sample = &history->samples.at[i];
        for (; next < sample->changes_end; next++) {
            const struct change *change = &history->changes.at[next];
            PUT(writer, TAG_CHANGE, change->site, change->live_bytes, change->live_blocks);
        }
        put_step_peaks(writer, &sample->peaks);
        const struct step *step = &sample->step;
        PUT(writer, TAG_SAMPLE, step->number, step->time_ns, step->host_bytes, step->kind,
            step->loop, sample->tensor_bytes, sample->tensor_bytes_ever);
    }
    struct step_peaks open = {0};
    history_open_peaks(&writer->state->ledger, &open);
    put_step_peaks(writer, &open);
}

/* Gives the step up if the run has had a higher peak since, or if it leaves too little room. */
static void put_peak_step(struct writer *writer) {
    struct sink *sink = &writer->sink;
    struct excerpt *kept = &writer->peak.kept;
    const struct history *history = &writer->state->history;
    if (history_open_step_has_peak(history, &writer->state->ledger) ||
        writer->peak.kept_end_ns != history->peak_step.end_ns ||
        !sink_has_room(sink, LONGEST_RECORD + kept->length + parts_of_slot(sink, EVENT_PARTS)))
        kept->length = 0;
    if (kept->length == 0)
        return;
    PUT(writer, TAG_OPTIONAL, OPTIONAL_PEAK_STEP, 4, kept->step_offset, writer->peak.kept_end_ns,
        kept->checksum_before, kept->checksum_after, kept->length);
    uint64_t source = kept->offset;
    kept->offset = sink_position(sink);
    sink_copy(sink, source, kept->length);
}

static void forget_definitions(struct writer *writer) {
    writer->strings = writer->frames = 1;
    writer->sites = 0;
    writer->kernel_start_ns = 0;
    memset(writer->addresses, 0, sizeof writer->addresses);
    memset(writer->told_lots, 0, sizeof writer->told_lots);
}

static void commit(struct writer *writer) {
    if (writer->sink.is_writing)
        sink_commit(&writer->sink);
}

static bool has_room_for_shapes(const struct writer *writer) {
    const struct ledger *ledger = &writer->state->ledger;
    size_t lots = 0;
    for (size_t id = 0; id < ledger->lots.all.count; id++)
        lots +=
            (ledger->lots.all.at[id].live != 0) + lots_is_counted(ledger, &ledger->lots.all.at[id]);
    return lots * USUAL_LOT <= parts_of_slot(&writer->sink, LARGEST_SHAPES_PARTS);
}

static void put_state(struct writer *writer, bool with_shapes) {
    const struct state *state = writer->state;
    forget_definitions(writer);
    put_definitions(writer);
    put_ledger(writer, &state->ledger, with_shapes);
    put_history(writer, &state->history);
    for (size_t i = 0; i < state->notes.count; i++)
        put_note(writer, state->notes.at[i].key, state->notes.at[i].bytes,
                 state->notes.at[i].length);
    put_peak_step(writer);
    PUT(writer, TAG_CLOCK, writer->clock_ns);
}

/* Into a slot that has just been begun. */
static void put_checkpoint(struct writer *writer) {
    writer->peak.has_list = writer->peak.slot_runs_to_limit = false;
    put_state(writer, has_room_for_shapes(writer));
    commit(writer);
    sink_publish(&writer->sink);
}

/* With less room than this, the job would spend its time on checkpoints. */
static void require_room_for_events(struct sink *sink) {
    if (!sink_has_room(sink, sink->limit / 8))
        sink_fail(sink, ENOBUFS);
}

static void switch_slot(struct writer *writer) {
    sink_switch_slot(&writer->sink);
    put_checkpoint(writer);
    require_room_for_events(&writer->sink);
}

void writer_catch_up(struct writer *writer) {
    put_checkpoint(writer);
    require_room_for_events(&writer->sink);
}

/* Without the peak step. */
static uint64_t checkpoint_size(const struct writer *writer) {
    static struct writer counter; /* too large for the stack of any thread that may allocate */
    counter.state = writer->state;
    counter.clock_ns = writer->clock_ns;
    counter.sink.only_counts = true;
    counter.sink.length = 0;
    put_state(&counter, has_room_for_shapes(writer));
    return counter.sink.length;
}

bool writer_start_over(struct writer *writer) {
    struct sink *sink = &writer->sink;
    if (!sink_lacks_space(sink))
        return false;
    writer->peak.kept.length = 0;
    uint64_t size = checkpoint_size(writer);
    /* By way of the second slot if there is room, so that the file is whole at every moment. */
    if (!(sink->published_generation & 1) && sink_resume(sink, 1, size))
        put_checkpoint(writer);
    if (sink_resume(sink, 0, size)) {
        put_checkpoint(writer);
        sink_trim(sink);
        require_room_for_events(sink);
    }
    return sink->is_writing;
}

/* True if the caller should go on to write its record, with `payload` bytes after it. */
static bool begin_record(struct writer *writer, size_t payload) {
    if (!writer->sink.is_writing)
        return false;
    if (!sink_has_room(&writer->sink, pending_size(writer) + LONGEST_RECORD + payload)) {
        switch_slot(writer);
        return false;
    }
    put_definitions(writer);
    return true;
}

static __attribute__((noinline)) void put_event(struct writer *writer, unsigned tag,
                                                const uint64_t *fields, size_t count) {
    if (begin_record(writer, 0))
        put_record(writer, tag, fields, count);
    commit(writer);
}

/* Whether a record that names no site past the first `sites` can simply be added. */
static inline bool is_ready(const struct writer *writer, size_t sites) {
    return __builtin_expect(writer->sink.room >= LONGEST_RECORD && sites <= writer->sites, 1);
}

/* A checkpoint that takes the record's place also resets what its fields were relative to. */
#define PUT_EVENT(writer, sites, tag, ...)                                                         \
    (is_ready(writer, sites)     ? put_in_place(writer, tag, FIELDS(__VA_ARGS__))                  \
     : (writer)->sink.is_writing ? put_event(writer, tag, FIELDS(__VA_ARGS__))                     \
                                 : (void)0)

static void put_live_blocks(struct writer *writer) {
    const struct ledger *ledger = &writer->state->ledger;
    struct peak_keeper *peak = &writer->peak;
    peak->latest_list =
        (struct block_list){sink_position(&writer->sink), writer->sink.checksum, writer->clock_ns};
    if (!peak->has_list)
        peak->first_list = peak->latest_list;
    peak->has_list = true;
    memset(writer->told_lots, 0, sizeof writer->told_lots);
    PUT(writer, TAG_OPTIONAL, OPTIONAL_LIVE_BLOCKS, 2 + KEYED_POOLS + 4 * ledger->blocks.used,
        writer->clock_ns, ledger->in_backward);
    put_numbers(writer, writer->addresses, KEYED_POOLS);
    for (size_t i = 0; i < ledger->blocks.slots.count; i++) {
        const struct block_entry *entry = &ledger->blocks.slots.at[i];
        if (entry->key) {
            struct block block = ledger_with_size(ledger, blocks_unpack(&ledger->blocks, entry));
            enum pool pool = pool_of_key(entry->key);
            PUT_NUMBERS(writer, pool, zigzag((entry->key & ADDRESS_MASK) - writer->addresses[pool]),
                        block.site, block.size);
        }
    }
    PUT_NUMBERS(writer, 0);
    commit(writer);
}

/* Not if the state is so large that the next slot would have little more room than this one. */
static __attribute__((cold, noinline)) void end_slot_early(struct writer *writer) {
    writer->peak.slot_runs_to_limit = true;
    if (checkpoint_size(writer) <= parts_of_slot(&writer->sink, LARGEST_STATE_PARTS))
        switch_slot(writer);
}

/* Sees to it that the step which begins now could be kept. Lists are so far apart that they are a
 * small part of the work, also where the table of blocks is large and nearly empty. */
static void prepare_for_step(struct writer *writer) {
    struct sink *sink = &writer->sink;
    struct peak_keeper *peak = &writer->peak;
    const struct block_table *blocks = &writer->state->ledger.blocks;
    uint64_t list_size = blocks->used * USUAL_LISTED_BLOCK;
    if (list_size > parts_of_slot(sink, LARGEST_LIST_PARTS))
        return;
    if (!peak->slot_runs_to_limit && !sink_has_room(sink, parts_of_slot(sink, STEP_PARTS)))
        end_slot_early(writer);
    uint64_t gap = sink_position(sink) - peak->latest_list.offset;
    bool is_due = !peak->has_list || (gap >= parts_of_slot(sink, LIST_GAP_PARTS) &&
                                      gap >= MAX(LIST_GAP_FACTOR * list_size, blocks->slots.count));
    if (is_due && sink->is_writing && sink_has_room(sink, 2 * (list_size + LONGEST_RECORD)))
        put_live_blocks(writer);
}

/* Call it once the step's own record is written. Where a merged step begins is not known, so all
 * since the slot's first list is kept. */
static void keep_step(struct writer *writer, const struct history *history) {
    struct peak_keeper *peak = &writer->peak;
    bool is_merged = history->last_step.is_merged;
    const struct block_list *list = is_merged ? &peak->first_list : &peak->latest_list;
    bool is_whole = peak->has_list && (!is_merged || list->time_ns <= history->last_step.start_ns);
    peak->kept_end_ns = history->peak_step.end_ns;
    peak->kept =
        (struct excerpt){.offset = list->offset,
                         .length = is_whole ? sink_position(&writer->sink) - list->offset : 0,
                         .step_offset = is_merged ? 0 : peak->step_offset - list->offset,
                         .checksum_before = list->checksum,
                         .checksum_after = writer->sink.checksum};
}

void writer_init(struct writer *writer, const struct state *state) {
    writer->state = state;
    writer->peak.has_list = true;
    writer->peak.first_list.offset = writer->peak.latest_list.offset = TRACE_HEADER_SIZE;
    writer->peak.step_offset = TRACE_HEADER_SIZE;
    forget_definitions(writer);
}

__attribute__((noinline)) void writer_tell_lot(struct writer *writer, uint32_t site, uint64_t size,
                                               uint32_t lot) {
    /* A checkpoint does not stand in for this record, as it knows nothing of the next block. */
    bool has_room = begin_record(writer, LONGEST_SHAPE_RECORD);
    if (has_room || begin_record(writer, LONGEST_SHAPE_RECORD))
        put_next_shape(writer, site, size, lot);
    else if (!writer->sink.is_writing)
        writer->told_lots[shape_slot(site, size)] = lot + 1;
    commit(writer);
}

void writer_allocated(struct writer *writer, uint32_t site, enum pool pool, uint64_t address,
                      uint64_t size) {
    uint64_t relative = relative_address(writer, pool, address);
    PUT_EVENT(writer, (size_t)site + 1, TAG_ALLOCATE + pool, site, relative, size);
}

void writer_freed(struct writer *writer, enum pool pool, uint64_t address) {
    uint64_t relative = relative_address(writer, pool, address);
    PUT_EVENT(writer, 0, TAG_FREE + pool, relative);
}

void writer_launched(struct writer *writer, uint32_t site) {
    PUT_EVENT(writer, (size_t)site + 1, TAG_LAUNCH, site);
}

void writer_kernel_ran(struct writer *writer, uint32_t site, uint32_t launches_ago,
                       uint64_t start_ns, uint64_t ns) {
    uint64_t relative = zigzag(start_ns - writer->kernel_start_ns);
    writer->kernel_start_ns = start_ns;
    PUT_EVENT(writer, (size_t)site + 1, TAG_KERNEL_RAN, site, launches_ago, relative, ns);
}

void writer_clock_read(struct writer *writer, uint64_t time_ns) {
    uint64_t passed = time_ns - writer->clock_ns;
    writer->clock_ns = time_ns;
    PUT_EVENT(writer, 0, TAG_CLOCK, passed);
}

void writer_backward_changed(struct writer *writer) {
    put_event(writer, TAG_BACKWARD, FIELDS(writer->state->ledger.in_backward));
}

void writer_stepped(struct writer *writer, const struct step *step) {
    put_event(writer, TAG_STEP,
              FIELDS(step->number, step->time_ns, step->host_bytes, step->kind, step->loop));
    if (!writer->sink.is_writing)
        return;
    if (writer->state->history.last_step.holds_peak)
        keep_step(writer, &writer->state->history);
    prepare_for_step(writer);
    writer->peak.step_offset = sink_position(&writer->sink);
}

void writer_step_repeated(struct writer *writer, const struct step *step) {
    PUT_EVENT(writer, 0, TAG_STEP, step->number, step->time_ns, step->host_bytes, step->kind,
              step->loop);
    writer->peak.step_offset = sink_position(&writer->sink);
}

void writer_refused(struct writer *writer, const struct refusal *refusal) {
    if (begin_record(writer, LONGEST_SHAPE_RECORD))
        put_refusal(writer, refusal);
    commit(writer);
}

void writer_noted(struct writer *writer, uint32_t key, const void *bytes, size_t length) {
    if (begin_record(writer, length))
        put_note(writer, key, bytes, length);
    commit(writer);
}
