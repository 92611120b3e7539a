/* All that follows a layer's product, in this order: bias, residual, activation, requantisation.
 * It is the same whichever way the weights are held. Once it has its columns, any thread may use
 * it. */
#ifndef TD_ENGINE_OPS_LINEAR_EPILOGUE_H
#define TD_ENGINE_OPS_LINEAR_EPILOGUE_H

#include "engine/ops/common/common.h"
#include "kernels/binary.h"
#include "kernels/output_stage.h"

/* For the manual. */
#define TD_EPILOGUE_NOTE                                                                           \
    "With FP32 input, a residual is added before the activation, which may also be "               \
    "GELU, GELU_TANH, SILU or HARD_SWISH."

struct td_layer;
struct td_layer_spec;

/* Tables with an entry per column of a kernel, in memory that the plans of a model share. */
typedef struct td_columns {
    int32_t *bias; /* What the kernel starts from; floats for a real or dynamic layer. */
    float *scales, *offsets;
    int32_t *mantissas, *shifts;
    int32_t *weight_sums, *weight_zeros; /* The zeros are negated. */
    double *whole_bias, *whole_scales;
} td_columns;

size_t td_columns_bytes(size_t count);
td_columns td_columns_at(const void *memory, size_t count);
/* A real layer has only the bias, and the scales and sums of weights that it quantises itself. */
size_t td_real_columns_bytes(size_t count);
td_columns td_real_columns_at(const void *memory, size_t count);

typedef struct td_epilogue {
    td_tensor bias; /* Its `data` may be NULL. */
    td_columns columns;
    const td_output_stage_kernels *kernels;

    /* For float results. */
    bool has_residual;
    td_real_range range;
    td_unary_fn *function; /* NULL if the activation is no more than the clamp. */
    td_binary_real_fn *add;

    /* For integer results. */
    bool in_registers; /* `requantiser` applies; otherwise `integer` does. */
    bool is_lifted;    /* See TD_LIFT. */
    td_requantiser requantiser;
    td_integer_stage integer;
} td_epilogue;

/* NULL for an activation that is no more than a clamp. */
td_unary_fn *td_activation_function(td_tier tier, td_activation activation);

/* Fills in `layer->epilogue`, given the rest of the layer. */
td_status td_epilogue_prepare(td_prep *prep, const struct td_layer_spec *spec,
                              struct td_layer *layer);

/* Refuses a residual or a function, which integer results cannot have. */
td_status td_epilogue_expect_clamp(td_prep *prep, const struct td_layer_spec *spec);

/* `weight_sum` is that of td_layer_weight, and `zero` what a real 0 is in the kernel's sums. */
void td_epilogue_fill_column(const struct td_layer *layer, const td_columns *columns, size_t column,
                             size_t channel, int64_t weight_sum, int32_t zero);
void td_epilogue_use_columns(td_epilogue *epilogue, const td_columns *columns);

/* A place in a layer's output, and the same place in its residual or else NULL. */
typedef struct td_destination {
    void *y;
    const float *residual;
} td_destination;

static inline td_destination td_destination_at(td_destination start, size_t bytes) {
    return (td_destination){(char *)start.y + bytes,
                            start.residual ? start.residual + bytes / sizeof(float) : NULL};
}

/* For an operator with the operands of td_layer_operand. */
static inline td_destination td_destination_of(const td_part *part) {
    return (td_destination){part->output, part->inputs[TD_LAYER_RESIDUAL]};
}

/* A float kernel that can only add the bias and clamp does so to td_epilogue_early_range. Then
 * td_epilogue_complete does the rest to a run of its results, while they are in cache. */
static inline td_real_range td_epilogue_early_range(const td_epilogue *epilogue) {
    return epilogue->has_residual ? (td_real_range){-INFINITY, INFINITY} : epilogue->range;
}

static inline bool td_epilogue_needs_completing(const td_epilogue *epilogue) {
    return epilogue->has_residual || epilogue->function;
}

void td_epilogue_complete(const td_epilogue *epilogue, td_destination to, size_t count);

#endif
