/* Pooling over NHWC images. A window is clipped to the image, and neighbours that need no clipping
 * share one kernel call. */
#include <string.h>

#include "engine/ops/reduce/folding.h"

/* The places of the inputs. */
enum { UNPOOL_VALUES, UNPOOL_POSITIONS };

typedef struct pool_params {
    td_window window;
    size_t channels;
    int64_t inner_begin, inner_end; /* The output columns whose windows are whole. */
    bool count_pads;
    td_folding folding;
} pool_params;

/* The cells of one window along one axis. */
typedef struct span {
    size_t first, count; /* In the image. */
    size_t skipped;      /* Before it. */
    size_t padded;       /* In the image or its padding. */
} span;

/* How many of a window's cells lie less than `distance` from its first. */
static int64_t cells_within(const td_window_axis *axis, int64_t distance) {
    if (distance > (axis->size - 1) * axis->dilation)
        return axis->size;
    return distance <= 0 ? 0 : (distance - 1) / axis->dilation + 1;
}

static span span_at(const td_window_axis *axis, int64_t position) {
    int64_t start = position * axis->stride - axis->pad;
    int64_t skipped = cells_within(axis, -start);
    int64_t count = cells_within(axis, axis->input - start) - skipped;
    return (span){count ? (size_t)(start + skipped * axis->dilation) : 0, (size_t)count,
                  (size_t)skipped,
                  (size_t)cells_within(axis, axis->input + axis->pad_after - start)};
}

static td_fold_stage stage_for(const pool_params *pool, span rows, span columns) {
    size_t cells = rows.count * columns.count;
    size_t divisor = pool->count_pads ? rows.padded * columns.padded : cells;
    td_fold_stage stage = td_folding_stage(&pool->folding, cells, TD_MAX(divisor, 1));
    if (!pool->folding.rescales && cells && divisor == cells) {
        /* TFLite's average of the stored values is as cheap as any, so both modes use it. */
        stage.rounding = TD_FOLD_BY_DIVISOR;
        stage.divisor = (int32_t)cells;
        stage.bias = stage.zero_point = 0;
    }
    return stage;
}

static void pool_rows(const void *params, const td_part *part) {
    const pool_params *pool = params;
    const td_window_axis *y = &pool->window.y, *x = &pool->window.x;
    td_storage storage = pool->folding.stage.storage;
    size_t row_size = (size_t)x->input * pool->channels;
    td_fold_shape shape = {.channels = pool->channels,
                           .row_stride = (size_t)y->dilation * row_size,
                           .column_stride = (size_t)x->dilation * pool->channels,
                           .output_stride = (size_t)x->stride * pool->channels};
    for (size_t unit = part->begin; unit < part->end; unit++) {
        span rows = span_at(y, (int64_t)unit % y->output);
        size_t top = (unit / (size_t)y->output * (size_t)y->input + rows.first) * row_size;
        for (int64_t column = 0; column < x->output; column += (int64_t)shape.outputs) {
            span columns = span_at(x, column);
            bool inner = column >= pool->inner_begin && column < pool->inner_end;
            shape.outputs = inner ? (size_t)(pool->inner_end - column) : 1;
            shape.rows = rows.count;
            shape.columns = columns.count;
            td_fold_stage stage = stage_for(pool, rows, columns);
            size_t to = (unit * (size_t)x->output + (size_t)column) * pool->channels;
            td_folding_run(
                &pool->folding, shape, &stage,
                td_element_in(storage, part->inputs[0], top + columns.first * pool->channels),
                td_element_out(storage, part->output, to));
        }
    }
}

/* ONNX's ceil_mode: one more window takes any cells left over, unless it starts past the image. */
static void add_partial_window(td_window_axis *axis) {
    int64_t start = axis->output * axis->stride - axis->pad;
    int64_t previous_end = start - axis->stride + (axis->size - 1) * axis->dilation + 1;
    if (previous_end < axis->input + axis->pad_after && start < axis->input)
        axis->output++;
}

static td_status prepare_window(td_prep *prep, const td_shape *image, td_window *window) {
    int64_t height = td_attr_int(prep, "filter_height", image->dims[1], 1, INT32_MAX);
    int64_t width = td_attr_int(prep, "filter_width", image->dims[2], 1, INT32_MAX);
    TD_TRY(td_prepare_window(prep, image, height, width, window));
    if (td_attr_flag(prep, "ceil_mode", false)) {
        add_partial_window(&window->y);
        add_partial_window(&window->x);
    }
    return TD_OK;
}

static size_t most_cells(const td_window *window) {
    return (size_t)(TD_MIN(window->y.size, window->y.input) *
                    TD_MIN(window->x.size, window->x.input));
}

static td_status prepare_pool(td_prep *prep) {
    const td_tensor *input = prep->inputs[0];
    TD_TRY(td_expect_rank(prep, input, 4, 4));
    TD_PARAMS(prep, pool_params, pool);
    TD_TRY(prepare_window(prep, &input->shape, &pool->window));
    const td_window_axis *y = &pool->window.y, *x = &pool->window.x;
    td_shape shape = TD_SHAPE(input->shape.dims[0], y->output, x->output, input->shape.dims[3]);
    TD_TRY(td_prep_output_like_input(prep, &shape));

    td_fold_kind kind = (td_fold_kind)prep->op->variant;
    size_t cells = most_cells(&pool->window);
    int64_t last_start = x->input + x->pad - ((x->size - 1) * x->dilation + 1);
    pool->inner_begin = (x->pad + x->stride - 1) / x->stride;
    pool->inner_end = last_start < 0 ? 0 : TD_MIN(last_start / x->stride + 1, x->output);
    pool->channels = (size_t)shape.dims[3];
    pool->count_pads = kind != TD_FOLD_MAX && td_attr_flag(prep, "count_include_pad", false);
    pool->folding = td_folding_of(prep, kind, cells, td_attr_activation(prep));

    prep->action.part = pool_rows;
    prep->action.units = td_shape_span(&shape, 0, 2);
    prep->action.band = td_window_band(&pool->window);
    td_rows_keep(prep, 0, TD_AXES_FROM(1));
    prep->action.kernel = kind == TD_FOLD_MAX ? "pool_max" : "pool_sum";
    prep->action.macs = (uint64_t)td_shape_count(&shape) * cells;
    return TD_OK;
}

static void infer_pool(td_inference *inference) {
    const td_node *node = inference->node;
    td_shape input = td_data_shape(inference);
    bool is_plain = !td_node_attr(node, "ceil_mode") || td_node_int(node, "ceil_mode", 1) == 0;
    td_shape window = TD_SHAPE(td_node_int(node, "filter_height", td_known_size(&input, 1)),
                               td_node_int(node, "filter_width", td_known_size(&input, 2)));
    td_infer_windows(inference, is_plain ? window : TD_ANY_SHAPE, td_known_size(&input, -1));
}

/* ---- MediaPipe's pair, which passes positions in the window as floats ---- */

typedef struct argmax_params {
    td_window window; /* From the large image to the small one. */
    size_t images, channels;
    td_real_range range;
} argmax_params;

static void argmax_in_window(const argmax_params *pool, const float *image, span rows, span columns,
                             float *values, float *positions) {
    const td_window_axis *y = &pool->window.y, *x = &pool->window.x;
    for (size_t c = 0; c < pool->channels; c++) {
        values[c] = -INFINITY;
        positions[c] = 0.1f;
    }
    for (size_t row = 0; row < rows.count; row++) {
        for (size_t column = 0; column < columns.count; column++) {
            size_t pixel = (rows.first + row * (size_t)y->dilation) * (size_t)x->input +
                           columns.first + column * (size_t)x->dilation;
            size_t cell = (rows.skipped + row) * (size_t)x->size + columns.skipped + column;
            /* The tenth keeps a later truncation safe from rounding. */
            float position = (float)cell + 0.1f;
            for (size_t c = 0; c < pool->channels; c++) {
                float value = image[pixel * pool->channels + c];
                positions[c] = value > values[c] ? position : positions[c];
                values[c] = TD_MAX(value, values[c]);
            }
        }
    }
    for (size_t c = 0; c < pool->channels; c++)
        values[c] = TD_CLAMP(values[c], pool->range.min, pool->range.max);
}

static td_status run_argmax(td_run *run) {
    const argmax_params *pool = run->params;
    const td_window_axis *y = &pool->window.y, *x = &pool->window.x;
    const float *image = run->inputs[0]->data;
    float *values = run->outputs[0]->data, *positions = run->outputs[1]->data;
    for (size_t n = 0, at = 0; n < pool->images; n++) {
        for (int64_t row = 0; row < y->output; row++)
            for (int64_t column = 0; column < x->output; column++, at += pool->channels)
                argmax_in_window(pool, image, span_at(y, row), span_at(x, column), values + at,
                                 positions + at);
        image += (size_t)(y->input * x->input) * pool->channels;
    }
    return TD_OK;
}

static td_status prepare_argmax(td_prep *prep) {
    const td_shape *input = &prep->inputs[0]->shape;
    TD_TRY(td_expect_rank(prep, prep->inputs[0], 4, 4));
    TD_PARAMS(prep, argmax_params, pool);
    TD_TRY(prepare_window(prep, input, &pool->window));
    td_shape shape =
        TD_SHAPE(input->dims[0], pool->window.y.output, pool->window.x.output, input->dims[3]);
    TD_TRY(td_prep_output(prep, 0, TD_FP32, &shape));
    TD_TRY(td_prep_output(prep, 1, TD_FP32, &shape));
    pool->images = (size_t)shape.dims[0];
    pool->channels = (size_t)shape.dims[3];
    pool->range = td_activation_range(td_attr_activation(prep));
    prep->action.run = run_argmax;
    td_rows_keep(prep, 0, TD_AXES_FROM(1));
    prep->action.kernel = "pool_argmax";
    prep->action.macs = (uint64_t)td_shape_count(&shape) * most_cells(&pool->window);
    return TD_OK;
}

static td_status unpool_pixel(td_run *run, size_t pixel, float *image, int64_t top, int64_t left) {
    const argmax_params *pool = run->params;
    const td_window_axis *y = &pool->window.y, *x = &pool->window.x;
    const float *values = (const float *)run->inputs[UNPOOL_VALUES]->data + pixel * pool->channels;
    const float *positions =
        (const float *)run->inputs[UNPOOL_POSITIONS]->data + pixel * pool->channels;
    int64_t cells = y->size * x->size;
    for (size_t c = 0; c < pool->channels; c++) {
        if (!(positions[c] >= 0 && positions[c] < (double)cells))
            return td_run_fail(run, "'%s' holds the position %g; expected one from 0 to %lld",
                               run->inputs[UNPOOL_POSITIONS]->name, positions[c],
                               (long long)cells - 1);
        int64_t cell = (int64_t)positions[c];
        int64_t row = top + cell / x->size, column = left + cell % x->size;
        if (row >= 0 && row < y->input && column >= 0 && column < x->input)
            image[(size_t)(row * x->input + column) * pool->channels + c] = values[c];
    }
    return TD_OK;
}

static td_status run_unpool(td_run *run) {
    const argmax_params *pool = run->params;
    const td_window_axis *y = &pool->window.y, *x = &pool->window.x;
    float *image = run->outputs[0]->data;
    memset(image, 0, td_tensor_bytes(run->outputs[0]));
    for (size_t n = 0, pixel = 0; n < pool->images; n++) {
        for (int64_t row = 0; row < y->output; row++)
            for (int64_t column = 0; column < x->output; column++)
                TD_TRY(unpool_pixel(run, pixel++, image, row * y->stride - y->pad,
                                    column * x->stride - x->pad));
        image += (size_t)(y->input * x->input) * pool->channels;
    }
    return TD_OK;
}

/* The axis of the pooling that gave `pooled` cells. */
static td_window_axis unpooled_axis(td_prep *prep, int64_t pooled, const char *filter,
                                    const char *stride, bool same) {
    td_window_axis axis = {.output = pooled,
                           .size = td_attr_int(prep, filter, 2, 1, INT32_MAX),
                           .stride = td_attr_int(prep, stride, 1, 1, INT32_MAX)};
    axis.input = same || !pooled ? pooled * axis.stride : (pooled - 1) * axis.stride + axis.size;
    axis.pad = same ? TD_MAX(axis.size - axis.stride, 0) / 2 : 0;
    return axis;
}

static td_status prepare_unpool(td_prep *prep) {
    const td_shape *input = &prep->inputs[UNPOOL_VALUES]->shape;
    TD_TRY(td_expect_rank(prep, prep->inputs[UNPOOL_VALUES], 4, 4));
    TD_TRY(td_expect_type(prep, prep->inputs[UNPOOL_POSITIONS], TD_TYPE(FP32)));
    TD_TRY(td_expect_shape(prep, prep->inputs[UNPOOL_POSITIONS], input));
    TD_PARAMS(prep, argmax_params, pool);
    bool same = td_attr_choice(prep, "padding", "VALID SAME", 0);
    pool->window.y = unpooled_axis(prep, input->dims[1], "filter_height", "stride_h", same);
    pool->window.x = unpooled_axis(prep, input->dims[2], "filter_width", "stride_w", same);
    pool->images = (size_t)input->dims[0];
    pool->channels = (size_t)input->dims[3];
    prep->action.run = run_unpool;
    td_rows_keep_all(prep, 2, TD_AXES_FROM(1));
    prep->action.kernel = "unpool";
    return td_prep_output(
        prep, 0, TD_FP32,
        &TD_SHAPE(input->dims[0], pool->window.y.input, pool->window.x.input, input->dims[3]));
}

#define POOL_ATTRIBUTES                                                                            \
    "filter_height filter_width " TD_WINDOW_ATTRIBUTES " ceil_mode fused_activation_function"
#define POOL(op_name, kind, op_types, more_attributes)                                             \
    .name = (op_name), .prepare = prepare_pool, .variant = (kind), .min_inputs = 1,                \
    .max_inputs = 1, .infer = infer_pool, .types = (op_types),                                     \
    .attributes = POOL_ATTRIBUTES more_attributes, .operands = "x -> y"

const td_op td_pool_ops[] = {
    {POOL("AVERAGE_POOL_2D", TD_FOLD_MEAN, TD_TYPES_STORED, " count_include_pad"),
     .traits = TD_OP_RESCALES_FIRST,
     .note = "The filter defaults to the whole image. Rescales if the output has another scale."},
    {POOL("MAX_POOL_2D", TD_FOLD_MAX, TD_TYPES_STORED, ""), .traits = TD_OP_RESCALES_FIRST,
     .note = "The filter defaults to the whole image. Rescales if the output has another scale."},
    {POOL("L2_POOL_2D", TD_FOLD_ROOT_MEAN_SQUARE, TD_TYPE(FP32), " count_include_pad"),
     .note = "The root of the mean square."},
    {.name = "MaxPoolingWithArgmax2D",
     .prepare = prepare_argmax,
     .min_inputs = 1,
     .max_inputs = 1,
     .min_outputs = 2,
     .max_outputs = 2,
     .types = TD_TYPE(FP32),
     .attributes = POOL_ATTRIBUTES,
     .operands = "x -> y, positions",
     .note = "MediaPipe's. A position is row * filter_width + column + 0.1 in the window."},
    {.name = "MaxUnpooling2D",
     .prepare = prepare_unpool,
     .min_inputs = 2,
     .max_inputs = 2,
     .types = TD_TYPE(FP32),
     .attributes = "filter_height filter_width padding stride_h stride_w",
     .operands = "x, positions -> y",
     .note = "MediaPipe's. Scatters into zeros."},
    {0},
};
