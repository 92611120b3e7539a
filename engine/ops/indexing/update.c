/* A copy of a tensor, in which the elements at some indices are replaced by updates or combined
 * with them. */
#include <math.h>
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/wide.h"
#include "engine/ops/indexing/indices.h"

/* The places of the inputs. */
enum { INPUT = TD_GATHER_INPUT, INDICES = TD_GATHER_INDICES, UPDATES };

typedef enum reduction { REPLACE, ADD, MULTIPLY, MAXIMUM, MINIMUM } reduction;

typedef struct update {
    td_element_indices indices; /* Its axis is -1 if they are whole coordinates. */
    size_t slice;               /* Elements that each position stands for. */
    reduction reduction;
} update;

static void combine(reduction kind, td_type type, void *target, const void *operand) {
    td_domain domain = td_domain_of(type);
    td_wide a, b;
    td_wide_load(type, target, &a, 1);
    td_wide_load(type, operand, &b, 1);
    bool is_less = domain == TD_REAL ? a.r < b.r : domain == TD_SIGNED ? a.i < b.i : a.u < b.u;
    if (kind == MAXIMUM || kind == MINIMUM) {
        bool keeps = domain == TD_REAL && (isnan(a.r) || isnan(b.r)) ? isnan(a.r) != 0
                                                                     : is_less == (kind == MINIMUM);
        a = keeps ? a : b;
    } else if (domain == TD_REAL) {
        a.r = kind == ADD ? a.r + b.r : a.r * b.r;
    } else {
        a.u = kind == ADD ? a.u + b.u : a.u * b.u;
    }
    td_wide_store(domain, &a, type, target, 1);
}

static td_status scatter(td_run *run) {
    const update *self = run->params;
    TD_TRY(self->indices.axis < 0
               ? td_locate_indices(run, &self->indices.space, run->inputs[INDICES])
               : td_locate_elements(run, &self->indices));
    const td_tensor *output = run->outputs[0];
    const uint32_t *positions = run->scratch;
    size_t size = td_element_size(output), bytes = self->slice * size;
    memcpy(output->data, run->inputs[INPUT]->data, td_tensor_bytes(output));
    for (size_t i = 0; i < self->indices.space.count && !td_run_is_stopped_at(i); i++) {
        char *to = (char *)output->data + positions[i] * bytes;
        const char *from = (const char *)run->inputs[UPDATES]->data + i * bytes;
        if (self->reduction == REPLACE)
            memcpy(to, from, bytes);
        for (size_t at = 0; self->reduction != REPLACE && at < bytes; at += size)
            combine(self->reduction, output->type, to + at, from + at);
    }
    return TD_OK;
}

static td_status plan_scatter(td_prep *prep, update *self, const td_shape *update_shape) {
    const td_tensor *data = prep->inputs[INPUT];
    TD_TRY(td_expect_type(prep, prep->inputs[UPDATES], 1u << data->type));
    TD_TRY(td_expect_shape(prep, prep->inputs[UPDATES], update_shape));
    self->reduction = td_attr_choice(prep, "reduction", "none add mul max min", REPLACE);
    if (self->reduction != REPLACE)
        TD_TRY(td_expect_type(prep, data, TD_TYPES_ANY & ~TD_TYPE(STRING) & ~TD_TYPE(COMPLEX64)));
    prep->action.run = scatter;
    prep->action.runs_if_empty = true;
    return td_output_from(prep, 0, data, &data->shape);
}

static td_status prepare_scatter_elements(td_prep *prep) {
    TD_PARAMS(prep, update, self);
    TD_TRY(td_prepare_element_indices(prep, &self->indices));
    self->slice = 1;
    return plan_scatter(prep, self, &prep->inputs[INDICES]->shape);
}

static td_status prepare_scatter_nd(td_prep *prep) {
    const td_shape *data = &prep->inputs[INPUT]->shape;
    TD_TRY(td_expect_rank(prep, prep->inputs[INDICES], 1, TD_MAX_RANK));
    td_shape updates = prep->inputs[INDICES]->shape;
    int64_t depth = updates.dims[--updates.rank];
    TD_REQUIRE(prep, depth <= data->rank, "there are indices for %" PRId64 " axes; shape %s has %d",
               depth, td_shape_text(data).text, data->rank);
    TD_PARAMS(prep, update, self);
    TD_TRY(td_prepare_indices(prep, prep->inputs[INDICES], td_shape_count(&updates), data, 0,
                              (int)depth, &self->indices.space));
    self->indices.space.from_end = true;
    self->indices.axis = -1;
    self->slice = td_shape_span(data, (int)depth, data->rank);
    TD_TRY(td_append_dims(prep, &updates, data, (int)depth, data->rank));
    return plan_scatter(prep, self, &updates);
}

const td_op td_update_ops[] = {
    {"ONNX_SCATTER_ELEMENTS", prepare_scatter_elements, TD_OPERANDS(3, 3),
     .infer = td_infer_same_shape, .types = TD_TYPES_ANY, .attributes = "axis reduction",
     .operands = "x, indices, updates -> y", .note = "`reduction` is none, add, mul, max or min."},
    {"ONNX_SCATTER_ND", prepare_scatter_nd, TD_OPERANDS(3, 3), .infer = td_infer_same_shape,
     .types = TD_TYPES_ANY, .attributes = "reduction", .operands = "x, indices, updates -> y"},
    {0},
};
