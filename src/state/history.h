/* Live totals by site at the end of steps, thinned with age so that any run fits.
 * The caller serialises all access.
 */
#pragma once

#include "state/ledger.h"

/* These values are part of the trace format, and rank the sources. */
enum step_kind { STEP_LOOP, STEP_OPTIMIZER, STEP_MARK, STEP_KIND_COUNT };

struct step {
    uint64_t number;
    uint64_t time_ns;    /* since recording began */
    uint64_t host_bytes; /* resident anonymous memory */
    enum step_kind kind;
    uint32_t loop; /* for STEP_LOOP, the stack of the loop's first allocating line */
};

/* A site's totals, listed only where they differ from the sample before. */
struct change {
    uint32_t site;
    uint64_t live_bytes, live_blocks;
};

/* The most bytes that were live at once, in the order of the ledger's `tensor_spaces`. */
struct step_peaks {
    uint64_t bytes[MOST_TENSOR_SPACES];
};

/* In `step_peaks`. As the greatest number, it stays when two peaks are merged. */
#define UNKNOWN_PEAK UINT64_MAX

struct sample {
    struct step step;
    uint64_t tensor_bytes, tensor_bytes_ever;
    size_t changes_end;      /* its changes begin where those of the sample before it end */
    struct step_peaks peaks; /* since the sample before it, so merged steps lose no peak */
};

/* The step in which the run had its peak, of those that have ended. */
struct peak_step {
    uint64_t rank; /* ledger_peak_rank at the last step's end */
    uint64_t end_ns;
};

/* What history_add_step found out about the step. */
struct step_outcome {
    bool holds_peak;
    bool is_merged;    /* it has replaced earlier steps, and so spans them too */
    uint64_t start_ns; /* the end of the sample before it, or 0 */
};

struct history {
    ARRAY(struct sample) samples;
    ARRAY(struct change) changes;
    ARRAY(struct change) latest;      /* by site */
    id_array kept_in;                 /* by site; scratch space for thinning */
    uint64_t changes_ever;            /* also those that thinning has dropped */
    size_t tidy_changes;              /* how many there were after the last tidying */
    size_t extra_changes;             /* allowed beyond the usual bound */
    size_t most_bytes;                /* that the samples and changes ever took */
    struct step_peaks restored_peaks; /* from a checkpoint; the next sample takes them over */
    struct peak_step peak_step;
    struct step_outcome last_step;
};

/* Samples the ledger and empties its list of changed sites. A step number that is not new
 * replaces the samples from that number on. This and the two for checkpoints return false if there
 * is no memory. */
bool history_add_step(struct history *history, struct ledger *ledger, struct step step);

/* A tight loop makes many steps between two readings of the clock. Once there are hundreds of
 * samples, those that change nothing share one. Returns whether the step was such a one, and is now
 * part of the last sample. history_add_step tries this first. */
bool history_extend_sample(struct history *history, struct ledger *ledger, const struct step *step);

/* For reading a checkpoint: a sample's changes and `restored_peaks`, and then the sample itself. */
bool history_restore_change(struct history *history, struct ledger *ledger, struct change change);
bool history_restore_sample(struct history *history, const struct ledger *ledger,
                            const struct sample *sample);

/* Stores the peaks so far of the step that has not ended. */
void history_open_peaks(const struct ledger *ledger, struct step_peaks *peaks);

/* Whether the step that has not ended has raised the run's peak. */
static inline bool history_open_step_has_peak(const struct history *history,
                                              const struct ledger *ledger) {
    return history->peak_step.rank != ledger_peak_rank(ledger);
}

/* Until this is called, a sample may list a site more than once. The last one counts. */
void history_tidy(struct history *history);

void history_release(struct history *history);
