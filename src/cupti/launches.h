/* Recent launches by correlation id, for their kernel records to find. Any thread; no lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Launches are noted only between these two. Opening also begins the timing. */
void cupti_launches_open(void);
void cupti_launches_close(void);
/* Says whether launches get records from now on. */
void cupti_launches_set_timed(bool timed);
/* Says that none will get a record again, unless launches are opened anew. */
void cupti_launches_timing_is_over(void);
/* Sets the counts to 0. */
void cupti_launches_reset(void);

struct cupti_launch {
    uint32_t correlation_id, token;
    int device;
    bool is_graph;
};
void cupti_launches_note(struct cupti_launch launch);
/* False if the launch is not known. */
bool cupti_launches_join(uint32_t correlation_id, bool from_graph, uint32_t *token);

/* True once each time that records must be fetched, or their launches would be forgotten. */
bool cupti_launches_want_flush(void);

/* Of timed launches. A graph is apart because it may hold any number of kernels. */
struct cupti_launch_counts {
    uint64_t launches, records; /* outside graphs */
    uint64_t replays;
};
struct cupti_launch_counts cupti_launches_counts(void);
/* With replays. Still valid after closing. */
uint64_t cupti_launches_timed_on(int device);
