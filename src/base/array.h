/* Growable arrays in pages of their own.
 *
 * They bypass malloc so that the profiler neither fragments the heap that it measures nor moves
 * glibc's mmap threshold. A zeroed array is empty and valid. Growing may move the items.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct pages {
    void *start;
    size_t size;
};

bool pages_grow(struct pages *pages, size_t size);
void pages_release(struct pages *pages);

/* Gives back the first `size` bytes, a whole number of pages, which must not be used again. */
void pages_discard(struct pages *pages, size_t size);

/* New pages are zeroed. False if the system has no memory; the old pages then stay valid. */
static inline bool pages_reserve(struct pages *pages, size_t size) {
    return size <= pages->size || pages_grow(pages, size);
}

#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        union {                                                                                    \
            struct pages pages;                                                                    \
            __typeof__(type) *at;                                                                  \
        };                                                                                         \
        size_t count;                                                                              \
    }

#define ARRAY_RESERVE(array, total) pages_reserve(&(array).pages, (total) * sizeof *(array).at)

static inline bool pages_append(struct pages *pages, size_t *count, const void *item, size_t size) {
    if (!pages_reserve(pages, (*count + 1) * size))
        return false;
    memcpy((char *)pages->start + *count * size, item, size);
    ++*count;
    return true;
}

/* Appends a value. False if there is no memory. */
#define ARRAY_PUSH(array, ...)                                                                     \
    pages_append(&(array).pages, &(array).count, (__typeof__ (*(array).at)[]){__VA_ARGS__},        \
                 sizeof *(array).at)

#define ARRAY_BYTES(array) ((array).count * sizeof *(array).at)

#define ARRAY_RELEASE(array) (pages_release(&(array).pages), (array).count = 0)

/* Stands for "no such item" wherever items are numbered. */
#define NO_ID UINT32_MAX

typedef ARRAY(uint32_t) id_array;
