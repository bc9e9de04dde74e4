/* Planted faults, which show that the sanitizers can see into the core, and failures to
 * get memory. */
#include "base/array.h"

#pragma GCC visibility push(default)

long growths, failing_growth;

void weaken_lock(void);
int overrun(int count);
int use_after_growth(int count);
int shift_too_far(int bits);

#pragma GCC visibility pop

/* The linker puts this in the place of pages_grow. */
bool __real_pages_grow(struct pages *pages, size_t size);

bool __wrap_pages_grow(struct pages *pages, size_t size) {
    bool fails = __atomic_add_fetch(&growths, 1, __ATOMIC_RELAXED) == failing_growth;
    return !fails && __real_pages_grow(pages, size);
}

bool lock_is_weak;

void weaken_lock(void) {
    lock_is_weak = true;
}

static id_array filled(int count) {
    id_array array = {0};
    for (int i = 0; i < count; i++)
        ARRAY_PUSH(array, (uint32_t)i);
    return array;
}

int overrun(int count) {
    return (int)filled(count).at[count];
}

int use_after_growth(int count) {
    id_array array = filled(count);
    const uint32_t *first = array.at;
    ARRAY_PUSH(array, 0);
    return (int)*first;
}

int shift_too_far(int bits) {
    return 1 << bits;
}
