/* Brings every request about SIGBUS to format/bus_errors.c, from Python, ctypes or any library. */
#pragma once

#include <stdbool.h>

/* For good. Returns whether they are in place. It needs the GIL, and takes the loader's lock. */
bool signal_hooks_install(void);
