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

struct sample {
    struct step step;
    uint64_t tensor_bytes, tensor_bytes_ever;
    size_t changes_end; /* its changes begin where those of the sample before it end */
};

struct history {
    ARRAY(struct sample) samples;
    ARRAY(struct change) changes;
    ARRAY(struct change) latest; /* by site */
    id_array kept_in;            /* by site; scratch space for thinning */
    size_t tidy_changes;         /* how many there were after the last tidying */
    size_t extra_changes;        /* allowed beyond the usual bound */
    size_t most_bytes;           /* that the samples and changes ever took */
};

/* Samples the ledger and empties its list of changed sites. A step number that is not new
 * replaces the samples from that number on. These three return false if there is no memory. */
bool history_add_step(struct history *history, struct ledger *ledger, struct step step);

/* For reading a checkpoint: a sample's changes, and then the sample itself. */
bool history_restore_change(struct history *history, struct ledger *ledger, struct change change);
bool history_restore_sample(struct history *history, struct sample sample);

/* Until this is called, a sample may list a site more than once. The last one counts. */
void history_tidy(struct history *history);

void history_release(struct history *history);
