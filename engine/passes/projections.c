/* Dense layers that make an attention's queries, keys and values from one input become one layer.
 * Its input is then staged once, and the attention finds each operand among the result's heads. */
#include "engine/passes/rules.h"

enum { OPERANDS = TD_ATTENTION_MASK, HEAD_AXIS = 2, SIZE_AXIS = 3 };

/* RESHAPE(FULLY_CONNECTED(x, weights, bias), shape), whose last two axes divide the channels. */
typedef struct projection {
    td_node split, layer;
    td_tensor weights;
    const td_tensor *bias; /* May be NULL. */
    int64_t heads, size;
} projection;

static bool has_plain_weights(const td_node *layer) {
    return !td_node_attr(layer, "weights_format") ||
           strcmp(td_node_text(layer, "weights_format", ""), "DEFAULT") == 0;
}

static bool find_projection(td_rewrite *self, int value, projection *found) {
    const td_node *split = td_sole_producer(self, value);
    const td_node *layer =
        td_is_op(split, "RESHAPE") ? td_sole_producer(self, td_data_of(split)) : NULL;
    if (!td_is_op(layer, "FULLY_CONNECTED") || layer->output_count != 1 ||
        td_node_input(layer, TD_LAYER_RESIDUAL) != TD_NO_VALUE || !has_plain_weights(layer) ||
        td_type_of(&self->builder, td_data_of(layer)) != TD_FP32 ||
        td_type_of(&self->builder, value) != TD_FP32)
        return false;
    int stored = layer->inputs[TD_LAYER_WEIGHTS], bias = td_node_input(layer, TD_LAYER_BIAS);
    int sizes = td_node_input(split, TD_RESHAPE_SHAPE);
    const td_tensor *weights = td_constant(self, stored, TD_TYPE(FP32) | TD_TYPES_8BIT);
    td_shape shape = td_shape_of(&self->builder, value), list = td_shape_of(&self->builder, sizes);
    if (!weights || weights->shape.rank != 2 || !td_tensor_count(weights) ||
        td_readers(self, stored) != 1 || shape.rank != 4 || !td_shape_equal(&list, &TD_SHAPE(4)) ||
        !td_type_in(td_type_of(&self->builder, sizes), TD_TYPES_INDEX))
        return false;
    *found = (projection){*split,
                          *layer,
                          *weights,
                          td_constant(self, bias, TD_TYPE(FP32)),
                          shape.dims[HEAD_AXIS],
                          shape.dims[SIZE_AXIS]};
    int64_t channels = weights->shape.dims[0];
    /* A 0 in ONNX's list would copy the channels of a matrix, and the joined layer has more. */
    if (td_int_attr(split, "zero_copies_dimension", 0) && shape.dims[1] == channels &&
        td_rank_of(&self->builder, td_result_of(layer)) < 3)
        return false;
    return found->size > 0 && channels % found->size == 0 &&
           found->heads == channels / found->size &&
           (found->bias ? (int64_t)td_tensor_count(found->bias) == channels : bias == TD_NO_VALUE);
}

/* Whether each channel has a whole number of scales of its own, or can be given the tensor's. */
static bool has_scales_by_channel(const td_tensor *weights) {
    const td_quant *quant = &weights->quant;
    if (weights->type == TD_FP32)
        return !quant->count;
    if (quant->block)
        return (size_t)weights->shape.dims[1] % quant->block == 0;
    return quant->count == 1 || (quant->count == (size_t)weights->shape.dims[0] && !quant->axis);
}

static bool have_same_levels(const td_node *a, const td_node *b) {
    const td_attr *own = td_node_attr(a, "levels"), *other = td_node_attr(b, "levels");
    if (!own || !other)
        return own == other;
    return own->kind == TD_ATTR_REALS && other->kind == TD_ATTR_REALS &&
           own->count == other->count &&
           memcmp(own->reals, other->reals, own->count * sizeof *own->reals) == 0;
}

static bool can_join(const projection *a, const projection *b) {
    static const char *const options[] = {"keep_num_dims", "asymmetric_quantize_inputs",
                                          "quantize_per_tensor"};
    for (size_t i = 0; i < TD_COUNT_OF(options); i++)
        if (td_int_attr(&a->layer, options[i], 0) != td_int_attr(&b->layer, options[i], 0))
            return false;
    /* A layer reads uint8 weights as signed or not by its first zero point. */
    bool is_ambiguous = a->weights.type == TD_UINT8 && !a->weights.quant.block &&
                        !td_int_attr(&a->layer, "quantize_per_tensor", 0);
    return td_data_of(&a->layer) == td_data_of(&b->layer) && !td_has_activation(&a->layer) &&
           !td_has_activation(&b->layer) && a->size == b->size && !is_ambiguous &&
           have_same_levels(&a->layer, &b->layer) && a->weights.type == b->weights.type &&
           a->weights.shape.dims[1] == b->weights.shape.dims[1] &&
           a->weights.quant.block == b->weights.quant.block && has_scales_by_channel(&a->weights) &&
           has_scales_by_channel(&b->weights);
}

static size_t scale_count(const td_tensor *weights) {
    size_t block = weights->quant.block;
    return block ? td_tensor_count(weights) / block : (size_t)weights->shape.dims[0];
}

static void join_scales(td_builder *builder, const projection *const *parts, int count,
                        td_value *joined) {
    td_quant *quant = &joined->tensor.quant;
    quant->block = parts[0]->weights.quant.block;
    quant->count = scale_count(&joined->tensor);
    float *scales = td_build_alloc(builder, quant->count, sizeof *scales);
    int32_t *zeros = td_build_alloc(builder, quant->count, sizeof *zeros);
    quant->scales = scales;
    quant->zero_points = zeros;
    joined->has_private_scales = true;
    for (int i = 0; zeros && i < count; i++) {
        const td_quant *own = &parts[i]->weights.quant;
        for (size_t at = 0; at < scale_count(&parts[i]->weights); at++) {
            *scales++ = own->scales[at % own->count];
            *zeros++ = own->zero_points[at % own->count];
        }
    }
}

static int build_layer(td_rewrite *self, const projection *const *parts, int count,
                       int64_t channels) {
    td_builder *builder = &self->builder;
    const td_tensor *first = &parts[0]->weights;
    int weights =
        td_build_constant(builder, first->type, TD_SHAPE(channels, first->shape.dims[1]), NULL);
    int bias = td_build_constant(builder, TD_FP32, TD_SHAPE(channels), NULL);
    if (!td_build_ok(builder))
        return TD_NO_VALUE;
    td_value *values = builder->subgraph->values;
    char *rows = values[weights].tensor.data;
    float *terms = values[bias].tensor.data;
    for (int i = 0; i < count; i++) {
        const projection *part = parts[i];
        memcpy(rows, part->weights.data, td_tensor_bytes(&part->weights));
        if (part->bias)
            memcpy(terms, part->bias->data, td_tensor_bytes(part->bias));
        rows += td_tensor_bytes(&part->weights);
        terms += part->weights.shape.dims[0];
    }
    if (first->quant.count)
        join_scales(builder, parts, count, &values[weights]);
    const td_node *layer = &parts[0]->layer;
    int result = td_build_value_like(self, td_result_of(layer));
    td_build_like(self, layer, &(td_call_spec){TD_INPUTS(td_data_of(layer), weights, bias)},
                  &result);
    return result;
}

/* The operand's own first two sizes, and then all the heads. */
static int build_split(td_rewrite *self, const projection *part, int joined, int64_t heads) {
    td_builder *builder = &self->builder;
    int own = td_build_cast(builder, part->split.inputs[TD_RESHAPE_SHAPE], TD_INT64);
    int sizes = TD_OP_WITH(builder, "CONCATENATION", TD_ATTRS(TD_INT("axis", 0)),
                           TD_OP(builder, "SLICE", own, TD_LIST(builder, 0), TD_LIST(builder, 2)),
                           TD_LIST(builder, heads, part->size));
    int result = td_build_value_like(self, td_result_of(&part->split));
    td_build_like(self, &part->split, &(td_call_spec){TD_INPUTS(joined, sizes)}, &result);
    return result;
}

bool td_join_projections(td_rewrite *self, const td_node *node) {
    if (!td_is_op(node, "ATTENTION") || td_node_attr(node, "head_ranges"))
        return false;
    projection found[OPERANDS];
    bool is_found[OPERANDS];
    for (int i = 0; i < OPERANDS; i++)
        is_found[i] = find_projection(self, node->inputs[i], &found[i]);
    /* The keys have the input of the queries, of the values, or of both. */
    const projection *parts[OPERANDS];
    int64_t ranges[OPERANDS][2] = {{0}}, heads = 0;
    int count = 0;
    for (int i = 0; is_found[TD_ATTENTION_KEY] && i < OPERANDS; i++) {
        if (!is_found[i] || !can_join(&found[i], &found[TD_ATTENTION_KEY]))
            continue;
        parts[count++] = &found[i];
        ranges[i][0] = heads;
        ranges[i][1] = heads += found[i].heads;
    }
    if (count < 2)
        return false;

    int joined = build_layer(self, parts, count, heads * parts[0]->size);
    int inputs[TD_PART_INPUTS];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = i < OPERANDS && ranges[i][1] ? build_split(self, &found[i], joined, heads)
                                                 : node->inputs[i];
    td_attrs attrs =
        TD_ATTRS(TD_INTS("head_ranges", (const int64_t *)ranges, 2 * (size_t)OPERANDS));
    return td_build_like(
        self, node,
        &(td_call_spec){.inputs = inputs, .input_count = node->input_count, .attrs = attrs}, NULL);
}
