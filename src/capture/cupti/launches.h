/* Recent launches by correlation id, for their kernel records to find. Any thread; no lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Launches are noted only between these two. */
void cupti_launches_open(void);
void cupti_launches_close(void);

void cupti_launches_note(uint32_t correlation_id, uint32_t token, bool is_graph);
/* False if the launch is not known. */
bool cupti_launches_join(uint32_t correlation_id, bool from_graph, uint32_t *token);

/* Since opening, outside graphs. A graph is left out because it may hold any number of kernels. */
struct cupti_launch_counts {
    uint64_t launches, records;
};
struct cupti_launch_counts cupti_launches_counts(void);
