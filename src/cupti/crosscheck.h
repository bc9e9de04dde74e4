/* Pairs each memory record with the callback that saw the same allocation or free. Either may come
 * first. A callback with no record is normal, as CUPTI may not report virtual memory. Any thread.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The size to give for a free: a callback does not know that of an older block. */
#define CROSSCHECK_FREE UINT64_MAX

/* Forgets all but the count of mismatches. */
void cupti_crosscheck_release(void);
/* Also sets that count to 0. */
void cupti_crosscheck_reset(void);
/* While no records are expected, a callback only settles one that came before it. */
void cupti_crosscheck_expect_records(bool expected);

void cupti_crosscheck_callback(uint64_t address, uint64_t bytes);
void cupti_crosscheck_record(uint64_t address, uint64_t bytes);

uint64_t cupti_crosscheck_mismatches(void);
