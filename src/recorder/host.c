#include "recorder/host.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { THREAD_NAME_SIZE = 16 };

uint64_t host_time_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

bool host_thread_is_named(const char *prefix) {
    char name[THREAD_NAME_SIZE] = "";
    prctl(PR_GET_NAME, name);
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

uint64_t host_gauge_read(struct host_gauge *gauge) {
    char text[128] = "";
    bool is_open = descriptor_number(&gauge->statm) >= 0 ||
                   descriptor_open(&gauge->statm, "/proc/self/statm", O_RDONLY);
    if (is_open && pread(gauge->statm.number, text, sizeof text - 1, 0) > 0) {
        char *next = strchr(text, ' '); /* past the virtual size */
        uint64_t resident = next ? strtoull(next, &next, 10) : 0;
        uint64_t shared = next ? strtoull(next, NULL, 10) : 0;
        if (resident > shared)
            gauge->bytes = (resident - shared) * (uint64_t)sysconf(_SC_PAGESIZE);
    }
    return gauge->bytes;
}

void host_gauge_close(struct host_gauge *gauge) {
    descriptor_close(&gauge->statm);
}

/* glibc's struct mallinfo2. The function is looked up because it first came with glibc 2.33. */
struct heap_info {
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
};

static bool read_jemalloc(size_t *in_use) {
    typedef int (*control)(const char *, void *, size_t *, void *, size_t);
    control mallctl = (control)dlsym(RTLD_DEFAULT, "mallctl");
    uint64_t epoch = 1; /* writing it refreshes the statistics */
    size_t size = sizeof *in_use;
    return mallctl && mallctl("epoch", NULL, NULL, &epoch, sizeof epoch) == 0 &&
           mallctl("stats.allocated", in_use, &size, NULL, 0) == 0;
}

static bool read_tcmalloc(size_t *in_use) {
    typedef int (*getter)(const char *, size_t *);
    getter get = (getter)dlsym(RTLD_DEFAULT, "MallocExtension_GetNumericProperty");
    return get && get("generic.current_allocated_bytes", in_use);
}

struct malloc_usage host_malloc_usage(void) {
    struct heap_info (*query)(void) = (struct heap_info (*)(void))dlsym(RTLD_DEFAULT, "mallinfo2");
    struct heap_info info = query ? query() : (struct heap_info){0};
    if (info.arena > 0)
        return (struct malloc_usage){true, info.uordblks + info.hblkhd, info.fordblks};
    /* With another allocator loaded, glibc's own heap is empty. */
    size_t in_use = 0;
    bool known = query && (read_jemalloc(&in_use) || read_tcmalloc(&in_use));
    return (struct malloc_usage){known, in_use, 0};
}
