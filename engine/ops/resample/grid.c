/* GridSample: reads an image or volume, channels first, at the points that a grid names. */
#include <math.h>

#include "engine/ops/common/operands.h"
#include "engine/ops/resample/resample.h"

/* The places of the inputs. */
enum { INPUT, GRID };

enum { MAX_AXES = 3, MAX_TAPS = 4 };
enum { NEAREST, LINEAR, CUBIC };
enum { ZEROS, BORDER, REFLECTION };

typedef struct sampling {
    int method, padding, axes;
    bool align_corners;
    td_shape image;
    size_t points; /* For each image. */
} sampling;

typedef struct tap {
    size_t at;
    float weight;
} tap;

/* Where `x` lands if the image has `size` elements, and its outside repeats or mirrors it. */
static double fold_inside(const sampling *self, double x, double size) {
    double low = self->align_corners ? 0 : -0.5, span = self->align_corners ? size - 1 : size;
    if (self->padding == REFLECTION && span > 0)
        x = low + span - fabs(fmod(fabs(x - low), 2 * span) - span);
    return self->padding == ZEROS ? x : TD_CLAMP(x, 0, size - 1);
}

/* Multiplies the taps so far by those of one more axis. Gives their new count. */
static int add_axis(const sampling *self, int64_t length, float unit, tap *taps, int count) {
    double size = (double)length;
    double x = self->align_corners ? (unit + 1) / 2 * ((float)size - 1)
                                   : ((unit + 1) * (float)size - 1) / 2;
    x = isfinite(x) ? x : -MAX_TAPS;
    if (self->method != CUBIC)
        x = fold_inside(self, self->method == NEAREST ? rint(x) : x, size);
    int reach = self->method == CUBIC ? 4 : self->method + 1, added = 0;
    float weights[MAX_TAPS] = {1};
    td_filter filter = {self->method == CUBIC ? TD_FILTER_CUBIC : TD_FILTER_LINEAR, 1,
                        .cubic_a = -0.75};
    double first = floor(x) - (self->method == CUBIC);
    td_taps along = td_filter_taps(&filter, (size_t)reach, x - first, weights);
    tap before[MAX_TAPS * MAX_TAPS];
    for (int i = 0; i < count; i++)
        before[i] = taps[i];
    for (uint32_t k = 0; k < along.count; k++) {
        double at = fold_inside(self, first + along.first + k, size);
        for (int i = 0; at >= 0 && at < size && i < count; i++)
            taps[added++] =
                (tap){before[i].at * (size_t)length + (size_t)at, before[i].weight * weights[k]};
    }
    return added;
}

static void sample(const void *params, const td_part *part) {
    const sampling *self = params;
    size_t channels = (size_t)self->image.dims[1],
           plane = td_shape_span(&self->image, 2, self->image.rank);
    for (size_t point = part->begin; point < part->end; point++) {
        const float *where = (const float *)part->inputs[GRID] + point * (size_t)self->axes;
        tap taps[MAX_TAPS * MAX_TAPS * MAX_TAPS] = {{0, 1}};
        int count = 1;
        for (int axis = 0; axis < self->axes; axis++)
            count = add_axis(self, self->image.dims[2 + axis], where[self->axes - 1 - axis], taps,
                             count);
        size_t first = point / self->points * channels;
        for (size_t channel = first; channel < first + channels; channel++) {
            const float *x = (const float *)part->inputs[INPUT] + channel * plane;
            float sum = 0;
            for (int i = 0; i < count; i++)
                sum += x[taps[i].at] * taps[i].weight;
            ((float *)part->output)[channel * self->points + point % self->points] = sum;
        }
    }
}

static td_status prepare(td_prep *prep) {
    const td_tensor *x = prep->inputs[INPUT], *grid = prep->inputs[GRID];
    TD_TRY(td_expect_rank(prep, x, 3, 2 + MAX_AXES));
    TD_TRY(td_expect_type(prep, grid, TD_TYPE(FP32)));
    int rank = x->shape.rank;
    td_shape shape = x->shape, expected = {rank, {shape.dims[0]}};
    for (int axis = 2; axis < rank; axis++)
        shape.dims[axis] = expected.dims[axis - 1] = grid->shape.dims[axis - 1];
    expected.dims[rank - 1] = rank - 2;
    TD_TRY(td_expect_shape(prep, grid, &expected));
    TD_PARAMS(prep, sampling, self);
    /* Opset 16 has other names for the same methods. */
    int method = td_attr_choice(prep, "mode", "nearest linear cubic bilinear bicubic", LINEAR);
    *self = (sampling){method > CUBIC ? method - CUBIC : method,
                       td_attr_choice(prep, "padding_mode", "zeros border reflection", ZEROS),
                       rank - 2,
                       td_attr_flag(prep, "align_corners", false),
                       x->shape,
                       td_shape_span(&shape, 2, rank)};
    prep->action.part = sample;
    prep->action.units = (size_t)shape.dims[0] * self->points;
    td_rows_keep_all(prep, 2, TD_AXES_FROM(1));
    TD_TRY(td_prep_output(prep, 0, TD_FP32, &shape));
    prep->action.macs = (uint64_t)td_shape_count(&shape) << self->axes * self->method;
    return TD_OK;
}

const td_op td_grid_ops[] = {
    {"ONNX_GRID_SAMPLE", prepare, TD_OPERANDS(2, 2), .infer = td_infer_same_rank,
     .types = TD_TYPE(FP32), .attributes = "mode padding_mode align_corners",
     .operands = "x (channels first), grid -> y"},
    {0},
};
