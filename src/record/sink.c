#include "record/sink.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The space is allocated first: in a sparse file, a full disk would raise SIGBUS. */
static void *map_range(struct sink *sink, uint64_t offset, size_t size) {
    do
        sink->error = posix_fallocate(sink->fd, (off_t)offset, (off_t)size);
    while (sink->error == EINTR);
    if (sink->error)
        return NULL;
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, sink->fd, (off_t)offset);
    if (start == MAP_FAILED) {
        sink->error = errno;
        return NULL;
    }
    /* A forked child must not keep the file, and so its lock, alive. */
    madvise(start, size, MADV_DONTFORK);
    return start;
}

static void unmap_window(struct sink *sink) {
    if (sink->window)
        munmap(sink->window, SINK_WINDOW_SIZE);
    sink->window = NULL;
}

static bool slide_window(struct sink *sink, uint64_t position) {
    unmap_window(sink);
    sink->window_start = position - position % SINK_WINDOW_SIZE;
    sink->window = map_range(sink, sink->window_start, SINK_WINDOW_SIZE);
    return sink->window != NULL;
}

bool sink_open(struct sink *sink, int fd, uint64_t cap) {
    *sink = (struct sink){.fd = fd, .slot_start = TRACE_HEADER_SIZE};
    if (cap) {
        uint64_t windows = cap < SINK_WINDOW_SIZE ? 1 : cap / SINK_WINDOW_SIZE;
        sink->slot_size = (windows * SINK_WINDOW_SIZE - TRACE_HEADER_SIZE) / 2;
    }
    sink->header = map_range(sink, 0, TRACE_HEADER_SIZE);
    if (!sink->header)
        return false;
    sink->header->version = TRACE_VERSION;
    sink->header->slot_size = sink->slot_size;
    memcpy(sink->header->magic, TRACE_MAGIC, sizeof sink->header->magic);
    return true;
}

void sink_write(struct sink *sink, const void *bytes, size_t length) {
    if (!sink->error && !sink_has_room(sink, length))
        sink->error = ENOBUFS;
    const uint8_t *next = bytes;
    while (length > 0 && !sink->error) {
        uint64_t position = sink->slot_start + sink->length;
        if ((!sink->window || position - sink->window_start >= SINK_WINDOW_SIZE) &&
            !slide_window(sink, position))
            return;
        size_t offset = position - sink->window_start;
        size_t part = length < SINK_WINDOW_SIZE - offset ? length : SINK_WINDOW_SIZE - offset;
        memcpy(sink->window + offset, next, part);
        sink_advance(sink, next, part);
        next += part;
        length -= part;
    }
}

void sink_commit(struct sink *sink) {
    if (sink->error)
        return;
    atomic_store_explicit(&sink->header->commits[sink->generation & 1],
                          commit_word(sink->length, sink->checksum), memory_order_release);
    atomic_store_explicit(&sink->header->generation, sink->generation, memory_order_release);
}

void sink_switch_slot(struct sink *sink) {
    sink->generation++;
    sink->slot_start = TRACE_HEADER_SIZE + (sink->generation & 1) * sink->slot_size;
    sink->length = 0;
    sink->checksum = (struct checksum){0};
    atomic_store(&sink->header->commits[sink->generation & 1], 0);
}

void sink_close(struct sink *sink, enum trace_status status) {
    unmap_window(sink);
    if (!sink->header)
        return;
    sink->header->status = status;
    munmap(sink->header, TRACE_HEADER_SIZE);
    sink->header = NULL;
    /* After the second generation the far slot is in use and sets the size. */
    if (sink->generation < 2 && !sink->error &&
        ftruncate(sink->fd, (off_t)(sink->slot_start + sink->length)) != 0)
        sink->error = errno;
}
