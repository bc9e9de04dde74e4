#include "cupti/arrays.h"

#include <stdbool.h>

static const struct format {
    int value;
    unsigned channel_bits, element_bits;
} formats[] = {
#define DESCRIBE_FORMAT(name, value, channel_bits, element_bits)                                   \
    {value, channel_bits, element_bits},
    ABI_ARRAY_FORMATS(DESCRIBE_FORMAT)
#undef DESCRIBE_FORMAT
};

/* Exact for the 8-bit normalised formats, and an estimate for the video formats not listed. */
enum { USUAL_CHANNEL_BITS = 8 };

static uint64_t element_bits(int format, uint64_t channels) {
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (formats[i].value == format)
            return formats[i].channel_bits * channels + formats[i].element_bits;
    return USUAL_CHANNEL_BITS * channels;
}

/* An unused dimension is given as 0. */
static uint64_t extent(uint64_t full, unsigned level) {
    return full >> level ? full >> level : 1;
}

uint64_t cupti_array_bytes(const struct abi_shape_3d *shape, unsigned mipmap_levels) {
    if (shape->flags & (ABI_CUDA_ARRAY3D_SPARSE | ABI_CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0;
    /* The depth then counts layers or faces, which do not shrink. */
    bool layered = shape->flags & (ABI_CUDA_ARRAY3D_LAYERED | ABI_CUDA_ARRAY3D_CUBEMAP);
    uint64_t elements = 0;
    /* The driver makes at least one level, and none after that of a single element. */
    for (unsigned level = 0; level < 64; level++) {
        uint64_t layers = layered ? extent(shape->depth, 0) : 1;
        uint64_t in_layer = extent(shape->width, level) * extent(shape->height, level) *
                            (layered ? 1 : extent(shape->depth, level));
        elements += layers * in_layer;
        if (level + 1 >= mipmap_levels || in_layer == 1)
            break;
    }
    return elements * element_bits(shape->format, shape->channels) / 8;
}
