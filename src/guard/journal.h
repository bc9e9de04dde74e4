/* What the probe has made and taken away, which record/probe/journal.py undoes afterwards.
 *
 * Paths are resolved. A note comes before the deed, since the process can be killed at any time.
 * If a note fails, it returns false with errno set, and the deed must not be done.
 */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/* Whether what is at `path` is guarded, and from before the probe. */
bool is_users(const char *path);

bool note_creation(const char *path);
bool note_move(const char *source, const char *target);

/* Of an empty file or folder, which is made again afterwards. */
bool note_removal(const char *path, const struct stat *status);
