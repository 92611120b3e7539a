/* Keeps a table of 16, 8 or 4 bits in that form, by widening only the entries that are picked. */
#include "engine/builder/idioms.h"
#include "engine/passes/narrow.h"
#include "engine/passes/rules.h"

/* A smaller table is not worth a step in each run. */
enum { FEWEST_ENTRIES = 1 << 14 };
enum { BYTE_VALUES = 256, LARGEST_NIBBLE = 15 };

/* Each of these gives what `gather` would pick from `table`, or TD_NO_VALUE if it does not apply.
 */
typedef int pick_fn(td_rewrite *self, const td_node *gather, int table);
static pick_fn pick_narrow;

static int pick_as_it_is(td_rewrite *self, const td_node *gather, int table) {
    td_builder *builder = &self->builder;
    int inputs[] = {gather->inputs[0], gather->inputs[1]};
    inputs[gather->op->typed_input] = table;
    int picked =
        td_build_value(builder, &(td_value){.tensor = {builder->name, td_type_of(builder, table)}});
    td_build_like(self, gather, &(td_call_spec){.inputs = inputs, .input_count = 2}, &picked);
    return picked;
}

static int pick(td_rewrite *self, const td_node *gather, int table) {
    int picked = table == TD_NO_VALUE ? table : pick_narrow(self, gather, table);
    return table == TD_NO_VALUE || picked != TD_NO_VALUE ? picked
                                                         : pick_as_it_is(self, gather, table);
}

static int pick_16_bits(td_rewrite *self, const td_node *gather, int table) {
    const td_node *widening = td_producer(self, table);
    if (td_type_of(&self->builder, table) != TD_FP32 ||
        (!td_is_op(widening, "CAST") && !td_is_op(widening, "DEQUANTIZE")))
        return TD_NO_VALUE;
    int narrow = td_data_of(widening);
    const td_tensor *entries = td_constant(self, narrow, TD_TYPE(FP16) | TD_TYPE(BF16));
    return entries && td_tensor_count(entries) >= FEWEST_ENTRIES
               ? td_build_cast(&self->builder, pick_as_it_is(self, gather, narrow), TD_FP32)
               : TD_NO_VALUE;
}

static bool picks_rows(const td_node *gather, const td_tensor *table) {
    int64_t axis = td_int_attr(gather, "axis", 0);
    return td_is_op(gather, "GATHER") && table && table->data && table->shape.rank == 2 &&
           !table->quant.count && td_tensor_count(table) >= FEWEST_ENTRIES &&
           (axis == 0 || axis == -2) && td_int_attr(gather, "batch_dims", 0) == 0;
}

static int pick_quantised(td_rewrite *self, const td_node *gather, int table) {
    td_builder *builder = &self->builder;
    const td_node *node = td_producer(self, table);
    td_scaling scaling = td_scaling_of(self, node);
    if (!picks_rows(gather, &scaling.stored))
        return TD_NO_VALUE;
    int scales = node->inputs[TD_QUANTISE_SCALE];
    int zeros = td_node_input(node, TD_QUANTISE_ZERO_POINT), rank = td_rank_of(builder, scales);
    bool has_scales_by_row = scaling.spans[0] < scaling.stored.shape.dims[0];
    if (has_scales_by_row ? scaling.spans[0] > 1 : rank > 1)
        return TD_NO_VALUE;
    int stored = pick(self, gather, node->inputs[TD_QUANTISE_INPUT]);
    int operands[] = {scales, zeros};
    for (size_t i = 0; has_scales_by_row && i < TD_COUNT_OF(operands); i++) {
        bool needs_axis = rank == 1 && operands[i] != TD_NO_VALUE;
        operands[i] = pick(self, gather,
                           needs_axis ? td_build_unsqueeze(builder, operands[i], 1) : operands[i]);
    }
    td_attrs attrs = TD_ATTRS(TD_INT("axis", -1),
                              TD_INT("block_size", has_scales_by_row ? scaling.spans[1] : 0));
    return td_build_trimmed(builder, (td_call_spec){"ONNX_DEQUANTIZE_LINEAR",
                                                    TD_INPUTS(stored, operands[0], operands[1]),
                                                    attrs, TD_FP32});
}

/* What the four bits from `shift` on stand for, in every byte. */
static int build_unpacking(td_builder *builder, td_type type, int least, int shift) {
    uint8_t entries[BYTE_VALUES];
    for (int byte = 0; byte < BYTE_VALUES; byte++)
        entries[byte] = (uint8_t)((byte >> shift & LARGEST_NIBBLE) + least);
    return td_build_constant(builder, type, TD_SHAPE(BYTE_VALUES), entries);
}

/* A packed row has its first half in the low bits, and its second in the high ones. */
static int pick_nibbles(td_rewrite *self, const td_node *gather, int table) {
    td_builder *builder = &self->builder;
    const td_tensor *given = td_constant(self, table, TD_TYPES_8BIT);
    if (!picks_rows(gather, given) || given->shape.dims[1] % 2 || td_readers(self, table) != 1)
        return TD_NO_VALUE;
    const td_tensor bytes = *given;
    const uint8_t *from = bytes.data;
    int least = bytes.type == TD_INT8 ? -8 : 0;
    for (size_t i = 0, count = td_tensor_count(&bytes); i < count; i++)
        if ((uint8_t)(from[i] - least) > LARGEST_NIBBLE)
            return TD_NO_VALUE;
    int64_t rows = bytes.shape.dims[0], half = bytes.shape.dims[1] / 2;
    int packed = td_build_constant(builder, TD_UINT8, TD_SHAPE(rows, half), NULL);
    if (packed == TD_NO_VALUE)
        return packed;
    uint8_t *to = td_constant(self, packed, ~0u)->data;
    for (int64_t row = 0; row < rows; row++, from += 2 * half)
        for (int64_t i = 0; i < half; i++)
            *to++ = (uint8_t)((from[i] - least) | (uint8_t)(from[half + i] - least) << 4);
    int picked = pick_as_it_is(self, gather, packed);
    int low = TD_OP(builder, "BYTE_LOOKUP", picked, build_unpacking(builder, bytes.type, least, 0));
    int high =
        TD_OP(builder, "BYTE_LOOKUP", picked, build_unpacking(builder, bytes.type, least, 4));
    return td_build_concat(builder, -1, low, high);
}

static int pick_narrow(td_rewrite *self, const td_node *gather, int table) {
    static pick_fn *const ways[] = {pick_16_bits, pick_quantised, pick_nibbles};
    int picked = TD_NO_VALUE;
    for (size_t i = 0; picked == TD_NO_VALUE && i < TD_COUNT_OF(ways); i++)
        picked = ways[i](self, gather, table);
    return picked;
}

bool td_gather_before_widening(td_rewrite *self, const td_node *node) {
    if ((!td_is_op(node, "GATHER") && !td_is_op(node, "EMBEDDING_LOOKUP")) ||
        !td_same_encoding(self, td_data_of(node), td_result_of(node)))
        return false;
    int picked = pick_narrow(self, node, td_data_of(node));
    return picked != TD_NO_VALUE && td_replace(self, node, picked);
}
