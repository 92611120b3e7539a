/* Operators that put a tensor's elements in another order, or repeat them. */
#include "engine/ops/movement/walk.h"

/* The places of the inputs. */
enum { BLOCK_INPUT, BLOCK_SHAPE, BLOCK_MARGINS };
enum { TILE_INPUT, TILE_MULTIPLES };

/* Reads input 0 as if it had shape `parts`, with its axes in `order`. */
static td_status plan_permutation(td_prep *prep, const td_shape *parts, const int *order,
                                  const td_shape *shape) {
    td_tensor view = {.type = prep->inputs[0]->type, .shape = *parts};
    td_walk walk = td_walk_begin(prep);
    for (int i = 0; i < parts->rank; i++)
        td_walk_add(&walk, parts->dims[order[i]], td_byte_stride(&view, order[i]), 0);
    return td_plan_walk(prep, &walk, shape);
}

static td_status prepare_transpose(td_prep *prep) {
    const td_shape *input = &prep->inputs[TD_TRANSPOSE_INPUT]->shape;
    int rank = input->rank, order[TD_MAX_RANK];
    int64_t axes[TD_MAX_RANK];
    for (int i = 0; i < rank; i++)
        axes[i] = rank - 1 - i;
    if (td_prep_input(prep, TD_TRANSPOSE_ORDER))
        TD_TRY(td_read_exactly(prep, prep->inputs[TD_TRANSPOSE_ORDER], rank, axes));
    TD_TRY(td_axis_set(prep, axes, rank, rank, &(unsigned){0}));
    td_shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++) {
        order[i] = (int)(axes[i] < 0 ? axes[i] + rank : axes[i]);
        shape.dims[i] = input->dims[order[i]];
        if (order[i] == td_rows_axis(prep, TD_TRANSPOSE_INPUT))
            td_rows_move(prep, TD_TRANSPOSE_INPUT, i);
    }
    return plan_permutation(prep, input, order, &shape);
}

static td_status expect_multiple(td_prep *prep, int axis, int64_t size, int64_t unit) {
    TD_REQUIRE(prep, size % unit == 0,
               "axis %d has size %" PRId64 "; expected a multiple of %" PRId64, axis, size, unit);
    return TD_OK;
}

static td_status prepare_channel_shuffle(td_prep *prep) {
    const td_shape *shape = &prep->inputs[0]->shape;
    int64_t groups = td_attr_int(prep, "num_groups", 1, 1, INT32_MAX);
    int axis;
    TD_TRY(td_attr_axis(prep, "axis", -1, shape->rank, &axis));
    TD_TRY(expect_multiple(prep, axis, shape->dims[axis], groups));
    td_shape parts =
        TD_SHAPE((int64_t)td_shape_span(shape, 0, axis), groups, shape->dims[axis] / groups,
                 (int64_t)td_shape_span(shape, axis + 1, shape->rank));
    td_rows_keep(prep, 0, 1u << axis);
    return plan_permutation(prep, &parts, (int[]){0, 2, 1, 3}, shape);
}

/* ---- Space and depth ---- */

enum { MAX_BLOCK_SIZE = 1 << 15 };

static td_status prepare_space_to_depth(td_prep *prep) {
    TD_TRY(td_expect_rank(prep, prep->inputs[0], 4, 4));
    const int64_t *in = prep->inputs[0]->shape.dims;
    int64_t block = td_attr_int(prep, "block_size", 1, 1, MAX_BLOCK_SIZE);
    TD_TRY(expect_multiple(prep, 1, in[1], block));
    TD_TRY(expect_multiple(prep, 2, in[2], block));
    int64_t height = in[1] / block, width = in[2] / block;
    td_rows_keep(prep, 0, TD_AXES_FROM(1));
    return plan_permutation(prep, &TD_SHAPE(in[0], height, block, width, block, in[3]),
                            (int[]){0, 1, 3, 2, 4, 5},
                            &TD_SHAPE(in[0], height, width, block * block * in[3]));
}

static td_status prepare_depth_to_space(td_prep *prep) {
    TD_TRY(td_expect_rank(prep, prep->inputs[0], 4, 4));
    const int64_t *in = prep->inputs[0]->shape.dims;
    int64_t block = td_attr_int(prep, "block_size", 1, 1, MAX_BLOCK_SIZE);
    TD_TRY(expect_multiple(prep, 3, in[3], block * block));
    int64_t depth = in[3] / (block * block);
    td_shape shape = TD_SHAPE(in[0], in[1] * block, in[2] * block, depth);
    td_rows_keep(prep, 0, TD_AXES_FROM(1));
    if (td_attr_choice(prep, "mode", "DCR CRD", 0))
        return plan_permutation(prep, &TD_SHAPE(in[0], in[1], in[2], depth, block, block),
                                (int[]){0, 1, 4, 2, 5, 3}, &shape);
    return plan_permutation(prep, &TD_SHAPE(in[0], in[1], in[2], block, block, depth),
                            (int[]){0, 1, 3, 2, 4, 5}, &shape);
}

/* ---- Space and batch ----
 *
 * Both directions pair the same cells. The "space" tensor has the few large images. Each place
 * within a block is a phase, which the "batch" tensor holds as small images of their own. */

enum { TO_BATCH, TO_SPACE };

typedef struct phase_params {
    td_walk empty;
    td_pattern zero;
    bool to_space, has_margins;
    int spatial_rank;
    int64_t block[TD_MAX_RANK], margins[2 * TD_MAX_RANK]; /* Pads or crops, in pairs. */
} phase_params;

static void move_phase(const phase_params *params, const td_tensor *space, const td_tensor *batch,
                       int64_t phase, int64_t phases) {
    int64_t images = space->shape.dims[0];
    char *in_space = space->data;
    char *in_batch = (char *)batch->data + phase * images * td_byte_stride(batch, 0);
    td_walk walk = params->empty;
    td_walk_add(&walk, images, td_byte_stride(space, 0), td_byte_stride(batch, 0));
    for (int i = 0; i < params->spatial_rank; i++) {
        int64_t block = params->block[i];
        phases /= block;
        /* Cell c of the small image is cell c * block + shift of the large one. */
        int64_t shift = phase / phases % block - params->margins[2 * i];
        int64_t first = (block - 1 - shift) / block;
        int64_t end = (space->shape.dims[i + 1] + block - 1 - shift) / block;
        if (first >= end)
            return;
        ptrdiff_t wide = td_byte_stride(space, i + 1), narrow = td_byte_stride(batch, i + 1);
        in_space += (first * block + shift) * wide;
        in_batch += first * narrow;
        td_walk_add(&walk, end - first, end - first > 1 ? block * wide : 0, narrow);
    }
    walk.bytes = (size_t)td_byte_stride(space, params->spatial_rank);
    for (int i = 0; params->to_space && i < walk.rank; i++)
        walk.axes[i] = (td_walk_axis){walk.axes[i].count, walk.axes[i].to, walk.axes[i].from};
    td_walk_finish(&walk);
    td_walk_run(&walk, params->to_space ? in_space : in_batch,
                params->to_space ? in_batch : in_space);
}

static td_status move_phases(td_run *run) {
    const phase_params *params = run->params;
    const td_tensor *space = params->to_space ? run->outputs[0] : run->inputs[BLOCK_INPUT];
    const td_tensor *batch = params->to_space ? run->inputs[BLOCK_INPUT] : run->outputs[0];
    if (params->has_margins && !params->to_space)
        params->empty.kernels->fill(batch->data, 0, &params->zero, 1, td_tensor_bytes(batch));
    int64_t phases = batch->shape.dims[0] / space->shape.dims[0];
    for (int64_t phase = 0; phase < phases; phase++)
        move_phase(params, space, batch, phase, phases);
    return TD_OK;
}

static td_status prepare_phases(td_prep *prep) {
    const td_tensor *input = prep->inputs[BLOCK_INPUT];
    TD_PARAMS(prep, phase_params, params);
    params->empty = td_walk_begin(prep);
    params->to_space = prep->op->variant == TO_SPACE;
    TD_TRY(td_read_ints(prep, prep->inputs[BLOCK_SHAPE], params->block, TD_MAX_RANK - 1,
                        &params->spatial_rank));
    TD_TRY(td_expect_rank(prep, input, params->spatial_rank + 1, TD_MAX_RANK));
    TD_TRY(td_read_exactly(prep, prep->inputs[BLOCK_MARGINS], 2 * params->spatial_rank,
                           params->margins));
    td_shape shape = input->shape;
    int64_t phases = 1;
    for (int i = 0; i < params->spatial_rank; i++) {
        int64_t block = params->block[i], *size = &shape.dims[i + 1];
        int64_t before = params->margins[2 * i], after = params->margins[2 * i + 1];
        TD_REQUIRE(prep, block >= 1 && block <= TD_MAX_ELEMENTS / phases,
                   "'%s' holds block size %" PRId64 ", which is out of range",
                   prep->inputs[BLOCK_SHAPE]->name, block);
        TD_REQUIRE(prep, TD_MIN(before, after) >= 0 && TD_MAX(before, after) <= TD_MAX_ELEMENTS,
                   "'%s' holds %" PRId64 " and %" PRId64 "; expected 0 to %d",
                   prep->inputs[BLOCK_MARGINS]->name, before, after, TD_MAX_ELEMENTS);
        if (!params->to_space)
            TD_TRY(expect_multiple(prep, i + 1, *size + before + after, block));
        *size =
            params->to_space ? *size * block - before - after : (*size + before + after) / block;
        params->has_margins |= before + after > 0;
        phases *= block;
    }
    if (params->to_space)
        TD_TRY(expect_multiple(prep, 0, shape.dims[0], phases));
    shape.dims[0] = params->to_space ? shape.dims[0] / phases : shape.dims[0] * phases;
    TD_TRY(td_output_from(prep, 0, input, &shape));
    int64_t groups = td_prep_rows(prep, BLOCK_INPUT).groups;
    if (td_rows_axis(prep, BLOCK_INPUT) == 0 && (!params->to_space || groups % phases == 0))
        td_rows_stack(prep, 0, params->to_space ? groups / phases : groups * phases);
    params->zero = td_zero_pattern(prep->outputs[0]);
    prep->action.run = move_phases;
    prep->action.kernel = "strided copy";
    return TD_OK;
}

/* ---- Repeating ---- */

/* Rows come from the input, or else are copies of it that are as many as the rows. */
static void follow_tiled_rows(td_prep *prep, const int64_t *times) {
    td_rows rows = td_prep_rows(prep, TILE_INPUT);
    uint32_t scaled;
    if (!td_rows_scaled_sizes(prep, TILE_MULTIPLES, &scaled))
        return;
    if (rows.kind == TD_ROWS_STACKED && !scaled)
        td_rows_stack(prep, rows.axis, rows.groups * times[rows.axis]);
    else if (rows.kind == TD_ROWS_SHARED && __builtin_popcount(scaled) == 1)
        td_rows_stack(prep, __builtin_ctz(scaled), 1);
}

static td_status prepare_tile(td_prep *prep) {
    const td_tensor *input = prep->inputs[TILE_INPUT];
    td_shape shape = input->shape;
    int64_t times[TD_MAX_RANK];
    TD_TRY(td_read_exactly(prep, prep->inputs[TILE_MULTIPLES], shape.rank, times));
    td_walk walk = td_walk_begin(prep);
    for (int axis = 0; axis < shape.rank; axis++) {
        TD_REQUIRE(prep, times[axis] >= 0 && times[axis] <= TD_MAX_ELEMENTS,
                   "'%s' holds %" PRId64 "; expected 0 to %d", prep->inputs[TILE_MULTIPLES]->name,
                   times[axis], TD_MAX_ELEMENTS);
        td_walk_add(&walk, times[axis], 0, 0);
        td_walk_add(&walk, shape.dims[axis], td_byte_stride(input, axis), 0);
        shape.dims[axis] *= times[axis];
    }
    follow_tiled_rows(prep, times);
    return td_plan_walk(prep, &walk, &shape);
}

static void follow_broadcast_rows(td_prep *prep, const td_shape *asked, bool is_merged, int rank) {
    const td_shape *input = &prep->inputs[TD_RESHAPE_INPUT]->shape;
    td_rows rows = td_prep_rows(prep, TD_RESHAPE_INPUT);
    uint32_t scaled;
    if (!td_rows_scaled_sizes(prep, TD_RESHAPE_SHAPE, &scaled))
        return;
    scaled |= is_merged;
    if (rows.kind == TD_ROWS_STACKED) {
        int place = rows.axis + asked->rank - input->rank;
        bool grows_alike =
            place >= 0 && scaled == 1u << place && asked->dims[place] == input->dims[rows.axis];
        bool leaves_it = !scaled && (place < 0 || asked->dims[place] == 1) &&
                         td_attr_flag(prep, "both_ways", false);
        if (grows_alike || leaves_it)
            td_rows_move(prep, TD_RESHAPE_INPUT, rows.axis + rank - input->rank);
    } else if (rows.kind == TD_ROWS_SHARED && __builtin_popcount(scaled) == 1) {
        int from_end = asked->rank - __builtin_ctz(scaled);
        if (from_end > input->rank || input->dims[input->rank - from_end] == 1)
            td_rows_stack(prep, rank - from_end, 1);
    }
}

static td_status prepare_broadcast_to(td_prep *prep) {
    const td_tensor *input = prep->inputs[TD_RESHAPE_INPUT];
    td_shape asked, shape;
    TD_TRY(td_read_shape(prep, prep->inputs[TD_RESHAPE_SHAPE], &asked));
    TD_TRY(td_shape_check(&asked, prep->error));
    bool is_merged = prep->merged_rows && asked.rank > 0 && asked.rank == input->shape.rank;
    if (is_merged)
        asked.dims[0] *= prep->merged_rows;
    TD_TRY(td_broadcast_shapes(prep, &input->shape, &asked, &shape));
    TD_REQUIRE(prep, td_attr_flag(prep, "both_ways", false) || td_shape_equal(&shape, &asked),
               "shape %s does not broadcast to %s", td_shape_text(&input->shape).text,
               td_shape_text(&asked).text);
    size_t strides[TD_MAX_RANK];
    td_broadcast_strides(&input->shape, &shape, strides);
    td_walk walk = td_walk_begin(prep);
    for (int axis = 0; axis < shape.rank; axis++)
        td_walk_add(&walk, shape.dims[axis], (ptrdiff_t)(strides[axis] * walk.bytes), 0);
    follow_broadcast_rows(prep, &asked, is_merged, shape.rank);
    return td_plan_walk(prep, &walk, &shape);
}

static void infer_transpose(td_inference *inference) {
    td_shape input = td_data_shape(inference);
    int64_t axes[TD_MAX_RANK];
    for (int i = 0; i < TD_MAX_RANK; i++)
        axes[i] = -1 - i;
    bool reverses = td_node_input(inference->node, TD_TRANSPOSE_ORDER) == TD_NO_VALUE;
    int count = reverses ? input.rank : td_input_ints(inference, TD_TRANSPOSE_ORDER, axes);
    td_shape shape = td_shape_of_rank(
        input.rank >= 0 ? input.rank : td_input_count(inference, TD_TRANSPOSE_ORDER));
    for (int i = 0; i < TD_MIN(count, shape.rank); i++)
        shape.dims[i] = td_known_size(&input, axes[i]);
    td_infer_shape(inference, shape);
}

static void infer_broadcast_to(td_inference *inference) {
    td_shape asked = td_shape_of_rank(td_input_count(inference, TD_RESHAPE_SHAPE));
    td_infer_shape(inference, td_known_broadcast(td_data_shape(inference), asked));
}

const td_op td_rearrange_ops[] = {
    {"TRANSPOSE", prepare_transpose, TD_OPERANDS(1, 2), .infer = infer_transpose,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY,
     .value_inputs = TD_INPUT(TD_TRANSPOSE_ORDER), .attributes = "", .operands = "x, axes? -> y",
     .note = "With no axes, reverses their order."},
    {"CHANNEL_SHUFFLE", prepare_channel_shuffle, TD_OPERANDS(1, 1), .infer = td_infer_same_shape,
     .traits = TD_OP_MOVES_ELEMENTS, .axes = TD_AXES_ALONG_ONE, .types = TD_TYPES_ANY,
     .attributes = "num_groups axis", .operands = "x -> y",
     .note = "From NNAPI. The axis is the last by default."},
    {"SPACE_TO_DEPTH", prepare_space_to_depth, TD_OPERANDS(1, 1), .infer = td_infer_same_rank,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY, .attributes = "block_size",
     .operands = "x -> y"},
    {"DEPTH_TO_SPACE", prepare_depth_to_space, TD_OPERANDS(1, 1), .infer = td_infer_same_rank,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY, .attributes = "block_size mode",
     .operands = "x -> y", .note = "`mode` is DCR or, for PyTorch's pixel shuffle, CRD."},
    {"SPACE_TO_BATCH_ND", prepare_phases, TO_BATCH, TD_OPERANDS(3, 3), .infer = td_infer_same_rank,
     .types = TD_TYPES_ANY, .value_inputs = TD_INPUT(BLOCK_SHAPE) | TD_INPUT(BLOCK_MARGINS),
     .attributes = "", .operands = "x, block_shape, paddings -> y"},
    {"BATCH_TO_SPACE_ND", prepare_phases, TO_SPACE, TD_OPERANDS(3, 3), .infer = td_infer_same_rank,
     .types = TD_TYPES_ANY, .value_inputs = TD_INPUT(BLOCK_SHAPE) | TD_INPUT(BLOCK_MARGINS),
     .attributes = "", .operands = "x, block_shape, crops -> y"},
    {"TILE", prepare_tile, TD_OPERANDS(2, 2), .infer = td_infer_same_rank,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY,
     .value_inputs = TD_INPUT(TILE_MULTIPLES), .attributes = "", .operands = "x, multiples -> y"},
    {"BROADCAST_TO", prepare_broadcast_to, TD_OPERANDS(2, 2), .infer = infer_broadcast_to,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY,
     .value_inputs = TD_INPUT(TD_RESHAPE_SHAPE), .attributes = "both_ways",
     .operands = "x, shape -> y",
     .note = "With both_ways, the shape may in turn be broadcast to the input's."},
    {0},
};
