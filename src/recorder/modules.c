#include "recorder/modules.h"

enum { MOST_MODULES = 16384, MOST_MODELS = 12 };

uint32_t modules_number(struct modules *modules, struct module_identity identity) {
    uint64_t key = (uintptr_t)identity.module ^ (uintptr_t)identity.type << 24;
    struct map_entry *entry = map_find(&modules->numbers, key);
    if (entry)
        return entry->id;
    if (modules->all.count == MOST_MODULES || !ARRAY_PUSH(modules->all, identity))
        return 0;
    entry = map_insert(&modules->numbers, key);
    return entry ? entry->id = (uint32_t)modules->all.count : 0;
}

bool modules_claim_inspection(struct modules *modules, const void *model, bool moving,
                              uint64_t operation) {
    uint64_t key = (uintptr_t)model | moving;
    if (key == modules->last_claimed)
        return false;
    struct map_entry *entry = map_find(&modules->models, key);
    if (!entry && modules->models.used < MOST_MODELS) {
        entry = map_insert(&modules->models, key);
        if (entry)
            entry->amount = operation;
    }
    if (!entry || entry->stamp)
        modules->last_claimed = key;
    if (!entry || entry->stamp || (moving && entry->amount == operation))
        return false;
    entry->stamp = 1;
    return true;
}

void modules_release(struct modules *modules) {
    map_release(&modules->numbers);
    map_release(&modules->models);
    ARRAY_RELEASE(modules->all);
}
