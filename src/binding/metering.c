/* What the callbacks of training frameworks ask at each step. */
#include "binding/binding.h"

#include "recorder/recorder.h"

#include <sys/param.h>

enum { MOST_CATEGORIES = 32 };

/* As analysis/category_rules.py packs it. */
struct rule {
    uint64_t category, limit, takes_freed;
};

static PyObject *take_peak(PyObject *module, PyObject *unused) {
    /* Guarded by the GIL, and kept so that no step pays for new pages. Making bytes runs no code.
     */
    static metered_sites sites;
    sites.count = 0;
    if (!recorder_take_peak(&sites))
        Py_RETURN_NONE;
    uint64_t total = 0;
    for (size_t i = 0; i < sites.count; i++)
        total += sites.at[i].bytes;
    PyObject *packed =
        PyBytes_FromStringAndSize((const char *)sites.at, (Py_ssize_t)ARRAY_BYTES(sites));
    return Py_BuildValue("KN", U64(total), packed);
}

static PyObject *stop_metering(PyObject *module, PyObject *unused) {
    recorder_stop_metering();
    Py_RETURN_NONE;
}

static PyObject *add_own_memory(PyObject *module, PyObject *amount) {
    int64_t host_bytes = PyLong_AsLongLong(amount);
    if (PyErr_Occurred())
        return NULL;
    recorder_add_own_memory(host_bytes);
    Py_RETURN_NONE;
}

/* Returns the bytes that no rule took. */
static uint64_t apply_rules(struct metered_site site, const char *rules, size_t size,
                            uint64_t *totals) {
    struct rule rule;
    for (size_t at = 0; at + sizeof rule <= size; at += sizeof rule) {
        memcpy(&rule, rules + at, sizeof rule);
        uint64_t limit = MAX(rule.limit, rule.takes_freed ? site.freed_by_backward : 0);
        uint64_t taken = rule.category < MOST_CATEGORIES ? MIN(site.bytes, limit) : 0;
        totals[rule.category % MOST_CATEGORIES] += taken;
        site.bytes -= taken;
    }
    return site.bytes;
}

static PyObject *sum_by_category(PyObject *module, PyObject *args) {
    const char *sites;
    Py_ssize_t size;
    PyObject *rules;
    if (!PyArg_ParseTuple(args, "y#O!", &sites, &size, &PyList_Type, &rules))
        return NULL;
    uint64_t totals[MOST_CATEGORIES] = {0}, left = 0;
    struct metered_site site;
    for (size_t at = 0; at + sizeof site <= (size_t)size; at += sizeof site) {
        memcpy(&site, sites + at, sizeof site);
        bool is_known = site.site < (uint64_t)PyList_GET_SIZE(rules);
        char *own = NULL;
        Py_ssize_t length = 0;
        if (is_known &&
            PyBytes_AsStringAndSize(PyList_GET_ITEM(rules, (Py_ssize_t)site.site), &own, &length))
            return NULL;
        left += apply_rules(site, own, (size_t)length, totals);
    }
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < MOST_CATEGORIES; i++)
        if (!append_new(list, PyLong_FromUnsignedLongLong(totals[i])))
            Py_CLEAR(list);
    return Py_BuildValue("NK", list, U64(left));
}

static PyObject *ignore_loops(PyObject *module, PyObject *code) {
    recorder_ignore_loops(PyCode_Check(code) ? code : NULL);
    Py_RETURN_NONE;
}

PyMethodDef metering_methods[] = {
    {"take_peak", take_peak, METH_NOARGS, NULL},
    {"stop_metering", stop_metering, METH_NOARGS, NULL},
    {"add_own_memory", add_own_memory, METH_O, NULL},
    {"sum_by_category", sum_by_category, METH_VARARGS, NULL},
    {"ignore_loops", ignore_loops, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
