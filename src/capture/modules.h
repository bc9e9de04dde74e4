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
};

/* 0 once a program has made too many, as one that builds modules at every step does. */
uint32_t modules_number(struct modules *modules, struct module_identity identity);

/* True the first time that an outermost module is seen, for the first few of them. */
bool modules_is_new_model(struct modules *modules, const void *model);

void modules_release(struct modules *modules);
