/* Device memory from before the recording that does not go back as it was adopted: in parts, or
 * under addresses that were never listed. Any thread. It calls the recorder under its own lock.
 */
#pragma once

#include "state/ledger.h"

/* A segment may be unmapped in parts, as an expandable one is. */
void adopted_add_segment(int device, uint64_t address, uint64_t bytes);
void adopted_range_unmapped(uint64_t address, uint64_t bytes);
void adopted_segment_freed(uint64_t address);

/* Lists blocks that are too many to adopt as one, in place of the pool's last such lump on the
 * device. `pool` is POOL_CUDA_TENSORS or POOL_SEGMENTS. */
void adopted_set_lump(enum pool pool, int device, uint64_t bytes);
/* Call it before the free is recorded. A tensor that is not listed comes out of the lump. */
void adopted_tensor_freed(int device, uint64_t address, uint64_t bytes);

void adopted_forget(void);
