#include "engine/ops/linear/integer_product.h"

enum { AMX_MIN_ROWS = 8, AMX_GATHERED_BYTES = 256 << 10, AMX_ROW_UNIT = 64 };

static bool suits_amx(const td_dense *dense, size_t rows) {
    return dense->amx && rows >= AMX_MIN_ROWS;
}

/* Gathering rows for AMX flips them at no cost, but row sums are taken before that. */
bool td_integer_product_can_flip(const td_dense *dense, size_t rows) {
    return suits_amx(dense, rows) && !dense->format->takes_row_sums;
}

static bool uses_amx(const td_dense *dense, const td_operand *x) {
    return x->flip || suits_amx(dense, x->rows);
}

/* Gathering copies each window of a convolution, so it takes a bounded number at a time. */
size_t td_integer_product_most_rows(const td_dense *dense) {
    if (!dense->amx)
        return SIZE_MAX;
    return td_round_up(AMX_GATHERED_BYTES / td_amx_stride(dense->words) + 1, AMX_ROW_UNIT);
}

static size_t sum_words(const td_dense *dense, size_t rows) {
    return td_round_up(rows, TD_ALIGNMENT) *
           (dense->layer.epilogue.in_registers ? 1 : 1 + dense->kernels->panel);
}

/* A plane's row sums, its sums for one panel, then its gathered rows. */
static size_t plane_words(const td_dense *dense, size_t rows) {
    return sum_words(dense, rows) +
           (suits_amx(dense, rows) ? td_amx_gathered_bytes(rows, dense->words) / 4 : 0);
}

size_t td_integer_product_scratch_bytes(const td_dense *dense, size_t rows) {
    return 4 * (size_t)dense->planes * plane_words(dense, rows);
}

bool td_integer_product_is_shallow(const td_dense *dense) {
    const td_epilogue *epilogue = &dense->layer.epilogue;
    return dense->kernels->shallow && dense->words <= TD_SHALLOW_WORDS && epilogue->in_registers &&
           epilogue->integer.rounding == TD_ROUND_FLOAT;
}

static void multiply(const td_dense *dense, const td_operand *x, const td_gemm *gemm) {
    (uses_amx(dense, x) ? dense->amx->multiply : dense->kernels->integer)(gemm);
}

static td_real_stage real_stage(const td_epilogue *epilogue, const td_operand *x, size_t start,
                                const float *residual) {
    return (td_real_stage){
        .row_scales = x->scales,
        .row_zeros = x->zeros,
        .row_step = x->step,
        .column_sums = epilogue->columns.weight_sums + start,
        .column_scales = epilogue->columns.scales + start,
        .bias = (const float *)epilogue->columns.bias + start,
        .min = epilogue->range.min,
        .max = epilogue->range.max,
        .fused = {residual, epilogue->function},
    };
}

static void finish(const td_layer *layer, const td_operand *x, const td_sums *sums,
                   td_destination to, size_t y_stride) {
    const td_epilogue *epilogue = &layer->epilogue;
    if (layer->input.type != TD_FP32) {
        epilogue->kernels->integer(sums, &epilogue->integer, to.y, y_stride);
        return;
    }
    td_real_stage stage = real_stage(epilogue, x, 0, to.residual);
    epilogue->kernels->real(sums, &stage, to.y, y_stride);
}

/* Panel by panel, so that the sums are finished while they are in the first-level cache. */
static void multiply_and_finish(const td_dense *dense, const td_operand *x,
                                const uint8_t *const *planes, td_gemm *gemm, size_t start,
                                int32_t *scratch) {
    size_t panel = dense->kernels->panel, first = gemm->first, end = gemm->end;
    size_t y_size = td_types[dense->layer.output.type].size, y_stride = gemm->y_stride;
    td_destination to = {gemm->y, gemm->fused.residual};
    gemm->bias = NULL;
    if (dense->layer.input.type == TD_FP32 && dense->kernels->scaled && !uses_amx(dense, x)) {
        td_real_stage stage = real_stage(&dense->layer.epilogue, x, start, NULL);
        gemm->end = end - end % panel;
        dense->kernels->scaled(gemm, &stage);
        gemm->first = gemm->end;
    }
    gemm->y_stride = panel * sizeof(int32_t);
    for (; gemm->first < end; gemm->first += panel) {
        gemm->end = TD_MIN(gemm->first + panel, end);
        const int32_t *stored[TD_MAX_PLANES] = {0};
        for (int plane = 0; plane < dense->planes; plane++) {
            int32_t *own = scratch + (size_t)plane * plane_words(dense, x->rows);
            gemm->x = planes[plane];
            gemm->row_terms = gemm->row_terms ? own : NULL;
            stored[plane] = gemm->y = own + td_round_up(x->rows, TD_ALIGNMENT);
            multiply(dense, x, gemm);
        }
        td_sums sums = {stored[0], stored[1],           panel,
                        x->rows,   start + gemm->first, gemm->end - gemm->first};
        finish(&dense->layer, x, &sums, td_destination_at(to, (gemm->first - first) * y_size),
               y_stride);
    }
}

void td_integer_product(const td_dense *dense, const td_operand *x, td_gemm *gemm, size_t start,
                        void *scratch) {
    const td_epilogue *epilogue = &dense->layer.epilogue;
    const uint8_t *planes[TD_MAX_PLANES] = {0};
    for (int plane = dense->planes; plane--;) {
        int32_t *own = (int32_t *)scratch + (size_t)plane * plane_words(dense, x->rows);
        gemm->x = planes[plane] = x->planes[plane];
        if (dense->format->takes_row_sums) {
            gemm->row_terms = own;
            gemm->column_terms = epilogue->columns.weight_zeros + start;
            dense->kernels->row_sums(gemm, own);
        }
        if (uses_amx(dense, x)) {
            uint8_t *gathered = (uint8_t *)(own + sum_words(dense, x->rows));
            dense->amx->gather(gemm, x->flip, gathered);
            gemm->x = planes[plane] = gathered;
        }
    }
    if (!epilogue->in_registers) {
        multiply_and_finish(dense, x, planes, gemm, start, scratch);
        return;
    }
    td_requantiser requantiser = td_requantiser_from(&epilogue->requantiser, start);
    gemm->requantiser = &requantiser;
    if (td_integer_product_is_shallow(dense) && !gemm->row_terms && !uses_amx(dense, x))
        dense->kernels->shallow(gemm);
    else
        multiply(dense, x, gemm);
    gemm->requantiser = NULL;
}
