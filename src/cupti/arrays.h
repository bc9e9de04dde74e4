/* The size of a CUDA array, which the driver does not report. */
#pragma once

#include "cupti/abi.h"

/* Leaves out the driver's padding. 0 for an array that borrows its memory from virtual memory. */
uint64_t cupti_array_bytes(const struct abi_shape_3d *shape, unsigned mipmap_levels);
