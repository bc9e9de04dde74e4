/* Keeps a race of PyTorch's own from aborting a program that has finished.
 *
 * Autograd's device thread can ask for the GIL just after backward() has returned. If Python is
 * ending by then, it calls pthread_exit(), and unwinding through a destructor aborts the process.
 * Such a thread sleeps instead, as it does from Python 3.14. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

__attribute__((weak)) int Py_IsInitialized(void);

static const char AUTOGRAD[] = "pt_autograd_";

void pthread_exit(void *result) {
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    while (!strncmp(name, AUTOGRAD, sizeof AUTOGRAD - 1) && !Py_IsInitialized())
        pause();
    void (*next)(void *) = dlsym(RTLD_NEXT, "pthread_exit");
    next(result);
    abort();
}
