/* Planted faults, which show that the sanitizers can see into the core. */
#include "base/array.h"

#pragma GCC visibility push(default)

void weaken_lock(void);
int overrun(int count);
int use_after_growth(int count);
int shift_too_far(int bits);

#pragma GCC visibility pop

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
