/* Matrix products on packed weights: the body of every convolution and dense layer.
 *
 * Depth is counted in words of four bytes: one float, two 16-bit or four 8-bit values. A kernel
 * multiplies one word of a row of x with that word of every column, so the types share one layout
 * and one loop. Integer sums wrap at 32 bits and never saturate.
 *
 * A row of x is a list of segments, which for a convolution are the rows of its window in a padded
 * image: nothing is copied once per tap. */
#ifndef TD_KERNELS_GEMM_H
#define TD_KERNELS_GEMM_H

#include "kernels/output_stage.h"

typedef struct td_gemm {
    const uint8_t *x;
    size_t rows;
    size_t x_stride;         /* Offsets and strides are in bytes. */
    const size_t *x_offsets; /* If not NULL, where each row starts. */
    const size_t *segments;  /* From the start of a row. */
    size_t segment_count;
    size_t segment_bytes; /* Is read up to a whole word; the weights of the excess are 0. */

    const void *weights;
    size_t weight_stride; /* 0 if packed. Floats may be a plain matrix of depth by columns. */
    size_t first, end;    /* The columns to compute: whole panels, or up to the last column. */
    const void *bias;     /* float or int32 by column; may be NULL. */
    /* If not NULL, their outer product is added too, for weights that have a zero point. */
    const int32_t *row_terms, *column_terms;
    bool has_excess; /* See td_excess. */

    void *y; /* At column `first`. */
    size_t y_stride;
    float min, max;                    /* For floats. */
    const td_requantiser *requantiser; /* For integers; NULL stores the sums. */
    td_fused fused;                    /* For floats. */
} td_gemm;

/* What a tier's integer dot product takes. */
typedef enum td_dot {
    TD_DOT_PAIRS,          /* int16 by int16 */
    TD_DOT_UNSIGNED_QUADS, /* uint8 by int8 weights */
    TD_DOT_SIGNED_QUADS,   /* int8 by int8 */
} td_dot;

/* Two products of a byte and a weight no larger than this, of either sign, fit in 16 bits. */
enum { TD_SMALL_WEIGHT = 64 };

enum { TD_SHALLOW_WORDS = 64, TD_EXCESS_WORDS = 4 };

/* Weights may exceed a byte in a few words of each panel. What is left over follows the panel, in
 * room for TD_EXCESS_WORDS words, and then one word starts with this list of which they are. */
typedef struct td_excess {
    uint8_t count, words[TD_EXCESS_WORDS];
} td_excess;

typedef struct td_gemm_kernels {
    size_t lanes; /* A panel's width is a multiple of this, */
    size_t panel; /* and is this for all but the last. */
    td_dot dot;
    void (*real)(const td_gemm *gemm);
    void (*integer)(const td_gemm *gemm);
    /* If not NULL: `integer` and then the real output stage, with the same bits, for whole panels.
     * The clamp and what is fused are the product's, and its columns index the stage's tables. */
    void (*scaled)(const td_gemm *gemm, const td_real_stage *stage);
    /* For quads: the sum of each row of x. Pairs have room for the weights' zero point. */
    void (*row_sums)(const td_gemm *gemm, int32_t *sums);
    /* If not NULL, it is faster for up to TD_SHALLOW_WORDS, and it alone takes an excess. It needs
     * a bias, a requantiser with no mantissas, and no row terms. */
    void (*shallow)(const td_gemm *gemm);
    /* If not NULL, faster integer kernels for small weights that have no zero point. */
    const struct td_gemm_kernels *for_small_weights;
    /* Each column's words are packed two together, and each segment starts a pair. */
    bool pairs_words;
} td_gemm_kernels;

TD_DECLARE_DOT_KERNELS(gemm);

/* y = a b, for dense float matrices. */
static inline td_gemm td_gemm_of_matrices(const void *a, const void *b, void *y, size_t rows,
                                          size_t depth, size_t columns) {
    static const size_t whole_row = 0;
    return (td_gemm){
        .x = a,
        .rows = rows,
        .x_stride = depth * sizeof(float),
        .segments = &whole_row,
        .segment_count = 1,
        .segment_bytes = depth * sizeof(float),
        .weights = b,
        .weight_stride = columns * sizeof(float),
        .end = columns,
        .y = y,
        .y_stride = columns * sizeof(float),
        .min = -INFINITY,
        .max = INFINITY,
    };
}

static inline size_t td_gemm_words(const td_gemm *gemm) {
    return td_divide_up(gemm->segment_bytes, 4);
}

/* Where a column lies in packed weights: its first word, and the width of its panel, which is the
 * step to each next word unless they are paired. */
typedef struct td_packed_column {
    size_t start, step;
    bool is_paired;
} td_packed_column;

static inline td_packed_column td_gemm_column(const td_gemm_kernels *kernels, size_t column,
                                              size_t columns, size_t words) {
    size_t first = column - column % kernels->panel;
    return (td_packed_column){first * words + ((column - first) << kernels->pairs_words),
                              TD_MIN(kernels->panel, td_round_up(columns - first, kernels->lanes)),
                              kernels->pairs_words};
}

static inline size_t td_packed_word(td_packed_column column, size_t word) {
    size_t second = word & column.is_paired;
    return column.start + (word - second) * column.step + second;
}

static inline const uint8_t *td_gemm_row(const td_gemm *gemm, size_t row) {
    return gemm->x + (gemm->x_offsets ? gemm->x_offsets[row] : row * gemm->x_stride);
}

#endif
