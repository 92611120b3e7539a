/* What every layer with weights shares: which arithmetic its types call for, how its input is
 * staged, and the tables that turn its sums into its output. */
#ifndef TD_ENGINE_OPS_LINEAR_LAYER_H
#define TD_ENGINE_OPS_LINEAR_LAYER_H

#include "engine/ops/common/common.h"
#include "kernels/gemm.h"
#include "kernels/staging.h"

#define TD_LAYER_TYPES (TD_TYPE(FP32) | TD_TYPES_QUANTISED)

/* How float input meets 8-bit weights. The first two are TFLite's; the last is ONNX's. */
typedef enum td_dynamic {
    TD_DYNAMIC_SYMMETRIC,
    TD_DYNAMIC_ASYMMETRIC,
    TD_DYNAMIC_PER_TENSOR,
} td_dynamic;

/* Which of LiteRT's reference kernels the exact mode follows: each rounds in its own way. */
typedef enum td_reference {
    TD_REFERENCE_CONVOLUTION,
    TD_REFERENCE_FULLY_CONNECTED,
    TD_REFERENCE_MATMUL,
} td_reference;

typedef struct td_layer_spec {
    const td_tensor *input, *output; /* Only their types and quantisation are read. */
    const td_tensor *weights, *bias; /* The bias may be NULL. */
    int channel_axis;                /* Of the weights. */
    td_activation activation;
    td_dynamic dynamic;
    td_reference reference;
} td_layer_spec;

typedef enum td_arithmetic {
    TD_ARITHMETIC_REAL,
    TD_ARITHMETIC_DYNAMIC,
    TD_ARITHMETIC_BYTES,
    TD_ARITHMETIC_WIDE, /* 16-bit input. */
} td_arithmetic;

typedef struct td_layer {
    td_tier tier;
    td_arithmetic arithmetic;
    td_dynamic dynamic;
    td_reference reference;
    td_tensor input, weights, bias, output; /* `bias.data` may be NULL. */
    size_t channels;
    bool weights_have_zero; /* Some zero point is not that of int8's middle. */
    bool in_registers;      /* `requantiser` applies; otherwise `integer` does. */
    td_real_range range;
    td_requantiser requantiser;
    td_integer_stage integer;
} td_layer;

/* Sets output 0, in the declared type or else the input's, and fills in a spec with it. */
td_status td_layer_output(td_prep *prep, const td_shape *shape, td_layer_spec *spec);

/* Checks the operands against each other. */
td_status td_layer_prepare(td_prep *prep, const td_layer_spec *spec, td_layer *layer);

/* An 8-bit weight less its zero point, that zero point as if the weights were int8, and a weight
 * of any type as a real number. */
int32_t td_layer_weight(const td_layer *layer, size_t index, size_t channel);
int32_t td_layer_weight_zero(const td_layer *layer, size_t channel);
float td_layer_real_weight(const td_layer *layer, size_t index, size_t channel);

/* For a kernel that takes `dot`: how to stage plane 0, or for 16 bits also the high plane 1. */
td_staging td_layer_staging(const td_layer *layer, td_dot dot, int plane);
/* The value that a real 0 is staged as. */
int32_t td_staged_zero(const td_staging *staging, td_dot dot);
/* For dynamic range: fits `staging` to the values, and gives the real size of one step. */
float td_layer_fit(const td_layer *layer, const float *x, size_t count, td_staging *staging);

/* Tables with an entry per column of a kernel, in memory that the plans of a model share. */
typedef struct td_columns {
    int32_t *bias; /* What the kernel starts from; floats for a real or dynamic layer. */
    float *scales;
    int32_t *mantissas, *shifts;
    int32_t *weight_sums, *weight_zeros; /* The zeros are negated. */
    double *whole_bias, *whole_scales;
} td_columns;

size_t td_columns_bytes(size_t count);
td_columns td_columns_at(const void *memory, size_t count);

/* `weight_sum` is that of td_layer_weight, and `zero` what a real 0 is in the kernel's sums. */
void td_layer_fill_column(const td_layer *layer, const td_columns *columns, size_t column,
                          size_t channel, int64_t weight_sum, int32_t zero);

/* Points the layer's output stages at the tables. */
void td_layer_use_columns(td_layer *layer, const td_columns *columns);

#endif
