/* BATCH_MATMUL. One constant right side is a dense layer. Otherwise float kernels read each matrix
 * where it lies, and integer ones have it packed in scratch first. */
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/linear/product.h"
#include "kernels/move.h"

typedef struct matmul matmul;

typedef void product_fn(const matmul *self, const char *a, const char *b, char *y, size_t rows,
                        char *scratch);

struct matmul {
    size_t rows, depth, columns;
    bool adj_x, adj_y;
    size_t a_size, b_size, y_size; /* Of an element. */
    td_shape batch;
    size_t a_strides[TD_MAX_RANK], b_strides[TD_MAX_RANK]; /* In matrices. */
    size_t a_bytes, b_bytes; /* Of scratch: for a transposed, and for b transposed or packed. */
    product_fn *product;
    size_t bands, band_rows; /* A unit is one band of the rows of one product. */
    size_t band_columns;     /* Floats are multiplied so many at a time, for the run to stop. */
    td_tier tier;
    td_linear linear;
    /* For sums of 64 bits. */
    td_type type;
    td_multiplier multiplier;
    int32_t zero_points[3];
};

static const char *transposed(const matmul *self, const char *from, size_t rows, size_t columns,
                              size_t size, char *to) {
    td_move_for(self->tier)
        ->transpose(to, (ptrdiff_t)(columns * size), from, (ptrdiff_t)(rows * size), rows, columns,
                    size);
    return to;
}

static void multiply_reals(const matmul *self, const char *a, const char *b, char *y, size_t rows,
                           char *scratch) {
    if (self->adj_y)
        b = transposed(self, b, self->depth, self->columns, sizeof(float), scratch);
    td_gemm gemm = td_gemm_of_matrices(a, b, y, rows, self->depth, self->columns);
    for (; gemm.first < self->columns && !(gemm.first && td_run_is_stopped());
         gemm.first = gemm.end) {
        gemm.end = TD_MIN(gemm.first + self->band_columns, self->columns);
        gemm.y = y + gemm.first * sizeof(float);
        td_gemm_for(self->tier)->real(&gemm);
    }
}

static void multiply_constant(const matmul *self, const char *a, const char *b, char *y,
                              size_t rows, char *scratch) {
    (void)b;
    td_product product = {.x = a, .rows = rows, .to = {y}, .end = self->columns};
    td_linear_multiply(&self->linear, &product, scratch);
}

static void pack_and_multiply(const matmul *self, const char *a, const char *b, char *y,
                              size_t rows, char *scratch) {
    td_linear linear = self->linear;
    linear.dense.layer.weights.data = (void *)b;
    td_dense_pack(memset(scratch, 0, linear.dense.bytes), &linear.dense);
    td_dense_attach(&linear.dense, scratch);
    td_product product = {.x = a, .rows = rows, .to = {y}, .end = self->columns};
    td_linear_multiply(&linear, &product, scratch + self->b_bytes);
}

/* Types that no vector kernel multiplies: 16 by 16 bits, and plain integers. */
static void multiply_wide(const matmul *self, const char *a, const char *b, char *y, size_t rows,
                          char *scratch) {
    if (!self->adj_y)
        b = transposed(self, b, self->columns, self->depth, self->b_size, scratch);
    const int32_t *zero = self->zero_points;
    for (size_t at = 0; at < rows * self->columns && !td_run_is_stopped(); at++) {
        size_t i = at / self->columns * self->depth, j = at % self->columns * self->depth;
        uint64_t sum = 0;
        for (size_t end = i + self->depth; i < end; i++, j++) {
            if (self->type == TD_INT16)
                sum += (uint64_t)((int64_t)(((const int16_t *)a)[i] - zero[0]) *
                                  (((const int16_t *)b)[j] - zero[1]));
            else if (self->type == TD_INT32)
                sum += (uint64_t)((const uint32_t *)a)[i] * ((const uint32_t *)b)[j];
            else
                sum += ((const uint64_t *)a)[i] * ((const uint64_t *)b)[j];
        }
        if (self->type == TD_INT16) {
            int64_t scaled = td_scale_exact_wide((int64_t)sum, self->multiplier) + zero[2];
            ((int16_t *)y)[at] = (int16_t)TD_CLAMP(scaled, INT16_MIN, INT16_MAX);
        } else if (self->type == TD_INT32) {
            ((uint32_t *)y)[at] = (uint32_t)sum;
        } else {
            ((uint64_t *)y)[at] = sum;
        }
    }
}

static void compute(const void *params, const td_part *part) {
    const matmul *self = params;
    for (size_t unit = part->begin; unit < part->end; unit++) {
        size_t matrix = unit / self->bands, first = unit % self->bands * self->band_rows;
        size_t a_index = 0, b_index = 0, rest = matrix;
        for (int axis = self->batch.rank - 1; axis >= 0; rest /= (size_t)self->batch.dims[axis--]) {
            a_index += rest % (size_t)self->batch.dims[axis] * self->a_strides[axis];
            b_index += rest % (size_t)self->batch.dims[axis] * self->b_strides[axis];
        }
        const char *a = part->inputs[TD_MATMUL_A], *b = part->inputs[TD_MATMUL_B];
        a += (a_index * self->rows + first) * self->depth * self->a_size;
        b += b_index * self->columns * self->depth * self->b_size;
        if (self->adj_x)
            a = transposed(self, a, self->rows, self->depth, self->a_size, part->scratch);
        char *y =
            (char *)part->output + (matrix * self->rows + first) * self->columns * self->y_size;
        self->product(self, a, b, y, TD_MIN(self->band_rows, self->rows - first),
                      (char *)part->scratch + self->a_bytes);
    }
}

static td_status fill_with_zeros(td_run *run) {
    const td_tensor *y = run->outputs[0];
    memset(y->data, td_types[y->type].size == 1 ? td_tensor_zero_point(y) : 0, td_tensor_bytes(y));
    return TD_OK;
}

/* A vector counts as a matrix of one row on the left, and of one column on the right. */
static td_status infer_shape(td_prep *prep, matmul *self, td_shape *shape) {
    td_shape a = prep->inputs[TD_MATMUL_A]->shape, b = prep->inputs[TD_MATMUL_B]->shape;
    self->adj_x = td_attr_flag(prep, "adj_x", false) && a.rank > 1;
    self->adj_y = td_attr_flag(prep, "adj_y", false) || b.rank == 1;
    self->rows = a.rank > 1 ? (size_t)a.dims[a.rank - 2 + self->adj_x] : 1;
    self->columns = b.rank > 1 ? (size_t)b.dims[b.rank - 1 - self->adj_y] : 1;
    self->depth = (size_t)a.dims[a.rank - 1 - self->adj_x];
    TD_REQUIRE(prep, (size_t)b.dims[b.rank - 2 + self->adj_y] == self->depth,
               "shapes %s and %s do not multiply", td_shape_text(&a).text, td_shape_text(&b).text);
    bool has_rows = a.rank > 1, has_columns = b.rank > 1;
    a.rank = TD_MAX(a.rank - 2, 0);
    b.rank = TD_MAX(b.rank - 2, 0);
    TD_TRY(td_broadcast_shapes(prep, &a, &b, &self->batch));
    td_broadcast_strides(&a, &self->batch, self->a_strides);
    td_broadcast_strides(&b, &self->batch, self->b_strides);
    *shape = self->batch;
    if (has_rows)
        shape->dims[shape->rank++] = (int64_t)self->rows;
    if (has_columns)
        shape->dims[shape->rank++] = (int64_t)self->columns;
    return TD_OK;
}

static void follow_rows(td_prep *prep, const matmul *self) {
    int a_rank = prep->inputs[TD_MATMUL_A]->shape.rank,
        b_rank = prep->inputs[TD_MATMUL_B]->shape.rank;
    if (a_rank < 2)
        return;
    bool b_is_shared = td_prep_rows(prep, TD_MATMUL_B).kind == TD_ROWS_SHARED;
    if (b_rank >= 2 && b_is_shared && td_rows_axis(prep, TD_MATMUL_A) == a_rank - 2 + self->adj_x)
        td_rows_move(prep, TD_MATMUL_A, prep->outputs[0]->shape.rank - 2);
    else if (b_rank >= 2)
        td_rows_broadcast(prep, 2);
    else if (b_is_shared && !self->adj_x)
        td_rows_keep(prep, TD_MATMUL_A, TD_AXES_FROM(a_rank - 1));
}

static td_status prepare_wide(td_prep *prep, matmul *self) {
    const td_tensor *operands[] = {prep->inputs[TD_MATMUL_A], prep->inputs[TD_MATMUL_B],
                                   prep->outputs[0]};
    self->type = operands[0]->type;
    for (int i = 0; i < 3; i++) {
        TD_TRY(td_expect_type(prep, operands[i], 1u << self->type));
        if (self->type == TD_INT16)
            TD_TRY(td_expect_quantised(prep, operands[i]));
        self->zero_points[i] = td_tensor_zero_point(operands[i]);
    }
    self->multiplier =
        td_multiplier_of((double)(td_tensor_scale(operands[0]) * td_tensor_scale(operands[1])) /
                         td_tensor_scale(operands[2]));
    self->product = multiply_wide;
    return TD_OK;
}

static td_status prepare_dense(td_prep *prep, matmul *self, td_layer_spec spec, bool is_constant) {
    td_tensor weights = *spec.weights;
    td_dense *dense = &self->linear.dense;
    spec.channel_axis = weights.shape.rank - 1 - self->adj_y;
    if (weights.shape.rank == 1) {
        weights.shape = TD_SHAPE(1, weights.shape.dims[0]);
        spec.channel_axis = 0;
    }
    spec.weights = &weights;
    TD_TRY(td_layer_prepare(prep, &spec, &dense->layer));
    dense->shape = td_dense_rows(self->columns, self->depth);
    if (!self->adj_y) {
        dense->shape.column_stride = 1;
        dense->shape.depth_stride = self->columns;
    }
    TD_TRY(is_constant ? td_dense_prepare(prep, 0, dense) : td_dense_plan(prep, dense));
    if (is_constant)
        td_prep_release(prep, TD_MATMUL_B);
    self->b_bytes = is_constant ? 0 : td_round_up(dense->bytes, TD_ALIGNMENT);
    self->product = is_constant ? multiply_constant : pack_and_multiply;
    if (is_constant && !self->adj_x) {
        self->rows *= td_shape_count(&self->batch);
        self->batch.rank = 0;
    }
    td_linear_size(prep, &self->linear, self->rows);
    prep->action.kernel = td_dense_kernel_name(dense);
    return TD_OK;
}

/* So that a long product can be shared among threads, and stopped. Each band lays out the right
 * side again, which takes as long as a few rows do. */
static void divide_into_bands(matmul *self) {
    enum { BAND_MACS = 1 << 27, ROW_MULTIPLE = 96, COLUMN_MULTIPLE = 192 };
    size_t rows = td_round_up(td_divide_up(BAND_MACS, self->depth * self->columns), ROW_MULTIPLE);
    self->band_rows = self->adj_x ? self->rows : TD_MIN(rows, self->rows);
    self->bands = td_divide_up(self->rows, self->band_rows);
    self->band_columns = td_round_up(
        td_divide_up(2 * (size_t)BAND_MACS, self->band_rows * self->depth), COLUMN_MULTIPLE);
}

static td_status prepare(td_prep *prep) {
    TD_PARAMS(prep, matmul, self);
    const td_tensor *a = prep->inputs[TD_MATMUL_A], *b = prep->inputs[TD_MATMUL_B];
    TD_TRY(td_expect_rank(prep, a, 1, TD_MAX_RANK));
    TD_TRY(td_expect_rank(prep, b, 1, TD_MAX_RANK));
    td_shape shape;
    TD_TRY(infer_shape(prep, self, &shape));
    bool asymmetric = td_attr_flag(prep, "asymmetric_quantize_inputs", false);
    td_layer_spec spec = {.input = a,
                          .weights = b,
                          .dynamic = asymmetric ? TD_DYNAMIC_ASYMMETRIC : TD_DYNAMIC_SYMMETRIC,
                          .reference = TD_REFERENCE_MATMUL};
    TD_TRY(td_layer_output(prep, &shape, &spec));
    td_action *action = &prep->action;
    follow_rows(prep, self);
    if (!td_tensor_count(a) || !td_tensor_count(b)) {
        action->run = fill_with_zeros;
        return TD_OK;
    }
    self->tier = prep->tier;
    self->a_size = td_types[a->type].size;
    self->b_size = td_types[b->type].size;
    self->y_size = td_types[spec.output->type].size;
    if (self->adj_x)
        self->a_bytes =
            td_round_up(self->rows * self->depth * self->a_size + TD_SLACK, TD_ALIGNMENT);
    self->b_bytes = self->columns * self->depth * self->b_size + TD_SLACK;
    bool is_constant =
        td_prep_is_constant(prep, TD_MATMUL_B) && td_tensor_count(b) == self->columns * self->depth;
    if (td_type_in(a->type, TD_TYPES_INDEX) || (a->type == TD_INT16 && b->type == TD_INT16)) {
        TD_TRY(prepare_wide(prep, self));
    } else if (a->type == TD_FP32 && b->type == TD_FP32 && !is_constant) {
        TD_TRY(td_expect_type(prep, spec.output, TD_TYPE(FP32)));
        self->product = multiply_reals;
        action->kernel = "gemm-f32";
    } else {
        TD_TRY(prepare_dense(prep, self, spec, is_constant));
    }
    action->part = compute;
    divide_into_bands(self);
    action->units = td_shape_count(&self->batch) * self->bands;
    action->scratch_bytes += self->a_bytes + self->b_bytes;
    action->macs = (uint64_t)td_shape_count(&shape) * self->depth;
    return TD_OK;
}

static void infer(td_inference *inference) {
    td_shape a = td_input_shape(inference, TD_MATMUL_A), b = td_input_shape(inference, TD_MATMUL_B);
    if (a.rank < 2 || b.rank < 2) {
        td_infer_same_type(inference);
        return;
    }
    td_shape matrix =
        TD_SHAPE(td_known_size(&a, td_node_int(inference->node, "adj_x", 0) ? -1 : -2),
                 td_known_size(&b, td_node_int(inference->node, "adj_y", 0) ? -2 : -1));
    a.rank -= 2;
    b.rank -= 2;
    td_shape batch = td_known_broadcast(a, b);
    td_infer_shape(inference, td_known_splice(batch, batch.rank, 0, matrix));
}

const td_op td_matmul_ops[] = {
    {
        .name = "BATCH_MATMUL",
        .prepare = prepare,
        .min_inputs = 2,
        .max_inputs = 2,
        .infer = infer,
        .types = TD_LAYER_TYPES | TD_TYPES_INDEX,
        .attributes = "adj_x adj_y asymmetric_quantize_inputs",
        .operands = "a, b -> y",
        .note = "Broadcasts, and takes vectors, as NumPy's matmul does.",
    },
    {0},
};
