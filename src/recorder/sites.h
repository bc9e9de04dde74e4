/* Finds the site of an event, mostly by one look into a cache.
 * The caller serialises all access. A zeroed struct is ready for use. */
#pragma once

#include "recorder/modules.h"
#include "state/state.h"

enum { SITE_CACHE_BITS = 12 };

/* All that decides the site of an event. */
struct event_context {
    uint32_t stack, space;
    uint32_t forward;              /* in backward, the stack that made the running node; or 0 */
    struct module_identity module; /* zeroed if there is none */
    const char *kernel;            /* borrowed; NULL for memory */
};

struct sites {
    struct modules modules;
    const struct cached_site *latest; /* that was used */
    struct cached_site {
        _Alignas(CACHE_LINE)
            uint64_t place; /* 1 more than the space, above the stack; so 0 in an unused entry */
        struct module_identity module;
        const char *kernel; /* only compared */
        uint32_t forward, site;
        size_t name_start, name_length; /* of the site's kernel, in the bytes of all strings */
    } cache[1 << SITE_CACHE_BITS];
};

/* Adds the site if it is new. NO_ID if there is no memory. */
uint32_t sites_find(struct sites *sites, struct state *state, struct event_context context);
