/* A segmentation output, brought back onto the upright photo. Any thread. */
#ifndef TD_MEDIA_ANSWERS_MASK_H
#define TD_MEDIA_ANSWERS_MASK_H

#include "base/buffer.h"
#include "media/answers/scores.h"
#include "media/image/recipe.h"

/* The class of what a crop kept from the model. All real classes are below it. */
enum { TD_UNSEEN_CLASS = 255 };

/* How an output holds values for the pixels of an image, after its axis of rows. */
typedef struct td_pixel_axes {
    int height_axis; /* The width is the next. */
    int class_axis;  /* TD_NO_CLASS_AXIS if there is one value for each pixel. */
} td_pixel_axes;

/* Looks for two axes in the proportions of the input. Where both NCHW and NHWC have them, the
 * number of `labels` decides, and then the input's own order. */
bool td_pixel_axes_find(const td_shape *output, td_image_size input, bool is_input_planar,
                        size_t labels, td_pixel_axes *axes);

typedef enum td_mask_kind {
    TD_MASK_SCORES,  /* One for each class. They are interpolated, and then the best is taken. */
    TD_MASK_CLASSES, /* The nearest is taken. */
    TD_MASK_MATTE,   /* The probability of one class, interpolated, from 0 to 255. */
} td_mask_kind;

/* One thread at a time. */
typedef struct td_mask {
    td_mask_kind kind;
    td_image_size size; /* The photo's. */

    /* The rest is private. */
    const td_placement *placement;
    const float *values;
    size_t height, width, classes, row_stride, column_stride, class_stride;
    struct td_mask_tap *columns;
    float *line;
    uint8_t *winners;
} td_mask;

/* For an output of one image, which must outlive the mask, as must the placement and the pool.
 * `is_logit` says that a lone value for each pixel is one, unless the port is known to give
 * probabilities. */
td_status td_mask_open(td_mask *mask, const td_port *port, const td_tensor *output,
                       td_pixel_axes axes, bool is_logit, const td_placement *placement,
                       td_pool *pool, td_error *error);

/* Fills a byte for each pixel of the photo's row `y`. */
void td_mask_row(td_mask *mask, size_t y, uint8_t *row);

/* Appends a PNG file: grey for a matte, and otherwise with a palette whose indices are the classes,
 * and a text "class N" with the label of each that occurs. */
td_status td_mask_write_png(td_mask *mask, const td_string *labels, size_t label_count,
                            td_pool *pool, td_buffer *out, td_error *error);

#endif
