/* Which driver allocations are alive, so that the sink hears of each free once and in order.
 *
 * Only the exit of a call tells that a free succeeded, and by then another thread may have been
 * given the same key. So a freeing call takes a ticket at its entry, and at its exit affects only
 * blocks older than the ticket. An allocation that finds its key still alive reports that free
 * first. Any thread; the sink is called with no lock held.
 */
#pragma once

#include "cupti/cupti.h"

#include <stdbool.h>

/* Addresses and handles may have equal values. */
enum cupti_keys { KEYS_ADDRESSES, KEYS_HANDLES };

struct cupti_allocation {
    enum cupti_keys keys;
    uint64_t key, bytes;
    enum driver_memory kind;
    int device;
    const void *context; /* whose destruction frees it, or NULL */
};

/* A new block has one reference. */
void cupti_blocks_add(const struct driver_sink *sink, struct cupti_allocation allocation);

uint64_t cupti_blocks_ticket(void);
/* A ticket for a free that is to be reported even if the block is older than this recording. */
uint64_t cupti_blocks_ticket_to_free(enum cupti_keys keys, uint64_t key, enum driver_memory kind);
/* Drops one reference if the call succeeded. The last one frees the block. */
void cupti_blocks_release(const struct driver_sink *sink, enum cupti_keys keys, uint64_t key,
                          uint64_t ticket, bool succeeded);

/* Virtual memory: each mapping, and each retained handle, is one more reference. Handles that are
 * imported or older than this recording are ignored, since their references are not known. */
void cupti_blocks_retain(uint64_t handle);
void cupti_blocks_map(uint64_t address, uint64_t handle);
void cupti_blocks_unmap(const struct driver_sink *sink, uint64_t address, uint64_t bytes,
                        uint64_t ticket);

void cupti_blocks_free_context(const struct driver_sink *sink, const void *context);

/* Forgets everything. No callback may be running. */
void cupti_blocks_clear(void);
