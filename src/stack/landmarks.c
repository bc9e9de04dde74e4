#include "stack/stacks.h"

#include "stack/landmarks.h"

enum { MOST_LANDMARKS = 32, LONGEST_TEXT = 64 };

static const struct role {
    const char *name;
    uint32_t traits;
} roles[] = {
    {"module entry", TRAIT_MODULE_CALL | TRAIT_IN_MODULE},
    {"module move", TRAIT_MODULE_MOVE},
    {"graph call", TRAIT_GRAPH_CALL},
    {"parallel call", TRAIT_PARALLEL_CALL},
    {"parallel worker", TRAIT_IN_PARALLEL_WORKER},
    {"lazy set-up", TRAIT_IN_LAZY_SETUP},
};

static struct landmark {
    char file[LONGEST_TEXT], function[LONGEST_TEXT];
    uint32_t traits;
} landmarks[MOST_LANDMARKS];
static size_t count;

void landmarks_clear(void) {
    count = 0;
}

static bool copy_text(char *copy, const char *text) {
    return snprintf(copy, LONGEST_TEXT, "%s", text) < LONGEST_TEXT;
}

bool landmarks_add(const char *role, const char *file, const char *function) {
    size_t index = 0;
    while (index < Py_ARRAY_LENGTH(roles) && strcmp(role, roles[index].name) != 0)
        index++;
    if (index == Py_ARRAY_LENGTH(roles) || count == MOST_LANDMARKS ||
        !copy_text(landmarks[count].file, file) || !copy_text(landmarks[count].function, function))
        return false;
    landmarks[count++].traits = roles[index].traits;
    return true;
}

uint32_t landmarks_traits(const char *file, const char *function) {
    uint32_t traits = 0;
    for (size_t i = 0; i < count; i++)
        if (strcmp(function, landmarks[i].function) == 0 && strstr(file, landmarks[i].file))
            traits |= landmarks[i].traits;
    return traits;
}
