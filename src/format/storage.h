/* The file under a trace, and how much of its file system it may take.
 *
 * If the program closes the descriptor, the file is opened again by its path. The functions that
 * return an int give 0 or an errno. The caller serialises all access.
 */
#pragma once

#include "base/descriptor.h"

#include <limits.h>
#include <stdint.h>

enum medium { MEDIUM_DISK, MEDIUM_MEMORY, MEDIUM_NETWORK };

/* What may change when a process learns its rank. */
struct placement {
    char path[PATH_MAX]; /* absolute */
    unsigned ranks;      /* that may write traces beside this one */
};

struct storage {
    struct descriptor descriptor;
    struct placement placement;
    dev_t device;
    ino_t inode;
    enum medium medium;
    uint64_t cap; /* 0 asks for every event */
};

enum medium storage_medium(int fd);

/* `fd` stays the caller's. */
int storage_open(struct storage *storage, int fd, const struct placement *placement, uint64_t cap);
void storage_close(struct storage *storage);

/* -1 with errno set if the file is lost. */
int storage_fd(struct storage *storage);

/* Takes an flock, where the file system has them, to show readers that the writer lives. */
void storage_lock(struct storage *storage);

int storage_write(struct storage *storage, const void *bytes, size_t length, uint64_t offset);
/* Within the file, between ranges that do not overlap. EIO if the file has been cut short. */
int storage_copy(struct storage *storage, uint64_t source, uint64_t length, uint64_t offset);
int storage_allocate(struct storage *storage, uint64_t start, uint64_t end);
int storage_truncate(struct storage *storage, uint64_t size);

/* The size that the file may have, given that it has `held` bytes now. With `is_full`, nothing
 * counts as free, as a quota does not show in what the file system reports. */
uint64_t storage_allowance(struct storage *storage, uint64_t held, bool is_full);
