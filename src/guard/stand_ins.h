/* Files in the probe's folder that take the place of the user's, for all its processes.
 *
 * A stand-in is named by the device and inode of its original, so any path finds it. A database
 * keeps sidecars beside its file, such as `study.db-wal`. They are private too, even new ones, as
 * another program would apply them to the real database.
 */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "guard/probe.h"

/* Each of these two returns `path`, or else `out` with the path that takes its place. */
const char *diverted(int at, const char *path, int at_flags, char out[OWN_PATH]);
const char *diverted_sidecar(int at, const char *path, char out[OWN_PATH]);

/* Call it before a resolved path is changed. If that is a sidecar of a file of the user's, all of
 * that file's are diverted from then on. False with errno set. */
bool adopt_sidecars(const char *path);

/* Makes the stand-in that an open with `flags` needs, and writes its path to `out`. */
enum stand_in { STAND_IN_MADE, STAND_IN_TOO_LARGE, STAND_IN_FAILED };
enum stand_in make_stand_in(const char *path, const struct stat *original, int flags,
                            char out[OWN_PATH]);

/* Gives the stand-in the content of the file `source`. False with errno set. */
bool replace_stand_in(const struct stat *original, const char *source);

/* Before the original is removed, since a new file can get its inode. */
void drop_stand_in(const struct stat *original);

/* Whether make_stand_in has found that file too large, in any process. */
bool was_too_large(const struct stat *original);
