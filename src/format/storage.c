#include "format/storage.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

enum {
    FREE_SPACE_PARTS = 64, /* a job's traces together take one of them */
    MOST_LOCAL_RANKS = 16,
    SMALL_IN_MEMORY = 8 << 20,
    PEAK_MEMORY_PARTS = 50, /* a larger job has more live blocks to list */
    EVERY_EVENT_FACTOR = 8,
};

enum medium storage_medium(int fd) {
    struct statfs system;
    switch (fstatfs(fd, &system) == 0 ? (uint32_t)system.f_type : 0) {
    case 0x01021994: /* tmpfs */
    case 0x858458F6: /* ramfs */
        return MEDIUM_MEMORY;
    case 0x00006969: /* NFS */
    case 0x0BD00BD0: /* Lustre */
    case 0x47504653: /* GPFS */
    case 0x19830326: /* BeeGFS */
    case 0x00C36400: /* Ceph */
    case 0xAAD7AAEA: /* PanFS */
    case 0x18031977: /* Weka */
    case 0x5346414F: /* OpenAFS */
    case 0x6B414653: /* the kernel's AFS */
    case 0xFF534D42: /* CIFS */
    case 0xFE534D42: /* SMB2 */
    case 0x01161970: /* GFS2 */
    case 0x7461636F: /* OCFS2 */
    case 0x01021997: /* 9P */
    case 0x65735546: /* FUSE, which object stores are mounted with */
        return MEDIUM_NETWORK;
    default:
        return MEDIUM_DISK;
    }
}

int storage_open(struct storage *storage, int fd, const struct placement *placement, uint64_t cap) {
    struct stat status;
    if (fstat(fd, &status) != 0)
        return errno;
    *storage = (struct storage){.placement = *placement,
                                .device = status.st_dev,
                                .inode = status.st_ino,
                                .medium = storage_medium(fd),
                                .cap = cap};
    if (!descriptor_copy(&storage->descriptor, fd))
        return errno;
    storage_lock(storage);
    return 0;
}

void storage_close(struct storage *storage) {
    descriptor_close(&storage->descriptor);
}

static bool is_same_file(const struct storage *storage, const struct stat *status) {
    return status->st_dev == storage->device && status->st_ino == storage->inode;
}

int storage_fd(struct storage *storage) {
    int fd = descriptor_number(&storage->descriptor);
    if (fd >= 0)
        return fd;
    struct stat status;
    if (descriptor_open(&storage->descriptor, storage->placement.path, O_RDWR) &&
        fstat(storage->descriptor.number, &status) == 0 && is_same_file(storage, &status)) {
        storage_lock(storage);
        return storage->descriptor.number;
    }
    storage_close(storage);
    errno = EBADF;
    return -1;
}

void storage_lock(struct storage *storage) {
    flock(descriptor_number(&storage->descriptor), LOCK_EX | LOCK_NB);
}

/* Going past it would raise SIGXFSZ. */
static uint64_t largest_file(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

int storage_write(struct storage *storage, const void *bytes, size_t length, uint64_t offset) {
    if (offset + length > largest_file())
        return EFBIG;
    for (size_t done = 0; done < length;) {
        ssize_t count = pwrite(storage_fd(storage), (const char *)bytes + done, length - done,
                               (off_t)(offset + done));
        if (count > 0)
            done += (size_t)count;
        else if (count == 0 || errno != EINTR)
            return count ? errno : ENOSPC;
    }
    return 0;
}

int storage_copy(struct storage *storage, uint64_t source, uint64_t length, uint64_t offset) {
    static uint8_t piece[64 * 1024]; /* too large for the stack of any thread that may allocate */
    int error = 0;
    for (uint64_t done = 0; done < length && !error;) {
        ssize_t count = pread(storage_fd(storage), piece, MIN(length - done, sizeof piece),
                              (off_t)(source + done));
        if (count > 0) {
            error = storage_write(storage, piece, (size_t)count, offset + done);
            done += (uint64_t)count;
        } else if (count == 0 || errno != EINTR) {
            error = count ? errno : EIO;
        }
    }
    return error;
}

int storage_allocate(struct storage *storage, uint64_t start, uint64_t end) {
    int error = end > largest_file() ? EFBIG : EINTR;
    while (error == EINTR)
        error = posix_fallocate(storage_fd(storage), (off_t)start, (off_t)(end - start));
    return error;
}

int storage_truncate(struct storage *storage, uint64_t size) {
    if (size > largest_file())
        return EFBIG;
    return ftruncate(storage_fd(storage), (off_t)size) == 0 ? 0 : errno;
}

/* Far more than any cap where the file system does not say. */
static uint64_t free_bytes(struct storage *storage) {
    struct statfs system;
    if (fstatfs(storage_fd(storage), &system) != 0 || system.f_blocks == 0)
        return UINT64_MAX / 4;
    return (uint64_t)system.f_bavail * (uint64_t)MAX(system.f_frsize, 1);
}

static uint64_t peak_memory(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage) == 0 ? (uint64_t)usage.ru_maxrss * 1024 : 0;
}

uint64_t storage_allowance(struct storage *storage, uint64_t held, bool is_full) {
    unsigned ranks = MAX(storage->placement.ranks, 1);
    if (storage->medium != MEDIUM_NETWORK)
        ranks = MIN(ranks, MOST_LOCAL_RANKS);
    uint64_t allowance = (held + (is_full ? 0 : free_bytes(storage))) / FREE_SPACE_PARTS / ranks;
    if (storage->medium == MEDIUM_MEMORY) {
        uint64_t affordable = SMALL_IN_MEMORY + peak_memory() / PEAK_MEMORY_PARTS;
        allowance = MIN(allowance, affordable);
    }
    allowance = storage->cap ? MIN(allowance, storage->cap) : allowance * EVERY_EVENT_FACTOR;
    uint64_t largest = largest_file();
    return MIN(allowance, largest);
}
