/* A 2-D convolution as a matrix product over a canvas, for the operators that come down to one.
 * It lasts as long as the action, and any thread may run it. */
#ifndef TD_ENGINE_OPS_CONVOLUTION_CONVOLUTION_H
#define TD_ENGINE_OPS_CONVOLUTION_CONVOLUTION_H

#include "engine/ops/convolution/canvas.h"
#include "engine/ops/linear/dense.h"

typedef struct td_convolution {
    td_dense dense;
    int slot; /* For td_prep_shared. */
    td_canvas canvas;
    bool reads_input; /* Nothing is padded or converted, so the image is its own canvas. */
    /* The caller may set the first for an image of one row, such as a sound, whose layer is not of
     * dynamic range. The canvas is then laid for one of so many stretches of its output. */
    bool is_line;
    size_t stretches;
    size_t band_rows;
    size_t canvas_bytes, scratch_bytes;
    size_t *offsets, *segments;
} td_convolution;

/* Given `dense.layer` and in `dense.shape` the groups, the columns and where the weights are, whose
 * depth runs over the window's rows, its columns and a group's channels. */
td_status td_convolution_prepare(td_prep *prep, td_convolution *convolution,
                                 const td_window *window, size_t channels);

/* Output rows `first` up to `end` of one image; `to` is at the first of them. */
void td_convolution_run(const td_convolution *convolution, const void *image, size_t first,
                        size_t end, td_destination to, void *scratch);
/* The same for a line's output pixels from `first` on, which must fit the canvas. */
void td_convolution_run_stretch(const td_convolution *convolution, const void *line, size_t first,
                                size_t count, td_destination to, void *scratch);

static inline bool td_works_in_bands(const td_layer_spec *spec, const td_layer *layer,
                                     const td_window *window) {
    /* Dynamic range needs the whole image for its scale. */
    if (layer->arithmetic == TD_ARITHMETIC_DYNAMIC)
        return false;
    /* A residual of the input's shape may come in the input's bands. With a stride, those need not
     * hold the output's rows. */
    return !spec->residual || window->y.stride == 1 ||
           !td_shape_equal(&spec->residual->shape, &spec->input->shape);
}

/* For operators whose units are the rows of an NHWC output, and whose operands are those of
 * td_layer_operand: calls `rows` for each image that the
 * part touches, with `to` at row `first`. Sizes are in bytes. */
typedef struct td_images {
    size_t height;
    size_t x_bytes, y_row_bytes;
    void (*rows)(const void *params, const void *image, size_t first, size_t end, td_destination to,
                 void *scratch);
} td_images;

td_part_fn td_images_compute;

/* Sets the action to do that. `images` must be the first member of its parameters. */
void td_images_prepare(td_prep *prep, td_images *images, const td_tensor *input);

#endif
