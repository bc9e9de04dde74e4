#include "stack/cpython.h"

#include "recorder/idle_checks.h"

#include "format/scan_request.h"
#include "recorder/host.h"

/* Each is an eighth of the least growth that earns a scan; see record/scan/unseen.py. */
enum { MOST_BYTES_OFF = 128 * 1024, MOST_BLOCKS_OFF = 2048 };

struct reading {
    struct progress progress;
    struct malloc_usage heap;
    uint64_t python_blocks;
};

static struct {
    struct watch watch;
    struct idle_checks later;
    size_t answered;
    struct reading first;
} checks;

/* False if a figure is unknown. It runs no Python code. */
static bool read_heaps(struct reading *reading) {
    PyObject *counter = PyErr_Occurred() ? NULL : PySys_GetObject("getallocatedblocks");
    if (!counter || !PyCFunction_Check(counter))
        return false;
    PyObject *blocks = PyObject_CallNoArgs(counter);
    reading->python_blocks = blocks ? PyLong_AsUnsignedLongLong(blocks) : 0;
    reading->heap = host_malloc_usage();
    Py_XDECREF(blocks);
    bool has_failed = PyErr_Occurred();
    PyErr_Clear();
    return reading->heap.known && !has_failed;
}

static bool is_near(uint64_t one, uint64_t other, uint64_t most) {
    return (one > other ? one - other : other - one) <= most;
}

void idle_checks_watch(struct watch watch, struct idle_checks later) {
    recorder_watch(watch);
    checks.watch = watch;
    checks.later = later;
    checks.answered = 0;
    checks.first.progress = recorder_progress();
    if (later.count && !read_heaps(&checks.first))
        checks.later.count = 0;
}

bool idle_checks_answer(void) {
    if (checks.answered == checks.later.count || scan_request_is_waiting())
        return false;
    const struct reading *first = &checks.first;
    struct reading now = {.progress = recorder_progress()};
    if (!now.progress.recording || now.progress.ticks < checks.watch.tick ||
        now.progress.step_kind != first->progress.step_kind ||
        now.progress.site_changes != first->progress.site_changes ||
        now.progress.tensor_bytes != first->progress.tensor_bytes ||
        !is_near(now.progress.host_bytes, first->progress.host_bytes, MOST_BYTES_OFF) ||
        !read_heaps(&now) || !is_near(now.heap.in_use, first->heap.in_use, MOST_BYTES_OFF) ||
        !is_near(now.python_blocks, first->python_blocks, MOST_BLOCKS_OFF))
        return false;
    checks.watch.tick = checks.later.ticks[checks.answered++];
    recorder_watch(checks.watch);
    return true;
}
