/* Included first in every file of a sanitized build. While `lock_is_weak` is set, the recorder's
 * lock still keeps threads apart but orders no memory, which ThreadSanitizer must notice. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

extern bool lock_is_weak;

#undef atomic_exchange_explicit
#define atomic_exchange_explicit(place, value, order)                                              \
    (lock_is_weak ? __atomic_exchange_n(place, value, __ATOMIC_RELAXED)                            \
                  : __atomic_exchange_n(place, value, order))
