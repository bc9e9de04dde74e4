#include "stack/origin.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>

struct rule {
    char *prefix; /* owned */
    size_t length;
    enum origin origin;
};

static ARRAY(struct rule) rules;

bool origin_add_rule(const char *prefix, enum origin origin) {
    if (!ARRAY_RESERVE(rules, rules.count + 1))
        return false;
    char *copy = strdup(prefix);
    if (copy)
        rules.at[rules.count++] = (struct rule){copy, strlen(copy), origin};
    return copy != NULL;
}

void origin_clear_rules(void) {
    while (rules.count > 0)
        free(rules.at[--rules.count].prefix);
}

enum origin origin_of(const char *path) {
    for (size_t i = 0; i < rules.count; i++)
        if (strncmp(path, rules.at[i].prefix, rules.at[i].length) == 0)
            return rules.at[i].origin;
    return ORIGIN_USER;
}
