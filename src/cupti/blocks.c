#include "cupti/blocks.h"

#include "base/map.h"
#include "cupti/crosscheck.h"

#include <pthread.h>

struct block {
    uint64_t key;
    uint64_t serial; /* compared with tickets */
    const void *context;
    uint32_t references; /* 0 in an unused slot, and while the free is being reported */
    uint32_t next_unused;
    enum cupti_keys keys;
    enum driver_memory kind;
    bool presumed; /* known only from a free that is under way */
};

struct mapping {
    uint64_t address, handle, serial;
};

/* The lock guards all of these. Functions named *_locked need it, and those that take a sink drop
 * it for a while, which invalidates pointers to blocks and mappings. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t free_reported = PTHREAD_COND_INITIALIZER;
static struct map block_ids[KEYS_HANDLES + 1];
static ARRAY(struct block) blocks;
static uint32_t first_unused = NO_ID;
static ARRAY(struct mapping) mappings;
static uint64_t
    last_serial; /* never reset: a call may enter before a stop and exit after a start */

static struct block *find_locked(enum cupti_keys keys, uint64_t key) {
    const struct map_entry *entry = map_find(&block_ids[keys], key);
    return entry ? &blocks.at[entry->id] : NULL;
}

static struct block *find_older_locked(enum cupti_keys keys, uint64_t key, uint64_t ticket) {
    struct block *block = find_locked(keys, key);
    return block && block->references && block->serial <= ticket ? block : NULL;
}

/* False if there is no memory. */
static bool insert_locked(struct block block) {
    if (!ARRAY_RESERVE(blocks, blocks.count + 1))
        return false;
    struct map_entry *entry = map_insert(&block_ids[block.keys], block.key);
    if (!entry)
        return false;
    if (first_unused == NO_ID) {
        entry->id = (uint32_t)blocks.count++;
    } else {
        entry->id = first_unused;
        first_unused = blocks.at[first_unused].next_unused;
    }
    block.serial = ++last_serial;
    block.references = 1;
    blocks.at[entry->id] = block;
    return true;
}

static void remove_locked(enum cupti_keys keys, uint64_t key) {
    struct map_entry *entry = map_find(&block_ids[keys], key);
    if (!entry)
        return;
    blocks.at[entry->id] = (struct block){.next_unused = first_unused};
    first_unused = entry->id;
    map_remove(&block_ids[keys], entry);
}

/* The key stays in the table until the sink returns, which holds back its next owner. */
static void report_free_locked(const struct driver_sink *sink, struct block *block) {
    block->references = 0;
    const struct block freed = *block;
    pthread_mutex_unlock(&lock);
    cupti_crosscheck_callback(freed.key, CROSSCHECK_FREE);
    sink->freed(freed.kind, freed.key);
    pthread_mutex_lock(&lock);
    remove_locked(freed.keys, freed.key);
    pthread_cond_broadcast(&free_reported);
}

static void drop_reference_locked(const struct driver_sink *sink, struct block *block) {
    if (--block->references == 0)
        report_free_locked(sink, block);
}

void cupti_blocks_add(const struct driver_sink *sink, struct cupti_allocation allocation) {
    if (!allocation.key)
        return;
    pthread_mutex_lock(&lock);
    for (struct block *old; (old = find_locked(allocation.keys, allocation.key));) {
        if (old->references)
            report_free_locked(sink, old);
        else
            pthread_cond_wait(&free_reported, &lock);
    }
    bool tracked = insert_locked((struct block){.keys = allocation.keys,
                                                .key = allocation.key,
                                                .kind = allocation.kind,
                                                .context = allocation.context});
    pthread_mutex_unlock(&lock);
    cupti_crosscheck_callback(allocation.key, allocation.bytes);
    /* A block whose free might be missed would look like a leak. */
    if (tracked)
        sink->allocated(allocation.kind, allocation.device, allocation.key, allocation.bytes);
}

uint64_t cupti_blocks_ticket(void) {
    pthread_mutex_lock(&lock);
    uint64_t ticket = last_serial;
    pthread_mutex_unlock(&lock);
    return ticket;
}

uint64_t cupti_blocks_ticket_to_free(enum cupti_keys keys, uint64_t key, enum driver_memory kind) {
    pthread_mutex_lock(&lock);
    if (key && !find_locked(keys, key))
        insert_locked((struct block){.keys = keys, .key = key, .kind = kind, .presumed = true});
    uint64_t ticket = last_serial;
    pthread_mutex_unlock(&lock);
    return ticket;
}

void cupti_blocks_release(const struct driver_sink *sink, enum cupti_keys keys, uint64_t key,
                          uint64_t ticket, bool succeeded) {
    pthread_mutex_lock(&lock);
    struct block *block = find_older_locked(keys, key, ticket);
    if (block && succeeded)
        drop_reference_locked(sink, block);
    else if (block && block->presumed)
        remove_locked(keys, key);
    pthread_mutex_unlock(&lock);
}

void cupti_blocks_retain(uint64_t handle) {
    pthread_mutex_lock(&lock);
    struct block *block = find_older_locked(KEYS_HANDLES, handle, last_serial);
    if (block)
        block->references++;
    pthread_mutex_unlock(&lock);
}

void cupti_blocks_map(uint64_t address, uint64_t handle) {
    pthread_mutex_lock(&lock);
    struct block *block = find_older_locked(KEYS_HANDLES, handle, last_serial);
    if (block && ARRAY_RESERVE(mappings, mappings.count + 1)) {
        mappings.at[mappings.count++] = (struct mapping){address, handle, ++last_serial};
        block->references++;
    }
    pthread_mutex_unlock(&lock);
}

/* A plain search will do: a mapping covers megabytes, and unmapping is slow in the driver. */
static bool take_mapping_locked(uint64_t address, uint64_t bytes, uint64_t ticket,
                                struct mapping *taken) {
    for (size_t i = mappings.count; i-- > 0;) {
        if (mappings.at[i].address - address < bytes && mappings.at[i].serial <= ticket) {
            *taken = mappings.at[i];
            mappings.at[i] = mappings.at[--mappings.count];
            return true;
        }
    }
    return false;
}

/* One call may unmap several mappings. */
void cupti_blocks_unmap(const struct driver_sink *sink, uint64_t address, uint64_t bytes,
                        uint64_t ticket) {
    pthread_mutex_lock(&lock);
    for (struct mapping mapping; take_mapping_locked(address, bytes, ticket, &mapping);) {
        cupti_crosscheck_callback(mapping.address, CROSSCHECK_FREE);
        struct block *block = find_older_locked(KEYS_HANDLES, mapping.handle, mapping.serial);
        if (block)
            drop_reference_locked(sink, block);
    }
    pthread_mutex_unlock(&lock);
}

void cupti_blocks_free_context(const struct driver_sink *sink, const void *context) {
    pthread_mutex_lock(&lock);
    for (size_t i = 0; context && i < blocks.count; i++)
        if (blocks.at[i].references && blocks.at[i].context == context)
            report_free_locked(sink, &blocks.at[i]);
    pthread_mutex_unlock(&lock);
}

void cupti_blocks_clear(void) {
    map_release(&block_ids[KEYS_ADDRESSES]);
    map_release(&block_ids[KEYS_HANDLES]);
    ARRAY_RELEASE(blocks);
    ARRAY_RELEASE(mappings);
    first_unused = NO_ID;
}
