#include "state/peak_meter.h"

void peak_meter_begin(struct peak_meter *meter, const struct ledger *ledger) {
    meter->is_on = true;
    for (size_t i = 0; i < ledger->tensor_space_count; i++) {
        uint32_t space = ledger->tensor_spaces[i];
        meter->spaces[space].peak_bytes = ledger->spaces[space].live_bytes;
        meter->spaces[space].serial++;
    }
    if (meter->born.used)
        memset(meter->born.slots.at, 0, map_bytes(&meter->born));
    meter->born.used = 0;
}

static struct site_at_peak share_of(const struct peak_meter *meter, const struct ledger *ledger,
                                    uint32_t id) {
    const struct site *site = &ledger->sites.at[id];
    bool is_saved = id < meter->shares.count &&
                    meter->shares.at[id].serial == meter->spaces[site->key.space].serial;
    return is_saved ? meter->shares.at[id].at_peak
                    : (struct site_at_peak){.bytes = site->live_bytes};
}

/* Call it before the site changes. NULL if there is no memory. */
static struct saved_share *save_share(struct peak_meter *meter, const struct ledger *ledger,
                                      uint32_t id) {
    struct saved_share share = {meter->spaces[ledger->sites.at[id].key.space].serial,
                                share_of(meter, ledger, id)};
    if (!ARRAY_RESERVE(meter->shares, ledger->sites.count))
        return NULL;
    meter->shares.count = ledger->sites.count;
    meter->shares.at[id] = share;
    return &meter->shares.at[id];
}

static bool remove_block(struct peak_meter *meter, const struct ledger *ledger, uint64_t key,
                         struct block block) {
    if (block.site == NO_ID)
        return true;
    struct saved_share *share = save_share(meter, ledger, block.site);
    if (!share)
        return false;
    struct map_entry *birth = map_find(&meter->born, key);
    if (ledger->in_backward && !(birth && birth->stamp == share->serial))
        share->at_peak.freed_by_backward += block.size;
    if (birth)
        map_remove(&meter->born, birth);
    return true;
}

/* These two are kept out of the code that every event runs. */
__attribute__((noinline)) bool peak_meter_freeing(struct peak_meter *meter,
                                                  const struct ledger *ledger, enum pool pool,
                                                  uint64_t address) {
    return pool > POOL_CUDA_TENSORS || remove_block(meter, ledger, block_key(pool, address),
                                                    ledger_block(ledger, pool, address));
}

__attribute__((noinline)) bool peak_meter_allocating(struct peak_meter *meter,
                                                     const struct ledger *ledger, uint32_t site,
                                                     enum pool pool, uint64_t address,
                                                     uint64_t size) {
    if (pool > POOL_CUDA_TENSORS)
        return true;
    uint64_t key = block_key(pool, address);
    struct block displaced = ledger_block(ledger, pool, address);
    if (!remove_block(meter, ledger, key, displaced))
        return false;
    uint32_t id = ledger->sites.at[site].key.space;
    uint64_t live = ledger->spaces[id].live_bytes + size;
    if (displaced.site != NO_ID && ledger->sites.at[displaced.site].key.space == id)
        live -= displaced.size;
    struct metered_space *space = &meter->spaces[id];
    if (live > space->peak_bytes) {
        *space = (struct metered_space){live, space->serial + 1};
        return true;
    }
    struct map_entry *birth = map_insert(&meter->born, key);
    if (birth)
        birth->stamp = space->serial;
    return birth && save_share(meter, ledger, site);
}

static uint32_t fullest_space(const struct peak_meter *meter, const struct ledger *ledger) {
    uint32_t fullest = NO_ID;
    uint64_t highest = 0;
    for (size_t i = 0; i < ledger->tensor_space_count; i++) {
        uint32_t id = ledger->tensor_spaces[i];
        uint64_t rank = rank_of_peak(id, meter->spaces[id].peak_bytes);
        if (rank > highest) {
            highest = rank;
            fullest = id;
        }
    }
    return fullest;
}

bool peak_meter_read(const struct peak_meter *meter, const struct ledger *ledger,
                     metered_sites *sites) {
    uint32_t space = fullest_space(meter, ledger);
    for (uint32_t id = 0; space != NO_ID && id < ledger->sites.count; id++) {
        if (ledger->sites.at[id].key.space != space)
            continue;
        struct site_at_peak share = share_of(meter, ledger, id);
        if (share.bytes &&
            !ARRAY_PUSH(*sites, (struct metered_site){id, share.bytes, share.freed_by_backward}))
            return false;
    }
    return true;
}

void peak_meter_release(struct peak_meter *meter) {
    ARRAY_RELEASE(meter->shares);
    map_release(&meter->born);
    memset(meter, 0, sizeof *meter);
}
