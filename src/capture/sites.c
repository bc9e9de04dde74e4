#include "capture/sites.h"

/* The driver may have put another kernel's name at the same address. */
static bool has_name(const struct state *state, uint32_t site, const char *kernel) {
    size_t length;
    uint32_t name = state->ledger.sites.at[site].key.kernel;
    const char *known = interner_get(&state->strings, name, &length);
    return strncmp(kernel, known, length) == 0 && kernel[length] == '\0';
}

static __attribute__((noinline)) uint32_t look_up(struct sites *sites, struct state *state,
                                                  struct cached_site *cached) {
    const struct whereabouts *where = &cached->where;
    struct site_key key = {.stack = where->stack, .space = where->space};
    key.module = where->module.module ? modules_number(&sites->modules, where->module) : 0;
    key.kernel = where->kernel ? state_name(state, where->kernel) : 0;
    cached->site = state_site(state, key);
    cached->is_set = cached->site != NO_ID;
    return cached->site;
}

uint32_t sites_find(struct sites *sites, struct state *state, struct whereabouts where) {
    uint64_t hash = ((uint64_t)where.space << 44 | (uint64_t)where.stack << 24) +
                    (uintptr_t)where.module.module + (uintptr_t)where.kernel;
    struct cached_site *cached =
        &sites->cache[hash * 0x9E3779B97F4A7C15ULL >> (64 - SITE_CACHE_BITS)];
    const struct whereabouts *known = &cached->where;
    if (cached->is_set && known->stack == where.stack && known->space == where.space &&
        known->module.module == where.module.module && known->module.type == where.module.type &&
        known->kernel == where.kernel &&
        (!where.kernel || has_name(state, cached->site, where.kernel)))
        return cached->site;
    cached->where = where;
    return look_up(sites, state, cached);
}
