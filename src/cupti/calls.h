/* What each driver call means: an allocation, a free, a launch or a change of capture. */
#pragma once

#include "cupti/abi.h"
#include "cupti/cupti.h"

#define CUPTI_UNKNOWN_KERNEL "<unknown kernel>"

bool cupti_calls_is_launch(uint32_t id);

/* Runs inside CUPTI's callback, at the entry and at the exit of the call, on any thread. */
/* False for most calls as they begin, since only their results count. */
bool cupti_calls_is_wanted(uint32_t id, const struct abi_callback *data);

void cupti_calls_handle(const struct driver_sink *sink, uint32_t id,
                        const struct abi_callback *data);
