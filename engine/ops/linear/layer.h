/* What every layer with weights shares: which arithmetic its types call for, how its input is
 * staged, and its epilogue. */
#ifndef TD_ENGINE_OPS_LINEAR_LAYER_H
#define TD_ENGINE_OPS_LINEAR_LAYER_H

#include "engine/ops/linear/epilogue.h"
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
    const td_tensor *residual;       /* NULL, or of the output's shape. */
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
    TD_ARITHMETIC_COUNT
} td_arithmetic;

typedef struct td_layer {
    td_tier tier;
    td_arithmetic arithmetic;
    td_precision precision; /* What a real layer may be reduced to. */
    bool packs_once;        /* Otherwise its weights change from run to run. */
    td_dynamic dynamic;
    td_reference reference;
    td_tensor input, weights, output;
    size_t channels;
    const float *levels;    /* If not NULL, what the low 4 bits of weights in blocks stand for. */
    bool weights_have_zero; /* Some zero point is not that of int8's middle. */
    td_epilogue epilogue;
} td_layer;

/* Sets output 0, in the declared type or else the input's, and fills in a spec with it. */
td_status td_layer_output(td_prep *prep, const td_shape *shape, td_layer_spec *spec);

/* Checks the operands against each other. */
td_status td_layer_prepare(td_prep *prep, const td_layer_spec *spec, td_layer *layer);

/* For an operator with the operands of td_layer_operand: marks the output with `rows`, which the
 * product has, if they lie outside the `mixed` axes and a residual has the same. */
void td_layer_keep_rows(td_prep *prep, td_rows rows, unsigned mixed);

/* An 8-bit weight less its zero point, that zero point as if the weights were int8, its scale, and
 * a weight of any type as a real number. */
int32_t td_layer_weight(const td_layer *layer, size_t index, size_t channel);
int32_t td_layer_weight_zero(const td_layer *layer, size_t channel);
float td_layer_weight_scale(const td_layer *layer, size_t channel);
float td_layer_real_weight(const td_layer *layer, size_t index, size_t channel);

/* For a kernel that takes `dot`: how to stage plane 0, or for 16 bits also the high plane 1. */
td_staging td_layer_staging(const td_layer *layer, td_dot dot, int plane);
/* The value that a real 0 is staged as. */
int32_t td_staged_zero(const td_staging *staging, td_dot dot);
/* For dynamic range: fits `staging` to the values, and gives the real size of one step. */
float td_layer_fit(const td_layer *layer, const float *x, size_t count, td_staging *staging);

#endif
