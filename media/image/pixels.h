/* Turns pixels into a model's input: resized, turned upright, normalised and quantised. Any
 * thread. */
#ifndef TD_MEDIA_IMAGE_PIXELS_H
#define TD_MEDIA_IMAGE_PIXELS_H

#include "engine/graph/metadata.h"
#include "media/image/recipe.h"

/* How a tensor holds images. */
typedef struct td_image_layout {
    bool has_batch;  /* The first axis counts images. */
    bool is_planar;  /* Channels come before rows. */
    int height_axis; /* The width is the next. */
    size_t channels; /* 1, 3 or 4. */
} td_image_layout;

/* Knows NHWC, NCHW, HWC, CHW and grey NHW, in that order. Sizes may be TD_ANY_SIZE. */
bool td_image_layout_of(const td_shape *shape, td_image_layout *layout);

/* Dense rows of interleaved channels, with TD_SLACK after them. */
typedef struct td_image {
    size_t height, width;
    int orientation; /* As EXIF numbers them, from 1 (upright) to 8. */
    uint8_t *pixels;
} td_image;

/* Whether standing it upright exchanges its height and width. */
static inline bool td_image_is_sideways(const td_image *image) {
    return image->orientation > 4;
}

/* The stored element for each pixel value of each channel. */
typedef struct td_pixel_table {
    _Alignas(uint64_t) char elements[TD_MAX_CHANNELS][256 * sizeof(uint64_t)];
} td_pixel_table;

/* Floats and quantised values are (pixel - mean) / std. Plain integers, and 8-bit quantised values
 * with neither of those, are the pixels themselves, less 128 for INT8. Anything else fails. */
td_status td_pixel_table_init(td_pixel_table *table, const td_tensor *tensor, size_t channels,
                              const td_port_metadata *normalisation, td_error *error);

/* Fills image number `index` of the aligned tensor. `image` has the layout's channels. */
td_status td_image_store(const td_image *image, const td_pixel_table *table,
                         const td_image_layout *layout, td_tensor *tensor, size_t index,
                         td_error *error);

#endif
