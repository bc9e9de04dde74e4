#include "binding/python_reader.h"

static size_t read_from_python(void *context, uint8_t *bytes, size_t size) {
    struct python_reader *reader = context;
    PyEval_RestoreThread(reader->thread);
    PyObject *piece = PyObject_CallFunction(reader->read, "n", (Py_ssize_t)size);
    char *content;
    Py_ssize_t length = 0;
    if (piece && PyBytes_AsStringAndSize(piece, &content, &length) == 0)
        memcpy(bytes, content, Py_MIN((size_t)length, size));
    Py_XDECREF(piece);
    reader->thread = PyEval_SaveThread();
    return Py_MIN((size_t)length, size);
}

struct slot_reader python_reader_begin(struct python_reader *reader) {
    reader->thread = PyEval_SaveThread();
    return (struct slot_reader){read_from_python, reader};
}

void python_reader_end(struct python_reader *reader) {
    PyEval_RestoreThread(reader->thread);
}
