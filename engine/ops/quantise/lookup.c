/* Any function of one byte, as a table. */
#include "engine/ops/common/common.h"
#include "engine/ops/common/rows.h"
#include "kernels/unary.h"

enum { INPUT, TABLE };
enum { ENTRIES = 256, UNIT_BYTES = 4096 };

typedef struct lookup {
    const td_unary_kernels *kernels;
    size_t bytes, unit_bytes;
} lookup;

static void compute(const void *params, const td_part *part) {
    const lookup *self = params;
    size_t first = part->begin * self->unit_bytes;
    size_t end = TD_MIN(part->end * self->unit_bytes, self->bytes);
    self->kernels->lookup((const uint8_t *)part->inputs[INPUT] + first,
                          (uint8_t *)part->output + first, end - first, part->inputs[TABLE]);
}

static td_status prepare(td_prep *prep) {
    const td_tensor *input = prep->inputs[INPUT], *table = prep->inputs[TABLE];
    TD_TRY(td_expect_type(prep, table, TD_TYPES_8BIT));
    TD_TRY(td_expect_shape(prep, table, &TD_SHAPE(ENTRIES)));
    TD_TRY(td_prep_output(prep, 0, table->type, &input->shape));
    td_rows_keep(prep, INPUT, 0);
    TD_PARAMS(prep, lookup, self);
    *self = (lookup){td_unary_for(prep->tier), td_tensor_count(input), UNIT_BYTES};
    td_action *action = &prep->action;
    if (input->shape.rank == 4 && self->bytes) {
        self->unit_bytes = td_shape_span(&input->shape, 2, 4);
        action->band = TD_BAND_POINTWISE;
    }
    action->part = compute;
    action->units = td_divide_up(self->bytes, self->unit_bytes);
    action->in_place = td_prep_is_constant(prep, TABLE);
    action->kernel = "table of 256";
    action->macs = self->bytes;
    return TD_OK;
}

static void infer(td_inference *inference) {
    td_infer_output(inference, 0, td_input_type(inference, TABLE), td_data_shape(inference));
}

const td_op td_lookup_ops[] = {
    {
        .name = "BYTE_LOOKUP",
        .prepare = prepare,
        .min_inputs = 2,
        .max_inputs = 2,
        .infer = infer,
        .types = TD_TYPES_8BIT,
        .attributes = "",
        .operands = "x, table -> y",
        .note = "Each stored byte of x, read as unsigned, picks one of the table's 256.",
    },
    {0},
};
