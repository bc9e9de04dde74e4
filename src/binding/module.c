#include "binding/binding.h"

#include "recorder/threads.h"

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "tensorblame._core",
    .m_doc = "Capture, stacks, the trace and the heap walk.",
    .m_size = -1,
};

PyMODINIT_FUNC PyInit__core(void) {
    if (!threads_install())
        return PyErr_NoMemory();
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddFunctions(module, recording_methods) < 0 ||
                   PyModule_AddFunctions(module, request_methods) < 0 ||
                   PyModule_AddFunctions(module, query_methods) < 0 ||
                   PyModule_AddFunctions(module, driver_methods) < 0 ||
                   PyModule_AddFunctions(module, exiting_methods) < 0 ||
                   PyModule_AddFunctions(module, decoding_methods) < 0 ||
                   PyModule_AddFunctions(module, lifetime_methods) < 0 ||
                   PyModule_AddFunctions(module, shape_methods) < 0 ||
                   PyModule_AddFunctions(module, host_sampling_methods) < 0 ||
                   PyModule_AddFunctions(module, replaying_methods) < 0 ||
                   PyModule_AddFunctions(module, metering_methods) < 0 ||
                   PyModule_AddFunctions(module, enum_methods) < 0 ||
                   PyModule_AddFunctions(module, census_methods) < 0 ||
                   PyModule_AddFunctions(module, scanning_methods) < 0))
        Py_CLEAR(module);
    return module;
}
