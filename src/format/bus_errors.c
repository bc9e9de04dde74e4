#include "format/bus_errors.h"

#include <errno.h>
#include <unistd.h>

/* Set before the handler is installed. */
static sigaction_function *system_sigaction;
static bus_error_rescue *try_rescue;
static _Atomic pid_t owner; /* a child has no mapping, and after vfork must not change our memory */

/* What the program has asked for. Each request gets the next place, as a handler may be reading. */
enum { PLACES = 8 };
static struct sigaction requests[PLACES];
static atomic_uint request_count, current_request;

_Atomic pthread_t bus_errors_ready_thread;
static pthread_key_t is_ready; /* set in each thread that is known not to block the signal */

static _Atomic pthread_t unblocked_thread; /* by us, for one event */
static volatile sig_atomic_t missed_by_thread, missed_by_process;

static void pass_on(int number, siginfo_t *info, void *context) {
    struct sigaction wanted = requests[current_request], usual = {.sa_handler = SIG_DFL};
    bool was_sent = info->si_code <= 0; /* a fault comes again by itself */
    if (was_sent && unblocked_thread == pthread_self()) {
        *(info->si_code == SI_TKILL ? &missed_by_thread : &missed_by_process) = true;
    } else if (wanted.sa_handler == SIG_DFL || (wanted.sa_handler == SIG_IGN && !was_sent)) {
        system_sigaction(number, &usual, NULL);
        if (was_sent)
            (void)raise(number);
    } else if (wanted.sa_handler != SIG_IGN) {
        if (wanted.sa_flags & SA_RESETHAND)
            bus_errors_sigaction(&usual, NULL);
        if (wanted.sa_flags & SA_SIGINFO)
            wanted.sa_sigaction(number, info, context);
        else
            wanted.sa_handler(number);
    }
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    int saved_errno = errno;
    bool rescued = info->si_code > 0 && try_rescue(info->si_addr);
    errno = saved_errno;
    if (!rescued)
        pass_on(number, info, context);
}

static int act_for(const struct sigaction *wanted, struct sigaction *old) {
    unsigned place = ++request_count % PLACES;
    requests[place] = *wanted;
    current_request = place;
    struct sigaction ours = {.sa_sigaction = on_bus_error, .sa_mask = wanted->sa_mask};
    ours.sa_flags = SA_SIGINFO | (wanted->sa_flags & (SA_ONSTACK | SA_RESTART | SA_NODEFER));
    if (wanted->sa_handler == SIG_IGN)
        ours.sa_flags |= SA_RESTART;
    return system_sigaction(SIGBUS, &ours, old);
}

int bus_errors_sigaction(const struct sigaction *action, struct sigaction *old) {
    struct sigaction before = requests[current_request], found;
    int result = action && owner == getpid() ? act_for(action, &found)
                                             : system_sigaction(SIGBUS, action, &found);
    if (result == 0 && old)
        *old = found.sa_sigaction == on_bus_error ? before : found;
    return result;
}

/* The next thread may get the id of one that has ended. */
static void forget_ready_thread(void *unused) {
    bus_errors_ready_thread = 0;
}

bool bus_errors_init(sigaction_function *real_sigaction) {
    system_sigaction = real_sigaction;
    return pthread_key_create(&is_ready, forget_ready_thread) == 0;
}

bool bus_errors_are_caught(void) {
    struct sigaction found;
    return system_sigaction(SIGBUS, NULL, &found) == 0 && found.sa_sigaction == on_bus_error;
}

bool bus_errors_catch(bus_error_rescue *rescue) {
    /* One that has replaced ours unseen may chain to it, and to act for that would be a circle. */
    if (owner == getpid())
        return bus_errors_are_caught();
    struct sigaction wanted;
    if (bus_errors_sigaction(NULL, &wanted) != 0)
        return false;
    try_rescue = rescue;
    owner = getpid();
    return act_for(&wanted, NULL) == 0;
}

void bus_errors_thread_may_block(void) {
    pthread_setspecific(is_ready, NULL);
    bus_errors_ready_thread = 0;
}

/* Returns whether it was blocked before. */
static bool change_mask(int how) {
    sigset_t only, before;
    sigemptyset(&only);
    sigaddset(&only, SIGBUS);
    return pthread_sigmask(how, &only, &before) == 0 && sigismember(&before, SIGBUS);
}

static void send_missed_signals(void) {
    unblocked_thread = 0;
    bool to_thread = missed_by_thread, to_process = missed_by_process;
    missed_by_thread = missed_by_process = false;
    if (to_thread)
        (void)raise(SIGBUS);
    if (to_process)
        kill(getpid(), SIGBUS);
}

bool bus_errors_unblock(void) {
    if (!pthread_getspecific(is_ready)) {
        unblocked_thread = pthread_self();
        if (change_mask(SIG_UNBLOCK))
            return true;
        send_missed_signals();
        if (pthread_setspecific(is_ready, &is_ready) != 0)
            return false;
    }
    atomic_store_explicit(&bus_errors_ready_thread, pthread_self(), memory_order_relaxed);
    return false;
}

void bus_errors_reblock(void) {
    change_mask(SIG_BLOCK);
    send_missed_signals();
}
