/* pthread_self, without a call where that is possible. Each event asks several times. */
#pragma once

#include <pthread.h>

static inline pthread_t this_thread_id(void) {
#if defined(__x86_64__) && __GNUC__ >= 11
    return (pthread_t)__builtin_thread_pointer();
#else
    return pthread_self();
#endif
}
