#include "steps/loops.h"

/* How many outer levels are not inside a forward pass, a constructor or PyTorch itself. */
static size_t open_depth(const struct move *move) {
    size_t depth = move->depth;
    while (depth > 0 && move->levels[depth - 1].traits & TRAIT_INTERNAL)
        depth--;
    return depth;
}

bool loops_find_lap(struct call_memory *memory, const struct move *move, uint64_t operation,
                    struct lap *lap) {
    if (move->depth == 0)
        return false;
    const struct level *innermost = &move->levels[move->depth - 1];
    if (move->fork < move->depth && !(move->levels[move->fork].traits & TRAIT_INTERNAL)) {
        const struct level *entered = &move->levels[move->fork];
        *memory = (struct call_memory){move->stack, innermost->offset, move->module, operation};
        *lap = (struct lap){.level = move->fork, .from = move->left_offset};
        return entered->code == move->left_code && entered->offset < move->left_offset;
    }

    /* A loop whose body is one call, such as `model(batch)`, never moves. It shows when the first
     * allocation of that call comes again. Helpers such as `model.to()` repeat themselves too, so
     * only plain operations and forward passes count. */
    if (memory->first_stack != move->stack || memory->first_offset != innermost->offset ||
        memory->first_module != move->module || memory->operation == operation)
        return false;
    memory->operation = operation;
    size_t depth = open_depth(move);
    if (depth == 0 || (depth < move->depth && !move->module) || move->traits & TRAIT_IN_LAZY_SETUP)
        return false;
    *lap = (struct lap){depth - 1, move->levels[depth - 1].offset, true};
    return true;
}
