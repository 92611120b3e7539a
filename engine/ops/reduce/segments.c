/* Totals over parts of an axis: CUMSUM and the segment operators. */
#include <float.h>
#include <inttypes.h>

#include "engine/graph/runtime.h"
#include "engine/ops/reduce/totals.h"

/* The places of the inputs. */
enum { DATA, IDS, SEGMENT_COUNT };

#define PLAIN_TYPES (TD_TYPE(FP32) | TD_TYPE(FP64) | TD_TYPES_INDEX)

typedef struct cumsum_params {
    td_lines lines;
    bool exclusive, reverse;
} cumsum_params;

static td_status run_cumsum(td_run *run) {
    const cumsum_params *cumsum = run->params;
    td_lines lines = cumsum->lines;
    size_t block = lines.length * lines.inner;
    bool is_float = td_types[run->inputs[TD_REDUCE_INPUT]->type].is_float;
    td_total *values = run->scratch, *sums = values + block;
    for (size_t first = 0; first < lines.outer * block; first += block) {
        td_totals_load(run->inputs[TD_REDUCE_INPUT], first, block, values);
        td_totals_start(TD_FOLD_SUM, run->inputs[TD_REDUCE_INPUT]->type, sums, lines.inner);
        for (size_t step = 0; step < lines.length; step++) {
            if (td_run_is_stopped_at(step))
                return TD_OK;
            td_total *row =
                values + (cumsum->reverse ? lines.length - 1 - step : step) * lines.inner;
            for (size_t i = 0; i < lines.inner; i++) {
                td_total before = sums[i];
                if (is_float)
                    sums[i].real += row[i].real;
                else
                    sums[i].whole = (int64_t)((uint64_t)before.whole + (uint64_t)row[i].whole);
                row[i] = cumsum->exclusive ? before : sums[i];
            }
        }
        td_totals_store(values, block, run->outputs[0], first);
    }
    return TD_OK;
}

static td_status prepare_cumsum(td_prep *prep) {
    const td_tensor *input = prep->inputs[TD_REDUCE_INPUT];
    int axis;
    TD_TRY(td_input_axis(prep, &axis));
    TD_PARAMS(prep, cumsum_params, cumsum);
    *cumsum =
        (cumsum_params){td_lines_along(&input->shape, axis), td_attr_flag(prep, "exclusive", false),
                        td_attr_flag(prep, "reverse", false)};
    prep->action.run = run_cumsum;
    prep->action.scratch_bytes =
        (cumsum->lines.length + 1) * cumsum->lines.inner * sizeof(td_total);
    prep->action.in_place = true;
    td_rows_keep(prep, TD_REDUCE_INPUT, 1u << axis);
    prep->action.kernel = "cumsum";
    return td_prep_output(prep, 0, input->type, &input->shape);
}

static td_status run_segments(td_run *run) {
    td_fold_kind kind = *(const td_fold_kind *)run->params;
    const td_tensor *data = run->inputs[DATA], *ids = run->inputs[IDS];
    td_tensor *output = run->outputs[0];
    size_t count = td_tensor_count(output), row = count / (size_t)output->shape.dims[0];
    td_total *totals = run->scratch;
    td_totals_start(kind, data->type, totals, count);
    /* An empty segment's extreme is finite. */
    double largest = data->type == TD_FP32 ? FLT_MAX : DBL_MAX;
    for (size_t i = 0; td_types[data->type].is_float && i < count; i++)
        totals[i].real = TD_CLAMP(totals[i].real, -largest, largest);
    for (size_t i = 0, id_count = td_tensor_count(ids); i < id_count; i++) {
        int64_t id = td_tensor_int(ids, i);
        if (id >= output->shape.dims[0])
            return td_run_fail(run, "'%s' holds the id %" PRId64 "; expected one below %" PRId64,
                               ids->name, id, output->shape.dims[0]);
        if (id >= 0)
            td_totals_add(kind, data, i * row, row, totals + (size_t)id * row, 1);
    }
    td_totals_store(totals, count, output, 0);
    return TD_OK;
}

static td_status count_sorted_segments(td_prep *prep, const td_tensor *ids, int64_t *count) {
    TD_TRY(td_expect_rank(prep, ids, 1, 1));
    *count = 0;
    for (size_t i = 0; i < (size_t)ids->shape.dims[0]; i++) {
        int64_t id = td_tensor_int(ids, i);
        TD_REQUIRE(prep, id >= TD_MAX(*count - 1, 0) && id < TD_MAX_ELEMENTS,
                   "'%s' holds the id %" PRId64 " at %zu; expected sorted ids from 0 up", ids->name,
                   id, i);
        *count = id + 1;
    }
    return TD_OK;
}

static td_status prepare_segments(td_prep *prep) {
    const td_tensor *data = prep->inputs[DATA], *ids = prep->inputs[IDS];
    TD_TRY(td_expect_type(prep, ids, TD_TYPES_INDEX));
    TD_TRY(td_expect_rank(prep, data, 1, TD_MAX_RANK));
    TD_TRY(td_expect_rank(prep, ids, 1, data->shape.rank));
    td_shape leading = data->shape, shape = {.rank = 1};
    leading.rank = ids->shape.rank;
    TD_TRY(td_expect_shape(prep, ids, &leading));
    TD_TRY(prep->input_count > SEGMENT_COUNT
               ? td_read_int(prep, prep->inputs[SEGMENT_COUNT], &shape.dims[0])
               : count_sorted_segments(prep, ids, &shape.dims[0]));
    for (int axis = leading.rank; axis < data->shape.rank; axis++)
        shape.dims[shape.rank++] = data->shape.dims[axis];
    TD_TRY(td_prep_output(prep, 0, data->type, &shape));
    prep->action.params = prep->op->detail;
    prep->action.run = run_segments;
    prep->action.scratch_bytes = td_shape_count(&shape) * sizeof(td_total);
    prep->action.kernel = "segment_totals";
    return TD_OK;
}

#define SEGMENTS(op_name, kind, last)                                                              \
    .name = (op_name), .prepare = prepare_segments, .detail = &(const td_fold_kind){kind},         \
    .min_inputs = (last) + 1, .max_inputs = (last) + 1, .types = PLAIN_TYPES,                      \
    .value_inputs = TD_INPUT(last)
#define UNSORTED(op_name, kind)                                                                    \
    SEGMENTS(op_name, kind, SEGMENT_COUNT), .operands = "x, ids, count -> y",                      \
                                            .note = "Skips negative ids."

const td_op td_segment_ops[] = {
    {.name = "CUMSUM",
     .prepare = prepare_cumsum,
     .min_inputs = 2,
     .max_inputs = 2,
     .infer = td_infer_same_shape,
     .axes = TD_AXES_LISTED,
     .axes_input = TD_REDUCE_AXES,
     .types = PLAIN_TYPES,
     .value_inputs = TD_INPUT(TD_REDUCE_AXES),
     .attributes = "exclusive reverse",
     .operands = "x, axis -> y"},
    {SEGMENTS("SEGMENT_SUM", TD_FOLD_SUM, IDS), .operands = "x, sorted_ids -> y"},
    {UNSORTED("UNSORTED_SEGMENT_SUM", TD_FOLD_SUM)},
    {UNSORTED("UNSORTED_SEGMENT_PROD", TD_FOLD_PRODUCT)},
    {UNSORTED("UNSORTED_SEGMENT_MAX", TD_FOLD_MAX)},
    {UNSORTED("UNSORTED_SEGMENT_MIN", TD_FOLD_MIN)},
    {0},
};
