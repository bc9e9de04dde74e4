/* Feeds the recorder with what CUPTI sees the CUDA driver do. cupti_stop ends it. */
#pragma once

#include <stdbool.h>

struct driver_options {
    int cuda_major;
    bool kernels;
    bool uncached; /* the allocator goes to the driver for each tensor, and reports no blocks */
    bool beside_profiler; /* torch.profiler has CUPTI's activity records */
};

/* Call only once CUDA is initialised. Returns NULL, or why CUPTI cannot be used. */
const char *driver_start(struct driver_options options);
