/* Where a path leads, and whether the guard cares for that place. */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Makes `path`, which starts at the descriptor `at`, absolute and free of links. Its last part
 * need not exist, and is followed only if `follows`. False with errno set. */
bool resolve(int at, const char *path, bool follows, char out[PATH_MAX]);

/* Writes the path in /proc that leads to a descriptor's file, and returns `out`. */
enum { LINK_SIZE = 32 };
char *link_to(int fd, char out[LINK_SIZE]);

/* The rest take resolved paths. */

/* False for devices, for caches and for the probe's own folder. */
bool is_guarded(const char *path);

/* Such a folder may hold the user's files too. So it is guarded, but what is made there stays. */
bool is_in_named_cache(const char *path);

bool ends_with(const char *text, const char *end);
