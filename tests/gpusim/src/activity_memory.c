/* The buffers in which a GPU writes its kernels' times. The figures are from cupti_activity.h.
 *
 * A buffer is reused once it has been read, except that the kernels of a graph keep their room, as
 * https://github.com/parca-dev/parcagpu/issues/23 reports. None is given back before the context.
 */
#include "sim.h"

#include <stdatomic.h>

enum { BUFFER_BYTES = 3200000, KERNELS_PER_BUFFER = 100000, FIRST_BUFFERS = 3, MOST_BUFFERS = 250 };

static atomic_bool on_host;

static bool add_buffer(struct device *device) {
    uint64_t bytes = on_host ? 0 : BUFFER_BYTES;
    if (device->timing.buffers == MOST_BUFFERS || bytes > device_free_bytes(device))
        return false;
    device->timing.buffers++;
    device->timing.device_bytes += bytes;
    return true;
}

bool activity_take_room(struct device *device, bool for_good) {
    struct timing_memory *timing = &device->timing;
    while (timing->buffers < FIRST_BUFFERS && add_buffer(device)) {
    }
    if (timing->kept_kernels == timing->buffers * KERNELS_PER_BUFFER && !add_buffer(device))
        return false;
    timing->kept_kernels += for_good;
    return true;
}

/* The other attributes change nothing here. */
CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, size_t *bytes,
                                      void *value) {
    CUPTI_ENTRY(attribute);
    if (attribute != CUPTI_ACTIVITY_ATTR_MEM_ALLOCATION_TYPE_HOST_PINNED)
        return CUPTI_SUCCESS;
    if (!bytes || !value || *bytes < sizeof(uint8_t))
        return CUPTI_ERROR_INVALID_PARAMETER;
    on_host = *(const uint8_t *)value;
    return CUPTI_SUCCESS;
}
