/* What each site held at the peak of a window, such as one step. It watches a ledger, and is no
 * part of the trace. The caller serialises all access. A zeroed meter is off, and valid.
 */
#pragma once

#include "state/ledger.h"

/* A site's part in the peak of its space. */
struct metered_site {
    uint64_t site, bytes, freed_by_backward;
};

typedef ARRAY(struct metered_site) metered_sites;

struct peak_meter {
    bool is_on;
    struct metered_space {
        uint64_t peak_bytes;
        uint32_t serial; /* of its peak */
    } spaces[(POOL_CUDA_TENSORS + 1) * DEVICES_PER_POOL];
    /* By site. As in the ledger, a new peak copies nothing, and a site saves its own share. */
    ARRAY(struct saved_share {
        uint32_t serial;
        struct site_at_peak at_peak;
    })
    shares;
    struct map born; /* blocks that raised no peak, stamped with the serial at their birth */
};

/* Turns the meter on, and starts a window at what is live now. */
void peak_meter_begin(struct peak_meter *meter, const struct ledger *ledger);

/* While it is on, call these just before the ledger is told. False if there is no memory. */
bool peak_meter_allocating(struct peak_meter *meter, const struct ledger *ledger, uint32_t site,
                           enum pool pool, uint64_t address, uint64_t size);
bool peak_meter_freeing(struct peak_meter *meter, const struct ledger *ledger, enum pool pool,
                        uint64_t address);

/* Appends the sites at the window's peak, which is that of the fullest GPU, or of the CPU if no GPU
 * has held a tensor. False if there is no memory. */
bool peak_meter_read(const struct peak_meter *meter, const struct ledger *ledger,
                     metered_sites *sites);

/* Leaves it off. */
void peak_meter_release(struct peak_meter *meter);
