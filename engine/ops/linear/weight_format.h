/* The ways in which a dense layer can hold its weights. Each is one row of the table in
 * weight_format.c, and no layer knows which it has. */
#ifndef TD_ENGINE_OPS_LINEAR_WEIGHT_FORMAT_H
#define TD_ENGINE_OPS_LINEAR_WEIGHT_FORMAT_H

#include "engine/ops/linear/dense.h"

/* What a format's `suits` may need besides the layer. */
typedef struct td_format_query {
    td_prep *prep;
    bool has_values;  /* The weights can be read now. */
    int slot;         /* Then for td_prep_shared. */
    td_status status; /* Set if that fails. */
} td_format_query;

/* Computes the product that `gemm` describes, for the group whose first column in the tables is
 * `start`, and applies the layer's epilogue. It may change `gemm`. */
typedef void td_multiply_fn(const td_dense *dense, const td_operand *x, td_gemm *gemm, size_t start,
                            void *scratch);

typedef struct td_weight_format {
    /* ---- When it applies ---- */
    /* For profiles, by the kind of input; NULL for those that it does not take. */
    const char *kernel_names[TD_ARITHMETIC_COUNT];
    const td_gemm_kernels *(*kernels)(td_tier tier); /* NULL if the tier has none. */
    /* Is given the layer as laid out in this format. NULL means always. */
    bool (*suits)(const td_dense *dense, td_format_query *query);

    /* ---- Sizes ---- */
    size_t value_bytes, weight_bits; /* Of a staged value of the input, and of a packed weight. */
    size_t slack_bytes;              /* Readable after the weights. */

    /* Writes column `n` of a group's zeroed weights, which is `column` of the layer. Gives the sum
     * of its integer weights. */
    int64_t (*pack)(const td_dense *dense, void *group_weights, size_t n, size_t column);

    /* Says how each plane of the input is staged, and gives their number. */
    int (*stage)(const td_dense *dense, td_staging *planes);

    td_multiply_fn *multiply;
    size_t (*scratch_bytes)(const td_dense *dense, size_t rows); /* NULL if it needs none. */
    bool takes_row_sums; /* To correct for the weights' zero points. */
    bool uses_amx;
} td_weight_format;

/* Lays `dense` out in the first format that applies, given its `layer` and `shape`. */
td_status td_weight_format_choose(td_dense *dense, td_format_query *query);

#endif
