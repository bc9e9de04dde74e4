/* A decoded trace as Python lists. */
#include "binding/binding.h"

#include "binding/python_reader.h"
#include "format/decoder.h"
#include "recorder/recorder.h"

typedef PyObject *(*item_maker)(const struct state *state, size_t index);

static PyObject *list_of(const struct state *state, size_t count, item_maker make) {
    PyObject *list = PyErr_Occurred() ? NULL : PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        if (!append_new(list, make(state, i)))
            Py_CLEAR(list);
    return list;
}

static PyObject *string_at(const struct state *state, size_t index) {
    size_t length;
    const char *bytes = interner_get(&state->strings, (uint32_t)index, &length);
    return text_from(bytes, length);
}

static PyObject *frame_at(const struct state *state, size_t index) {
    const struct frame *frame = state_frame(state, (uint32_t)index);
    return Py_BuildValue("IIII", frame->caller, frame->file, frame->function, frame->line);
}

static PyObject *site_at(const struct state *state, size_t index) {
    const struct site *site = &state->ledger.sites.at[index];
    const struct site_key *key = &site->key;
    struct site_at_peak at_peak = ledger_site_at_peak(&state->ledger, site);
    return Py_BuildValue("IIIIIKKKKKKK", key->stack, key->space, key->module, key->kernel,
                         key->stream, U64(site->live_bytes), U64(site->live_blocks),
                         U64(site->calls), U64(site->total), U64(at_peak.bytes),
                         U64(at_peak.freed_by_backward), U64(site->bytes_at_refusal));
}

static PyObject *space_at(const struct state *state, size_t index) {
    const struct space *space = &state->ledger.spaces[index];
    const struct refusal *refusal = &space->refusal;
    if (!space->peak_bytes && !refusal->count)
        Py_RETURN_NONE;
    return Py_BuildValue("(KKK)(IKKKK)N", U64(space->peak_bytes), U64(space->segments_at_peak),
                         U64(space->outside_at_peak), refusal->site, U64(refusal->count),
                         U64(refusal->size), U64(refusal->reserved_bytes), U64(refusal->time_ns),
                         shape_as_tuple(&refusal->shape));
}

static PyObject *lot_at(const struct state *state, size_t index) {
    const struct ledger *ledger = &state->ledger;
    const struct lot *lot = &ledger->lots.all.at[index];
    if (!lots_is_counted(ledger, lot))
        Py_RETURN_NONE;
    return Py_BuildValue("IKNKK", lot->site, U64(lot->size), shape_as_tuple(&lot->shape),
                         U64(lots_count_at(ledger, lot, AT_PEAK)),
                         U64(lots_count_at(ledger, lot, AT_REFUSAL)));
}

/* Pairs of a space and its bytes, for those that are known. */
static PyObject *peaks_as_list(const struct ledger *ledger, const struct step_peaks *peaks) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < ledger->tensor_space_count; i++)
        if (peaks->bytes[i] != UNKNOWN_PEAK &&
            !append_new(list, Py_BuildValue("IK", ledger->tensor_spaces[i], U64(peaks->bytes[i]))))
            Py_CLEAR(list);
    return list;
}

static PyObject *sample_at(const struct state *state, size_t index) {
    const struct sample *sample = &state->history.samples.at[index];
    const struct step *step = &sample->step;
    return Py_BuildValue("KKKiIKKN", U64(step->number), U64(step->time_ns), U64(step->host_bytes),
                         (int)step->kind, step->loop, U64(sample->tensor_bytes_ever),
                         U64(sample->changes_end), peaks_as_list(&state->ledger, &sample->peaks));
}

static PyObject *change_at(const struct state *state, size_t index) {
    const struct change *change = &state->history.changes.at[index];
    return Py_BuildValue("IKK", change->site, U64(change->live_bytes), U64(change->live_blocks));
}

static PyObject *note_at(const struct state *state, size_t index) {
    const struct note *note = &state->notes.at[index];
    return Py_BuildValue("Iy#", note->key, note->bytes, (Py_ssize_t)note->length);
}

/* Oldest first. */
static PyObject *events_as_bytes(const struct event_log *log) {
    size_t size = ARRAY_BYTES(log->ring);
    PyObject *bytes = PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (bytes && size) {
        size_t newer = log->total % log->ring.count * sizeof(struct event);
        memcpy(PyBytes_AS_STRING(bytes), (const char *)log->ring.at + newer, size - newer);
        memcpy(PyBytes_AS_STRING(bytes) + size - newer, log->ring.at, newer);
    }
    return bytes;
}

static PyObject *tables_as_tuple(const struct state *state) {
    return Py_BuildValue("NNNNNNNN", list_of(state, interner_count(&state->strings), string_at),
                         list_of(state, interner_count(&state->frames), frame_at),
                         list_of(state, state->ledger.sites.count, site_at),
                         list_of(state, SPACE_COUNT, space_at),
                         list_of(state, state->history.samples.count, sample_at),
                         list_of(state, state->history.changes.count, change_at),
                         list_of(state, state->notes.count, note_at),
                         list_of(state, state->ledger.lots.all.count, lot_at));
}

static PyObject *peak_step_as_tuple(const struct decoding *result) {
    const struct excerpt *step = &result->peak_step;
    if (PyErr_Occurred())
        return NULL;
    if (step->length == 0)
        Py_RETURN_NONE;
    PyObject *checksums =
        result->is_peak_step_attached
            ? Py_BuildValue("KK", U64(step->checksum_before), U64(step->checksum_after))
            : Py_NewRef(Py_None);
    return Py_BuildValue("KKKN", U64(step->offset), U64(step->length), U64(step->step_offset),
                         checksums);
}

static PyObject *decoding_as_tuple(const struct state *state, const struct event_log *log,
                                   const struct decoding *result) {
    if (result->outcome == DECODED_NO_MEMORY)
        return PyErr_NoMemory();
    if (result->outcome == DECODED_PAST_LIMIT)
        return PyErr_Format(PyExc_OverflowError, "%s", result->limit);
    return Py_BuildValue("iNNNKKN", (int)result->outcome, PyBool_FromLong(result->reached_clock),
                         tables_as_tuple(state), events_as_bytes(log), U64(result->events_offset),
                         U64(result->length), peak_step_as_tuple(result));
}

static PyObject *decode(PyObject *module, PyObject *args) {
    struct python_reader reader;
    unsigned long long commit, most_events;
    if (!PyArg_ParseTuple(args, "OKK", &reader.read, &commit, &most_events))
        return NULL;
    struct event_log log = {.capacity = most_events};
    struct state *state = calloc(1, sizeof *state);
    struct decoding result = {.outcome = DECODED_NO_MEMORY};
    if (state) {
        result = decode_slot(state, &log, python_reader_begin(&reader), commit);
        python_reader_end(&reader);
    }
    PyObject *tuple = PyErr_Occurred() ? NULL : decoding_as_tuple(state, &log, &result);
    if (state)
        state_release(state);
    free(state);
    ARRAY_RELEASE(log.ring);
    return tuple;
}

static const char DECODER[] = "tensorblame._core.decoder";

struct open_decoder {
    struct state state;
    struct event_log log;
    struct decoder *decoder;
};

static void release_decoder(struct open_decoder *open) {
    decoder_close(open->decoder);
    state_release(&open->state);
    free(open);
}

static void drop_decoder(PyObject *capsule) {
    release_decoder(PyCapsule_GetPointer(capsule, DECODER));
}

static PyObject *open_decoder(PyObject *module, PyObject *unused) {
    struct open_decoder *open = calloc(1, sizeof *open);
    if (!open)
        return PyErr_NoMemory();
    open->decoder = decoder_open(&open->state, &open->log);
    PyObject *capsule =
        open->decoder ? PyCapsule_New(open, DECODER, drop_decoder) : PyErr_NoMemory();
    if (!capsule)
        release_decoder(open);
    return capsule;
}

static PyObject *decode_more(PyObject *module, PyObject *args) {
    PyObject *capsule;
    struct python_reader reader;
    unsigned long long commit;
    if (!PyArg_ParseTuple(args, "OOK", &capsule, &reader.read, &commit))
        return NULL;
    struct open_decoder *open = PyCapsule_GetPointer(capsule, DECODER);
    if (!open)
        return NULL;
    struct decoding result = decoder_continue(open->decoder, python_reader_begin(&reader), commit);
    python_reader_end(&reader);
    return PyErr_Occurred() ? NULL : decoding_as_tuple(&open->state, &open->log, &result);
}

static PyObject *recorded(PyObject *module, PyObject *unused) {
    struct state *copy = calloc(1, sizeof *copy);
    enum copied copied = copy ? recorder_copy_totals(copy) : COPIED_NOTHING;
    PyObject *tuple = copied ? tables_as_tuple(copy) : PyErr_NoMemory();
    if (copy)
        state_release(copy);
    free(copy);
    return tuple ? Py_BuildValue("NN", PyBool_FromLong(copied == COPIED_ALL), tuple) : NULL;
}

PyMethodDef decoding_methods[] = {
    {"recorded", recorded, METH_NOARGS, NULL},
    {"decode", decode, METH_VARARGS, NULL},
    {"open_decoder", open_decoder, METH_NOARGS, NULL},
    {"decode_more", decode_more, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
