#include "pause/pause.h"

#include "pause/operations.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

/* Held threads go on after this long, in case one of them holds something that the scan needs. */
enum { LONGEST_HOLD_SECONDS = 10, BACKWARD_WAIT_SECONDS = 2 };

/* Never wait for the GIL while holding this. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

/* Changed under the lock. */
static atomic_bool paused, enabled;
static bool reads_tensors; /* meanwhile no thread goes on */
static bool was_overrun;   /* a thread has gone on during this pause */
static unsigned backward_passes;
static unsigned (*probe_thread)(void);
static struct job {
    PyObject *callback; /* a reference that the job owns; NULL for `usual_callback` */
    unsigned argument;
    unsigned long asker; /* the id of the thread that began the pause */
} job;

static _Atomic pthread_t scanning_thread; /* or 0; first use of a thread-local may allocate */
static atomic_bool refused;
static atomic_uint threads_with_reasons; /* spares all other times a look at `this_thread` */
static bool (*_Atomic step_filter)(void);
static PyObject *usual_callback; /* owned; guarded by the GIL */
static PyObject *first_callback; /* likewise */

static struct {
    int *count; /* the collector's own, while a scan has it set aside; else NULL */
    int before;
} young_objects; /* guarded by the GIL */

static _Thread_local struct {
    bool scanning;
    unsigned reasons, backward_passes;
} this_thread;

static struct timespec in_seconds(int seconds) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += seconds;
    return deadline;
}

/* Python ends other threads as it shuts down, and so may have ended the scan's in mid-pause. */
static bool is_paused(void) {
    return paused && Py_IsInitialized();
}

/* Needs the lock. */
static void wait_for_pause_to_end(void) {
    if (was_overrun) /* or each further operation would wait as long again */
        return;
    struct timespec deadline = in_seconds(LONGEST_HOLD_SECONDS);
    while (is_paused() && pthread_cond_timedwait(&changed, &lock, &deadline) == 0)
        ;
    while (is_paused() && reads_tensors)
        pthread_cond_wait(&changed, &lock);
    was_overrun |= paused;
}

bool pause_read_tensors(bool begins) {
    pthread_mutex_lock(&lock);
    bool reads = reads_tensors = begins && !was_overrun;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return reads;
}

bool pause_is_in_operation(unsigned long thread) {
    return thread != job.asker && thread != PyThread_get_thread_ident() && operations_has(thread);
}

bool pause_is_this_thread(void) {
    return pthread_equal(scanning_thread, pthread_self());
}

static void restore_young_count(void) {
    if (young_objects.count)
        *young_objects.count = young_objects.before;
    young_objects.count = NULL;
}

/* A collection would free the cycles that the scan is there to find. Nor may the scan's own
 * objects bring the program's next collection forward. The collector's switch is left alone, as
 * threads that run meanwhile may read or set it. */
static void call_unseen_by_gc(PyObject *callback) {
    int *count = cpython_young_count();
    if (count) {
        young_objects.before = *count;
        young_objects.count = count;
        *count = INT_MIN;
    }
    PyObject *result = PyObject_CallFunction(callback, "I", job.argument);
    if (!result)
        PyErr_WriteUnraisable(callback);
    Py_XDECREF(result);
    restore_young_count();
}

static void *run_job(void *unused) {
    if (!Py_IsInitialized())
        return unused;
    scanning_thread = pthread_self();
    this_thread.scanning = true;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *callback = job.callback ? job.callback : Py_XNewRef(usual_callback);
    if (callback)
        call_unseen_by_gc(callback);
    Py_XDECREF(callback);
    PyGILState_Release(gil);
    scanning_thread = 0;
    pthread_mutex_lock(&lock);
    paused = reads_tensors = false;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return unused;
}

/* Needs the lock. The new thread blocks signals, which are the program's to handle. */
static bool begin_pause(struct job next) {
    if (paused || backward_passes > 0 || !Py_IsInitialized())
        return false;
    job = next;
    job.asker = PyThread_get_thread_ident();
    was_overrun = false;
    paused = true;
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV); /* or a crash would bypass faulthandler and its like */
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool started = pthread_create(&thread, NULL, run_job, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started)
        pthread_detach(thread);
    paused = started;
    return started;
}

__attribute__((noinline)) void pause_request(enum pause_reason reason) {
    if (reason == PAUSE_REFUSAL) {
        refused = true;
        return;
    }
    threads_with_reasons += this_thread.reasons == 0;
    this_thread.reasons |= reason;
}

static unsigned take_reasons(void) {
    unsigned reasons = this_thread.reasons;
    threads_with_reasons -= reasons != 0;
    this_thread.reasons = 0;
    return reasons;
}

/* Needs the lock. Other requests that cannot be met now will be made again. */
static void begin_requested_pause(void) {
    unsigned reasons = take_reasons() | (refused ? PAUSE_REFUSAL : 0);
    if (!enabled || (reasons && begin_pause((struct job){.argument = reasons | probe_thread()})))
        if (reasons & PAUSE_REFUSAL)
            refused = false;
}

void pause_set_step_filter(bool (*is_answered)(void)) {
    step_filter = is_answered;
}

/* `python` is the calling thread's, which has let go of the GIL. */
static void filter_step(PyThreadState *python) {
    bool (*is_answered)(void) = step_filter;
    if (!is_answered || this_thread.reasons != PAUSE_STEP || paused)
        return;
    PyEval_RestoreThread(python);
    if (is_answered())
        take_reasons();
    PyEval_SaveThread();
}

static __attribute__((noinline)) void pause_if_called_for(PyThreadState *python) {
    if (!(this_thread.reasons || refused || paused) || this_thread.scanning)
        return;
    int saved_errno = errno;
    filter_step(python);
    pthread_mutex_lock(&lock);
    wait_for_pause_to_end();
    bool was_paused = paused;
    begin_requested_pause();
    if (!was_paused)
        wait_for_pause_to_end();
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

static void pause_point(PyThreadState *python) {
    if (__builtin_expect(threads_with_reasons | refused | paused, 0))
        pause_if_called_for(python);
}

static __attribute__((noinline)) void hold_operation(struct operation *operation) {
    if (this_thread.scanning)
        return;
    int saved_errno = errno;
    pthread_mutex_lock(&lock);
    operation->is_held = true;
    wait_for_pause_to_end();
    operation->is_held = false;
    pthread_mutex_unlock(&lock);
    errno = saved_errno;
}

void pause_before_next_operation(PyObject *callback) {
    Py_XSETREF(first_callback, Py_XNewRef(callback));
}

static __attribute__((cold, noinline)) void call_first(void) {
    PyObject *callback = first_callback;
    first_callback = NULL;
    if (pause_and_call(callback, 0))
        Py_DECREF(callback);
    else
        Py_XSETREF(first_callback, callback);
}

__attribute__((flatten, hot)) PyThreadState *pause_operation_begins(void) {
    if (__builtin_expect(first_callback != NULL, 0))
        call_first();
    struct operation *operation = operations_begin(PyThreadState_Get());
    PyThreadState *thread = PyEval_SaveThread();
    if (operation && paused)
        hold_operation(operation);
    return thread;
}

void pause_operation_ends(PyThreadState *thread) {
    if (operations_end(thread))
        pause_point(thread);
    PyEval_RestoreThread(thread);
}

void pause_if_requested(void) {
    if (!this_thread.reasons && !refused)
        return;
    PyThreadState *thread = PyEval_SaveThread();
    pause_point(thread);
    PyEval_RestoreThread(thread);
}

/* For the waits that must not time out. Needs the lock, and the GIL released. */
static void wait_until_no_pause(void) {
    while (is_paused() && !this_thread.scanning)
        pthread_cond_wait(&changed, &lock);
}

bool pause_and_call(PyObject *callback, unsigned argument) {
    Py_INCREF(callback);
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&lock);
    struct timespec deadline = in_seconds(BACKWARD_WAIT_SECONDS);
    while (backward_passes > 0 && this_thread.backward_passes == 0 &&
           pthread_cond_timedwait(&changed, &lock, &deadline) == 0)
        ;
    wait_until_no_pause();
    bool begun = begin_pause((struct job){.callback = callback, .argument = argument});
    wait_until_no_pause();
    pthread_mutex_unlock(&lock);
    PyEval_RestoreThread(thread);
    if (!begun)
        Py_DECREF(callback);
    return begun;
}

static void reset_in_child(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    paused = enabled = reads_tensors = false;
    scanning_thread = 0;
    backward_passes = this_thread.backward_passes;
    restore_young_count();
    operations_forget();
}

static __attribute__((constructor)) void watch_forks(void) {
    pthread_atfork(NULL, NULL, reset_in_child);
}

void pause_set_callback(PyObject *callback, unsigned (*probe)(void)) {
    Py_XSETREF(usual_callback, Py_XNewRef(callback));
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&lock);
    probe_thread = probe;
    enabled = callback != NULL;
    refused = false;
    wait_until_no_pause();
    pthread_mutex_unlock(&lock);
    PyEval_RestoreThread(thread);
}

void pause_backward_begins(void) {
    this_thread.backward_passes++;
    pthread_mutex_lock(&lock);
    backward_passes++; /* first, so that no other pause follows this one */
    pthread_mutex_unlock(&lock);
    if (!paused)
        return;
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&lock);
    wait_until_no_pause();
    pthread_mutex_unlock(&lock);
    PyEval_RestoreThread(thread);
}

void pause_backward_ends(void) {
    this_thread.backward_passes--;
    pthread_mutex_lock(&lock);
    if (--backward_passes == 0)
        pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}
