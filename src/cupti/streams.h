/* Which streams are being captured into a graph. Work given to them does not run.
 *
 * A callback may not ask the driver, so this follows the calls. A capture that began before this
 * recording is not known. Any thread. Streams are named by cupti_stream_key.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Tells one thread's default stream from another's, though all have the same handle. */
uint64_t cupti_stream_key(uint64_t handle, bool null_is_per_thread);

bool cupti_streams_capturing(uint64_t stream);
bool cupti_streams_any_capture(void);

void cupti_streams_begin_capture(uint64_t stream);
/* Only the stream that began a capture can end it, and that ends it for all that joined. */
void cupti_streams_end_capture(uint64_t stream);
void cupti_streams_destroy(uint64_t stream);

/* A stream joins a capture by waiting for an event that was recorded in it. */
void cupti_streams_record_event(uint64_t event, uint64_t stream);
void cupti_streams_wait_for_event(uint64_t stream, uint64_t event);

/* No callback may be running. */
void cupti_streams_clear(void);
