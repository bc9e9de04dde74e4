/* Feeds the recorder with what CUPTI sees the CUDA driver do. */
#pragma once

/* Call only once CUDA is initialised. Returns NULL, or why CUPTI cannot be used. */
const char *driver_start(int cuda_major);
void driver_stop(void);
