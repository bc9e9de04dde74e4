#include "base/interner.h"

#include <string.h>

static uint64_t hash_bytes(const char *bytes, size_t length) {
    uint64_t hash = length;
    uint64_t word;
    for (; length >= sizeof word; bytes += sizeof word, length -= sizeof word) {
        memcpy(&word, bytes, sizeof word);
        hash = hash_mix(hash + word);
    }
    while (length > 0)
        hash = hash_mix(hash + (uint8_t)bytes[--length]);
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

/* Strings with one hash take successive odd keys. Leaves `key` at the first that is free. */
static uint32_t find(const struct interner *interner, const void *bytes, size_t length,
                     uint64_t *key) {
    for (*key = hash_bytes(bytes, length) | 1;; *key += 2) {
        const struct map_entry *entry = map_find(&interner->by_hash, *key);
        if (!entry)
            return NO_ID;
        size_t known_length;
        const void *known = interner_get(interner, entry->id, &known_length);
        if (known_length == length && memcmp(known, bytes, length) == 0)
            return entry->id;
    }
}

uint32_t interner_find(const struct interner *interner, const void *bytes, size_t length) {
    uint64_t key;
    return find(interner, bytes, length, &key);
}

uint32_t interner_add(struct interner *interner, const void *bytes, size_t length) {
    uint64_t key;
    uint32_t id = find(interner, bytes, length, &key);
    return id != NO_ID ? id : append(interner, key, bytes, length);
}

void interner_release(struct interner *interner) {
    map_release(&interner->by_hash);
    ARRAY_RELEASE(interner->bytes);
    ARRAY_RELEASE(interner->ends);
}
