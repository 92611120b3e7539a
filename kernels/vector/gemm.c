#include "kernels/gemm.h"

#define TD_GEMM_DOT vi_dot
#include "kernels/vector/gemm_scaled.h"

__attribute__((noinline)) static void multiply_plain(const td_gemm *gemm) {
    multiply(gemm, 1, false);
}

__attribute__((noinline)) static void multiply_fused(const td_gemm *gemm) {
    multiply(gemm, 1, true);
}

static void multiply_reals(const td_gemm *gemm) {
    (td_is_fused(gemm->fused) ? multiply_fused : multiply_plain)(gemm);
}

static void multiply_integers(const td_gemm *gemm) {
    multiply(gemm, INTEGER_VALUES, false);
}

static void multiply_scaled(const td_gemm *gemm, const td_real_stage *stage) {
    multiply_and_scale(gemm, stage, INTEGER_VALUES);
}

#if TD_HAS_QUADS
/* Four rows' sums, each spread over a quarter of the lanes. Rows past the last repeat it. */
TD_INLINE vi sum_four_rows(const td_gemm *gemm, size_t row, size_t whole, vi tail) {
    const tile shape = {.rows = 4};
    const uint8_t *x[4];
    vi sums[4] = {0}, ones = (vi)vb_splat(1);
    EACH_ROW(r) x[r] = td_gemm_row(gemm, TD_MIN(row + r, gemm->rows - 1));
    for (size_t segment = 0; segment < gemm->segment_count; segment++) {
        size_t at = gemm->segments[segment];
        for (size_t end = at + whole; at < end; at += TD_VECTOR_BYTES)
            EACH_ROW(r) sums[r] = vi_dot_quads(sums[r], vi_load(x[r] + at), ones);
        EACH_ROW(r) sums[r] = vi_dot_quads(sums[r], vi_load(x[r] + at), tail);
    }
    return vi_add_neighbours(vi_add_neighbours(sums[0], sums[1]),
                             vi_add_neighbours(sums[2], sums[3]));
}

static void row_sums(const td_gemm *gemm, int32_t *sums) {
    size_t whole = (gemm->segment_bytes - 1) / TD_VECTOR_BYTES * TD_VECTOR_BYTES;
    uint8_t tail[TD_VECTOR_BYTES] = {0};
    memset(tail, 1, gemm->segment_bytes - whole);
    for (size_t row = 0; row < gemm->rows; row += TD_LANES) {
        vi parts[TD_LANES / 4];
        TD_UNROLL
        for (size_t i = 0; i < TD_LANES / 4; i++)
            parts[i] = row + 4 * i < gemm->rows
                           ? sum_four_rows(gemm, row + 4 * i, whole, vi_load(tail))
                           : (vi){0};
        TD_UNROLL
        for (size_t count = TD_LANES / 8; count > 0; count /= 2)
            for (size_t i = 0; i < count; i++)
                parts[i] = vi_add_neighbours(parts[2 * i], parts[2 * i + 1]);
        vi_store_part(sums + row, parts[0], TD_MIN(TD_LANES, gemm->rows - row));
    }
}
#endif

#ifdef TD_HAS_SMALL_QUADS
static void multiply_small_quads(const td_gemm *gemm) {
    multiply(gemm, 4, false);
}

static void scale_small_quads(const td_gemm *gemm, const td_real_stage *stage) {
    multiply_and_scale(gemm, stage, 4);
}

static const td_gemm_kernels small_quads = {
    .lanes = TD_LANES,
    .panel = PANEL,
    .dot = TD_DOT_UNSIGNED_QUADS,
    .integer = multiply_small_quads,
    .scaled = scale_small_quads,
};
#endif

TD_TIER_KERNELS(gemm) = {
    .lanes = TD_LANES,
    .panel = PANEL,
    .dot = TD_THIS_DOT,
    .real = multiply_reals,
    .integer = multiply_integers,
    .scaled = multiply_scaled,
#if TD_HAS_QUADS
    .row_sums = row_sums,
    .shallow = TD_MULTIPLY_SHALLOW,
#endif
#ifdef TD_HAS_SMALL_QUADS
    .for_small_weights = &small_quads,
#endif
};
