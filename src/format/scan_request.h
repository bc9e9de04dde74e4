/* How another process asks the recording for a scan: it sets the owner's execute bit of the trace.
 * Only the owner can, from any machine that has the file, and whatever its name is by then.
 *
 * Any thread may call these, under any lock.
 */
#pragma once

#include <stdbool.h>

/* If the bit of that trace is set, clears it and keeps the request. It makes system calls. */
void scan_request_collect(int fd);

bool scan_request_is_waiting(void);

/* Whether there was one. */
bool scan_request_take(void);
