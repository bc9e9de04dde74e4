/* A mapped file that is cut short, goes stale or finds no room answers a store with SIGBUS.
 * This keeps that from ending the process, and passes on any SIGBUS that has another cause. */
#pragma once

#include <stdbool.h>

/* Runs in the signal handler, on the faulting thread. Returns whether the store may be repeated.
 * The address is NULL if a handler installed later, such as faulthandler's, has raised it anew. */
typedef bool bus_error_rescue(const void *address);

/* The caller serialises calls. The handler stays for good, as later ones may chain to it. */
void bus_errors_catch(bus_error_rescue *rescue);
