/* Numbers the nn.Modules under which events happen. The Python side later gives them names.
 * The caller serialises all access. A zeroed struct is ready for use. */
#pragma once

#include "base/map.h"

/* Addresses that are only compared: the module may be long gone. */
struct module_identity {
    const void *module, *type;
};

struct modules {
    struct map numbers, models;
    ARRAY(struct module_identity) all; /* number 1 comes first */
    uint64_t last_settled;             /* a key of `models` that needs no look */
};

/* 0 once a program has made too many, as one that builds modules at every step does. */
uint32_t modules_number(struct modules *modules, struct module_identity identity);

/* True once for each of the first few models: when it first runs, or for one that is being moved,
 * once a tensor of it has arrived. `operation` numbers the thread's PyTorch calls. */
bool modules_is_worth_a_look(struct modules *modules, const void *model, bool moving,
                             uint64_t operation);

void modules_release(struct modules *modules);
