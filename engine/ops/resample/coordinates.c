#include "engine/ops/resample/coordinates.h"

#include <inttypes.h>

enum { TFLITE = -1, ASYMMETRIC, HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, HALF_PIXEL_FOR_NN };

/* A float holds each pixel's centre up to here. */
enum { LONGEST_SIDE = 1 << 23 };

static td_status set_sizes(td_prep *prep, int64_t input, double output, double scale,
                           td_resize_axis *axis) {
    TD_REQUIRE(prep, input >= 1 && input <= LONGEST_SIDE && output >= 1 && output <= LONGEST_SIDE,
               "a side goes from %" PRId64 " to %.0f pixels; expected sizes from 1 to %d", input,
               output, LONGEST_SIDE);
    double scaled = scale ? scale * (double)input : output;
    TD_REQUIRE(prep, scaled >= 0.5 && fabs(scaled - output) <= 1,
               "a scale of %g does not take %" PRId64 " pixels to %.0f", scale, input, output);
    axis->input = (size_t)input;
    axis->output = (size_t)output;
    axis->scale = scale ? (float)scale : (float)output / (float)input;
    return TD_OK;
}

td_status td_read_resize_axes(td_prep *prep, td_resize_axis *y, td_resize_axis *x) {
    const td_tensor *image = prep->inputs[TD_IMAGE_INPUT],
                    *size = td_prep_input(prep, TD_IMAGE_SIZE);
    TD_TRY(td_expect_rank(prep, image, 4, 4));
    double scales[2] = {0};
    size_t scale_count = td_attr_reals(prep, "scales", scales, 2);
    TD_REQUIRE(prep, scale_count == 2 || (size && !scale_count),
               "expected a size, or 'scales' for the height and the width");
    int64_t sizes[2] = {0};
    if (size) {
        TD_TRY(td_expect_shape(prep, size, &TD_SHAPE(2)));
        TD_TRY(td_read_ints(prep, size, sizes, 2, &(int){0}));
    }
    *y = *x = (td_resize_axis){
        .mode = td_attr_choice(prep, "coordinate_transformation_mode", TD_COORDINATE_MODES, TFLITE),
        .align_corners = td_attr_flag(prep, "align_corners", false),
        .half_pixel_centers = td_attr_flag(prep, "half_pixel_centers", false)};
    for (int i = 0; i < 2; i++) {
        int64_t input = image->shape.dims[1 + i];
        double output = size ? (double)sizes[i] : floorf((float)input * (float)scales[i]);
        TD_TRY(set_sizes(prep, input, output, scales[i], i ? x : y));
    }
    return TD_OK;
}

bool td_follows_tflite(const td_resize_axis *axis) {
    return axis->mode == TFLITE;
}

/* TFLite measures between the outer pixels' centres if it aligns corners, else between edges. */
static size_t inset(const td_resize_axis *axis) {
    return axis->align_corners && axis->output > 1;
}

static float tflite_source_from_edge(const td_resize_axis *axis, size_t position) {
    float step = (float)(axis->input - inset(axis)) / (float)(axis->output - inset(axis));
    return ((float)position + (axis->half_pixel_centers ? 0.5f : 0)) * step;
}

float td_resize_source(const td_resize_axis *axis, size_t position) {
    float at = (float)position, input = (float)axis->input, output = (float)axis->output;
    float from_edge = (at + 0.5f) / axis->scale;
    switch (axis->mode) {
    case TFLITE:
        return tflite_source_from_edge(axis, position) - (axis->half_pixel_centers ? 0.5f : 0);
    case ASYMMETRIC:
        return at / axis->scale;
    case SYMMETRIC:
        return (float)(input / 2 * (1 - output / (axis->scale * input)) + (at + 0.5) / axis->scale -
                       0.5);
    case PYTORCH:
        return axis->output > 1 ? from_edge - 0.5f : 0;
    case ALIGN_CORNERS:
        return axis->output > 1 ? at * (input - 1) / (output - 1) : 0;
    case HALF_PIXEL_FOR_NN:
        return from_edge;
    default:
        return from_edge - 0.5f;
    }
}

static uint32_t inside(const td_resize_axis *axis, double pixel) {
    return (uint32_t)TD_CLAMP(pixel, 0, (double)axis->input - 1);
}

static double source_in_1024ths(const td_resize_axis *axis, size_t position) {
    size_t output = axis->output - inset(axis);
    size_t step = ((axis->input - inset(axis)) * 1024 + output / 2) / output;
    size_t from_edge = position * step + (axis->half_pixel_centers ? step / 2 : 0);
    return (double)from_edge / 1024 - (axis->half_pixel_centers ? 0.5 : 0);
}

td_blend td_resize_blend(const td_resize_axis *axis, size_t position, bool in_1024ths) {
    double source =
        in_1024ths ? source_in_1024ths(axis, position) : td_resize_source(axis, position);
    uint32_t first = inside(axis, floor(source));
    return (td_blend){first, inside(axis, ceil(source)), (float)(source - first)};
}

uint32_t td_resize_nearest(const td_resize_axis *axis, size_t position, td_nearest_mode mode) {
    if (axis->mode == TFLITE)
        return inside(
            axis, floor(tflite_source_from_edge(axis, position) + (axis->align_corners ? 0.5 : 0)));
    return td_nearest_pixel(axis, td_resize_source(axis, position), mode);
}

uint32_t td_nearest_pixel(const td_resize_axis *axis, float source, td_nearest_mode mode) {
    /* A tie may miss the half by the rounding of a division. */
    bool is_tie = fabsf(source - floorf(source) - 0.5f) <= 1e-6f;
    bool rounds_up = mode == TD_NEAREST_CEIL || mode == TD_NEAREST_TIES_UP ||
                     (mode == TD_NEAREST_CEIL_IF_SHRINKING && axis->scale < 1);
    if ((mode == TD_NEAREST_TIES_DOWN || mode == TD_NEAREST_TIES_UP) && !is_tie)
        return inside(axis, roundf(source));
    return inside(axis, rounds_up ? ceilf(source) : floorf(source));
}
