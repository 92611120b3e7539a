/* Resizing along any axes, with one pass of the image kernels for each. */
#include <math.h>
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"
#include "engine/ops/resample/coordinates.h"
#include "engine/ops/resample/resample.h"

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL = 1, CROP = 6 };

/* A float holds each position's centre up to here. */
enum { LONGEST_AXIS = 1 << 23 };

typedef struct pass {
    size_t outer, input, output, inner;
    uint32_t *nearest; /* One of these has an entry for each output position. */
    td_taps *taps;
    bool *is_outside; /* Where a crop leaves the input. */
} pass;

typedef struct resize {
    const td_resize_kernels *kernels;
    const td_move_kernels *moves;
    pass passes[TD_MAX_RANK];
    int count;
    size_t half_scratch;
    float filler;
} resize;

static void run_pass(const resize *self, const pass *step, size_t size, const char *x, char *y) {
    size_t row = step->inner * size;
    for (size_t i = 0; i < step->outer && !td_run_is_stopped();
         i++, x += step->input * row, y += step->output * row) {
        if (step->nearest)
            self->moves->gather(y, x, step->nearest, step->output, row);
        else
            self->kernels->filter_columns(TD_STORED_F32, (const float *)x, step->taps, step->output,
                                          step->inner, y);
    }
}

static void fill_outside(const resize *self, const pass *step, const td_tensor *y) {
    for (size_t i = 0; step->is_outside && i < td_tensor_count(y); i++)
        if (step->is_outside[i / step->inner % step->output])
            ((float *)y->data)[i] = self->filler;
}

static td_status run_resize(td_run *run) {
    const resize *self = run->params;
    const char *from = run->inputs[TD_RESIZE_INPUT]->data;
    for (int i = 0; i < self->count; i++) {
        char *to = i + 1 < self->count ? (char *)run->scratch + i % 2 * self->half_scratch
                                       : run->outputs[0]->data;
        run_pass(self, &self->passes[i], td_element_size(run->inputs[TD_RESIZE_INPUT]), from, to);
        from = to;
    }
    for (int i = 0; i < self->count; i++)
        fill_outside(self, &self->passes[i], run->outputs[0]);
    return TD_OK;
}

typedef struct request {
    td_resize_axis axes[TD_MAX_RANK];
    float crops[TD_MAX_RANK][2];
    uint32_t size_bits[TD_MAX_RANK]; /* The bit of the element of TD_RESIZE_SIZES that sets it, if
                                        any. */
    bool keeps_aspect;
} request;

/* NULL for an input that is left out or empty. */
static const td_tensor *given(const td_prep *prep, int index) {
    const td_tensor *tensor = td_prep_input(prep, index);
    return tensor && td_tensor_count(tensor) ? tensor : NULL;
}

static td_status expect_numbers(td_prep *prep, const td_tensor *tensor, int count) {
    TD_TRY(td_expect_type(prep, tensor, TD_TYPE(FP32) | TD_TYPE(FP64) | TD_TYPES_INDEX));
    return td_expect_shape(prep, tensor, &TD_SHAPE(count));
}

static td_status set_size(td_prep *prep, td_resize_axis *axis, double output, double scale) {
    bool shrinks_away = output == 0 && scale > 0;
    TD_REQUIRE(prep,
               output == (double)axis->input || shrinks_away ||
                   (axis->input >= 1 && axis->input <= LONGEST_AXIS && output >= 1 &&
                    output <= LONGEST_AXIS && scale * (double)axis->input >= 0.5),
               "an axis goes from %zu to %g elements; expected sizes from 1 to %d", axis->input,
               output, LONGEST_AXIS);
    axis->output = (size_t)output;
    axis->scale = axis->input && scale > 0.5 / LONGEST_AXIS ? (float)scale : 1;
    return TD_OK;
}

static td_status read_request(td_prep *prep, const td_shape *shape, int mode, request *asked) {
    const td_tensor *sizes = given(prep, TD_RESIZE_SIZES),
                    *amounts = sizes ? sizes : given(prep, TD_RESIZE_SCALES);
    const td_tensor *roi = mode == CROP ? given(prep, TD_RESIZE_ROI) : NULL;
    int64_t axes[TD_MAX_RANK];
    for (int axis = 0; axis < shape->rank; axis++) {
        size_t size = (size_t)shape->dims[axis];
        asked->axes[axis] = (td_resize_axis){size, size, 1, .mode = mode};
        asked->crops[axis][1] = 1;
        axes[axis] = axis;
    }
    int count = (int)td_attr_ints(prep, "axes", axes, TD_MAX_RANK);
    count = count ? count : shape->rank;
    TD_TRY(td_axis_set(prep, axes, count, shape->rank, &(unsigned){0}));
    TD_REQUIRE(prep, amounts, "expected scales or sizes");
    TD_TRY(expect_numbers(prep, amounts, count));
    if (roi)
        TD_TRY(expect_numbers(prep, roi, 2 * count));
    int policy =
        td_attr_choice(prep, "keep_aspect_ratio_policy", "stretch not_larger not_smaller", 0);
    asked->keeps_aspect = policy;
    float common = NAN;
    for (int i = 0; i < count; i++) {
        axes[i] += axes[i] < 0 ? shape->rank : 0;
        float ratio =
            (float)td_tensor_real(amounts, (size_t)i) / (float)TD_MAX(shape->dims[axes[i]], 1);
        common = policy == 1 ? fminf(common, ratio) : fmaxf(common, ratio);
    }
    for (int i = 0; i < count; i++) {
        td_resize_axis *axis = &asked->axes[axes[i]];
        double amount = td_tensor_real(amounts, (size_t)i), input = (double)axis->input;
        asked->size_bits[axes[i]] = sizes ? 1u << i : 0;
        if (!sizes)
            TD_TRY(set_size(prep, axis, floorf((float)(input * amount)), amount));
        else if (policy)
            TD_TRY(set_size(prep, axis, roundf(common * (float)input), common));
        else
            TD_TRY(set_size(prep, axis, amount, amount / TD_MAX(input, 1)));
        for (int end = 0; roi && end < 2; end++)
            asked->crops[axes[i]][end] = (float)td_tensor_real(roi, (size_t)(end * count + i));
    }
    return TD_OK;
}

static float cropped_source(const td_resize_axis *axis, const float *crop, size_t position) {
    float last = (float)axis->input - 1;
    if (axis->output == 1)
        return (crop[0] + crop[1]) / 2 * last;
    return crop[0] * last +
           (float)position * (crop[1] - crop[0]) * last / (float)(axis->output - 1);
}

static td_status tabulate(td_prep *prep, const td_resize_axis *axis, const float *crop,
                          pass *step) {
    int method = td_attr_choice(prep, "mode", "nearest linear cubic", NEAREST);
    td_nearest_mode rounding =
        td_attr_choice(prep, "nearest_mode", TD_NEAREST_MODES, TD_NEAREST_TIES_DOWN);
    td_filter filter = {method == CUBIC ? TD_FILTER_CUBIC : TD_FILTER_LINEAR,
                        td_attr_flag(prep, "antialias", false) ? fmax(1.0 / axis->scale, 1) : 1,
                        td_attr_real(prep, "cubic_coeff_a", -0.75),
                        td_attr_flag(prep, "exclude_outside", false)};
    bool is_crop = axis->mode == CROP;
    if (method != NEAREST || is_crop)
        TD_TRY(td_expect_type(prep, prep->inputs[TD_RESIZE_INPUT], TD_TYPE(FP32)));
    size_t reach = method == NEAREST ? 0 : td_filter_reach(&filter, axis->input);
    void *table = td_prep_alloc(prep, axis->output, sizeof(td_taps) + reach * sizeof(float));
    if (!table || (is_crop && !(step->is_outside = td_prep_alloc(prep, axis->output, 1))))
        return prep->error->status;
    step->nearest = method == NEAREST ? table : NULL;
    step->taps = table;
    for (size_t i = 0; i < axis->output; i++) {
        float source = is_crop ? cropped_source(axis, crop, i) : td_resize_source(axis, i);
        if (is_crop && (step->is_outside[i] = !(source >= 0 && source <= (float)axis->input - 1)))
            source = 0;
        if (method == NEAREST)
            step->nearest[i] = td_nearest_pixel(axis, source, rounding);
        else
            step->taps[i] = td_filter_taps(&filter, axis->input, source,
                                           (float *)(step->taps + axis->output) + i * reach);
    }
    return TD_OK;
}

/* With `order`, axis i of input 0 is axis order[i] as the other operands count them. */
static td_status read_order(td_prep *prep, int64_t *order, td_shape *original) {
    *original = prep->inputs[TD_RESIZE_INPUT]->shape;
    int rank = original->rank;
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis;
    td_attr_ints(prep, "order", order, (size_t)rank);
    TD_TRY(td_axis_set(prep, order, rank, rank, &(unsigned){0}));
    for (int axis = 0; axis < rank; axis++) {
        order[axis] += order[axis] < 0 ? rank : 0;
        original->dims[order[axis]] = prep->inputs[TD_RESIZE_INPUT]->shape.dims[axis];
    }
    return TD_OK;
}

/* A size that is given for the axis of the rows has to grow with them. */
static void follow_rows(td_prep *prep, const request *asked, const int64_t *order,
                        unsigned resized) {
    int axis = td_rows_axis(prep, TD_RESIZE_INPUT);
    uint32_t scaled;
    if (axis >= 0 && td_rows_scaled_sizes(prep, TD_RESIZE_SIZES, &scaled) &&
        scaled == asked->size_bits[order[axis]] && !(scaled && asked->keeps_aspect))
        td_rows_keep(prep, TD_RESIZE_INPUT, resized);
}

/* A scale too near 1 to change any size moves no pixel, in ONNX Runtime as in PyTorch. */
static bool keeps_shape(const request *asked) {
    for (int axis = 0; axis < TD_MAX_RANK; axis++)
        if (asked->axes[axis].output != asked->axes[axis].input)
            return false;
    return true;
}

static td_status prepare(td_prep *prep) {
    const td_tensor *x = prep->inputs[TD_RESIZE_INPUT];
    int mode = td_attr_choice(prep, "coordinate_transformation_mode",
                              TD_COORDINATE_MODES " tf_crop_and_resize", HALF_PIXEL);
    int64_t order[TD_MAX_RANK];
    td_shape original;
    request asked = {0};
    TD_TRY(read_order(prep, order, &original));
    TD_TRY(read_request(prep, &original, mode, &asked));
    TD_PARAMS(prep, resize, self);
    self->kernels = td_resize_for(prep->tier);
    self->moves = td_move_for(prep->tier);
    self->filler = (float)td_attr_real(prep, "extrapolation_value", 0);
    td_shape shape = x->shape;
    unsigned resized = 0;
    bool is_copy = mode != CROP && keeps_shape(&asked);
    /* Inner axes come first, so that every pass sees the output's own inner size. */
    for (int i = shape.rank - 1; i >= 0; i--) {
        const td_resize_axis *axis = &asked.axes[order[i]];
        const float *crop = asked.crops[order[i]];
        if (!axis->input ||
            (axis->output == axis->input && axis->scale == 1 && crop[0] == 0 && crop[1] == 1))
            continue;
        resized |= 1u << i;
        if (is_copy)
            continue;
        if (self->count)
            self->half_scratch =
                TD_MAX(self->half_scratch, td_shape_count(&shape) * td_element_size(x));
        shape.dims[i] = (int64_t)axis->output;
        TD_TRY(td_shape_check(&shape, prep->error));
        pass *step = &self->passes[self->count++];
        *step = (pass){td_shape_span(&shape, 0, i), axis->input, axis->output,
                       .inner = td_shape_span(&shape, i + 1, shape.rank)};
        TD_TRY(tabulate(prep, axis, crop, step));
    }
    follow_rows(prep, &asked, order, resized);
    self->half_scratch = td_round_up(self->half_scratch + TD_SLACK, TD_ALIGNMENT);
    prep->action.scratch_bytes = self->half_scratch * (self->count > 2 ? 2 : 1);
    prep->action.is_view = !self->count;
    prep->action.run = self->count ? run_resize : NULL;
    return td_output_from(prep, 0, x, &shape);
}

/* An axis whose scale is 1 keeps its size. */
static void infer(td_inference *inference) {
    const td_node *node = inference->node;
    td_shape input = td_data_shape(inference), shape = td_shape_of_rank(input.rank);
    const td_tensor *scales = td_known_constant(
        inference->subgraph, td_node_input(node, TD_RESIZE_SCALES), TD_TYPE(FP32));
    bool is_plain = scales && td_tensor_count(scales) == (size_t)input.rank &&
                    td_node_input(node, TD_RESIZE_SIZES) == TD_NO_VALUE &&
                    !td_node_attr(node, "axes") && !td_node_attr(node, "order");
    for (int axis = 0; is_plain && axis < shape.rank; axis++)
        if (td_tensor_real(scales, (size_t)axis) == 1)
            shape.dims[axis] = input.dims[axis];
    td_infer_shape(inference, shape);
}

const td_op td_resize_axes_ops[] = {
    {"ONNX_RESIZE", prepare, TD_OPERANDS(1, 4), .infer = infer, .axes = TD_AXES_ORDERED,
     .traits = TD_OP_RESAMPLES, .types = TD_TYPE(FP32) | TD_TYPES_8BIT | TD_TYPES_INDEX,
     .value_inputs =
         TD_INPUT(TD_RESIZE_ROI) | TD_INPUT(TD_RESIZE_SCALES) | TD_INPUT(TD_RESIZE_SIZES),
     .attributes = "mode coordinate_transformation_mode nearest_mode cubic_coeff_a exclude_outside "
                   "antialias axes keep_aspect_ratio_policy extrapolation_value order",
     .operands = "x, roi?, scales?, sizes? -> y",
     .note = "Integers take only the nearest mode. The `nearest_mode` ceil_if_shrinking, which "
             "otherwise takes the floor, is that of opsets before 11."},
    {0},
};
