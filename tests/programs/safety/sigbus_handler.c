/* Installs a handler as it is loaded, as MPI and UCX do. */
#include <signal.h>
#include <unistd.h>

static void leave(int number) {
    _exit(99);
}

__attribute__((constructor)) static void install(void) {
    signal(SIGBUS, leave);
}
