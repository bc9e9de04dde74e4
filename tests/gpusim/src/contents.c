/* What device memory holds: copies and memsets.
 *
 * The bytes live in one sparse, unmapped file, at the offset of their address. So device memory
 * adds nothing to the resident size of the process, where it would look like a leak on the host. */
#include "sim.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

static char chunk[256 << 10]; /* guarded by the driver's lock */

static int store(void) {
    static int file = -1;
    if (file < 0 && (file = memfd_create("gpusim", MFD_CLOEXEC)) < 0)
        die("cannot create the file that holds device memory");
    return file;
}

void contents_discard(uintptr_t address, size_t bytes) {
    while (fallocate(store(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, address, bytes) != 0)
        if (errno != EINTR)
            die("cannot clear device memory");
}

static void load_chunk(uintptr_t address, size_t bytes) {
    ssize_t loaded = pread(store(), chunk, bytes, address);
    if (loaded < 0)
        die("cannot read device memory");
    memset(chunk + loaded, 0, bytes - loaded); /* past the end of the file */
}

static void save_chunk(uintptr_t address, size_t bytes) {
    bool all_zero = chunk[0] == 0 && memcmp(chunk, chunk + 1, bytes - 1) == 0;
    if (all_zero)
        contents_discard(address, bytes);
    else if (pwrite(store(), chunk, bytes, address) != (ssize_t)bytes)
        die("cannot write device memory");
}

static size_t chunk_length(size_t left) {
    return left < sizeof chunk ? left : sizeof chunk;
}

/* Mappings may follow one another, so a range can span several of them. */
static bool overruns(uintptr_t address, size_t bytes) {
    const struct region *region = region_containing(address);
    if (!region_is_on_device(region))
        return false;
    while (region && region->kind == REGION_MAPPING &&
           address + bytes > region->base + region->bytes)
        region = region_at(region->base + region->bytes, REGION_MAPPING);
    return !region || address + bytes > region->base + region->bytes;
}

static CUresult copy(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    if (bytes && (!to || !from || overruns(to, bytes) || overruns(from, bytes)))
        return CUDA_ERROR_INVALID_VALUE;
    if (!stream_submit(stream))
        return CUDA_SUCCESS;
    bool from_device = region_is_on_device(region_containing(from));
    bool to_device = region_is_on_device(region_containing(to));
    for (size_t done = 0, length; (length = chunk_length(bytes - done)); done += length) {
        if (from_device)
            load_chunk(from + done, length);
        else
            memcpy(chunk, (const void *)(from + done), length);
        if (to_device)
            save_chunk(to + done, length);
        else
            memcpy((void *)(to + done), chunk, length);
    }
    return CUDA_SUCCESS;
}

static CUresult fill(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    const struct region *region = region_containing(to);
    if (bytes && (!region || overruns(to, bytes)))
        return CUDA_ERROR_INVALID_VALUE;
    if (!bytes || !stream_submit(stream))
        return CUDA_SUCCESS;
    if (!region_is_on_device(region)) {
        memset((void *)to, value, bytes);
    } else if (value == 0) {
        contents_discard(to, bytes);
    } else {
        memset(chunk, value, chunk_length(bytes));
        for (size_t done = 0, length; (length = chunk_length(bytes - done)); done += length)
            save_chunk(to + done, length);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
    return DRIVER_CALL(cuMemcpy, copy(to, from, bytes, NULL), to, from, bytes);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return DRIVER_CALL(cuMemcpyAsync, copy(to, from, bytes, stream), to, from, bytes, stream);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char value, size_t bytes) {
    return DRIVER_CALL(cuMemsetD8_v2, fill(to, value, bytes, NULL), to, value, bytes);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    return DRIVER_CALL(cuMemsetD8Async, fill(to, value, bytes, stream), to, value, bytes, stream);
}
