/* Numbers distinct byte strings 0, 1, 2... in order of first sight. A zeroed interner is valid. */
#pragma once

#include "base/map.h"

struct interner {
    struct map by_hash;
    ARRAY(char) bytes;
    ARRAY(size_t) ends;
};

/* Copies the bytes if they are new. NO_ID if there is no memory. */
uint32_t interner_add(struct interner *interner, const void *bytes, size_t length);

/* NO_ID if the bytes are new. */
uint32_t interner_find(const struct interner *interner, const void *bytes, size_t length);

/* Valid until the next addition. Items lie end to end, so they are aligned only if all are. */
const void *interner_get(const struct interner *interner, uint32_t id, size_t *length);

static inline size_t interner_count(const struct interner *interner) {
    return interner->ends.count;
}

static inline size_t interner_bytes(const struct interner *interner) {
    return map_bytes(&interner->by_hash) + ARRAY_BYTES(interner->bytes) +
           ARRAY_BYTES(interner->ends);
}

void interner_release(struct interner *interner);
