#include "record/bus_errors.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

/* Set before the handler is installed. */
static bus_error_rescue *try_rescue;
static struct sigaction previous;

static void pass_on(int number, siginfo_t *info, void *context) {
    bool was_sent = info->si_code <= 0; /* a fault comes again by itself */
    if (previous.sa_handler == SIG_IGN && was_sent)
        return;
    if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN ||
        previous.sa_flags & SA_RESETHAND) {
        sigaction(number, &previous, NULL);
        if (was_sent)
            (void)raise(number);
    } else if (previous.sa_flags & SA_SIGINFO) {
        previous.sa_sigaction(number, info, context);
    } else {
        previous.sa_handler(number);
    }
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    int saved_errno = errno;
    bool raised_anew = info->si_code == SI_TKILL && info->si_pid == getpid();
    bool rescued = info->si_code > 0 ? try_rescue(info->si_addr) : raised_anew && try_rescue(NULL);
    errno = saved_errno;
    if (!rescued)
        pass_on(number, info, context);
}

void bus_errors_catch(bus_error_rescue *rescue) {
    struct sigaction current;
    /* Going on top of a handler that chains to this one would make a circle. */
    if (sigaction(SIGBUS, NULL, &current) != 0 || (try_rescue && current.sa_handler != SIG_DFL))
        return;
    try_rescue = rescue;
    previous = current;
    struct sigaction ours = {.sa_sigaction = on_bus_error,
                             .sa_mask = previous.sa_mask,
                             .sa_flags =
                                 SA_SIGINFO | SA_ONSTACK | (previous.sa_flags & SA_RESTART)};
    sigaction(SIGBUS, &ours, NULL);
}
