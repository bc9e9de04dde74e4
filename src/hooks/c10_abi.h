/* The PyTorch functions that are hooked or called, as C sees them.
 * tests/contracts/test_torch_abi.py compiles this file against the installed PyTorch's headers.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct c10_device {
    int8_t type;
    int8_t index;
};

enum { C10_DEVICE_CPU = 0, C10_DEVICE_CUDA = 1 };

#define C10_ALLOC_CPU "_ZN3c109alloc_cpuEm"
typedef void *(*c10_alloc_cpu)(size_t size);

#define C10_FREE_CPU "_ZN3c108free_cpuEPv"
typedef void (*c10_free_cpu)(void *address);

#define C10_REPORT_USAGE "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
typedef void (*c10_report_usage)(void *address, int64_t size, size_t allocated, size_t reserved,
                                 struct c10_device device);

#define C10_REPORT_OUT_OF_MEMORY "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"
typedef void (*c10_report_out_of_memory)(int64_t size, size_t allocated, size_t reserved,
                                         struct c10_device device);

/* c10::DataPtr, which is returned through a hidden pointer as this is. */
typedef void (*c10_deleter)(void *context);
struct c10_data_ptr {
    void *data;
    c10_deleter deleter;
    void *context;
    struct c10_device device;
};

/* A pointer to the CUDA allocator in use, and two places in the vtable of c10::Allocator. */
#define C10_CUDA_ALLOCATOR "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
enum { C10_ALLOCATE_METHOD = 2, C10_RAW_DELETER_METHOD = 4 };
typedef struct c10_data_ptr (*c10_allocate)(void *allocator, size_t size);
typedef c10_deleter (*c10_raw_deleter)(const void *allocator);

/* Both return the new depth of the calling thread's autocast blocks. */
#define AT_AUTOCAST_ENTER "_ZN2at8autocast17increment_nestingEv"
#define AT_AUTOCAST_LEAVE "_ZN2at8autocast17decrement_nestingEv"
typedef int (*at_autocast_nesting)(void);
