#include "state/ledger.h"

#include <string.h>

size_t ledger_tensor_space_index(const struct ledger *ledger, uint64_t space) {
    size_t index = 0;
    while (index < ledger->tensor_space_count && ledger->tensor_spaces[index] != space)
        index++;
    return index;
}

static void list_if_tensor_space(struct ledger *ledger, uint32_t space) {
    size_t count = ledger->tensor_space_count;
    if (space_holds_tensors(space) && count < MOST_TENSOR_SPACES &&
        ledger_tensor_space_index(ledger, space) == count)
        ledger->tensor_spaces[ledger->tensor_space_count++] = space;
}

static uint32_t add_site(struct ledger *ledger, uint64_t key, struct site site) {
    /* Room in `changed` is taken now so that marking a site can never fail. */
    size_t total = ledger->sites.count + 1;
    if (total > 1 << BLOCK_SITE_BITS || !ARRAY_RESERVE(ledger->sites, total) ||
        !ARRAY_RESERVE(ledger->changed, total))
        return NO_ID;
    struct map_entry *entry = map_insert(&ledger->site_ids, key);
    if (!entry)
        return NO_ID;
    entry->id = (uint32_t)ledger->sites.count++;
    ledger->sites.at[entry->id] = site;
    list_if_tensor_space(ledger, site.key.space);
    return entry->id;
}

/* Sites with one hash take successive odd keys. Leaves `hash` at the first that is free. */
static uint32_t find_site(const struct ledger *ledger, const struct site_key *key, uint64_t *hash) {
    *hash = ((uint64_t)key->stack << 32 | key->space << 1) ^
            hash_mix(((uint64_t)key->kernel << 32 | key->stream << 16) ^ key->module);
    for (*hash |= 1;; *hash += 2) {
        const struct map_entry *entry = map_find(&ledger->site_ids, *hash);
        if (!entry)
            return NO_ID;
        if (memcmp(&ledger->sites.at[entry->id].key, key, sizeof *key) == 0)
            return entry->id;
    }
}

uint32_t ledger_find_site(const struct ledger *ledger, const struct site_key *key) {
    uint64_t hash;
    return find_site(ledger, key, &hash);
}

uint32_t ledger_site(struct ledger *ledger, const struct site_key *key) {
    uint64_t hash;
    uint32_t id = find_site(ledger, key, &hash);
    return id != NO_ID ? id : add_site(ledger, hash, (struct site){.key = *key});
}

void ledger_mark_changed(struct ledger *ledger, uint32_t site) {
    if (!ledger->sites.at[site].changed) {
        ledger->sites.at[site].changed = true;
        ledger->changed.at[ledger->changed.count++] = site;
    }
}

/* A new peak copies nothing. Each site saves its own share just before its next change. */
struct site_at_peak ledger_site_at_peak(const struct ledger *ledger, const struct site *site) {
    bool saved = site->peak_serial == ledger->spaces[site->key.space].peak_serial;
    return saved ? site->at_peak : (struct site_at_peak){.bytes = site->live_bytes};
}

static uint32_t stamp_in(const struct ledger *ledger, uint32_t site) {
    return ledger->spaces[ledger->sites.at[site].key.space].peak_serial % (1 << BLOCK_STAMP_BITS);
}

bool ledger_was_live_at_peak(const struct ledger *ledger, struct block block) {
    return block.stamp != stamp_in(ledger, block.site);
}

static __attribute__((noinline)) void raise_peak(struct ledger *ledger, uint32_t id) {
    struct space *space = &ledger->spaces[id];
    int device = (int)(id % DEVICES_PER_POOL);
    space->peak_bytes = space->live_bytes;
    space->peak_serial++;
    space->segments_at_peak = ledger->spaces[space_of(POOL_SEGMENTS, device)].live_bytes;
    space->outside_at_peak = ledger->spaces[space_of(POOL_DRIVER, device)].live_bytes;
}

/* A free passes its amounts negated; unsigned sums wrap to the right value. */
static inline __attribute__((always_inline)) struct space *
adjust(struct ledger *ledger, uint32_t id, uint64_t bytes, uint64_t blocks) {
    struct site *site = &ledger->sites.at[id];
    struct space *space = &ledger->spaces[site->key.space];
    if (__builtin_expect(site->peak_serial != space->peak_serial, 0)) {
        site->at_peak = (struct site_at_peak){.bytes = site->live_bytes};
        site->peak_serial = space->peak_serial;
    }
    site->live_bytes += bytes;
    site->live_blocks += blocks;
    space->live_bytes += bytes;
    if (space_holds_tensors(site->key.space))
        ledger->tensor_bytes += bytes;
    ledger_mark_changed(ledger, id);
    return space;
}

/* Returns the block with its size. */
static inline struct block uncount(struct ledger *ledger, struct block block) {
    block = ledger_with_size(ledger, block);
    if (block.lot != NO_ID)
        lots_adjust(ledger, block.lot, -1);
    adjust(ledger, block.site, -block.size, -UINT64_C(1));
    return block;
}

static __attribute__((noinline)) void take_back(struct ledger *ledger, struct block block) {
    uncount(ledger, block);
}

bool ledger_allocate(struct ledger *ledger, uint32_t id, enum pool pool, uint64_t address,
                     uint64_t size, uint32_t lot) {
    struct block block = {id, stamp_in(ledger, id), lot, size}, displaced;
    if (!blocks_put(&ledger->blocks, block_key(pool, address), block, &displaced))
        return false;
    if (displaced.site != NO_ID)
        take_back(ledger, displaced);
    if (lot != NO_ID)
        lots_adjust(ledger, lot, 1);
    struct site *site = &ledger->sites.at[id];
    site->calls++;
    site->total += size;
    struct space *space = adjust(ledger, id, size, 1);
    if (space->live_bytes > space->step_peak_bytes) {
        space->step_peak_bytes = space->live_bytes;
        if (space->live_bytes > space->peak_bytes)
            raise_peak(ledger, site->key.space);
    }
    if (pool <= POOL_CUDA_TENSORS)
        ledger->tensor_bytes_ever += size;
    return true;
}

uint32_t ledger_free(struct ledger *ledger, enum pool pool, uint64_t address) {
    struct block block = blocks_take(&ledger->blocks, block_key(pool, address));
    if (block.site == NO_ID)
        return NO_ID;
    block = uncount(ledger, block);
    if (ledger->in_backward && ledger_was_live_at_peak(ledger, block))
        ledger->sites.at[block.site].at_peak.freed_by_backward += block.size;
    return block.site;
}

void ledger_refuse(struct ledger *ledger, struct refusal refusal) {
    uint32_t space = ledger->sites.at[refusal.site].key.space;
    ledger->spaces[space].refusal = refusal;
    ledger->spaces[space].refusal_serial++;
    for (size_t id = 0; id < ledger->sites.count; id++)
        if (ledger->sites.at[id].key.space == space)
            ledger->sites.at[id].bytes_at_refusal = ledger->sites.at[id].live_bytes;
}

void ledger_begin_step(struct ledger *ledger) {
    for (size_t i = 0; i < ledger->tensor_space_count; i++) {
        struct space *space = &ledger->spaces[ledger->tensor_spaces[i]];
        space->step_peak_bytes = space->live_bytes;
    }
}

uint64_t ledger_peak_rank(const struct ledger *ledger) {
    uint64_t highest = 0;
    for (size_t i = 0; i < ledger->tensor_space_count; i++) {
        uint32_t id = ledger->tensor_spaces[i];
        uint64_t rank = rank_of_peak(id, ledger->spaces[id].peak_bytes);
        highest = rank > highest ? rank : highest;
    }
    return highest;
}

void ledger_release(struct ledger *ledger) {
    blocks_release(&ledger->blocks);
    lots_release(&ledger->lots);
    map_release(&ledger->site_ids);
    ARRAY_RELEASE(ledger->sites);
    ARRAY_RELEASE(ledger->changed);
    memset(ledger, 0, sizeof *ledger);
}
