/* What a reference is called in the program: an attribute, a key, an index, a variable. */
#pragma once

#include "heap/paths.h"

enum label_kind {
    LABEL_HIDDEN, /* a reference with no name that Python could spell */
    LABEL_ATTRIBUTE,
    LABEL_INDEX,
    LABEL_KEY,        /* the value under a string key */
    LABEL_KEY_ITSELF, /* the key, and not its value */
    LABEL_NAMESPACE,  /* the dict of an object's attributes */
    LABEL_CELL,       /* the content of a closure's cell */
    LABEL_GLOBALS,
    LABEL_FRAME,
    LABEL_NATIVE,
    LABEL_CYCLE,
};

/* At most one of `name`, `text` and `index` is in use. `name` is a borrowed str. */
struct label {
    PyObject *name;
    const char *text;
    Py_ssize_t index; /* negative if it has none or none is known */
    uint8_t kind;
    bool one_of_many; /* its siblings differ from it only in their keys or indexes */
};

typedef void (*label_visitor)(uint32_t target, struct label label, void *context);

/* Visits the node's named references, some more than once, with the better name first.
 * `parent` is the node by which it was reached, or NO_ID. */
void labels_visit(const struct graph *graph, uint32_t parent, uint32_t node, label_visitor visit,
                  void *context);

/* For a reference of that node to which labels_visit gave no name. */
struct label label_by_default(const struct graph *graph, uint32_t node, uint32_t target);

struct label label_of_start(const struct graph *graph, uint32_t node, enum anchor anchor);

enum { LABEL_TEXT_SIZE = 200 };

/* Folding turns what varies between siblings into `*`. Returns the length. */
size_t label_text(const struct label *label, bool fold, char text[LABEL_TEXT_SIZE]);
