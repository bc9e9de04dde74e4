/* Feeds the recorder with what CUPTI sees the CUDA driver do. cupti_stop ends it. */
#pragma once

#include "cupti/cupti.h"

/* Call only once CUDA is initialised, and without the GIL. Returns NULL, or why CUPTI cannot be
 * used. */
const char *driver_start(int cuda_major, bool launches, enum cupti_records records);
