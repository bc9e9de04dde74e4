/* The calls behind python/gpusim_oracle.py. Those that can fail return -1. */
#include "sim.h"

int gpusim_device_counts(int index, struct counts *counts) {
    if (index < 0 || index >= DEVICE_COUNT)
        return -1;
    lock_driver();
    *counts = devices[index].counts;
    unlock_driver();
    return 0;
}

void gpusim_pinned_counts(struct counts *counts) {
    lock_driver();
    *counts = pinned_counts;
    unlock_driver();
}

int gpusim_hold_in_other_process(int index, uint64_t bytes) {
    if (index < 0 || index >= DEVICE_COUNT)
        return -1;
    lock_driver();
    bool fits = bytes <= DEVICE_BYTES - device_own_bytes(&devices[index]);
    if (fits)
        devices[index].other_process_bytes = bytes;
    unlock_driver();
    return fits ? 0 : -1;
}
