/* How a photo is made into a model's input, and where it then lies in that input. Any thread. */
#ifndef TD_MEDIA_IMAGE_RECIPE_H
#define TD_MEDIA_IMAGE_RECIPE_H

#include <stdbool.h>
#include <stddef.h>

enum { TD_MAX_CHANNELS = 4, TD_MAX_IMAGE_SIDE = 65536 };

/* One number, or one for each channel of an image. */
typedef struct td_channel_values {
    float values[TD_MAX_CHANNELS];
    size_t count;
} td_channel_values;

typedef struct td_image_size {
    size_t width, height;
} td_image_size;

#define TD_RESIZE_CHOICES "stretch|shorter|longer|letterbox"
typedef enum td_resize_mode {
    TD_RESIZE_STRETCH,
    TD_RESIZE_SHORTER,   /* It covers the size. */
    TD_RESIZE_LONGER,    /* It fits in the size, at the top left of any padding. */
    TD_RESIZE_LETTERBOX, /* It fits in the size, in the middle of padding that fills it. */
} td_resize_mode;

/* All but the first two are Pillow's, which widen as they shrink. `linear` is OpenCV's, which does
 * not. */
#define TD_FILTER_CHOICES "area|linear|nearest|lanczos|bilinear|bicubic|box|hamming"
typedef enum td_image_filter {
    TD_SAMPLE_AREA,
    TD_SAMPLE_LINEAR,
    TD_SAMPLE_NEAREST, /* From here on, in the order of Pillow's numbers. */
    TD_SAMPLE_LANCZOS,
    TD_SAMPLE_BILINEAR,
    TD_SAMPLE_BICUBIC,
    TD_SAMPLE_BOX,
    TD_SAMPLE_HAMMING,
} td_image_filter;

/* Whether it is smooth enough to make up for a decoder's averaging of blocks. */
static inline bool td_filter_undoes_blocks(td_image_filter filter) {
    return filter == TD_SAMPLE_BILINEAR || filter == TD_SAMPLE_BICUBIC ||
           filter == TD_SAMPLE_LANCZOS;
}

#define TD_CHANNEL_ORDER_CHOICES "rgb|bgr"
typedef enum td_channel_order { TD_ORDER_RGB, TD_ORDER_BGR } td_channel_order;

/* Zeroed, it stretches the photo to the input's size. */
typedef struct td_image_recipe {
    int resize;         /* A td_resize_mode. */
    td_image_size size; /* Of the resize. Zero: the input's, or else the photo's own. */
    size_t max_side;    /* If not 0, TD_RESIZE_SHORTER stops where the longer side reaches it. */
    size_t multiple;    /* If not 0, resized sides are rounded to a multiple of it. */
    td_image_size crop; /* Of the middle, after the resize. Zero: none. */
    /* An odd margin is halved to the even number, as torchvision does, and not downwards. */
    bool rounds_crop;
    int filter;        /* A td_image_filter. */
    int channel_order; /* A td_channel_order. */
    /* In pixel values from 0 to 255, and in the input's order of channels. */
    td_channel_values pad, mean, std;
} td_image_recipe;

/* The point (x, y) of the upright photo is at (x * scale_x + offset_x, y * scale_y + offset_y) in
 * the input. Both count from the outer corner of the top left pixel. A crop makes the offsets
 * negative, and a letterbox positive. */
typedef struct td_placement {
    td_image_size photo, input;
    double scale_x, scale_y, offset_x, offset_y;
    /* The model was given a mask of the padding, so what it measures as shares of the image, it
     * measures on the photo alone. */
    bool is_masked;
} td_placement;

#endif
