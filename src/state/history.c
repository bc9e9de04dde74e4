#include "state/history.h"

#include <string.h>
#include <sys/param.h>

enum {
    MOST_SAMPLES = 1024,
    MOST_CHANGES = 400 * 1000, /* where many sites change at every step, fewer samples are kept */
    FINEST_DETAIL = 7, /* a gap between samples spans at most its age, halved so many times */
};

static void merge_peaks(struct step_peaks *into, const struct step_peaks *other, size_t spaces) {
    for (size_t i = 0; i < spaces; i++)
        into->bytes[i] = MAX(into->bytes[i], other->bytes[i]);
}

/* Of two neighbours the one with less memory stays, because the floor is what shows a leak. */
static void drop_close_samples(struct history *history, int detail, size_t spaces) {
    struct sample *samples = history->samples.at;
    size_t count = history->samples.count, kept = 1, next = 1;
    uint64_t newest = samples[count - 1].step.number;
    while (next + 2 < count) {
        uint64_t far_end = samples[next + 2].step.number;
        bool merge = far_end - samples[kept - 1].step.number <= (newest - far_end) >> detail;
        bool second = merge && samples[next + 1].tensor_bytes <= samples[next].tensor_bytes;
        if (merge) {
            struct sample *dropped = &samples[next + !second];
            merge_peaks(&dropped[1].peaks, &dropped->peaks, spaces);
        }
        if (kept != next + second)
            samples[kept] = samples[next + second];
        kept++;
        next += 1 + merge;
    }
    while (next < count)
        samples[kept++] = samples[next++];
    history->samples.count = kept;
}

/* A sample inherits the changes of those dropped before it; only each site's last one counts. */
void history_tidy(struct history *history) {
    struct change *changes = history->changes.at;
    uint32_t *kept_in = history->kept_in.at;
    size_t next = 0, kept = 0;
    for (size_t i = 0; i < history->samples.count; i++) {
        size_t first = kept;
        for (; next < history->samples.at[i].changes_end; next++) {
            uint32_t site = changes[next].site, at = kept_in[site];
            if (at < first || at >= kept || changes[at].site != site)
                kept_in[site] = (uint32_t)kept++;
            changes[kept_in[site]] = changes[next];
        }
        history->samples.at[i].changes_end = kept;
    }
    history->changes.count = history->tidy_changes = kept;
}

static void thin(struct history *history, size_t spaces) {
    size_t wanted = history->samples.count * 3 / 4;
    for (int detail = FINEST_DETAIL; detail >= 0 && history->samples.count > wanted; detail--)
        drop_close_samples(history, detail, spaces);
    history_tidy(history);
    /* If too little could go, the next try waits, or every step would make one. */
    size_t next_try = history->changes.count + MOST_CHANGES / 8;
    history->extra_changes = next_try > MOST_CHANGES ? next_try - MOST_CHANGES : 0;
}

static bool reserve_sites(struct history *history, const struct ledger *ledger) {
    return ARRAY_RESERVE(history->latest, ledger->sites.count) &&
           ARRAY_RESERVE(history->kept_in, ledger->sites.count);
}

static bool add_change(struct history *history, struct change change) {
    history->latest.at[change.site] = change;
    history->changes_ever++;
    return ARRAY_PUSH(history->changes, change);
}

bool history_restore_change(struct history *history, struct ledger *ledger, struct change change) {
    ledger_mark_changed(ledger, change.site);
    return reserve_sites(history, ledger) && add_change(history, change);
}

bool history_restore_sample(struct history *history, const struct ledger *ledger,
                            const struct sample *sample) {
    size_t count = history->samples.count, spaces = ledger->tensor_space_count;
    struct step_peaks *earlier = &history->restored_peaks;
    while (history->samples.count > 0 &&
           history->samples.at[history->samples.count - 1].step.number >= sample->step.number)
        merge_peaks(earlier, &history->samples.at[--history->samples.count].peaks, spaces);
    bool replaced = history->samples.count < count;
    if (!ARRAY_RESERVE(history->samples, history->samples.count + 1))
        return false;
    struct sample *added = &history->samples.at[history->samples.count++];
    *added = *sample;
    added->changes_end = history->changes.count;
    merge_peaks(&added->peaks, earlier, spaces);
    *earlier = (struct step_peaks){0};
    size_t bytes = ARRAY_BYTES(history->samples) + ARRAY_BYTES(history->changes);
    history->most_bytes = bytes > history->most_bytes ? bytes : history->most_bytes;
    if (history->samples.count >= MOST_SAMPLES ||
        history->changes.count >= MOST_CHANGES + history->extra_changes)
        thin(history, spaces);
    else if (replaced && history->changes.count > 2 * history->tidy_changes)
        history_tidy(history); /* not each time, as it goes through all changes */
    return true;
}

void history_open_peaks(const struct ledger *ledger, struct step_peaks *peaks) {
    for (size_t i = 0; i < ledger->tensor_space_count; i++)
        peaks->bytes[i] = ledger->spaces[ledger->tensor_spaces[i]].step_peak_bytes;
}

/* Call it before the step's sample is added. */
static void judge_step(struct history *history, const struct ledger *ledger, struct step step) {
    size_t before = history->samples.count;
    while (before > 0 && history->samples.at[before - 1].step.number >= step.number)
        before--;
    struct step_outcome *outcome = &history->last_step;
    outcome->is_merged = before < history->samples.count;
    outcome->start_ns = before ? history->samples.at[before - 1].step.time_ns : 0;
    uint64_t rank = ledger_peak_rank(ledger);
    outcome->holds_peak = rank != history->peak_step.rank ||
                          (outcome->is_merged && history->peak_step.end_ns > outcome->start_ns);
    if (outcome->holds_peak)
        history->peak_step = (struct peak_step){rank, step.time_ns};
}

static bool is_as_sampled(const struct history *history, const struct ledger *ledger, uint32_t id) {
    const struct site *site = &ledger->sites.at[id];
    const struct change *latest = &history->latest.at[id];
    return latest->live_bytes == site->live_bytes && latest->live_blocks == site->live_blocks;
}

/* Whether the step ends as `last` did, which itself changed nothing and holds no peak. */
static bool repeats(const struct history *history, const struct ledger *ledger,
                    const struct sample *last, const struct step *step) {
    if (step->time_ns != last->step.time_ns || step->number != last->step.number + 1 ||
        step->kind != last->step.kind || step->loop != last->step.loop ||
        last->changes_end != last[-1].changes_end || history->peak_step.end_ns == step->time_ns)
        return false;
    for (size_t i = 0; i < ledger->tensor_space_count; i++)
        if (ledger->spaces[ledger->tensor_spaces[i]].step_peak_bytes != last->peaks.bytes[i])
            return false;
    for (size_t i = 0; i < ledger->changed.count; i++)
        if (!is_as_sampled(history, ledger, ledger->changed.at[i]))
            return false;
    return true;
}

bool history_extend_sample(struct history *history, struct ledger *ledger,
                           const struct step *step) {
    if (history->samples.count < MOST_SAMPLES / 2 || !reserve_sites(history, ledger))
        return false;
    struct sample *last = &history->samples.at[history->samples.count - 1];
    if (!repeats(history, ledger, last, step))
        return false;
    last->step.number = step->number;
    last->tensor_bytes_ever = ledger->tensor_bytes_ever;
    history->last_step.holds_peak = false;
    ledger_begin_step(ledger);
    return true;
}

bool history_add_step(struct history *history, struct ledger *ledger, struct step step) {
    if (history_extend_sample(history, ledger, &step))
        return true;
    if (!reserve_sites(history, ledger))
        return false;
    for (size_t i = 0; i < ledger->changed.count; i++) {
        uint32_t id = ledger->changed.at[i];
        struct site *site = &ledger->sites.at[id];
        site->changed = false;
        if (!is_as_sampled(history, ledger, id) &&
            !add_change(history, (struct change){id, site->live_bytes, site->live_blocks}))
            return false;
    }
    ledger->changed.count = 0;
    struct sample sample = {.step = step,
                            .tensor_bytes = ledger->tensor_bytes,
                            .tensor_bytes_ever = ledger->tensor_bytes_ever};
    history_open_peaks(ledger, &sample.peaks);
    ledger_begin_step(ledger);
    judge_step(history, ledger, step);
    return history_restore_sample(history, ledger, &sample);
}

void history_release(struct history *history) {
    ARRAY_RELEASE(history->samples);
    ARRAY_RELEASE(history->changes);
    ARRAY_RELEASE(history->latest);
    ARRAY_RELEASE(history->kept_in);
    *history = (struct history){0};
}
