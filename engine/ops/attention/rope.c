/* Circle's ROPE: rotary position embedding along the last axis. */
#include "engine/ops/common/common.h"

typedef struct rope {
    td_shape shape;
    size_t sine_strides[TD_MAX_RANK], cosine_strides[TD_MAX_RANK];
    size_t width;
    size_t step, partner; /* From one pair to the next, and to its second element. */
} rope;

static void rotate_rows(const void *params, const td_part *part) {
    const rope *self = params;
    for (size_t row = part->begin; row < part->end; row++) {
        const float *x = (const float *)part->inputs[TD_ROPE_INPUT] + row * self->width;
        const float *sine = part->inputs[TD_ROPE_SINE], *cosine = part->inputs[TD_ROPE_COSINE];
        float *y = (float *)part->output + row * self->width;
        size_t rest = row;
        for (int axis = self->shape.rank - 2; axis >= 0; axis--) {
            size_t size = (size_t)self->shape.dims[axis];
            sine += rest % size * self->sine_strides[axis];
            cosine += rest % size * self->cosine_strides[axis];
            rest /= size;
        }
        for (size_t pair = 0; pair < self->width / 2; pair++) {
            size_t i = pair * self->step, j = i + self->partner;
            y[i] = x[i] * cosine[i] - x[j] * sine[i];
            y[j] = x[i] * sine[j] + x[j] * cosine[j];
        }
    }
}

static td_status check_table(td_prep *prep, const td_tensor *table, const td_shape *x) {
    TD_TRY(td_expect_type(prep, table, TD_TYPE(FP32)));
    TD_TRY(td_expect_rank(prep, table, 1, x->rank));
    td_shape both;
    TD_TRY(td_broadcast_shapes(prep, x, &table->shape, &both));
    TD_REQUIRE(prep,
               td_shape_equal(&both, x) &&
                   table->shape.dims[table->shape.rank - 1] == x->dims[x->rank - 1],
               "tensor '%s' has shape %s; expected whole rows that broadcast to %s", table->name,
               td_shape_text(&table->shape).text, td_shape_text(x).text);
    return TD_OK;
}

static td_status prepare_rope(td_prep *prep) {
    const td_tensor *x = prep->inputs[TD_ROPE_INPUT];
    TD_TRY(td_expect_rank(prep, x, 1, TD_MAX_RANK));
    size_t width = (size_t)x->shape.dims[x->shape.rank - 1];
    TD_REQUIRE(prep, width % 2 == 0, "tensor '%s' has rows of %zu; expected an even length",
               x->name, width);
    TD_TRY(check_table(prep, prep->inputs[TD_ROPE_SINE], &x->shape));
    TD_TRY(check_table(prep, prep->inputs[TD_ROPE_COSINE], &x->shape));
    TD_TRY(td_prep_output(prep, 0, TD_FP32, &x->shape));

    TD_PARAMS(prep, rope, self);
    bool adjacent = td_attr_choice(prep, "mode", "GPT_NEOX GPT_J", 0) == 1;
    *self = (rope){x->shape, .width = width, .step = adjacent ? 2 : 1,
                   .partner = adjacent ? 1 : width / 2};
    td_broadcast_strides(&prep->inputs[TD_ROPE_SINE]->shape, &x->shape, self->sine_strides);
    td_broadcast_strides(&prep->inputs[TD_ROPE_COSINE]->shape, &x->shape, self->cosine_strides);
    prep->action.part = rotate_rows;
    prep->action.units = td_shape_span(&x->shape, 0, x->shape.rank - 1);
    td_rows_broadcast(prep, 1);
    prep->action.kernel = "rope";
    return TD_OK;
}

const td_op td_rope_ops[] = {
    {"ROPE", prepare_rope, .min_inputs = 3, .max_inputs = 3, .infer = td_infer_same_shape,
     .types = TD_TYPE(FP32), .attributes = "mode", .operands = "x, sin, cos -> y",
     .note = "GPT_NEOX pairs the halves of the last axis, and GPT_J pairs neighbours. The tables "
             "are as wide as x, and broadcast to it."},
    {0},
};
