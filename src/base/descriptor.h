/* A file descriptor that the program may close or replace at any time, as daemons do.
 *
 * It has a high number, so that the program's next file does not get it. It is known by its file
 * offset, so use only pread and pwrite on it. An inode would not do: a new file can get the number
 * of a deleted one. A zeroed descriptor is closed.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct descriptor {
    int number;
    off_t mark;
};

/* Duplicates `fd`, which stays the caller's and shares the offset. False with errno set. */
bool descriptor_copy(struct descriptor *descriptor, int fd);
bool descriptor_open(struct descriptor *descriptor, const char *path, int flags);

/* Its number, or -1 if that is no longer ours. Ask before each use. */
int descriptor_number(const struct descriptor *descriptor);

void descriptor_close(struct descriptor *descriptor);
