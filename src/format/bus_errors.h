/* A mapped file that is cut short, goes stale or finds no room answers a store with SIGBUS.
 *
 * This keeps that from ending the process. Our handler stays the kernel's, and acts for the one
 * that the program has asked for whenever the signal has another cause. hooks/signal_hooks.c
 * brings the program's requests here. The caller serialises calls, except to the last two.
 */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Runs in the signal handler, on the faulting thread. Returns whether the store may be repeated. */
typedef bool bus_error_rescue(const void *address);
typedef int sigaction_function(int number, const struct sigaction *action, struct sigaction *old);

/* Call it once, with the C library's own function. False if there is no memory. */
bool bus_errors_init(sigaction_function *real_sigaction);

/* Installs the handler for good. False if faults cannot be caught, so that nothing may be mapped.
 */
bool bus_errors_catch(bus_error_rescue *rescue);

/* False if the handler has been replaced by a way that no hook sees, such as a raw system call. */
bool bus_errors_are_caught(void);

/* A fault on a thread that blocks SIGBUS ends the process. So any thread but this one must call
 * bus_errors_unblock before it stores, and bus_errors_reblock afterwards if that returned true. */
extern _Atomic pthread_t bus_errors_ready_thread;
bool bus_errors_unblock(void);
void bus_errors_reblock(void);

/* Stands in for sigaction(SIGBUS, ...). These two are safe on any thread and in signal handlers. */
int bus_errors_sigaction(const struct sigaction *action, struct sigaction *old);
void bus_errors_thread_may_block(void);
