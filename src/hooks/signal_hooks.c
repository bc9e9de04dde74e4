#include "hooks/signal_hooks.h"

#include "format/bus_errors.h"
#include "hooks/got.h"

#include <dlfcn.h>

enum { SIGACTION, SIGNAL, SYSV_SIGNAL, PTHREAD_SIGMASK, SIGPROCMASK, HOOK_COUNT };

static void *originals[HOOK_COUNT]; /* set before any hook can run */

#define ORIGINAL(index, function) ((__typeof__(&(function)))originals[index])

static int on_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    return number == SIGBUS ? bus_errors_sigaction(action, old)
                            : ORIGINAL(SIGACTION, sigaction)(number, action, old);
}

static sighandler_t set_handler(int index, int flags, int number, sighandler_t handler) {
    if (number != SIGBUS || handler == SIG_ERR)
        return ORIGINAL(index, signal)(number, handler);
    struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, old;
    return bus_errors_sigaction(&action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

static sighandler_t on_signal(int number, sighandler_t handler) {
    return set_handler(SIGNAL, SA_RESTART, number, handler);
}

/* What `signal` means to code that is compiled as strict ISO C. */
static sighandler_t on_sysv_signal(int number, sighandler_t handler) {
    return set_handler(SYSV_SIGNAL, (int)(SA_RESETHAND | SA_NODEFER), number, handler);
}

static int set_mask(int index, int how, const sigset_t *set, sigset_t *old) {
    if (set && how != SIG_UNBLOCK && sigismember(set, SIGBUS))
        bus_errors_thread_may_block();
    return ORIGINAL(index, sigprocmask)(how, set, old);
}

static int on_pthread_sigmask(int how, const sigset_t *set, sigset_t *old) {
    return set_mask(PTHREAD_SIGMASK, how, set, old);
}

static int on_sigprocmask(int how, const sigset_t *set, sigset_t *old) {
    return set_mask(SIGPROCMASK, how, set, old);
}

static bool install(void) {
    struct got_patch patches[HOOK_COUNT] = {
        [SIGACTION] = {.symbol = "sigaction", .replacement = on_sigaction},
        [SIGNAL] = {.symbol = "signal", .replacement = on_signal},
        [SYSV_SIGNAL] = {.symbol = "__sysv_signal", .replacement = on_sysv_signal},
        [PTHREAD_SIGMASK] = {.symbol = "pthread_sigmask", .replacement = on_pthread_sigmask},
        [SIGPROCMASK] = {.symbol = "sigprocmask", .replacement = on_sigprocmask},
    };
    for (size_t i = 0; i < HOOK_COUNT; i++)
        originals[i] = dlsym(RTLD_DEFAULT, patches[i].symbol);
    return bus_errors_init(ORIGINAL(SIGACTION, sigaction)) &&
           got_patch_process(patches, originals, HOOK_COUNT);
}

bool signal_hooks_install(void) {
    static bool was_tried, is_installed;
    is_installed = was_tried ? is_installed : install();
    was_tried = true;
    return is_installed;
}
