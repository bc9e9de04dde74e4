/* The calls behind python/gpusim_oracle.py. Those that can fail return -1. */
#include "sim.h"

int gpusim_device_counts(int index, struct counts *counts) {
    if (index < 0 || index >= machine.device_count)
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

int gpusim_hold_in_other_process(int index, uint64_t bytes, enum listing listing) {
    if (index < 0 || index >= machine.device_count)
        return -1;
    lock_driver();
    bool fits = bytes <= machine.device_bytes - device_own_bytes(&devices[index]);
    if (fits) {
        devices[index].other_process_bytes = bytes;
        devices[index].other_process_listing = listing;
    }
    unlock_driver();
    return fits ? 0 : -1;
}
