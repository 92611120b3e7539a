/* DETERMINANT, by Gaussian elimination in FP64 with the largest pivot of each column. */
#include <math.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/common.h"

typedef struct matrices {
    size_t side;
    bool is_double;
} matrices;

static double eliminate(double *matrix, size_t side) {
    double product = 1;
    for (size_t column = 0; column < side && !td_run_is_stopped(); column++) {
        double *top = matrix + column * side, *best = top, *end = matrix + side * side;
        for (double *row = top + side; row < end; row += side)
            if (fabs(row[column]) > fabs(best[column]) || isnan(row[column]))
                best = row;
        for (size_t i = column; best != top && i < side; i++) {
            double held = top[i];
            top[i] = best[i];
            best[i] = held;
        }
        product *= best == top ? top[column] : -top[column];
        for (double *row = top + side; top[column] != 0 && row < end; row += side) {
            double factor = row[column] / top[column];
            for (size_t i = column + 1; i < side; i++)
                row[i] -= factor * top[i];
        }
    }
    return product;
}

static void compute(const void *params, const td_part *part) {
    const matrices *self = params;
    size_t count = self->side * self->side;
    double *matrix = part->scratch;
    for (size_t unit = part->begin; unit < part->end; unit++) {
        for (size_t i = 0, at = unit * count; i < count; i++, at++)
            matrix[i] = self->is_double ? ((const double *)part->inputs[0])[at]
                                        : ((const float *)part->inputs[0])[at];
        double result = eliminate(matrix, self->side);
        if (self->is_double)
            ((double *)part->output)[unit] = result;
        else
            ((float *)part->output)[unit] = (float)result;
    }
}

static td_status prepare(td_prep *prep) {
    const td_tensor *x = prep->inputs[0];
    TD_TRY(td_expect_rank(prep, x, 2, TD_MAX_RANK));
    td_shape shape = x->shape;
    shape.rank = TD_MAX(shape.rank - 2, 0);
    TD_REQUIRE(prep, shape.dims[shape.rank] == shape.dims[shape.rank + 1],
               "tensor '%s' has shape %s; expected square matrices", x->name,
               td_shape_text(&x->shape).text);
    TD_PARAMS(prep, matrices, self);
    *self = (matrices){(size_t)shape.dims[shape.rank], x->type == TD_FP64};
    prep->action.part = compute;
    prep->action.units = td_shape_count(&shape);
    prep->action.scratch_bytes = self->side * self->side * sizeof(double);
    prep->action.macs = (uint64_t)td_tensor_count(x) * self->side / 3;
    td_rows_keep(prep, 0, TD_AXES_FROM(shape.rank));
    return td_prep_output(prep, 0, x->type, &shape);
}

static void infer(td_inference *inference) {
    td_shape shape = td_data_shape(inference);
    td_infer_shape(inference, td_known_splice(shape, shape.rank - 2, 2, (td_shape){0}));
}

const td_op td_determinant_ops[] = {
    {"DETERMINANT", prepare, .min_inputs = 1, .max_inputs = 1, .infer = infer,
     .types = TD_TYPE(FP32) | TD_TYPE(FP64), .attributes = "", .operands = "matrices -> y"},
    {0},
};
