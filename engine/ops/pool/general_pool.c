/* The pools that the engine's image pools cannot do: over three axes, with the positions of the
 * maxima, or by the Lp norm. Channels come first. */
#include <math.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"

enum { AXES = 3 };
enum { MAXIMUM, MEAN, NORM };

typedef struct pool {
    td_window_axis axes[AXES]; /* Missing ones come first, and have size 1. */
    int mode;
    bool counts_pads, column_major;
    double power;
} pool;

/* The taps of one window along an axis that lie from `low` up to `high`. */
typedef struct taps {
    int64_t first, count;
} taps;

static taps taps_within(const td_window_axis *axis, int64_t position, int64_t low, int64_t high) {
    int64_t start = position * axis->stride - axis->pad, step = axis->dilation;
    int64_t skipped = start < low ? (low - start + step - 1) / step : 0;
    int64_t end = TD_MIN(axis->size, (high - start + step - 1) / step);
    return (taps){start + skipped * step, TD_MAX(end - skipped, 0)};
}

static double pool_window(const pool *self, const td_tensor *input, int64_t first,
                          const int64_t *position, int64_t *best) {
    const td_window_axis *axes = self->axes;
    taps inside[AXES];
    double total = self->mode == MAXIMUM ? -INFINITY : 0, divisor = 1;
    for (int i = 0; i < AXES; i++) {
        inside[i] = taps_within(&axes[i], position[i], 0, axes[i].input);
        taps padded =
            taps_within(&axes[i], position[i], -axes[i].pad, axes[i].input + axes[i].pad_after);
        divisor *= (double)(self->counts_pads ? padded : inside[i]).count;
    }
    *best = -1;
    for (int64_t tap = 0; tap < inside[0].count * inside[1].count * inside[2].count; tap++) {
        int64_t z = inside[0].first + tap / inside[2].count / inside[1].count * axes[0].dilation;
        int64_t y = inside[1].first + tap / inside[2].count % inside[1].count * axes[1].dilation;
        int64_t x = inside[2].first + tap % inside[2].count * axes[2].dilation;
        int64_t at = (z * axes[1].input + y) * axes[2].input + x;
        double value = input->type == TD_FP64 ? ((const double *)input->data)[first + at]
                                              : ((const float *)input->data)[first + at];
        if (self->mode != MAXIMUM) {
            total += self->mode == MEAN ? value : pow(fabs(value), self->power);
        } else if (value > total || *best < 0) {
            total = value;
            *best = self->column_major ? (x * axes[1].input + y) * axes[0].input + z : at;
        }
    }
    return (self->mode == NORM   ? pow(total, 1 / self->power)
            : self->mode == MEAN ? total / TD_MAX(divisor, 1)
                                 : total);
}

static td_status run_pool(td_run *run) {
    const pool *self = run->params;
    const td_window_axis *axes = self->axes;
    int64_t plane_size = axes[0].input * axes[1].input * axes[2].input;
    int64_t count = (int64_t)td_tensor_count(run->outputs[0]);
    for (int64_t i = 0; i < count && !td_run_is_stopped(); i++) {
        int64_t position[AXES], plane = i, best;
        for (int axis = AXES - 1; axis >= 0; plane /= axes[axis--].output)
            position[axis] = plane % axes[axis].output;
        double result = pool_window(self, run->inputs[0], plane * plane_size, position, &best);
        if (run->outputs[0]->type == TD_FP64)
            ((double *)run->outputs[0]->data)[i] = result;
        else
            ((float *)run->outputs[0]->data)[i] = (float)result;
        if (run->output_count > 1)
            ((int64_t *)run->outputs[1]->data)[i] = plane * plane_size + best;
    }
    return TD_OK;
}

static td_status read_list(td_prep *prep, const char *name, int count, int64_t least,
                           int64_t *values) {
    int given = (int)td_attr_ints(prep, name, values, (size_t)count);
    TD_REQUIRE(prep, given == 0 || given == count, "'%s' has %d values; expected %d", name, given,
               count);
    for (int i = 0; i < count; i++) {
        values[i] = given ? values[i] : least;
        TD_REQUIRE(prep, values[i] >= least && values[i] <= INT32_MAX, "'%s' is out of range",
                   name);
    }
    return TD_OK;
}

static td_status lay_axis(td_prep *prep, td_window_axis *axis) {
    static const td_padding paddings[] = {TD_PADDING_VALID, TD_PADDING_VALID, TD_PADDING_SAME,
                                          TD_PADDING_SAME_LOWER};
    int automatic = td_attr_choice(prep, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER", 0);
    /* Rounding up is the same as more padding at the end, which no divisor counts. */
    int64_t overhang = !automatic && td_attr_flag(prep, "ceil_mode", false) ? axis->stride - 1 : 0;
    axis->pad_after += overhang;
    TD_TRY(td_lay_window(prep, paddings[automatic], axis));
    axis->pad_after -= overhang;
    if (overhang && (axis->output - 1) * axis->stride >= axis->input + axis->pad)
        axis->output--;
    return TD_OK;
}

static td_status prepare(td_prep *prep) {
    TD_TRY(td_expect_rank(prep, prep->inputs[0], 3, 2 + AXES));
    td_shape shape = prep->inputs[0]->shape;
    int count = shape.rank - 2;
    int64_t sizes[AXES], strides[AXES], dilations[AXES], pads[2 * AXES];
    TD_TRY(read_list(prep, "kernel_shape", count, 1, sizes));
    TD_TRY(read_list(prep, "strides", count, 1, strides));
    TD_TRY(read_list(prep, "dilations", count, 1, dilations));
    TD_TRY(read_list(prep, "pads", 2 * count, 0, pads));
    TD_PARAMS(prep, pool, self);
    *self = (pool){.mode = td_attr_choice(prep, "mode", "MAX MEAN LP", MAXIMUM),
                   .counts_pads = td_attr_flag(prep, "count_include_pad", false),
                   .column_major = td_attr_flag(prep, "storage_order", false),
                   .power = td_attr_real(prep, "p", 2)};
    for (int i = count - AXES; i < count; i++) {
        td_window_axis *axis = &self->axes[AXES - count + i];
        *axis = (td_window_axis){1, 1, 1, 1, 1, 0, 0};
        if (i < 0)
            continue;
        *axis = (td_window_axis){shape.dims[2 + i], 0,       sizes[i],       strides[i],
                                 dilations[i],      pads[i], pads[count + i]};
        TD_TRY(lay_axis(prep, axis));
        shape.dims[2 + i] = axis->output;
    }
    prep->action.run = run_pool;
    if (prep->output_count == 1) /* Positions count from the first image. */
        td_rows_keep(prep, 0, TD_AXES_FROM(2));
    if (prep->output_count > 1)
        TD_TRY(td_prep_output(prep, 1, TD_INT64, &shape));
    return td_prep_output(prep, 0, prep->inputs[0]->type, &shape);
}

static void infer(td_inference *inference) {
    td_shape input = td_data_shape(inference), shape = td_shape_of_rank(input.rank);
    for (int axis = 0; axis < TD_MIN(input.rank, 2); axis++)
        shape.dims[axis] = input.dims[axis];
    td_infer_output(inference, 0, td_data_type(inference), shape);
    td_infer_output(inference, 1, TD_INT64, shape);
}

const td_op td_general_pool_ops[] = {
    {"ONNX_POOL", prepare, TD_OPERANDS(1, 1), .min_outputs = 1, .max_outputs = 2, .infer = infer,
     .types = TD_TYPE(FP32) | TD_TYPE(FP64),
     .attributes = "mode kernel_shape strides dilations pads auto_pad ceil_mode count_include_pad "
                   "storage_order p",
     .operands = "x (channels first) -> y, positions?",
     .note = "`mode` is MAX, MEAN or LP. Not vectorised."},
    {0},
};
