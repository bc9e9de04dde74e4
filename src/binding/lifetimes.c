/* The lifetimes of a trace's blocks, as columns of bytes. */
#include "binding/binding.h"

#include "binding/python_reader.h"
#include "format/lifetimes.h"

/* Each function that returns an object gives NULL at once if an exception is set. */

static PyObject *column(const struct lifetime_table *table, size_t offset, size_t width) {
    size_t count = 0;
    for (size_t i = 0; i < table->rows.count; i++)
        count += table->rows.at[i].site != NO_ID;
    PyObject *bytes =
        PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(count * width));
    for (size_t i = 0, kept = 0; bytes && i < table->rows.count; i++)
        if (table->rows.at[i].site != NO_ID)
            memcpy(PyBytes_AS_STRING(bytes) + kept++ * width,
                   (const char *)&table->rows.at[i] + offset, width);
    return bytes;
}

#define COLUMN(name) column(table, offsetof(struct lifetime, name), sizeof table->rows.at->name)

/* Each table is released once it is copied, so that they are never all in memory twice. */
static PyObject *take_tables(struct lifetimes *list) {
    PyObject *tables = PyErr_Occurred() ? NULL : PyList_New(0);
    for (unsigned number = 0; tables && number < SPACE_COUNT; number++) {
        struct lifetime_table *table = &list->tables[number];
        if (table->rows.count &&
            !append_new(tables,
                        Py_BuildValue("I{sNsNsNsNsNsNsNsN}", number, "address", COLUMN(address),
                                      "size", COLUMN(size), "requested", COLUMN(requested),
                                      "stream", COLUMN(stream), "site", COLUMN(site), "shape",
                                      COLUMN(shape), "born", COLUMN(born), "freed", COLUMN(freed))))
            Py_CLEAR(tables);
        ARRAY_RELEASE(table->rows);
    }
    return tables;
}

static PyObject *shapes_as_list(const struct interner *shapes) {
    PyObject *list = PyErr_Occurred() ? NULL : PyList_New(0);
    for (uint32_t id = 0; list && id < interner_count(shapes); id++) {
        size_t length;
        const char *bytes = interner_get(shapes, id, &length);
        if (!append_new(list, PyBytes_FromStringAndSize(bytes, (Py_ssize_t)length)))
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *list_as_tuple(struct lifetimes *list, enum listed listed) {
    if (listed == LISTED_NO_MEMORY)
        return PyErr_NoMemory();
    if (listed == LISTED_TOO_MANY)
        Py_RETURN_NONE;
    return Py_BuildValue("NKiy#NN", PyBool_FromLong(listed == LISTED_ALL), U64(list->checksum),
                         list->moments, list->marks.count ? (const char *)list->marks.at : "",
                         (Py_ssize_t)ARRAY_BYTES(list->marks), shapes_as_list(&list->shapes),
                         take_tables(list));
}

static bool check_request(const struct lifetimes_request *request) {
    bool is_sound = request->most_rows < 1 << 30;
    for (size_t site = 0; site < request->site_count; site++)
        is_sound &= request->table_of_site[site] < SPACE_COUNT;
    if (!is_sound)
        PyErr_SetString(PyExc_ValueError, "too many tables or rows");
    return is_sound;
}

static PyObject *list_lifetimes(PyObject *module, PyObject *args) {
    struct python_reader reader;
    unsigned long long length, first_listed_offset, checksum, most_rows;
    PyObject *tables;
    if (!PyArg_ParseTuple(args, "OKKKSK", &reader.read, &length, &first_listed_offset, &checksum,
                          &tables, &most_rows))
        return NULL;
    struct lifetimes_request request = {
        .length = length,
        .first_listed_offset = first_listed_offset,
        .checksum = checksum,
        .table_of_site = (const uint16_t *)PyBytes_AS_STRING(tables),
        .site_count = (size_t)PyBytes_GET_SIZE(tables) / sizeof(uint16_t),
        .most_rows = most_rows};
    if (!check_request(&request))
        return NULL;
    struct lifetimes *list = calloc(1, sizeof *list);
    if (!list)
        return PyErr_NoMemory();
    request.reader = python_reader_begin(&reader);
    enum listed listed = lifetimes_read(list, &request);
    python_reader_end(&reader);
    PyObject *tuple = PyErr_Occurred() ? NULL : list_as_tuple(list, listed);
    lifetimes_release(list);
    free(list);
    return tuple;
}

PyMethodDef lifetime_methods[] = {
    {"list_lifetimes", list_lifetimes, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
