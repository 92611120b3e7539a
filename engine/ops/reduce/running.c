/* Running products and running log-sum-exps along an axis. */
#include <math.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"
#include "engine/ops/common/wide.h"

typedef struct running {
    int axis;
    bool is_product, exclusive, reverse;
} running;

static double log_add_exp(double a, double b) {
    return a == b && isinf(a) ? a : (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

static void run_line(const running *self, td_type type, const char *x, char *y, ptrdiff_t stride,
                     int64_t length) {
    td_domain domain = td_domain_of(type);
    td_wide total =
        domain == TD_REAL ? (td_wide){.r = self->is_product ? 1 : -INFINITY} : (td_wide){.u = 1};
    for (int64_t i = 0; i < length && !td_run_is_stopped_at((size_t)i); i++) {
        ptrdiff_t at = (self->reverse ? length - 1 - i : i) * stride;
        td_wide value, before = total;
        td_wide_load(type, x + at, &value, 1);
        if (domain == TD_REAL)
            total.r = self->is_product ? total.r * value.r : log_add_exp(total.r, value.r);
        else
            total.u *= value.u;
        td_wide_store(domain, self->exclusive ? &before : &total, type, y + at, 1);
    }
}

static td_status run_lines(td_run *run) {
    const running *self = run->params;
    const td_tensor *x = run->inputs[TD_REDUCE_INPUT];
    size_t size = td_element_size(x), length = (size_t)x->shape.dims[self->axis];
    size_t stride = td_shape_span(&x->shape, self->axis + 1, x->shape.rank) * size;
    for (size_t block = 0; block < td_tensor_bytes(x); block += length * stride)
        for (size_t at = block; at < block + stride; at += size)
            run_line(self, x->type, (const char *)x->data + at, (char *)run->outputs[0]->data + at,
                     (ptrdiff_t)stride, (int64_t)length);
    return TD_OK;
}

static td_status prepare(td_prep *prep) {
    const td_tensor *x = prep->inputs[TD_REDUCE_INPUT];
    TD_PARAMS(prep, running, self);
    *self = (running){0, prep->op->variant, td_attr_flag(prep, "exclusive", false),
                      td_attr_flag(prep, "reverse", false)};
    int64_t axis;
    TD_TRY(td_read_int(prep, prep->inputs[TD_REDUCE_AXES], &axis));
    TD_TRY(td_resolve_axis(prep, axis, x->shape.rank, &self->axis));
    prep->action.run = run_lines;
    td_rows_keep(prep, TD_REDUCE_INPUT, 1u << self->axis);
    return td_prep_output(prep, 0, x->type, &x->shape);
}

#define RUNNING(name, is_product, op_types)                                                        \
    name, prepare, is_product, TD_OPERANDS(2, 2),                                                  \
        .infer = td_infer_same_shape, .axes = TD_AXES_LISTED, .axes_input = TD_REDUCE_AXES,        \
        .types = TD_TYPE(FP32) | TD_TYPE(FP64) | (op_types),                                       \
        .value_inputs = TD_INPUT(TD_REDUCE_AXES), .attributes = "exclusive reverse",               \
        .operands = "x, axis -> y"

const td_op td_running_ops[] = {
    {RUNNING("ONNX_CUM_PROD", true, TD_TYPES_INDEX)},
    {RUNNING("ONNX_LOG_CUM_SUM_EXP", false, 0)},
    {0},
};
