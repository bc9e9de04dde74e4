#include "format/decoder.h"

#include "format/format.h"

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
    struct slot_reader reader;
    ARRAY(uint8_t) buffer;
    const uint8_t *next, *end; /* what is left of the buffer */
    uint64_t length, unread;   /* of the slot: how much has been read, and how much has not */
    bool has_no_memory;
    uint64_t addresses[POOL_COUNT];
    uint64_t checksum, kernel_start_ns, clock_ns;
    bool malformed; /* once set, the numbers read mean nothing and must not be used */
    bool ran_out;   /* of bytes, inside a record */
    bool reached_clock;
    const char *limit; /* the one that was passed */
    /* For each space, a list of the sites that have changed since its last refusal. */
    uint32_t first_moved[SPACE_COUNT]; /* 1 more than a site's id, or 0 */
    ARRAY(struct moved {
        uint32_t next; /* likewise */
        bool is_listed;
    })
    moved;
};

static __attribute__((cold)) void run_out(struct decoder *decoder) {
    decoder->ran_out |= !decoder->malformed;
    decoder->malformed = true;
}

/* Reads on until `wanted` bytes are at hand, or the slot has ended. It moves the buffer. */
static __attribute__((noinline)) void read_more(struct decoder *decoder, size_t wanted) {
    enum { PIECE = 256 * 1024 };
    size_t kept = (size_t)(decoder->end - decoder->next);
    memmove(decoder->buffer.at, decoder->next, kept);
    while (kept < wanted && decoder->unread > 0) {
        size_t size = decoder->unread < PIECE ? decoder->unread : PIECE, count = 0;
        if (ARRAY_RESERVE(decoder->buffer, kept + size))
            count = decoder->reader.read(decoder->reader.context, decoder->buffer.at + kept, size);
        else
            decoder->has_no_memory = true;
        decoder->unread = count ? decoder->unread - count : 0;
        decoder->length += count;
        kept += count;
    }
    decoder->next = decoder->buffer.at;
    decoder->end = decoder->buffer.at + kept;
}

/* Returns how many bytes are at hand, which is fewer than `wanted` only at the end of the slot. */
static size_t have_bytes(struct decoder *decoder, size_t wanted) {
    if ((size_t)(decoder->end - decoder->next) < wanted && decoder->unread > 0)
        read_more(decoder, wanted);
    return (size_t)(decoder->end - decoder->next);
}

static void check_limit(struct decoder *decoder, size_t total, struct limit limit) {
    if (!decoder->malformed && total > limit.most) {
        decoder->limit = limit.text;
        decoder->malformed = true;
    }
}

static __attribute__((noinline)) size_t number_near_end(struct decoder *decoder, uint64_t *value) {
    uint8_t padded[LONGEST_NUMBER] = {0};
    size_t left = have_bytes(decoder, LONGEST_NUMBER);
    left = left < LONGEST_NUMBER ? left : LONGEST_NUMBER;
    memcpy(padded, decoder->next, left);
    size_t length = number_decode(padded, value);
    return length <= left ? length : 0;
}

static inline uint64_t number(struct decoder *decoder) {
    uint64_t value = 0;
    size_t length = decoder->end - decoder->next >= LONGEST_NUMBER
                        ? number_decode(decoder->next, &value)
                        : number_near_end(decoder, &value);
    if (length == 0)
        run_out(decoder);
    decoder->next += length;
    decoder->checksum = checksum_add(decoder->checksum, value);
    return value;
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
    uint64_t value = number(decoder);
    decoder->malformed |= value >= limit;
    return value < limit ? (uint32_t)value : 0;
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

/* Valid until the next read. */
static const uint8_t *payload(struct decoder *decoder, size_t *length) {
    *length = number(decoder);
    if (*length > have_bytes(decoder, *length))
        run_out(decoder);
    const uint8_t *start = decoder->next;
    if (!decoder->malformed) {
        decoder->next += *length;
        decoder->checksum = checksum_add_bytes(decoder->checksum, start, *length);
    }
    return start;
}

/* Each function below applies one record, and returns false only if there is no memory. */

/* Ids are implied by order, so a repeated definition would shift all later ones. */
static bool check_new_id(struct decoder *decoder, uint32_t id, size_t expected) {
    decoder->malformed |= id != expected;
    return id != NO_ID;
}

static bool define(struct decoder *decoder, struct interner *table, const void *bytes,
                   size_t length) {
    size_t expected = interner_count(table);
    return decoder->malformed ||
           check_new_id(decoder, interner_add(table, bytes, length), expected);
}

static bool read_string(struct decoder *decoder) {
    size_t length;
    const uint8_t *text = payload(decoder, &length);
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
    return decoder->malformed || (ARRAY_RESERVE(decoder->moved, expected + 1) &&
                                  check_new_id(decoder, ledger_site(ledger, &key), expected));
}

static bool read_allocation(struct decoder *decoder, enum pool pool) {
    uint32_t site = site_id(decoder);
    uint64_t start = address(decoder, pool);
    uint64_t size = number(decoder);
    if (decoder->malformed)
        return true;
    struct ledger *ledger = &decoder->state->ledger;
    uint32_t displaced = ledger_block(ledger, pool, start).site;
    if (displaced != NO_ID)
        mark_moved(decoder, displaced);
    return ledger_allocate(ledger, site, pool, start, size) && level_changed(decoder, site);
}

static bool read_free(struct decoder *decoder, enum pool pool) {
    uint64_t start = address(decoder, pool);
    uint32_t site = decoder->malformed ? NO_ID : ledger_free(&decoder->state->ledger, pool, start);
    /* The writer records no free of a block that it does not know. */
    decoder->malformed = site == NO_ID;
    return decoder->malformed || level_changed(decoder, site);
}

static bool read_launch(struct decoder *decoder) {
    uint32_t site = site_id(decoder);
    if (!decoder->malformed)
        decoder->state->ledger.sites.at[site].calls++;
    return decoder->malformed || log_event(decoder, (struct event){EVENT_LAUNCH, .subject = site});
}

static bool read_clock(struct decoder *decoder) {
    decoder->clock_ns += number(decoder);
    decoder->reached_clock |= !decoder->malformed;
    return decoder->malformed ||
           log_event(decoder, (struct event){EVENT_CLOCK, .time_ns = decoder->clock_ns});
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
    return decoder->malformed ||
           (history_add_step(&decoder->state->history, &decoder->state->ledger, step) &&
            log_event(decoder,
                      (struct event){EVENT_STEP, .time_ns = step.time_ns, .amount = step.number}));
}

static bool read_note(struct decoder *decoder) {
    uint32_t key = string_id(decoder);
    size_t length;
    const uint8_t *bytes = payload(decoder, &length);
    if (!decoder->malformed && !state_set_note(decoder->state, key, bytes, length))
        return false;
    check_limit(decoder, decoder->state->notes.count, NOTES);
    return true;
}

static bool read_kernel_ran(struct decoder *decoder) {
    uint32_t site = site_id(decoder);
    uint32_t launches_ago = id_below(decoder, NO_ID);
    uint64_t start_ns = decoder->kernel_start_ns += unzigzag(number(decoder));
    uint64_t ns = number(decoder);
    if (!decoder->malformed)
        decoder->state->ledger.sites.at[site].total += ns;
    return decoder->malformed ||
           log_event(decoder, (struct event){EVENT_KERNEL, site, start_ns, ns, launches_ago});
}

static bool read_backward(struct decoder *decoder) {
    bool runs = decoder->state->ledger.in_backward = id_below(decoder, 2);
    return decoder->malformed || log_event(decoder, (struct event){EVENT_BACKWARD, .amount = runs});
}

/* As ledger_refuse, but without a look at every site, which a few bytes must not cost. */
static void refuse(struct decoder *decoder, struct refusal refusal) {
    struct ledger *ledger = &decoder->state->ledger;
    uint32_t space = ledger->sites.at[refusal.site].key.space;
    ledger->spaces[space].refusal = refusal;
    for (uint32_t *first = &decoder->first_moved[space]; *first;) {
        uint32_t id = *first - 1;
        ledger->sites.at[id].bytes_at_refusal = ledger->sites.at[id].live_bytes;
        decoder->moved.at[id].is_listed = false;
        *first = decoder->moved.at[id].next;
    }
}

static bool read_refusal(struct decoder *decoder) {
    struct refusal refusal;
    refusal.site = site_id(decoder);
    refusal.size = number(decoder);
    refusal.reserved_bytes = number(decoder);
    refusal.time_ns = number(decoder);
    refusal.count = number(decoder);
    if (!decoder->malformed)
        refuse(decoder, refusal);
    return true;
}

static bool read_site_totals(struct decoder *decoder) {
    struct ledger *ledger = &decoder->state->ledger;
    uint32_t id = site_id(decoder);
    if (decoder->malformed)
        return true;
    struct site site = ledger->sites.at[id];
    site.calls = number(decoder);
    site.total = number(decoder);
    site.at_peak.bytes = number(decoder);
    site.at_peak.freed_by_backward = number(decoder);
    site.bytes_at_refusal = number(decoder);
    site.peak_serial = ledger->spaces[site.key.space].peak_serial;
    if (!decoder->malformed)
        ledger->sites.at[id] = site;
    mark_moved(decoder, id);
    return true;
}

static bool read_space_peak(struct decoder *decoder) {
    uint32_t id = id_below(decoder, SPACE_COUNT);
    uint64_t peak = number(decoder), segments = number(decoder), outside = number(decoder);
    if (!decoder->malformed) {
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
    return decoder->malformed ||
           history_restore_change(&decoder->state->history, &decoder->state->ledger, change);
}

static bool read_sample(struct decoder *decoder) {
    struct sample sample = {.step = step_fields(decoder)};
    sample.tensor_bytes = number(decoder);
    sample.tensor_bytes_ever = number(decoder);
    return decoder->malformed || history_restore_sample(&decoder->state->history, sample);
}

static bool read_bytes_ever(struct decoder *decoder) {
    decoder->state->ledger.tensor_bytes_ever = number(decoder);
    return true;
}

static bool read_record(struct decoder *decoder) {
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
    unsigned tag = *decoder->next++;
    decoder->checksum = checksum_add(decoder->checksum, tag);
    if (tag >= TAG_ALLOCATE && tag < TAG_ALLOCATE + POOL_KERNELS)
        return read_allocation(decoder, (enum pool)(tag - TAG_ALLOCATE));
    if (tag >= TAG_FREE && tag < TAG_FREE + POOL_KERNELS)
        return read_free(decoder, (enum pool)(tag - TAG_FREE));
    if (tag < TAG_ALLOCATE && readers[tag])
        return readers[tag](decoder);
    decoder->malformed = true;
    return true;
}

static enum outcome replay(struct decoder *decoder, uint64_t commit) {
    if (!state_init(decoder->state) || !ARRAY_RESERVE(decoder->buffer, 1))
        return DECODED_NO_MEMORY;
    decoder->next = decoder->end = decoder->buffer.at;
    while (!decoder->malformed && have_bytes(decoder, 1) > 0)
        if (!read_record(decoder))
            return DECODED_NO_MEMORY;
    if (decoder->has_no_memory)
        return DECODED_NO_MEMORY;
    uint64_t length = decoder->length;
    if (decoder->limit)
        return DECODED_PAST_LIMIT;
    if (length < (commit & COMMIT_LENGTH_MASK) && (decoder->ran_out || !decoder->malformed))
        return DECODED_CUT_OFF;
    bool whole = !decoder->malformed && commit_word(length, decoder->checksum) == commit;
    return whole ? DECODED_WHOLE : DECODED_DAMAGED;
}

struct decoding decode_slot(struct state *state, struct event_log *log, struct slot_reader reader,
                            uint64_t commit) {
    struct decoder decoder = {
        .state = state, .log = log, .reader = reader, .unread = commit & COMMIT_LENGTH_MASK};
    /* Addresses only tell blocks apart. Shifted and hashed in a way that no file can know, they
     * cannot be chosen to pile up in the tables. */
    state->ledger.blocks.seed = hash_mix((uintptr_t)&decoder);
    for (size_t pool = 0; pool < POOL_COUNT; pool++)
        decoder.addresses[pool] = state->ledger.blocks.seed;
    enum outcome outcome = replay(&decoder, commit);
    if (outcome != DECODED_NO_MEMORY)
        history_tidy(&state->history);
    ARRAY_RELEASE(decoder.moved);
    ARRAY_RELEASE(decoder.buffer);
    return (struct decoding){outcome, decoder.reached_clock, decoder.limit};
}
