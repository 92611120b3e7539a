/* Padding with a constant, or with the input's own elements. Each output byte is written once. */
#include "engine/ops/common/operands.h"

typedef enum pad_mode { REFLECT, SYMMETRIC, EDGE, WRAP, CONSTANT } pad_mode;

typedef struct pad_axis {
    int64_t before, count, after;
    ptrdiff_t from_stride, to_stride;
} pad_axis;

/* Units are the positions along the first two axes, of which the first is never padded. They are
 * the images and rows of an NHWC tensor, and have size 1 for any other. */
enum { IMAGES, ROWS, FIRST_INNER };

typedef struct pad_params {
    const td_move_kernels *kernels;
    pad_mode mode;
    bool has_value; /* Input 2, rather than `zero`. */
    td_pattern zero;
    size_t element_size;
    ptrdiff_t from_offset; /* Negative padding crops. */
    int rank;
    pad_axis axes[FIRST_INNER + 1 + TD_MAX_RANK];
} pad_params;

static int64_t padded_size(const pad_axis *axis) {
    return axis->before + axis->count + axis->after;
}

/* The input position that stands at `position`, which lies outside 0..count-1. */
static int64_t source_position(pad_mode mode, int64_t position, int64_t count) {
    if (mode == EDGE || count == 1)
        return TD_CLAMP(position, 0, count - 1);
    int64_t period = mode == WRAP ? count : mode == SYMMETRIC ? 2 * count : 2 * count - 2;
    int64_t phase = (position % period + period) % period;
    return phase < count ? phase : period - phase - (mode == SYMMETRIC);
}

/* Writes positions `first` up to `end` of the border along `axis`, in `rows` runs of that axis
 * whose middles are already written. `middle` is where the first run's input starts. */
static void write_border(const pad_params *pad, const pad_axis *axis, const td_pattern *value,
                         char *middle, size_t rows, int64_t first, int64_t end) {
    ptrdiff_t slab = axis->to_stride, run = padded_size(axis) * slab;
    if (pad->mode == CONSTANT) {
        if (first < end)
            pad->kernels->fill(middle + first * slab, run, value, rows,
                               (size_t)((end - first) * slab));
        return;
    }
    for (int64_t at = first; at < end; at++)
        pad->kernels->copy(middle + at * slab, run,
                           middle + source_position(pad->mode, at, axis->count) * slab, run, rows,
                           (size_t)slab);
}

/* Writes `rows` consecutive runs of axis `index`. */
static void pad_runs(const pad_params *pad, int index, const td_pattern *value, char *to,
                     const char *from, size_t rows) {
    const pad_axis *axis = &pad->axes[index], *outer = axis - 1;
    char *middle = to + axis->before * axis->to_stride;
    if (index == pad->rank - 1)
        pad->kernels->copy(middle, outer->to_stride, from, outer->from_stride, rows,
                           (size_t)(axis->count * axis->to_stride));
    else
        for (ptrdiff_t row = 0; row < (ptrdiff_t)rows; row++)
            pad_runs(pad, index + 1, value, middle + row * outer->to_stride,
                     from + row * outer->from_stride, (size_t)axis->count);
    write_border(pad, axis, value, middle, rows, -axis->before, 0);
    write_border(pad, axis, value, middle, rows, axis->count, axis->count + axis->after);
}

static void pad_rows(const void *params, const td_part *part) {
    const pad_params *pad = params;
    const pad_axis *rows = &pad->axes[ROWS];
    td_pattern value =
        pad->has_value ? td_pattern_of(part->inputs[TD_PAD_VALUE], pad->element_size) : pad->zero;
    int64_t height = padded_size(rows);
    int64_t image = (int64_t)part->begin / height, y = (int64_t)part->begin % height - rows->before;
    for (size_t unit = part->begin; unit < part->end; unit++) {
        char *to = (char *)part->output + (ptrdiff_t)unit * rows->to_stride;
        bool inside = y >= 0 && y < rows->count;
        if (inside || pad->mode != CONSTANT) {
            int64_t source = inside ? y : source_position(pad->mode, y, rows->count);
            ptrdiff_t offset = pad->from_offset + image * pad->axes[IMAGES].from_stride +
                               source * rows->from_stride;
            pad_runs(pad, FIRST_INNER, &value, to,
                     (const char *)part->inputs[TD_PAD_INPUT] + offset, 1);
        } else {
            pad->kernels->fill(to, 0, &value, 1, (size_t)rows->to_stride);
        }
        if (++y == rows->count + rows->after) {
            y = -rows->before;
            image++;
        }
    }
}

/* Lists the axes, and joins an axis that is taken whole to the one outside it. */
static void lay_out(pad_params *pad, const td_shape *input, const td_shape *output,
                    int64_t pads[][2], bool by_rows) {
    ptrdiff_t size = (ptrdiff_t)pad->element_size;
    while (!by_rows && pad->rank < FIRST_INNER + 1) {
        ptrdiff_t whole = (ptrdiff_t)td_shape_count(output) * size;
        pad->axes[pad->rank++] =
            (pad_axis){0, 1, 0, (ptrdiff_t)td_shape_count(input) * size, whole};
    }
    int last_padded = input->rank - 1;
    while (last_padded > 0 && !pads[last_padded][0] && !pads[last_padded][1])
        last_padded--;
    for (int i = 0; i < input->rank; i++) {
        int64_t before = pads[i][0], after = pads[i][1];
        pad_axis axis = {TD_MAX(before, 0), input->dims[i] + TD_MIN(before, 0) + TD_MIN(after, 0),
                         TD_MAX(after, 0),
                         (ptrdiff_t)td_shape_span(input, i + 1, input->rank) * size,
                         (ptrdiff_t)td_shape_span(output, i + 1, output->rank) * size};
        pad->from_offset -= TD_MIN(before, 0) * axis.from_stride;
        pad_axis *outer = &pad->axes[TD_MAX(pad->rank - 1, 0)];
        bool is_whole = !before && !after && pad->rank > FIRST_INNER;
        if (is_whole && (pad->mode == CONSTANT || outer->before + outer->after == 0))
            *outer = (pad_axis){outer->before * axis.count, outer->count * axis.count,
                                outer->after * axis.count, axis.from_stride, axis.to_stride};
        else if (!is_whole || i < last_padded)
            pad->axes[pad->rank++] = axis;
    }
}

static td_status padded_shape(td_prep *prep, pad_mode mode, int64_t pads[][2], td_shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t before = pads[axis][0], after = pads[axis][1], size = shape->dims[axis];
        TD_REQUIRE(prep,
                   TD_MAX(before, after) <= TD_MAX_ELEMENTS && TD_MIN(before, after) >= -size &&
                       TD_MIN(before, 0) + TD_MIN(after, 0) >= -size,
                   "padding of %" PRId64 " and %" PRId64 " does not fit axis %d, of size %" PRId64,
                   before, after, axis, size);
        shape->dims[axis] += before + after;
        TD_REQUIRE(prep,
                   mode == CONSTANT || shape->dims[axis] == 0 ||
                       size + TD_MIN(before, 0) + TD_MIN(after, 0) > 0,
                   "axis %d has no elements to pad with", axis);
    }
    return TD_OK;
}

static td_status prepare_pad(td_prep *prep) {
    const td_tensor *input = prep->inputs[TD_PAD_INPUT], *value = td_prep_input(prep, TD_PAD_VALUE);
    pad_mode mode = prep->op->variant;
    if (mode != CONSTANT)
        mode = td_attr_choice(prep, "mode", "REFLECT SYMMETRIC EDGE WRAP", REFLECT);
    if (value)
        TD_TRY(td_expect_scalar(prep, value, input->type));
    union {
        int64_t flat[2 * TD_MAX_RANK], pairs[TD_MAX_RANK][2];
    } pads = {{0}};
    TD_TRY(td_read_exactly(prep, prep->inputs[TD_PAD_AMOUNTS], 2 * input->shape.rank, pads.flat));
    td_shape shape = input->shape;
    TD_TRY(padded_shape(prep, mode, pads.pairs, &shape));
    TD_TRY(td_output_from(prep, 0, input, &shape));

    unsigned padded = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        padded |= (unsigned)(pads.pairs[axis][0] || pads.pairs[axis][1]) << axis;
    td_rows_keep(prep, TD_PAD_INPUT, padded);
    if (!padded) {
        prep->action.is_view = true;
        return TD_OK;
    }

    TD_PARAMS(prep, pad_params, pad);
    const td_tensor *output = prep->outputs[0];
    *pad = (pad_params){td_move_for(prep->tier), mode, value != NULL,
                        td_zero_pattern(output->quant.count ? output : input),
                        .element_size = td_element_size(input)};
    bool by_rows = shape.rank == 4 && !(padded & 1);
    lay_out(pad, &input->shape, &shape, pads.pairs, by_rows);
    prep->action.part = pad_rows;
    prep->action.units = by_rows ? td_shape_span(&shape, 0, 2) : 1;
    int64_t top = pads.pairs[1][0], bottom = pads.pairs[1][1];
    if (by_rows && top >= 0 && bottom >= 0 && (mode == CONSTANT || top + bottom == 0))
        prep->action.band = (td_band){.stride = 1, .pad = top, .reach = 1};
    prep->action.kernel = "pad";
    return TD_OK;
}

#define PAD_OP(name, mode, inputs)                                                                 \
    name, prepare_pad, mode, TD_OPERANDS(2, inputs),                                               \
        .infer = td_infer_same_rank, .axes = TD_AXES_PADDED, .axes_input = TD_PAD_AMOUNTS,         \
        .types = TD_TYPES_ANY, .value_inputs = TD_INPUT(TD_PAD_AMOUNTS)

const td_op td_pad_ops[] = {
    {PAD_OP("PAD", CONSTANT, 3), .attributes = "", .operands = "x, paddings, value? -> y",
     .note = "`paddings` has a pair, before and after, for each axis. Negative amounts crop."},
    {PAD_OP("PADV2", CONSTANT, 3), .attributes = "", .operands = "x, paddings, value? -> y"},
    {PAD_OP("MIRROR_PAD", REFLECT, 2), .attributes = "mode", .operands = "x, paddings -> y",
     .note = "`mode` is REFLECT, SYMMETRIC, EDGE or WRAP."},
    {0},
};
