/* What a source file is to the user, judged by its path. */
#pragma once

#include <stdbool.h>

enum origin {
    ORIGIN_USER,
    ORIGIN_LIBRARY,
    ORIGIN_INTERNAL, /* a library whose loops are never the program's steps */
};

/* The first rule that matches wins, and a path that matches none is the user's. Rules are added
 * with the GIL while nothing records, and may then be read from any thread. */
bool origin_add_rule(const char *prefix, enum origin origin);
void origin_clear_rules(void);
enum origin origin_of(const char *path);
