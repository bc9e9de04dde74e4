#include "recorder/recorder.h"

#include "hooks/c10_abi.h"
#include "hooks/got.h"
#include "hooks/shapes.h"
#include "hooks/tensor_layout.h"
#include "recorder/threads.h"

static at_empty real_empty;
static at_empty_strided real_empty_strided;
static at_resize real_resize_cpu, real_resize_cuda;

/* Returns the thread for end_request, or NULL. */
static inline __attribute__((always_inline)) struct thread *
begin_request(uint8_t scalar_type, const int64_t *sizes, size_t rank) {
    struct thread *thread = recorder_is_active() ? threads_this() : NULL;
    if (thread)
        shape_set(&thread->requested, scalar_type, sizes, rank);
    return thread;
}

/* Runs also as an exception passes through. */
static void end_request(struct thread *const *thread) {
    if (*thread)
        (*thread)->requested.dtype = (*thread)->requested.rank = 0;
}

#define UNTIL_RETURN __attribute__((cleanup(end_request), unused))

static void *empty(void *result, const int64_t *sizes, size_t rank, void *allocator, uint64_t keys,
                   int8_t scalar_type, uint64_t format) {
    struct thread *thread UNTIL_RETURN = begin_request((uint8_t)scalar_type, sizes, rank);
    return real_empty(result, sizes, rank, allocator, keys, scalar_type, format);
}

static void *empty_strided(void *result, const int64_t *sizes, size_t rank, const int64_t *strides,
                           size_t stride_count, void *allocator, uint64_t keys,
                           int8_t scalar_type) {
    struct thread *thread UNTIL_RETURN = begin_request((uint8_t)scalar_type, sizes, rank);
    return real_empty_strided(result, sizes, rank, strides, stride_count, allocator, keys,
                              scalar_type);
}

static const void *resize_cpu(void *const *tensor, const int64_t *sizes, size_t rank,
                              uint64_t format) {
    struct thread *thread UNTIL_RETURN = begin_request(tensor_scalar_type(*tensor), sizes, rank);
    return real_resize_cpu(tensor, sizes, rank, format);
}

static const void *resize_cuda(void *const *tensor, const int64_t *sizes, size_t rank,
                               uint64_t format) {
    struct thread *thread UNTIL_RETURN = begin_request(tensor_scalar_type(*tensor), sizes, rank);
    return real_resize_cuda(tensor, sizes, rank, format);
}

void shape_hooks_install(bool knows_layout) {
    if (AT_RESULT_IS_FIRST_ARGUMENT) {
        real_empty = (at_empty)got_find_symbol("libtorch_cpu.so", AT_EMPTY);
        real_empty_strided = (at_empty_strided)got_find_symbol("libtorch_cpu.so", AT_EMPTY_STRIDED);
    }
    if (knows_layout) {
        real_resize_cpu = (at_resize)got_find_symbol("libtorch_cpu.so", AT_RESIZE_CPU);
        real_resize_cuda = (at_resize)got_find_symbol("libtorch_cuda.so", AT_RESIZE_CUDA);
    }
    struct got_patch patches[4];
    size_t count = 0;
    if (real_empty)
        patches[count++] = (struct got_patch){AT_EMPTY, (void *)empty, 0};
    if (real_empty_strided)
        patches[count++] = (struct got_patch){AT_EMPTY_STRIDED, (void *)empty_strided, 0};
    if (real_resize_cpu)
        patches[count++] = (struct got_patch){AT_RESIZE_CPU, (void *)resize_cpu, 0};
    if (real_resize_cuda)
        patches[count++] = (struct got_patch){AT_RESIZE_CUDA, (void *)resize_cuda, 0};
    got_patch_libraries("libtorch", patches, count);
}
