/* Comparisons, and choosing between tensors by their results. */
#include <string.h>

#include "engine/ops/common/wide.h"
#include "engine/ops/elementwise/map.h"
#include "kernels/binary.h"

typedef struct comparison {
    const td_binary_kernels *kernels;
    unsigned orders;
    td_type type;
    bool rescales;
    int32_t zero_points[2];
    td_multiplier scales[2];
} comparison;

static void real_span(const void *params, const void *const *x, void *y, size_t count) {
    const comparison *self = params;
    self->kernels->compare(x[0], x[1], y, count, self->orders);
}

static void string_span(const void *params, const void *const *x, void *y, size_t count) {
    const comparison *self = params;
    const td_string *a = x[0], *b = x[1];
    for (size_t i = 0; i < count; i++) {
        bool is_same =
            a[i].size == b[i].size && (!a[i].size || !memcmp(a[i].data, b[i].data, a[i].size));
        ((uint8_t *)y)[i] = ((is_same ? TD_EQUAL : TD_UNORDERED) & self->orders) != 0;
    }
}

static void wide_span(const void *params, const void *const *x, void *y, size_t count) {
    const comparison *self = params;
    td_wide values[2][TD_SHORT_SPAN];
    for (int side = 0; side < 2; side++) {
        td_wide_load(self->type, x[side], values[side], count);
        for (size_t i = 0; self->rescales && i < count; i++) {
            int32_t steps = (int32_t)values[side][i].i - self->zero_points[side];
            values[side][i].i = td_scale_exact(steps * 256, self->scales[side]);
        }
    }
    td_domain domain = self->rescales ? TD_SIGNED : td_domain_of(self->type);
    for (size_t i = 0; i < count; i++) {
        td_wide a = values[0][i], b = values[1][i];
        unsigned order = domain == TD_REAL     ? TD_ORDER_OF(a.r, b.r)
                         : domain == TD_SIGNED ? TD_ORDER_OF(a.i, b.i)
                                               : TD_ORDER_OF(a.u, b.u);
        ((uint8_t *)y)[i] = (order & self->orders) != 0;
    }
}

/* PyTorch looks for -1 among the sizes of a shape, which a positive count never is. */
static td_growth growth_of_comparison(const td_count *sides) {
    for (int i = 0; i < 2; i++)
        if (sides[i].growth == TD_SCALED && sides[i].value > 0 && sides[!i].growth == TD_FIXED &&
            sides[!i].value <= 0)
            return TD_FIXED;
    return TD_VARYING;
}

static td_status prepare_comparison(td_prep *prep) {
    TD_TRY(td_expect_one_type(prep, TD_LEFT));
    TD_PARAMS(prep, comparison, self);
    self->kernels = td_binary_for(prep->tier);
    self->orders = (unsigned)prep->op->variant;
    self->type = prep->inputs[TD_LEFT]->type;
    if (self->type == TD_FP32)
        return TD_MAP(prep, real_span, "compare fp32", TD_BOOL);
    if (self->type == TD_STRING)
        return TD_MAP(prep, string_span, "compare strings", TD_BOOL);
    bool is_ordering = !(self->orders & TD_LESS) != !(self->orders & TD_GREATER);
    self->rescales =
        (td_is_quantised(prep->inputs[TD_LEFT]) || td_is_quantised(prep->inputs[TD_RIGHT])) &&
        !(is_ordering && self->type == TD_INT16);
    for (int side = 0; self->rescales && side < 2; side++) {
        TD_TRY(td_expect_quantised(prep, prep->inputs[side]));
        self->zero_points[side] = td_tensor_zero_point(prep->inputs[side]);
        self->scales[side] = td_multiplier_of(td_tensor_scale(prep->inputs[side]));
    }
    TD_TRY(TD_MAP(prep, wide_span, "compare scalar", TD_BOOL, .is_short = true));
    td_rows_refine_counts(prep, growth_of_comparison);
    return TD_OK;
}

typedef struct selection {
    const td_binary_kernels *kernels;
    size_t size;
} selection;

static void select_span(const void *params, const void *const *x, void *y, size_t count) {
    const selection *self = params;
    self->kernels->select(x[0], x[1], x[2], y, count, self->size);
}

static td_growth growth_of_choice(const td_count *operands) {
    return operands[TD_SELECT_CONDITION].growth == TD_FIXED
               ? operands[operands[TD_SELECT_CONDITION].value ? TD_SELECT_IF_TRUE
                                                              : TD_SELECT_IF_FALSE]
                     .growth
               : TD_VARYING;
}

enum { BROADCASTS, PICKS_ROWS };

static td_status prepare_select(td_prep *prep) {
    const td_tensor *condition = prep->inputs[TD_SELECT_CONDITION],
                    *a = prep->inputs[TD_SELECT_IF_TRUE];
    TD_TRY(td_expect_type(prep, condition, TD_TYPE(BOOL)));
    TD_TRY(td_expect_one_type(prep, TD_SELECT_IF_TRUE));
    td_inherit_quant(prep, a);
    TD_PARAMS(prep, selection, self);
    *self = (selection){td_binary_for(prep->tier), td_types[a->type].size};
    if (prep->op->variant == BROADCASTS || condition->shape.rank != 1 || a->shape.rank < 2) {
        TD_TRY(TD_MAP(prep, select_span, "select", a->type));
        td_rows_refine_counts(prep, growth_of_choice);
        return TD_OK;
    }
    TD_TRY(td_expect_shape(prep, condition, &TD_SHAPE(a->shape.dims[0])));
    td_shape rows = a->shape;
    for (int axis = 1; axis < rows.rank; axis++)
        rows.dims[axis] = 1;
    return TD_MAP(prep, select_span, "select", a->type, .first_shape = &rows);
}

#define COMPARISON(name, orders, more_types)                                                       \
    {                                                                                              \
#name, prepare_comparison, orders, TD_BINARY_OPERANDS, TD_ELEMENTWISE(td_infer_predicate), \
            .types = TD_TYPES_NUMBER | (more_types), .attributes = "",                             \
            .note = "As in LiteRT, quantised values are first rounded to 1/256, but 16-bit ones "  \
                    "are ordered as they are stored."                                              \
    }
#define UNORDERED_TYPES (TD_TYPE(BOOL) | TD_TYPE(STRING))
#define SELECT_OPERANDS                                                                            \
    .min_inputs = 3, .max_inputs = 3, .types = TD_TYPES_ANY, .typed_input = TD_SELECT_IF_TRUE,     \
    .attributes = "", .operands = "condition, a, b -> y"

const td_op td_condition_ops[] = {
    COMPARISON(EQUAL, TD_EQUAL, UNORDERED_TYPES),
    COMPARISON(NOT_EQUAL, TD_LESS | TD_GREATER | TD_UNORDERED, UNORDERED_TYPES),
    COMPARISON(LESS, TD_LESS, 0),
    COMPARISON(LESS_EQUAL, TD_LESS | TD_EQUAL, 0),
    COMPARISON(GREATER, TD_GREATER, 0),
    COMPARISON(GREATER_EQUAL, TD_GREATER | TD_EQUAL, 0),
    {"SELECT", prepare_select, PICKS_ROWS, SELECT_OPERANDS, .infer = td_infer_same_type,
     .note = "A condition of rank 1 chooses along the first axis."},
    {"SELECT_V2", prepare_select, BROADCASTS, SELECT_OPERANDS,
     TD_ELEMENTWISE(td_infer_elementwise)},
    {0},
};
