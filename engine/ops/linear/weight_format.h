/* The ways in which a dense layer can hold its weights. Each is one row of the table in
 * weight_format.c, and no layer knows which it has. */
#ifndef TD_ENGINE_OPS_LINEAR_WEIGHT_FORMAT_H
#define TD_ENGINE_OPS_LINEAR_WEIGHT_FORMAT_H

#include "engine/ops/linear/dense.h"

/* What a format's `suits` may need besides the layer. */
typedef struct td_format_query {
    td_prep *prep;
    bool has_values;     /* The weights can be read now. */
    int slot;            /* Then for td_prep_shared. */
    const void *finding; /* The last that was asked for. */
    td_status status;    /* Set if that fails. */
} td_format_query;

/* What `find` says of the weights, in `bytes` that are kept, since the weights may be gone by the
 * time of a later plan. Findings are told apart by size. NULL if they cannot be read, or on
 * failure. */
const void *td_format_finding(td_format_query *query, size_t bytes,
                              void (*find)(void *memory, const void *context), const void *context);

/* Is given the layer as laid out in the format. */
typedef bool td_suits_fn(const td_dense *dense, td_format_query *query);

/* Writes column `n` of a group's zeroed weights, which is `column` of the layer. Gives the sum of
 * its integer weights. */
typedef int64_t td_pack_fn(const td_dense *dense, void *group_weights, size_t n, size_t column);

/* Says how each plane of the input is staged, and gives their number. */
typedef int td_stage_fn(const td_dense *dense, td_staging *planes);

/* Computes the product that `gemm` describes, for the group whose first column in the tables is
 * `start`, and applies the layer's epilogue. It may change `gemm`. */
typedef void td_multiply_fn(const td_dense *dense, const td_operand *x, td_gemm *gemm, size_t start,
                            void *scratch);

typedef struct td_weight_format {
    /* ---- When it applies ---- */
    /* For profiles, by the kind of input; NULL for those that it does not take. */
    const char *kernel_names[TD_ARITHMETIC_COUNT];
    const td_gemm_kernels *(*kernels)(td_tier tier); /* NULL if the tier has none. */
    td_suits_fn *suits;                              /* NULL means always. */

    /* ---- Sizes ---- */
    size_t value_bytes;                            /* Of a staged value of the input. */
    size_t (*column_bytes)(const td_dense *dense); /* NULL if a weight is as large as that. */
    size_t slack_bytes;                            /* Readable after the weights. */
    size_t packing_bytes; /* For each step of the depth: `pack` may use them, after the weights. */
    size_t least_block_rows; /* That repay what each call does to the weights. */

    td_pack_fn *pack;
    td_stage_fn *stage;
    td_multiply_fn *multiply;
    size_t (*scratch_bytes)(const td_dense *dense, size_t rows); /* NULL if it needs none. */
    bool takes_row_sums; /* To correct for the weights' zero points. */
    bool uses_amx;
    bool rotates; /* Each row goes through td_rotate_row before it is staged. */
} td_weight_format;

/* Lays `dense` out in the first format that applies, given its `layer` and `shape`. */
td_status td_weight_format_choose(td_dense *dense, td_format_query *query);

/* Whether a segment is whole pairs of words, if the format's kernels need that. */
static inline bool td_fills_words(const td_dense *dense) {
    return !dense->kernels->pairs_words ||
           dense->shape.segment_length * dense->value_bytes % 8 == 0;
}

/* Whether a layer of this shape multiplies in bf16, if no narrower format applies. */
bool td_rounds_to_bf16(const td_layer *layer, const td_dense_shape *shape);

/* Whether the tier has formats for that precision that are faster than fp32. */
bool td_precision_pays(td_precision precision, td_tier tier);

#endif
