/* The functions of PyTorch that say something about what runs under them.
 *
 * python/tensorblame/model/frame_roles.py has the table. It is set with the GIL while nothing
 * records, and may then be read from any thread.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

void landmarks_clear(void);

/* Gives the role to that function in any file whose path contains `file`. The texts are copied.
 * False if the role is not one that the recorder follows, or there is no room. */
bool landmarks_add(const char *role, const char *file, const char *function);

/* Bits of `enum trait`. */
uint32_t landmarks_traits(const char *file, const char *function);
