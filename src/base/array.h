/* Growable arrays in pages of their own.
 *
 * They bypass malloc so that the profiler neither fragments the heap that it measures nor moves
 * glibc's mmap threshold. A zeroed array is empty and valid. Growing may move the items.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pages {
    void *start;
    size_t size;
};

bool pages_grow(struct pages *pages, size_t size);
void pages_release(struct pages *pages);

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

/* Appends a value. False if there is no memory. */
#define ARRAY_PUSH(array, ...)                                                                     \
    (ARRAY_RESERVE(array, (array).count + 1)                                                       \
         ? ((array).at[(array).count] = (__VA_ARGS__), (array).count++, true)                      \
         : false)

#define ARRAY_RELEASE(array) (pages_release(&(array).pages), (array).count = 0)

/* Stands for "no such item" wherever items are numbered. */
#define NO_ID UINT32_MAX

typedef ARRAY(uint32_t) id_array;
