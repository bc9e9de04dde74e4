/* CUDA tensors and refusals that PyTorch's allocator does not report by itself. Only the native
 * one reports any, and only while it caches. Once in, these hooks stay in.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Call at the start of each recording, once CUDA is initialised: from then on the allocator cannot
 * be replaced. Needs the GIL. False if it could not be hooked. */
bool cuda_allocator_hook(bool is_pluggable);

/* Whether the calling thread is inside the allocator, making a tensor. */
bool cuda_allocator_is_running(void);

/* Whether this recording has seen a tensor that the allocator did not report. */
bool cuda_allocator_hides_tensors(void);

/* Records a refusal. Call it on the thread that made the request. */
void cuda_allocator_refused(int device, uint64_t size, uint64_t reserved_bytes);

/* The device of the latest refusal, or -1 if the program has got over it: a step has ended since,
 * or the thread that was refused has made a tensor in a later operation. */
int cuda_allocator_standing_refusal(void);
