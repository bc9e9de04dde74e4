#include "record/sink.h"

#include "record/bus_errors.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

void sink_fail(struct sink *sink, int error) {
    sink->error = sink->error ? sink->error : error;
    sink->room = 0;
}

static struct sink *_Atomic open_sink;

static bool has_faulted(void *start, size_t size, const void *address) {
    if (!start || address)
        return start && (uintptr_t)address - (uintptr_t)start < size;
#ifdef MADV_POPULATE_WRITE
    return madvise(start, size, MADV_POPULATE_WRITE) != 0 && errno == EFAULT;
#else
    return false;
#endif
}

static bool make_private(void *start, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    return !start || mmap(start, size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED;
}

/* The interrupted write goes on into private memory. So does its commit, which leaves the file's
 * header promising only what came before. */
static bool detach_from_file(const void *address) {
    struct sink *sink = open_sink;
    if (!sink || !(has_faulted(sink->header, TRACE_HEADER_SIZE, address) ||
                   has_faulted(sink->window, SINK_WINDOW_SIZE, address)))
        return false;
    sink->error = sink->error ? sink->error : EIO;
    return make_private(sink->header, TRACE_HEADER_SIZE) &&
           make_private(sink->window, SINK_WINDOW_SIZE);
}

/* The space is allocated first, so that most file systems report a full disk here.
 * NULL on failure, with errno set. */
static void *map_range(const struct sink *sink, uint64_t offset, size_t size) {
    int error = 0;
    if (sink->is_mapped)
        do
            error = posix_fallocate(sink->fd, (off_t)offset, (off_t)size);
        while (error == EINTR);
    if (error) {
        errno = error;
        return NULL;
    }
    int access = PROT_READ | PROT_WRITE;
    void *start = sink->is_mapped ? mmap(NULL, size, access, MAP_SHARED, sink->fd, (off_t)offset)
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

static bool write_at(struct sink *sink, const uint8_t *bytes, size_t length, uint64_t offset) {
    for (size_t done = 0; done < length;) {
        ssize_t count = pwrite(sink->fd, bytes + done, length - done, (off_t)(offset + done));
        if (count > 0) {
            done += (size_t)count;
        } else if (count == 0 || errno != EINTR) {
            sink_fail(sink, count ? errno : ENOSPC);
            return false;
        }
    }
    return true;
}

/* The header goes last, so that it never promises bytes that the file lacks. */
static void write_out(struct sink *sink) {
    if (sink->is_mapped || sink->error)
        return;
    if (sink->window) {
        uint64_t offset = sink->window_start + (uint64_t)(sink->unflushed - sink->window);
        if (!write_at(sink, sink->unflushed, (size_t)(sink->next - sink->unflushed), offset))
            return;
        sink->unflushed = sink->next;
    }
    write_at(sink, (const uint8_t *)sink->header, TRACE_HEADER_SIZE, 0);
}

static void drop_window(struct sink *sink) {
    write_out(sink);
    if (sink->window)
        munmap(sink->window, SINK_WINDOW_SIZE);
    sink->window = NULL;
    sink->room = 0;
}

static void slide_window(struct sink *sink) {
    drop_window(sink);
    if (sink->error)
        return;
    uint64_t position = sink->slot_start + sink->length;
    size_t offset = position % SINK_WINDOW_SIZE;
    sink->window_start = position - offset;
    sink->window = map_range(sink, sink->window_start, SINK_WINDOW_SIZE);
    if (!sink->window) {
        sink_fail(sink, errno);
        return;
    }
    sink->next = sink->unflushed = sink->window + offset;
    sink->room = SINK_WINDOW_SIZE - offset;
    if (!sink_has_room(sink, sink->room))
        sink->room = sink->slot_size - sink->length;
}

static void publish(struct sink *sink, unsigned status) {
    atomic_store_explicit(&sink->header->progress,
                          progress_word(sink->published_generation, status), memory_order_release);
}

bool sink_open(struct sink *sink, int fd, uint64_t cap) {
    *sink = (struct sink){.fd = fd, .is_mapped = true, .slot_start = TRACE_HEADER_SIZE};
    if (cap) {
        uint64_t windows = cap < SINK_WINDOW_SIZE ? 1 : cap / SINK_WINDOW_SIZE;
        sink->slot_size = (windows * SINK_WINDOW_SIZE - TRACE_HEADER_SIZE) / 2;
    }
    /* In one write, so that a kill leaves either an empty file or a trace. */
    struct trace_header first = {.version = TRACE_VERSION, .slot_size = sink->slot_size};
    first.progress = progress_word(0, 0);
    memcpy(first.magic, TRACE_MAGIC, sizeof first.magic);
    if (!write_at(sink, (const uint8_t *)&first, sizeof first, 0))
        return false;
    sink->header = map_range(sink, 0, TRACE_HEADER_SIZE);
    if (!sink->header) {
        sink->is_mapped = false;
        sink->header = map_range(sink, 0, TRACE_HEADER_SIZE);
    }
    if (!sink->header) {
        sink_fail(sink, errno);
        return false;
    }
    sink->commit = &sink->header->commits[0];
    open_sink = sink;
    if (sink->is_mapped)
        bus_errors_catch(detach_from_file);
    memcpy(sink->header, &first, sizeof first);
    return true;
}

void sink_write(struct sink *sink, const void *bytes, size_t length) {
    if (!sink_has_room(sink, length))
        sink_fail(sink, ENOBUFS);
    for (size_t done = 0; done < length && !sink->error;) {
        if (sink->room == 0) {
            slide_window(sink);
            continue;
        }
        size_t part = length - done < sink->room ? length - done : sink->room;
        memcpy(sink->next, (const uint8_t *)bytes + done, part);
        sink_advance(sink, part);
        done += part;
    }
}

void sink_flush(struct sink *sink) {
    if (sink->error)
        return;
    sink->published_generation = sink->generation;
    publish(sink, 0);
    write_out(sink);
}

void sink_switch_slot(struct sink *sink) {
    drop_window(sink);
    sink->generation++;
    sink->slot_start = TRACE_HEADER_SIZE + (sink->generation & 1) * sink->slot_size;
    sink->commit = &sink->header->commits[sink->generation & 1];
    sink->length = sink->checksum = 0;
    sink_commit(sink);
}

/* A private header may promise what could not be written, so only the file's status changes. */
static void set_status_in_file(struct sink *sink, unsigned status) {
    uint64_t progress = 0, place = offsetof(struct trace_header, progress);
    if (pread(sink->fd, &progress, sizeof progress, (off_t)place) != sizeof progress)
        return;
    uint32_t generation = (uint32_t)progress >> STATUS_BITS;
    if (progress != progress_word(generation, progress & ((1 << STATUS_BITS) - 1)))
        return; /* someone has put other content there */
    progress = progress_word(generation, status);
    write_at(sink, (const uint8_t *)&progress, sizeof progress, place);
}

void sink_close(struct sink *sink, unsigned status) {
    if (sink->header) {
        if (!sink->error)
            publish(sink, status);
        drop_window(sink);
        open_sink = NULL;
        munmap(sink->header, TRACE_HEADER_SIZE);
        sink->header = NULL;
    }
    if (sink->error)
        set_status_in_file(sink, status | TRACE_GAVE_UP);
    /* After the second generation the far slot is in use and sets the size. */
    else if (sink->generation < 2 &&
             ftruncate(sink->fd, (off_t)(sink->slot_start + sink->length)) != 0)
        sink_fail(sink, errno);
}
