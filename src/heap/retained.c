#include "heap/retained.h"

void retention_prepare(struct retention *retention, struct groups *groups,
                       const struct starts *starts) {
    struct graph *graph = groups->paths->graph;
    retention->groups = groups;
    retention->starts = starts;
    id_array found = {0};
    if (graph_check(graph, ARRAY_RESERVE(retention->leads_to_block, graph->nodes.count) &&
                               ARRAY_RESERVE(retention->blocks, graph->blocks.used) &&
                               ARRAY_RESERVE(found, graph->nodes.count)))
        for (uint32_t node = 0; node < graph->nodes.count; node++)
            if (graph->nodes.at[node].kind == NODE_BLOCK && paths_reach(groups->paths, node)) {
                retention->blocks.at[retention->blocks.count++] = found.at[found.count++] = node;
                retention->leads_to_block.at[node] = true;
            }
    for (size_t i = 0; i < found.count; i++)
        for (struct span from = graph_sources(graph, found.at[i]); from.next < from.end;
             from.next++)
            if (!retention->leads_to_block.at[*from.next]) {
                retention->leads_to_block.at[*from.next] = true;
                found.at[found.count++] = *from.next;
            }
    retention->relevant_nodes = found.count;
    ARRAY_RELEASE(found);
}

static bool in_group(const struct groups *groups, uint32_t node, uint32_t group) {
    return groups->nodes.at[node].shown && groups->nodes.at[node].group == group;
}

/* PyTorch keeps the Python wrapper of a storage or node as long as the thing itself. One that
 * nothing refers to, and whose blocks all have another holder, holds nothing. */
static bool is_mere_wrapper(const struct retention *retention, uint32_t start) {
    const struct groups *groups = retention->groups;
    enum node_kind kind = groups->paths->graph->nodes.at[start].kind;
    return retention->starts->anchors.at[start] == ANCHOR_NATIVE &&
           (kind == NODE_TENSOR || kind == NODE_AUTOGRAD) && !groups->nodes.at[start].has_block;
}

static bool survives_cut(uint32_t from, uint32_t to, const void *context) {
    const struct retention *retention = context;
    const struct groups *groups = retention->groups;
    if (!retention->leads_to_block.at[to])
        return false;
    if (from == NO_ID && is_mere_wrapper(retention, to))
        return false;
    for (size_t i = 0; i < retention->cut_node_count; i++)
        if (to == retention->cut_nodes[i])
            return false;
    if (!in_group(groups, to, retention->cut_group) || groups->nodes.at[to].entry != to)
        return true;
    return from != paths_parent(groups->paths, to);
}

static bool lies_under(const struct groups *groups, uint32_t node, uint32_t ancestor) {
    uint32_t group = groups->nodes.at[node].group;
    while (group != NO_ID && group > ancestor)
        group = groups->all.at[group].parent;
    return group == ancestor;
}

static struct outcome search(struct retention *retention) {
    struct graph *graph = retention->groups->paths->graph;
    struct outcome outcome = {.kept_block = NO_ID};
    paths_find_some(&retention->paths, graph, retention->starts, survives_cut, retention);
    uint64_t largest = 0;
    for (size_t i = 0; i < retention->blocks.count && !graph->out_of_memory; i++) {
        uint32_t block = retention->blocks.at[i];
        uint64_t bytes = graph->nodes.at[block].bytes;
        if (!paths_reach(&retention->paths, block)) {
            outcome.freed_bytes += bytes;
        } else if (lies_under(retention->groups, block, retention->cut_group)) {
            outcome.kept_bytes += bytes;
            if (bytes > largest) {
                largest = bytes;
                outcome.kept_block = block;
            }
        }
    }
    return outcome;
}

struct outcome retention_without_group(struct retention *retention, uint32_t group) {
    retention->cut_group = group;
    retention->cut_node_count = 0;
    return search(retention);
}

/* The other holder is the last node on the way that is not itself under the group. */
struct outcome retention_without_other(struct retention *retention, uint32_t kept_block) {
    uint32_t holder = kept_block;
    while (lies_under(retention->groups, holder, retention->cut_group) &&
           paths_parent(&retention->paths, holder) != NO_ID)
        holder = paths_parent(&retention->paths, holder);
    retention->cut_nodes[retention->cut_node_count++] = holder;
    return search(retention);
}

void retention_release(struct retention *retention) {
    paths_release(&retention->paths);
    ARRAY_RELEASE(retention->blocks);
    ARRAY_RELEASE(retention->leads_to_block);
}
