/* Folds the tree of paths: nodes whose paths differ only in keys and indexes form one group. */
#pragma once

#include "base/interner.h"
#include "heap/labels.h"

struct group {
    uint32_t parent; /* NO_ID for a start; parents come before their children */
    uint32_t depth;
    uint32_t first;             /* its first member */
    uint32_t common;            /* the deepest node that leads to all its members */
    bool has_estimates;         /* some block under it stands for many */
    uint64_t block_bytes_below; /* that were seen, its own and those of all groups under it */
    /* Under a container that was sampled, the rest are estimates for all its items. */
    double members; /* the nodes at which a path enters the group */
    double autograd_nodes;
    double items;         /* in those members that are containers */
    double bytes_in_view; /* of those members that are tensors or arrays */
    double host_bytes, array_bytes;
};

/* Blocks of one site, and with the same roles, in one group. Those of tensors that no path
 * reaches have the group NO_ID. */
struct share {
    uint32_t group, site, roles;
    uint64_t bytes, blocks;
    double unseen_bytes; /* an estimate for the items that samples left out */
};

enum { WEIGHT_BITS = 29 };

struct membership {
    uint32_t label; /* 1 more than its index in groups.labels, or 0 */
    uint32_t group;
    uint32_t entry; /* the member of the group that it is, or lies under */
    float scale;    /* how many objects of the heap it stands for */
    uint32_t weight
        : WEIGHT_BITS; /* of the node and all under it; it is exact only if it is not shown */
    uint32_t shown : 1, has_block : 1, has_named_child : 1;
};

struct groups {
    const struct paths *paths; /* borrowed */
    ARRAY(struct group) all;
    ARRAY(struct share) shares;
    ARRAY(struct membership) nodes;
    ARRAY(struct label) labels;
    struct interner group_ids, share_ids;
};

void groups_build(struct groups *groups, const struct paths *paths, const struct starts *starts);
void groups_release(struct groups *groups);

/* Of a node that is shown, and is not a block under another node. */
static inline const struct label *groups_label(const struct groups *groups, uint32_t node) {
    return &groups->labels.at[groups->nodes.at[node].label - 1];
}

/* The member of the parent group that this member lies under, or NO_ID. */
uint32_t groups_member_above(const struct groups *groups, uint32_t member);
