/* Quantisation whose scales are operands. The qdq pass replaces it where they are constant. */
#include "engine/ops/quantise/scale_operands.h"

#include <math.h>

#include "engine/ops/common/operands.h"
#include "engine/ops/common/wide.h"
#include "kernels/convert.h"
#include "kernels/staging.h"

#define STORED_TYPES (TD_TYPES_QUANTISED | TD_TYPE(UINT16))

static bool is_constant_vector(const td_tensor *tensor, uint32_t types, size_t count) {
    return !tensor || (tensor->data && td_type_in(tensor->type, types) && tensor->shape.rank <= 1 &&
                       (td_tensor_count(tensor) == count || td_tensor_count(tensor) == 1));
}

td_status td_quant_from(td_pool *pool, const td_tensor *scales, const td_tensor *zeros,
                        int64_t axis, td_tensor *tensor, td_error *error) {
    size_t scale_count = scales ? td_tensor_count(scales) : 1;
    size_t zero_count = zeros ? td_tensor_count(zeros) : 1, count = TD_MAX(scale_count, zero_count);
    int rank = tensor->shape.rank;
    tensor->quant = (td_quant){0};
    if (!scale_count || !zero_count || !td_type_in(tensor->type, TD_TYPES_QUANTISED) ||
        !is_constant_vector(scales, TD_TYPE(FP32), count) ||
        !is_constant_vector(zeros, 1u << tensor->type, count))
        return TD_OK;
    axis = count == 1 ? 0 : axis < 0 ? axis + rank : axis;
    if (count > 1 &&
        (!tensor->data || axis < 0 || axis >= rank || (size_t)tensor->shape.dims[axis] != count))
        return TD_OK;
    float *steps = TD_POOL_NEW(pool, float, count);
    int32_t *zero_points = TD_POOL_NEW(pool, int32_t, count);
    if (!steps || !zero_points)
        return td_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        steps[i] = scales ? (float)td_tensor_real(scales, i % scale_count) : 1;
        zero_points[i] = zeros ? (int32_t)td_tensor_int(zeros, i % zero_count) : 0;
        if (!isnormal(steps[i]) || steps[i] < 0)
            return TD_OK;
    }
    tensor->quant = (td_quant){count, (int)axis, 0, steps, zero_points};
    return TD_OK;
}

/* The tensor is [outer, length, inner]. Each scale covers `block` positions of the middle axis. */
typedef struct grouping {
    size_t outer, length, inner, block;
    size_t outer_stride, inner_stride; /* In the scales. */
    const td_convert_kernels *kernels;
} grouping;

static int32_t quantise(float x, float scale, int32_t zero, td_type type) {
    float steps = rintf(x / scale) + (float)zero, least = (float)td_types[type].min;
    return (int32_t)(steps > least ? TD_MIN(steps, (float)td_types[type].max) : least);
}

static td_status convert(td_run *run) {
    const grouping *self = run->params;
    const td_tensor *x = run->inputs[TD_QUANTISE_INPUT], *y = run->outputs[0];
    const td_tensor *zeros =
        run->input_count > TD_QUANTISE_ZERO_POINT ? run->inputs[TD_QUANTISE_ZERO_POINT] : NULL;
    for (size_t outer = 0, i = 0; outer < self->outer; outer++) {
        for (size_t along = 0; along < self->length; along++) {
            size_t group = outer * self->outer_stride +
                           along / self->block * (self->inner_stride ? self->inner : 1);
            for (size_t k = 0; k < self->inner; k++, i++, group += self->inner_stride) {
                float scale = (float)td_tensor_real(run->inputs[TD_QUANTISE_SCALE], group);
                int64_t zero = zeros ? td_tensor_int(zeros, group) : 0;
                td_wide value;
                if (td_types[y->type].is_float)
                    value.r = (float)(td_tensor_int(x, i) - zero) * scale;
                else
                    value.i = quantise((float)td_tensor_real(x, i), scale, (int32_t)zero, y->type);
                td_wide_store(td_types[y->type].is_float ? TD_REAL : TD_SIGNED, &value, y->type,
                              (char *)y->data + i * td_element_size(y), 1);
            }
        }
    }
    return TD_OK;
}

/* For 8 bits to FP32, in blocks along the last axis. */
static td_status dequantise_blocks(td_run *run) {
    const grouping *self = run->params;
    const td_tensor *x = run->inputs[TD_QUANTISE_INPUT];
    const td_tensor *zeros =
        run->input_count > TD_QUANTISE_ZERO_POINT ? run->inputs[TD_QUANTISE_ZERO_POINT] : NULL;
    td_affine affine = {.storage = x->type == TD_INT8 ? TD_STORED_I8 : TD_STORED_U8};
    for (size_t row = 0, group = 0; row < self->outer; row++) {
        for (size_t along = 0; along < self->length; along += self->block, group++) {
            size_t first = row * self->length + along;
            affine.scale = (float)td_tensor_real(run->inputs[TD_QUANTISE_SCALE], group);
            affine.zero_point = zeros ? (int32_t)td_tensor_int(zeros, group) : 0;
            self->kernels->dequantise((const uint8_t *)x->data + first,
                                      (float *)run->outputs[0]->data + first,
                                      TD_MIN(self->block, self->length - along), &affine);
        }
    }
    return TD_OK;
}

static td_status plan_conversion(td_prep *prep, td_type stored, td_type result) {
    const td_shape *shape = &prep->inputs[TD_QUANTISE_INPUT]->shape;
    const td_tensor *scales = prep->inputs[TD_QUANTISE_SCALE],
                    *zeros = td_prep_input(prep, TD_QUANTISE_ZERO_POINT);
    TD_TRY(td_expect_type(prep, scales, TD_TYPE(FP32) | TD_TYPE(FP16) | TD_TYPE(BF16)));
    if (zeros) {
        TD_TRY(td_expect_type(prep, zeros, 1u << stored));
        TD_REQUIRE(prep, td_tensor_count(zeros) == td_tensor_count(scales),
                   "there are %zu zero points for %zu scales", td_tensor_count(zeros),
                   td_tensor_count(scales));
    }
    TD_PARAMS(prep, grouping, self);
    *self = (grouping){1, 1, td_shape_count(shape), .block = 1};
    int64_t block = td_attr_int(prep, "block_size", 0, 0, INT32_MAX);
    int axis = 1;
    if (td_tensor_count(scales) != 1) {
        TD_TRY(td_attr_axis(prep, "axis", 1, shape->rank, &axis));
        td_shape expected = block ? *shape : TD_SHAPE(shape->dims[axis]);
        if (block)
            expected.dims[axis] = (shape->dims[axis] + block - 1) / block;
        TD_TRY(td_expect_shape(prep, scales, &expected));
        *self = (grouping){td_shape_span(shape, 0, axis),
                           (size_t)shape->dims[axis],
                           td_shape_span(shape, axis + 1, shape->rank),
                           (size_t)TD_MAX(block, 1),
                           block ? td_shape_span(&expected, axis, expected.rank) : 0,
                           block > 0,
                           td_convert_for(prep->tier)};
    }
    bool has_runs = self->inner_stride && self->inner == 1 && result == TD_FP32 &&
                    td_type_in(stored, TD_TYPES_8BIT);
    prep->action.run = has_runs ? dequantise_blocks : convert;
    if (block && td_tensor_count(scales) != 1) /* Each row then has scales of its own. */
        td_rows_keep_all(prep, zeros ? TD_QUANTISE_ZERO_POINT + 1 : TD_QUANTISE_ZERO_POINT,
                         1u << axis);
    else
        td_rows_keep(prep, TD_QUANTISE_INPUT, td_tensor_count(scales) == 1 ? 0 : 1u << axis);
    return td_prep_output(prep, 0, result, shape);
}

static td_status prepare_quantise(td_prep *prep) {
    const td_tensor *zeros = td_prep_input(prep, TD_QUANTISE_ZERO_POINT);
    td_type type = td_declared_type(prep, 0, zeros ? zeros->type : TD_UINT8);
    TD_TRY(plan_conversion(prep, type, type));
    return td_expect_type(prep, prep->outputs[0], STORED_TYPES);
}

static td_status prepare_dequantise(td_prep *prep) {
    td_type type = td_declared_type(prep, 0, prep->inputs[TD_QUANTISE_SCALE]->type);
    TD_TRY(plan_conversion(prep, prep->inputs[TD_QUANTISE_INPUT]->type, type));
    return td_expect_type(prep, prep->outputs[0], TD_TYPE(FP32) | TD_TYPE(FP16) | TD_TYPE(BF16));
}

static td_status quantise_dynamically(td_run *run) {
    td_tier tier = *(const td_tier *)run->params;
    const float *x = run->inputs[0]->data;
    size_t count = td_tensor_count(run->inputs[0]);
    float min, max;
    td_staging_for(tier)->range(x, count, &min, &max);
    float scale = max > min ? (max - min) / UINT8_MAX : 1;
    int32_t zero = quantise(-min, scale, 0, TD_UINT8);
    td_convert_for(tier)->quantise(x, run->outputs[0]->data, count,
                                   &(td_affine){TD_STORED_U8, scale, zero}, false);
    *(float *)run->outputs[1]->data = scale;
    *(uint8_t *)run->outputs[2]->data = (uint8_t)zero;
    return TD_OK;
}

/* One scale spans all rows, so they are never merged. */
static td_status prepare_dynamic(td_prep *prep) {
    TD_PARAMS(prep, td_tier, tier);
    *tier = prep->tier;
    prep->action.run = quantise_dynamically;
    TD_TRY(td_prep_output(prep, 0, TD_UINT8, &prep->inputs[0]->shape));
    TD_TRY(td_prep_output(prep, 1, TD_FP32, &(td_shape){0}));
    return td_prep_output(prep, 2, TD_UINT8, &(td_shape){0});
}

static td_status prepare_relabel(td_prep *prep) {
    prep->action.is_view = true;
    td_rows_keep(prep, 0, 0);
    return td_prep_output(prep, 0, prep->inputs[0]->type, &prep->inputs[0]->shape);
}

static void infer_quantise(td_inference *inference) {
    bool has_zeros = td_node_input(inference->node, TD_QUANTISE_ZERO_POINT) != TD_NO_VALUE;
    td_infer_output(inference, 0,
                    has_zeros ? td_input_type(inference, TD_QUANTISE_ZERO_POINT) : TD_UINT8,
                    td_data_shape(inference));
}

static void infer_dequantise(td_inference *inference) {
    td_infer_output(inference, 0, td_input_type(inference, TD_QUANTISE_SCALE),
                    td_data_shape(inference));
}

static void infer_dynamic(td_inference *inference) {
    td_infer_output(inference, 0, TD_UINT8, td_data_shape(inference));
    td_infer_output(inference, 1, TD_FP32, (td_shape){0});
    td_infer_output(inference, 2, TD_UINT8, (td_shape){0});
}

const td_op td_scale_operands_ops[] = {
    {"ONNX_QUANTIZE_LINEAR", prepare_quantise, TD_OPERANDS(2, 3), .infer = infer_quantise,
     .axes = TD_AXES_SCALED, .traits = TD_OP_CONVERTS, .types = TD_TYPE(FP32),
     .attributes = "axis block_size", .operands = "x, scale, zero_point? -> y"},
    {"ONNX_DEQUANTIZE_LINEAR", prepare_dequantise, TD_OPERANDS(2, 3), .infer = infer_dequantise,
     .axes = TD_AXES_SCALED, .traits = TD_OP_CONVERTS, .types = STORED_TYPES | TD_TYPE(INT32),
     .attributes = "axis block_size", .operands = "x, scale, zero_point? -> y"},
    {"ONNX_DYNAMIC_QUANTIZE_LINEAR", prepare_dynamic, TD_OPERANDS(1, 1), .min_outputs = 3,
     .max_outputs = 3, .infer = infer_dynamic, .axes = TD_AXES_MEASURED, .types = TD_TYPE(FP32),
     .attributes = "", .operands = "x -> y, scale, zero_point"},
    {"RELABEL", prepare_relabel, TD_OPERANDS(1, 1), .infer = td_infer_same_shape,
     .types = TD_TYPES_QUANTISED, .attributes = "", .operands = "x -> y",
     .note = "The same stored values under the output's scale, or none."},
    {0},
};
