/* The buffers that CUPTI fills with activity records. Any thread.
 *
 * Its buffer callbacks are process-wide. When another tool replaces ours, the buffers that we lent
 * go to that tool and never return; they stay mapped, since CUPTI may yet write to them. When we
 * replace another tool's, its buffers come to us.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { CUPTI_BUFFER_BYTES = 1024 * 1024 };

/* Stops counting the buffers that are out. With `may_refuse`, only so many more are lent. */
void cupti_buffers_restart(bool may_refuse);

/* CUPTI owns the buffer until it hands it back. NULL makes it drop records. */
uint8_t *cupti_buffers_lend(void);
/* False for another tool's buffer. Otherwise the caller owns it now, and frees it. */
bool cupti_buffers_take_back(const uint8_t *buffer);
void cupti_buffers_free(uint8_t *buffer);

/* True once after every few buffers that CUPTI asks for. Takes no lock. */
bool cupti_buffers_want_flush(void);
