#include "base/interner.h"

#include <string.h>

static uint64_t hash_bytes(const char *bytes, size_t length) {
    uint64_t hash = length;
    for (size_t done = 0; done < length; done += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, bytes + done, length - done < sizeof word ? length - done : sizeof word);
        hash = hash_mix(hash + word);
    }
    return hash;
}

const void *interner_get(const struct interner *interner, uint32_t id, size_t *length) {
    size_t start = id ? interner->ends.at[id - 1] : 0;
    if (length)
        *length = interner->ends.at[id] - start;
    return interner->bytes.at + start;
}

static uint32_t append(struct interner *interner, uint64_t key, const void *bytes, size_t length) {
    size_t end = interner->bytes.count + length;
    if (!ARRAY_RESERVE(interner->bytes, end + 1) ||
        !ARRAY_RESERVE(interner->ends, interner->ends.count + 1))
        return NO_ID;
    struct map_entry *entry = map_insert(&interner->by_hash, key);
    if (!entry)
        return NO_ID;
    memcpy(interner->bytes.at + interner->bytes.count, bytes, length);
    interner->bytes.count = end;
    entry->id = (uint32_t)interner->ends.count++;
    interner->ends.at[entry->id] = end;
    return entry->id;
}

uint32_t interner_add(struct interner *interner, const void *bytes, size_t length) {
    /* Strings with one hash take successive odd keys. */
    for (uint64_t key = hash_bytes(bytes, length) | 1;; key += 2) {
        const struct map_entry *entry = map_find(&interner->by_hash, key);
        if (!entry)
            return append(interner, key, bytes, length);
        size_t known_length;
        const void *known = interner_get(interner, entry->id, &known_length);
        if (known_length == length && memcmp(known, bytes, length) == 0)
            return entry->id;
    }
}

void interner_release(struct interner *interner) {
    map_release(&interner->by_hash);
    ARRAY_RELEASE(interner->bytes);
    ARRAY_RELEASE(interner->ends);
}
