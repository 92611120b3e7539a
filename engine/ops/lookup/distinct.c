/* DISTINCT_ROWS: which slices along the first axis are equal, found by sorting. */
#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"
#include "engine/ops/lookup/order.h"

enum { FIRSTS, GROUPS, COUNTS, OUTPUTS };

/* Equal rows, which stand together once they are sorted. */
typedef struct group {
    size_t start, count;
} group;

static int compare_rows(const td_tensor *x, size_t a, size_t b) {
    size_t width = td_shape_span(&x->shape, 1, x->shape.rank);
    int order = 0;
    for (size_t i = 0; !order && i < width; i++)
        order = td_compare_elements(x, a * width + i, x, b * width + i);
    return order;
}

/* Merges runs of doubling length between two arrays, and gives the one that ends up sorted, or NULL
 * if the run was stopped. Equal rows stay in order. qsort would take memory unasked. */
static size_t *sort_rows(const td_tensor *x, size_t *from, size_t *to, size_t count) {
    for (size_t length = 1; length < count; length *= 2) {
        for (size_t at = 0; at < count;) {
            size_t left = at, middle = TD_MIN(at + length, count), right = middle;
            for (size_t end = TD_MIN(middle + length, count); at < end; at++) {
                if (td_run_is_stopped_at(at))
                    return NULL;
                bool takes_left = right == end ||
                                  (left < middle && compare_rows(x, from[left], from[right]) <= 0);
                to[at] = from[takes_left ? left++ : right++];
            }
        }
        size_t *sorted = to;
        to = from;
        from = sorted;
    }
    return from;
}

static td_status find_groups(td_run *run) {
    td_tensor *x = run->inputs[0];
    size_t count = (size_t)x->shape.dims[0], found = 0, *first = run->scratch;
    /* A group's place is its rank, or else its first row; the places between stay empty. */
    group *groups = (group *)(first + 2 * count), *last = NULL;
    bool is_sorted = *(const bool *)run->params;
    for (size_t i = 0; i < count && !td_run_is_stopped_at(i); i++) {
        first[i] = i;
        groups[i].count = 0;
    }
    const size_t *rows = td_run_is_stopped() ? NULL : sort_rows(x, first, first + count, count);
    for (size_t i = 0; i < count; i++) {
        if (!rows || td_run_is_stopped_at(i))
            return td_run_fail_stopped(run);
        if (!last || compare_rows(x, rows[i - 1], rows[i])) {
            last = &groups[is_sorted ? found : rows[i]];
            *last = (group){i, 0};
            found++;
        }
        last->count++;
    }
    for (int i = 0; i < OUTPUTS; i++)
        TD_TRY(td_run_output(run, i, TD_INT64, &TD_SHAPE((int64_t)(i == GROUPS ? count : found))));
    for (size_t i = 0; i < found && !td_run_is_stopped_at(i); i++, groups++) {
        while (!groups->count)
            groups++;
        td_store_index(run->outputs[FIRSTS], i, (int64_t)rows[groups->start]);
        td_store_index(run->outputs[COUNTS], i, (int64_t)groups->count);
        for (size_t k = 0; k < groups->count; k++)
            td_store_index(run->outputs[GROUPS], rows[groups->start + k], (int64_t)i);
    }
    return TD_OK;
}

static td_status prepare(td_prep *prep) {
    TD_TRY(td_expect_rank(prep, prep->inputs[0], 1, TD_MAX_RANK));
    TD_PARAMS(prep, bool, is_sorted);
    *is_sorted = td_attr_flag(prep, "sorted", true);
    prep->action.run = find_groups;
    prep->action.scratch_bytes =
        (size_t)prep->inputs[0]->shape.dims[0] * (2 * sizeof(size_t) + sizeof(group));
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
