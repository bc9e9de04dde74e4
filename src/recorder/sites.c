#include "recorder/sites.h"

/* The driver may have put another kernel's name at the same address. */
static bool has_name(const struct state *state, const struct cached_site *cached,
                     const char *kernel) {
    const char *known = state->strings.bytes.at + cached->name_start;
    return strncmp(kernel, known, cached->name_length) == 0 && kernel[cached->name_length] == '\0';
}

static __attribute__((noinline)) uint32_t look_up(struct sites *sites, struct state *state,
                                                  struct cached_site *cached) {
    struct site_key key = {.stack = (uint32_t)cached->place, .space = (cached->place >> 32) - 1};
    key.module = cached->module.module ? modules_number(&sites->modules, cached->module) : 0;
    key.forward = cached->forward;
    key.kernel = cached->kernel ? state_name(state, cached->kernel) : 0;
    cached->site = state_site(state, key);
    if (cached->site == NO_ID) {
        cached->place = 0;
        return NO_ID;
    }
    uint32_t kernel = state->ledger.sites.at[cached->site].key.kernel;
    const char *name = interner_get(&state->strings, kernel, &cached->name_length);
    cached->name_start = (size_t)(name - state->strings.bytes.at);
    return cached->site;
}

uint32_t sites_find(struct sites *sites, struct state *state, struct event_context context) {
    uint64_t place = (uint64_t)(context.space + 1) << 32 | context.stack;
    uint64_t hash = (place << 20) + context.forward + (uintptr_t)context.module.module +
                    (uintptr_t)context.kernel;
    struct cached_site *cached = &sites->cache[hash_index(hash, SITE_CACHE_BITS)];
    sites->latest = cached;
    if (__builtin_expect(cached->place == place && cached->module.module == context.module.module &&
                             cached->module.type == context.module.type &&
                             cached->kernel == context.kernel &&
                             cached->forward == context.forward &&
                             (!context.kernel || has_name(state, cached, context.kernel)),
                         1))
        return cached->site;
    *cached = (struct cached_site){.place = place,
                                   .module = context.module,
                                   .kernel = context.kernel,
                                   .forward = context.forward};
    return look_up(sites, state, cached);
}
