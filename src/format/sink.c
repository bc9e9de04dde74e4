#include "format/sink.h"

#include "format/bus_errors.h"
#include "format/scan_request.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

/* The file doubles, up to this much at a time. */
enum { LARGEST_GROWTH = 8 << 20 };

void sink_fail(struct sink *sink, int error) {
    if (error && sink->is_writing) {
        sink->error = sink->error ? sink->error : error;
        sink->is_writing = false;
        sink->room = 0;
    }
}

static struct sink *_Atomic mapped_sink;

static bool lies_in(const void *start, size_t size, const void *address) {
    return start && (uintptr_t)address - (uintptr_t)start < size;
}

static bool make_private(void *start, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    return !start || mmap(start, size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED;
}

/* The interrupted write goes on into private memory. So does its commit, which leaves the file's
 * header promising only what came before. */
static bool detach_from_file(const void *address) {
    struct sink *sink = mapped_sink;
    if (!sink || !(lies_in(sink->header, TRACE_HEADER_SIZE, address) ||
                   lies_in(sink->window, SINK_WINDOW_SIZE, address)))
        return false;
    sink->error = EIO;
    sink->is_writing = false;
    return make_private(sink->header, TRACE_HEADER_SIZE) &&
           make_private(sink->window, SINK_WINDOW_SIZE);
}

/* NULL on failure, with errno set. */
static void *map_range(struct sink *sink, uint64_t offset, size_t size) {
    int access = PROT_READ | PROT_WRITE;
    void *start = sink->is_mapped ? mmap(NULL, size, access, MAP_SHARED, storage_fd(&sink->storage),
                                         (off_t)offset)
                                  : mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    /* A forked child must not keep the file, and so its lock, alive. */
    madvise(start, size, MADV_DONTFORK);
#ifdef MADV_POPULATE_WRITE
    madvise(start, size, MADV_POPULATE_WRITE); /* one call is cheaper than a fault for each page */
#endif
    return start;
}

static void send_to_courier(struct sink *sink) {
    if (sink->is_mapped || !sink->is_writing)
        return;
    size_t count = (size_t)(sink->next - sink->unsent);
    sink_fail(sink, courier_add(&sink->courier, sink_position(sink) - count, sink->unsent, count,
                                sink->header));
    sink->unsent = sink->next;
}

static void collect_for_courier(void *context) {
    struct sink *sink = context;
    sink_fail(sink, sink->courier.error);
    if (sink->next != sink->unsent)
        send_to_courier(sink);
}

/* A private window is used again. */
static void leave_window(struct sink *sink) {
    if (sink->next != sink->unsent)
        send_to_courier(sink);
    if (sink->is_mapped && sink->window) {
        munmap(sink->window, SINK_WINDOW_SIZE);
        sink->window = NULL;
    }
    sink->next = sink->unsent = sink->window;
    sink->room = 0;
}

/* Under a mapping the space is allocated first, so that a full disk is an error and no fault. */
static void hold_up_to(struct sink *sink, uint64_t end) {
    if (end <= sink->held)
        return;
    if (sink->is_mapped) {
        end = MAX(end, sink->held + MIN(sink->held, LARGEST_GROWTH));
        end = MIN(end, sink->slot_start + sink->limit);
        sink_fail(sink, storage_allocate(&sink->storage, sink->held, end));
    }
    sink->held = sink->is_writing ? end : sink->held;
}

static void slide_window(struct sink *sink) {
    leave_window(sink);
    uint64_t position = sink_position(sink);
    size_t offset = position % SINK_WINDOW_SIZE;
    size_t room = MIN(SINK_WINDOW_SIZE - offset, sink->limit - sink->length);
    if (position < sink->held) /* what is held is used up before more is asked for */
        room = MIN(room, sink->held - position);
    hold_up_to(sink, position + room);
    if (sink->is_writing && sink->is_mapped) {
        sink->window = map_range(sink, position - offset, SINK_WINDOW_SIZE);
        sink_fail(sink, sink->window ? 0 : errno);
    }
    if (sink->is_writing && sink->window) {
        sink->next = sink->unsent = sink->window + offset;
        sink->room = room;
    }
}

static uint64_t half_of(uint64_t allowance) {
    return allowance > TRACE_HEADER_SIZE ? (allowance - TRACE_HEADER_SIZE) / 2 : 0;
}

/* The first slot may run on over the second once it is current. The second is no longer than the
 * first, where its checkpoint must fit. */
static void set_limit(struct sink *sink) {
    bool is_first_and_current =
        !(sink->generation & 1) && sink->published_generation == sink->generation;
    sink->limit = half_of(sink->allowance);
    if (!is_first_and_current)
        sink->limit = MIN(sink->limit, sink->header->slot_size);
    sink->room = MIN(sink->room, sink->limit - MIN(sink->limit, sink->length));
}

static void unmap(struct sink *sink) {
    mapped_sink = NULL;
    if (sink->window)
        munmap(sink->window, SINK_WINDOW_SIZE);
    if (sink->header)
        munmap(sink->header, TRACE_HEADER_SIZE);
    sink->next = sink->unsent = sink->window = NULL;
    sink->header = NULL;
    sink->is_writing = sink->is_mapped = false;
    sink->room = 0;
}

static int start_courier(struct sink *sink, const struct trace_header *first, spinlock *lock) {
    sink->is_mapped = false;
    sink->header = map_range(sink, 0, TRACE_HEADER_SIZE);
    sink->next = sink->unsent = sink->window = map_range(sink, 0, SINK_WINDOW_SIZE);
    if (!sink->header || !sink->window)
        return ENOMEM;
    memcpy(sink->header, first, sizeof *first);
    return courier_start(&sink->courier, &sink->storage, lock, collect_for_courier, sink);
}

static int begin_file(struct sink *sink, bool may_map, spinlock *lock) {
    sink->allowance = storage_allowance(&sink->storage, 0, false);
    /* In one write, so that a kill leaves either an empty file or a trace. */
    struct trace_header first = {.version = TRACE_VERSION, .progress = progress_word(0, 0)};
    memcpy(first.magic, TRACE_MAGIC, sizeof first.magic);
    int error =
        half_of(sink->allowance) ? storage_write(&sink->storage, &first, sizeof first, 0) : ENOSPC;
    if (error)
        return error;
    sink->is_mapped = may_map && storage_allocate(&sink->storage, 0, TRACE_HEADER_SIZE) == 0 &&
                      bus_errors_catch(detach_from_file);
    sink->header = sink->is_mapped ? map_range(sink, 0, TRACE_HEADER_SIZE) : NULL;
    mapped_sink = sink->header ? sink : NULL;
    return sink->header ? 0 : start_courier(sink, &first, lock);
}

int sink_open(struct sink *sink, const struct sink_request *request, spinlock *lock) {
    sink->slot_start = sink->held = TRACE_HEADER_SIZE;
    sink->ceiling = UINT64_MAX;
    int error = storage_open(&sink->storage, request->fd, &request->placement, request->cap);
    error = error ? error : begin_file(sink, request->may_map, lock);
    if (error) {
        unmap(sink);
        storage_close(&sink->storage);
        return error;
    }
    sink->commit = &sink->header->commits[0];
    sink->is_writing = true;
    set_limit(sink);
    return 0;
}

void sink_write(struct sink *sink, const void *bytes, size_t length) {
    if (sink->only_counts) {
        sink->length += length;
        return;
    }
    if (!sink_has_room(sink, length))
        sink_fail(sink, ENOBUFS);
    for (size_t done = 0; done < length && sink->is_writing;) {
        if (sink->room == 0) {
            slide_window(sink);
            continue;
        }
        size_t part = MIN(length - done, sink->room);
        memcpy(sink->next, (const uint8_t *)bytes + done, part);
        sink_advance(sink, part);
        done += part;
    }
}

void sink_copy(struct sink *sink, uint64_t source, uint64_t length) {
    leave_window(sink);
    uint64_t position = sink_position(sink);
    if (sink->is_writing)
        hold_up_to(sink, position + length);
    if (!sink->is_writing)
        return;
    sink_fail(sink, sink->is_mapped
                        ? storage_copy(&sink->storage, source, length, position)
                        : courier_add_copy(&sink->courier, source, length, position, sink->header));
    sink->length += length;
}

/* The second slot is placed anew each time that it is begun, while no reader needs it. */
static void begin_slot(struct sink *sink, unsigned slot) {
    leave_window(sink);
    sink->generation = sink->published_generation + 1;
    sink->generation += (sink->generation & 1) != slot;
    sink->commit = &sink->header->commits[slot];
    sink->length = sink->checksum = 0;
    sink_commit(sink);
    if (slot == 1) {
        uint64_t first_length = sink->header->commits[0] & COMMIT_LENGTH_MASK;
        sink->header->slot_size = MAX(first_length, half_of(sink->allowance));
    }
    sink->slot_start = TRACE_HEADER_SIZE + slot * sink->header->slot_size;
    set_limit(sink);
}

void sink_switch_slot(struct sink *sink) {
    begin_slot(sink, ~sink->generation & 1);
}

static void store_progress(struct sink *sink, unsigned status) {
    atomic_store_explicit(&sink->header->progress,
                          progress_word(sink->published_generation, status), memory_order_release);
    send_to_courier(sink);
}

void sink_publish(struct sink *sink) {
    if (!sink->is_writing)
        return;
    sink->published_generation = sink->generation;
    store_progress(sink, 0);
    set_limit(sink);
}

static void check_handler(struct sink *sink) {
    if (sink->is_mapped && !bus_errors_are_caught())
        sink_fail(sink, ENOTSUP);
}

void sink_review(struct sink *sink) {
    check_handler(sink);
    if (!sink->is_writing)
        return;
    if (sink->is_mapped)
        scan_request_collect(storage_fd(&sink->storage));
    uint64_t allowance = sink->is_mapped ? storage_allowance(&sink->storage, sink->held, false)
                                         : sink->courier.allowance;
    sink->allowance = MIN(allowance, sink->ceiling);
    set_limit(sink);
    if (sink->held / 2 > sink->allowance)
        sink_fail(sink, EFBIG);
}

void sink_flush(struct sink *sink) {
    send_to_courier(sink);
    sink_fail(sink, courier_drain(&sink->courier));
}

bool sink_lacks_space(const struct sink *sink) {
    bool outgrew_first_slot = sink->error == ENOBUFS && sink->limit < half_of(sink->allowance);
    return sink->error == ENOSPC || sink->error == EDQUOT || sink->error == EFBIG ||
           outgrew_first_slot;
}

bool sink_resume(struct sink *sink, unsigned slot, uint64_t size) {
    if (courier_drain(&sink->courier))
        sink->held = MAX(sink->courier.file_size, TRACE_HEADER_SIZE);
    if (sink->error == ENOSPC || sink->error == EDQUOT)
        sink->ceiling = storage_allowance(&sink->storage, sink->held, true);
    uint64_t allowance = storage_allowance(&sink->storage, sink->held, false);
    sink->courier.allowance = sink->allowance = MIN(allowance, sink->ceiling);
    if (sink->error == EIO || TRACE_HEADER_SIZE + size > MAX(sink->held, sink->allowance))
        return false;
    leave_window(sink);
    sink->courier.error = sink->error = 0;
    sink->is_writing = true;
    begin_slot(sink, slot);
    sink->limit = size;
    return true;
}

static int truncate_to(struct sink *sink, uint64_t size) {
    sink->courier.file_size = sink->held = size;
    return storage_truncate(&sink->storage, size);
}

void sink_trim(struct sink *sink) {
    if (!sink->is_writing)
        return;
    atomic_store_explicit(&sink->header->commits[1], 0, memory_order_release);
    leave_window(sink);
    sink_flush(sink);
    if (sink->is_writing)
        sink_fail(sink, truncate_to(sink, sink_position(sink)));
}

/* A private header may promise what could not be written, so only the file's status changes. */
static void set_status_in_file(struct sink *sink, unsigned status) {
    uint64_t progress = 0, place = offsetof(struct trace_header, progress);
    if (pread(storage_fd(&sink->storage), &progress, sizeof progress, (off_t)place) !=
        sizeof progress)
        return;
    uint32_t generation = (uint32_t)progress >> STATUS_BITS;
    if (progress != progress_word(generation, progress & ((1 << STATUS_BITS) - 1)))
        return; /* someone has put other content there */
    progress = progress_word(generation, status);
    storage_write(&sink->storage, &progress, sizeof progress, place);
}

void sink_give_up(struct sink *sink, int error) {
    if (!sink->header)
        return;
    sink_flush(sink);
    unmap(sink);
    sink->error = 0;
    sink->gave_up_with = error;
    set_status_in_file(sink, TRACE_GAVE_UP);
    storage_lock(&sink->storage); /* a mapping may have held it for a descriptor that was closed */
}

/* Of the slot that lies farther. */
static uint64_t end_of_slots(const struct trace_header *header) {
    uint64_t first = header->commits[0] & COMMIT_LENGTH_MASK;
    uint64_t second = header->commits[1] & COMMIT_LENGTH_MASK;
    return TRACE_HEADER_SIZE + MAX(first, second ? header->slot_size + second : 0);
}

int sink_close(struct sink *sink, unsigned status) {
    check_handler(sink);
    if (sink->is_writing) {
        store_progress(sink, status);
        sink_flush(sink);
        uint64_t end = end_of_slots(sink->header);
        if (!sink->error && end < sink->held)
            truncate_to(sink, end);
    }
    if (sink->error)
        sink_give_up(sink, sink->error);
    if (sink->gave_up_with)
        set_status_in_file(sink, status | TRACE_GAVE_UP);
    unmap(sink);
    storage_close(&sink->storage);
    courier_release(&sink->courier);
    return sink->gave_up_with;
}
