#include "base/array.h"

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
