/* DISTINCT_ROWS: which slices along the first axis are equal, found by sorting. */
#include <stdlib.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"
#include "engine/ops/lookup/order.h"

enum { FIRSTS, GROUPS, COUNTS, OUTPUTS };

/* Equal rows, which stand together once they are sorted. */
typedef struct group {
    size_t first_row, start, count;
} group;

static int compare_rows(const td_tensor *x, size_t a, size_t b) {
    size_t width = td_shape_span(&x->shape, 1, x->shape.rank);
    int order = 0;
    for (size_t i = 0; !order && i < width; i++)
        order = td_compare_elements(x, a * width + i, x, b * width + i);
    return order;
}

static int by_value_then_place(const void *left, const void *right, void *tensor) {
    size_t a = *(const size_t *)left, b = *(const size_t *)right;
    int order = compare_rows(tensor, a, b);
    return order ? order : (a > b) - (a < b);
}

static int by_first_row(const void *left, const void *right) {
    size_t a = ((const group *)left)->first_row, b = ((const group *)right)->first_row;
    return (a > b) - (a < b);
}

static td_status find_groups(td_run *run) {
    td_tensor *x = run->inputs[0];
    size_t count = (size_t)x->shape.dims[0], found = 0, *rows = run->scratch;
    group *groups = (group *)(rows + count);
    for (size_t i = 0; i < count; i++)
        rows[i] = i;
    qsort_r(rows, count, sizeof *rows, by_value_then_place, x);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || compare_rows(x, rows[i - 1], rows[i]))
            groups[found++] = (group){rows[i], i, 0};
        groups[found - 1].count++;
    }
    if (!*(const bool *)run->params)
        qsort(groups, found, sizeof *groups, by_first_row);
    for (int i = 0; i < OUTPUTS; i++)
        TD_TRY(td_run_output(run, i, TD_INT64, &TD_SHAPE((int64_t)(i == GROUPS ? count : found))));
    for (size_t i = 0; i < found; i++) {
        td_store_index(run->outputs[FIRSTS], i, (int64_t)groups[i].first_row);
        td_store_index(run->outputs[COUNTS], i, (int64_t)groups[i].count);
        for (size_t k = 0; k < groups[i].count; k++)
            td_store_index(run->outputs[GROUPS], rows[groups[i].start + k], (int64_t)i);
    }
    return TD_OK;
}

static td_status prepare(td_prep *prep) {
    TD_TRY(td_expect_rank(prep, prep->inputs[0], 1, TD_MAX_RANK));
    TD_PARAMS(prep, bool, is_sorted);
    *is_sorted = td_attr_flag(prep, "sorted", true);
    prep->action.run = find_groups;
    prep->action.scratch_bytes =
        (size_t)prep->inputs[0]->shape.dims[0] * (sizeof(size_t) + sizeof(group));
    return TD_OK;
}

static void infer(td_inference *inference) {
    for (int i = 0; i < OUTPUTS; i++)
        td_infer_output(inference, i, TD_INT64, td_shape_of_rank(1));
}

const td_op td_distinct_ops[] = {
    {"DISTINCT_ROWS", prepare, TD_OPERANDS(1, 1), .min_outputs = OUTPUTS, .max_outputs = OUTPUTS,
     .infer = infer, .types = TD_TYPES_ANY & ~TD_TYPE(COMPLEX64), .flags = TD_OP_SHAPES_AT_RUN,
     .attributes = "sorted", .operands = "x -> first_rows, groups, counts",
     .note =
         "Groups the equal slices along the first axis, in order of value or else of appearance."},
    {0},
};
