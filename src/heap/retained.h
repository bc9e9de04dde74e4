/* What would be freed if the references into a group went, and who else holds the rest.
 *
 * A group is entered by many references at once, which no single node of a dominator tree stands
 * for. So the blocks that they dominate together are found by searching again without them.
 */
#pragma once

#include "heap/groups.h"

enum { MOST_OTHER_HOLDERS = 3 };

struct retention {
    struct groups *groups; /* borrowed, as are the starts */
    const struct starts *starts;
    struct paths paths; /* of the latest search */
    id_array blocks;
    ARRAY(bool) leads_to_block;
    size_t relevant_nodes;
    uint32_t cut_group;
    uint32_t cut_nodes[MOST_OTHER_HOLDERS];
    size_t cut_node_count;
};

struct outcome {
    uint64_t freed_bytes;
    uint64_t kept_bytes; /* of the blocks under the group, those that something else holds */
    uint32_t kept_block; /* one of them, which retention.paths leads to; or NO_ID */
};

void retention_prepare(struct retention *retention, struct groups *groups,
                       const struct starts *starts);
struct outcome retention_without_group(struct retention *retention, uint32_t group);

/* The same again, also without the holder that the last outcome's `kept_block` was found by.
 * Call it fewer than MOST_OTHER_HOLDERS times for one group. */
struct outcome retention_without_other(struct retention *retention, uint32_t kept_block);

void retention_release(struct retention *retention);
