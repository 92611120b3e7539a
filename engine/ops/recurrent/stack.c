/* Reading a cell's weights: the matrices of its gates become one dense layer. */
#include <stdlib.h>
#include <string.h>

#include "engine/ops/recurrent/sequence.h"

/* TFLite's older converters labelled the signed weights of recurrent layers UINT8. */
static td_type weight_type(const td_tensor *weights) {
    return weights->type == TD_UINT8 ? TD_INT8 : weights->type;
}

static td_status check_stack(td_prep *prep, const td_stack *stack, td_type sum_type) {
    uint32_t types = sum_type == TD_FP32 ? TD_TYPE(FP32) | TD_TYPES_8BIT : TD_TYPE(INT8);
    td_shape shape = TD_SHAPE((int64_t)stack->units, (int64_t)stack->depth);
    for (size_t i = 0; i < stack->count; i++) {
        const td_tensor *weights = stack->weights[i], *bias = stack->biases[i];
        TD_TRY(td_expect_type(prep, weights, i ? 1u << stack->weights[0]->type : types));
        TD_TRY(td_expect_shape(prep, weights, &shape));
        TD_REQUIRE(prep, td_tensor_count(weights), "tensor '%s' is empty", weights->name);
        TD_REQUIRE(prep, weights->data, "tensor '%s' is not constant; expected weights that are",
                   weights->name);
        if (weights->type != TD_FP32)
            TD_TRY(td_expect_quantised(prep, weights));
        if (bias) {
            TD_TRY(td_expect_type(prep, bias, 1u << sum_type));
            TD_TRY(td_expect_shape(prep, bias, &TD_SHAPE((int64_t)stack->units)));
        }
    }
    shape.dims[0] *= (int64_t)stack->count;
    return td_shape_check(&shape, prep->error);
}

td_status td_stack_prepare(td_prep *prep, int *slot, const td_stack *stack,
                           const td_linear **linear) {
    td_type sum_type = stack->input->type == TD_FP32 ? TD_FP32 : TD_INT32;
    TD_TRY(check_stack(prep, stack, sum_type));
    const td_tensor *first = stack->weights[0];
    size_t units = stack->units, outputs = stack->count * units, bytes = td_tensor_bytes(first);

    /* The layer packs what it needs, so this lasts only until it has. */
    float *scales = td_alloc_padded(3 * outputs * sizeof(float) + stack->count * bytes);
    if (!scales)
        return td_fail_memory(prep->error);
    int32_t *zero_points = (int32_t *)(scales + outputs), *biases = zero_points + outputs;
    char *matrix = (char *)(biases + outputs);
    memset(zero_points, 0, 2 * outputs * sizeof(int32_t));
    for (size_t i = 0; i < stack->count; i++) {
        memcpy(matrix + i * bytes, stack->weights[i]->data, bytes);
        if (stack->biases[i])
            memcpy(biases + i * units, stack->biases[i]->data, units * sizeof *biases);
        for (size_t unit = 0; unit < units; unit++)
            scales[i * units + unit] = td_tensor_scale(stack->weights[i]);
    }
    td_tensor weights = {first->name, weight_type(first),
                         TD_SHAPE((int64_t)outputs, (int64_t)stack->depth), .data = matrix};
    if (weights.type != TD_FP32)
        weights.quant = (td_quant){.count = outputs, .scales = scales, .zero_points = zero_points};
    td_tensor bias = {first->name, sum_type, TD_SHAPE((int64_t)outputs), .data = biases};
    td_linear_spec spec = {.input = stack->input,
                           .weights = &weights,
                           .bias = &bias,
                           .output = &(td_tensor){.name = first->name, .type = sum_type},
                           .asymmetric = td_attr_flag(prep, "asymmetric_quantize_inputs", false),
                           .rows = stack->rows};
    td_status status = td_linear_prepare(prep, (*slot)++, &spec, linear);
    free(scales);
    return status;
}

td_status td_copy_reals(td_prep *prep, const td_tensor *tensor, size_t count, const float **copy) {
    *copy = NULL;
    if (!tensor)
        return TD_OK;
    TD_TRY(td_expect_type(prep, tensor, TD_TYPE(FP32) | TD_TYPES_8BIT));
    if (td_tensor_count(tensor) != count)
        TD_TRY(td_expect_shape(prep, tensor, &TD_SHAPE((int64_t)count)));
    if (tensor->type != TD_FP32)
        TD_TRY(td_expect_quantised(prep, tensor));
    float *values = td_prep_alloc(prep, count, sizeof *values);
    if (!values)
        return prep->error->status;
    for (size_t i = 0; i < count; i++)
        values[i] = tensor->type == TD_FP32
                        ? ((const float *)tensor->data)[i]
                        : (float)((const int8_t *)tensor->data)[i] * td_tensor_scale(tensor);
    *copy = values;
    return TD_OK;
}
