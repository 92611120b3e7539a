/* Pixels, and the elements that they become in a model's input. Any thread. */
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
    size_t reduction; /* Each pixel stands for this many by this many of the file's. */
} td_image;

/* Whether standing it upright exchanges its height and width. */
static inline bool td_image_is_sideways(const td_image *image) {
    return image->orientation > 4;
}

/* The element for each pixel value, and then for padding, in each of the input's channels. */
typedef struct td_pixel_table {
    _Alignas(uint64_t) char elements[TD_MAX_CHANNELS][257 * sizeof(uint64_t)];
    size_t element_bytes;
    int sources[TD_MAX_CHANNELS]; /* Which of a photo's channels each one takes. */
    bool is_fp32;                 /* Then the elements are just (pixel - mean) / std. */
    float mean[TD_MAX_CHANNELS], std[TD_MAX_CHANNELS];
} td_pixel_table;

/* Floats and quantised values are (pixel - mean) / std. Plain integers, and 8-bit quantised values
 * with neither of those, are the pixels themselves, less 128 for INT8. Anything else fails. The
 * recipe gives the padding and the order of channels. */
td_status td_pixel_table_init(td_pixel_table *table, const td_tensor *tensor, size_t channels,
                              const td_port_metadata *normalisation, const td_image_recipe *recipe,
                              td_error *error);

/* One image of an aligned tensor. */
typedef struct td_canvas {
    const td_pixel_table *table;
    td_image_layout layout;
    td_image_size size;
    char *elements;
} td_canvas;

typedef struct td_rectangle {
    size_t left, top, width, height;
} td_rectangle;

/* Fills all of it with padding. */
void td_canvas_pad(const td_canvas *canvas);
/* Fills an area from dense rows of pixels, each with its first channel in its lowest byte. They
 * have TD_SLACK after them. */
void td_canvas_store(const td_canvas *canvas, const uint32_t *pixels, td_rectangle area);

#endif
