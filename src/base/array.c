#include "base/array.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)

/* The sanitizers see only into malloc's blocks. What has not been reserved is poisoned. */
#include <sanitizer/asan_interface.h>
#include <stdlib.h>

/* A small array moves whenever it grows, which shows up any pointer kept into it. */
static size_t capacity_for(size_t size) {
    return size <= 4096 ? size : (size_t)2 << (63 - __builtin_clzll(size - 1));
}

bool pages_grow(struct pages *pages, size_t size) {
    if (size > SIZE_MAX / 2)
        return false;
    char *start = pages->start;
    if (size > capacity_for(pages->size)) {
        start = calloc(capacity_for(size), 1);
        if (!start)
            return false;
        if (pages->start)
            memcpy(start, pages->start, pages->size);
        free(pages->start);
        ASAN_POISON_MEMORY_REGION(start + size, capacity_for(size) - size);
    }
    ASAN_UNPOISON_MEMORY_REGION(start + pages->size, size - pages->size);
    *pages = (struct pages){start, size};
    return true;
}

void pages_release(struct pages *pages) {
    free(pages->start);
    *pages = (struct pages){0};
}

void pages_discard(struct pages *pages, size_t size) {
    ASAN_POISON_MEMORY_REGION(pages->start, size);
}

#else

#include <sys/mman.h>

enum { SMALLEST_MAPPING = 64 * 1024, LARGE_MAPPING = 4 * 1024 * 1024 };

__attribute__((noinline)) bool pages_grow(struct pages *pages, size_t size) {
    if (size > SIZE_MAX / 2)
        return false;
    size_t grown = pages->size ? pages->size : SMALLEST_MAPPING;
    while (grown < size)
        grown *= 2;
    void *start = pages->start ? mremap(pages->start, pages->size, grown, MREMAP_MAYMOVE)
                               : mmap(NULL, grown, PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return false;
    if (grown >= LARGE_MAPPING) /* a heap walk spends much of its time on page faults otherwise */
        madvise(start, grown, MADV_HUGEPAGE);
    *pages = (struct pages){start, grown};
    return true;
}

void pages_release(struct pages *pages) {
    if (pages->start)
        munmap(pages->start, pages->size);
    *pages = (struct pages){0};
}

void pages_discard(struct pages *pages, size_t size) {
    madvise(pages->start, size, MADV_DONTNEED);
}

#endif
