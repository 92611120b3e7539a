/* softmax(scale * q k' + mask) v for each head, a block of queries at a time, so that the scores
 * stay in cache and the heads are never copied apart. */
#include <math.h>

#include "engine/ops/common/common.h"
#include "kernels/binary.h"
#include "kernels/gemm.h"
#include "kernels/move.h"
#include "kernels/softmax.h"

enum { QUERY_BLOCK = 24, ALIGNED_FLOATS = TD_ALIGNMENT / sizeof(float) };

typedef struct operand {
    size_t batch, length, heads, size;
} operand;

typedef struct attention {
    operand q, k, v;
    float scale;
    size_t mask_strides[4];
    size_t key_stride; /* Of the transposed keys. */
    td_tier tier;
} attention;

/* Where the operand's values for a head of q start. */
static const float *head_of(const attention *self, const operand *of, const void *data,
                            size_t batch, size_t head) {
    return (const float *)data + batch % of->batch * of->length * of->heads * of->size +
           head / (self->q.heads / of->heads) * of->size;
}

/* Scaling the keys would be less work, but would round every sum unlike the graph as exporters
 * write it, and a quantised layer that follows magnifies the difference. */
static void scale_and_mask(const attention *self, const float *scales, const float *mask,
                           size_t rows, float *scores) {
    td_binary_real_fn *const *apply = td_binary_for(self->tier)->real;
    size_t keys = self->k.length;
    for (size_t row = 0; row < rows; row++, scores += keys) {
        apply[TD_BINARY_MUL](scores, scales, scores, keys, -INFINITY, INFINITY);
        /* A constant along the keys does not change their softmax. */
        if (mask && self->mask_strides[3])
            apply[TD_BINARY_ADD](scores, mask + row * self->mask_strides[2], scores, keys,
                                 -INFINITY, INFINITY);
    }
}

static void attend(const attention *self, const td_part *part, size_t batch, size_t head) {
    const td_gemm_kernels *gemm = td_gemm_for(self->tier);
    const operand *q = &self->q, *k = &self->k, *v = &self->v;
    const float *mask = part->inputs[3];
    if (mask)
        mask += batch * self->mask_strides[0] + head * self->mask_strides[1];
    float *keys = part->scratch, *scales = keys + k->size * self->key_stride;
    float *scores = scales + self->key_stride;
    td_move_for(self->tier)
        ->transpose((char *)keys, (ptrdiff_t)(self->key_stride * sizeof(float)),
                    (const char *)head_of(self, k, part->inputs[1], batch, head),
                    (ptrdiff_t)(k->heads * k->size * sizeof(float)), k->size, k->length,
                    sizeof(float));
    for (size_t i = 0; i < k->length; i++)
        scales[i] = self->scale;

    for (size_t row = 0; row < q->length; row += QUERY_BLOCK) {
        size_t rows = TD_MIN(QUERY_BLOCK, q->length - row);
        const float *queries = head_of(self, q, part->inputs[0], batch, head);
        td_gemm product = td_gemm_of_matrices(queries + row * q->heads * q->size, keys, scores,
                                              rows, q->size, k->length);
        product.x_stride *= q->heads;
        product.weight_stride = self->key_stride * sizeof(float);
        gemm->real(&product);
        scale_and_mask(self, scales, mask ? mask + row * self->mask_strides[2] : NULL, rows,
                       scores);
        td_softmax_for(self->tier)->real((td_lines){rows, k->length, 1}, 1, false, scores, scores);

        float *y = (float *)part->output + ((batch * q->length + row) * q->heads + head) * v->size;
        product = td_gemm_of_matrices(scores, head_of(self, v, part->inputs[2], batch, head), y,
                                      rows, k->length, v->size);
        product.weight_stride *= v->heads;
        product.y_stride *= q->heads;
        gemm->real(&product);
    }
}

static void compute(const void *params, const td_part *part) {
    const attention *self = params;
    for (size_t unit = part->begin; unit < part->end; unit++)
        attend(self, part, unit / self->q.heads, unit % self->q.heads);
}

static td_status read_operand(td_prep *prep, const td_tensor *tensor, operand *result) {
    TD_TRY(td_expect_type(prep, tensor, TD_TYPE(FP32)));
    TD_TRY(td_expect_rank(prep, tensor, 3, 4));
    const int64_t *dims = tensor->shape.dims;
    int64_t heads = tensor->shape.rank == 4 ? dims[2] : td_attr_int(prep, "heads", 1, 1, INT32_MAX);
    int64_t width = (int64_t)td_shape_span(&tensor->shape, 2, tensor->shape.rank);
    TD_REQUIRE(prep, width > 0 && width % heads == 0,
               "tensor '%s' has shape %s, which does not divide into %lld heads", tensor->name,
               td_shape_text(&tensor->shape).text, (long long)heads);
    *result = (operand){(size_t)dims[0], (size_t)dims[1], (size_t)heads, (size_t)(width / heads)};
    return TD_OK;
}

static bool serves(const operand *shared, const operand *q) {
    return (shared->batch == 1 || shared->batch == q->batch) && q->heads % shared->heads == 0;
}

static td_status prepare_mask(td_prep *prep, attention *self, const td_tensor *mask) {
    const operand *q = &self->q;
    td_shape joined, scores = TD_SHAPE((int64_t)q->batch, (int64_t)q->heads, (int64_t)q->length,
                                       (int64_t)self->k.length);
    TD_TRY(td_expect_type(prep, mask, TD_TYPE(FP32)));
    TD_TRY(td_broadcast_shapes(prep, &mask->shape, &scores, &joined));
    TD_REQUIRE(prep, td_shape_equal(&joined, &scores),
               "tensor '%s' has shape %s; expected one that broadcasts to %s", mask->name,
               td_shape_text(&mask->shape).text, td_shape_text(&scores).text);
    td_broadcast_strides(&mask->shape, &scores, self->mask_strides);
    return TD_OK;
}

static void follow_rows(td_prep *prep) {
    const td_tensor *mask = td_prep_input(prep, 3);
    if (td_rows_broadcast_with(prep, 1, 0, 0) && td_rows_broadcast_with(prep, 2, 0, 0) &&
        (!mask || td_rows_broadcast_with(prep, 3, mask->shape.rank - 4, 0)))
        td_rows_keep(prep, 0, TD_AXES_FROM(1));
}

static td_status prepare(td_prep *prep) {
    TD_PARAMS(prep, attention, self);
    td_action *action = &prep->action;
    operand *q = &self->q, *k = &self->k, *v = &self->v, *operands[] = {q, k, v};
    for (int i = 0; i < 3; i++)
        TD_TRY(read_operand(prep, prep->inputs[i], operands[i]));
    TD_REQUIRE(prep,
               serves(k, q) && serves(v, q) && k->size == q->size && k->length == v->length &&
                   k->length > 0,
               "queries %s, keys %s and values %s do not match",
               td_shape_text(&prep->inputs[0]->shape).text,
               td_shape_text(&prep->inputs[1]->shape).text,
               td_shape_text(&prep->inputs[2]->shape).text);
    if (td_prep_input(prep, 3))
        TD_TRY(prepare_mask(prep, self, prep->inputs[3]));
    td_shape shape = prep->inputs[0]->shape;
    shape.dims[shape.rank - 1] = (int64_t)(v->size * (shape.rank == 3 ? q->heads : 1));
    TD_TRY(td_prep_output(prep, 0, TD_FP32, &shape));
    follow_rows(prep);

    self->scale = (float)td_attr_real(prep, "scale", 1 / sqrt((double)q->size));
    self->key_stride = td_round_up(k->length, ALIGNED_FLOATS);
    self->tier = prep->tier;
    action->part = compute;
    action->units = q->batch * q->heads;
    action->scratch_bytes =
        (k->size + 1 + QUERY_BLOCK) * self->key_stride * sizeof(float) + TD_SLACK;
    action->macs = (uint64_t)action->units * q->length * k->length * (q->size + v->size);
    action->kernel = "attention-f32";
    return TD_OK;
}

static void infer(td_inference *inference) {
    td_shape shape = td_data_shape(inference);
    td_shape result = td_shape_of_rank(shape.rank);
    if (shape.rank > 2)
        result.dims[1] = shape.dims[1];
    td_infer_shape(inference, result);
}

const td_op td_attention_ops[] = {
    {
        .name = "ATTENTION",
        .prepare = prepare,
        .min_inputs = 3,
        .max_inputs = 4,
        .infer = infer,
        .types = TD_TYPE(FP32),
        .attributes = "heads scale",
        .operands = "q, k, v, mask? -> y",
        .note = "Operands are [batch, length, heads * size] or [batch, length, heads, size]. The "
                "mask is added to the scores.",
    },
    {0},
};
