#include "kernels/fold.h"

enum { BLOCK = 64 }; /* Channels folded at once. */

typedef enum fold_kind { SUM, SQUARES, MAX, MIN } fold_kind;

/* Doubles hold any sum of 2^31 16-bit integers exactly. */
TD_STORAGE_BODY void fold_block(td_storage storage, fold_kind kind, const td_fold_shape *shape,
                                const void *input, size_t count, double *totals) {
    for (size_t c = 0; c < count; c++)
        totals[c] = kind == MAX ? -INFINITY : kind == MIN ? INFINITY : 0;
    for (size_t row = 0; row < shape->rows; row++) {
        for (size_t column = 0; column < shape->columns; column++) {
            size_t at = row * shape->row_stride + column * shape->column_stride;
            for (size_t c = 0; c < count; c++) {
                double x = td_element_get(storage, input, at + c), total = totals[c];
                totals[c] = kind == MAX   ? TD_MAX(x, total)
                            : kind == MIN ? TD_MIN(x, total)
                                          : total + (kind == SQUARES ? x * x : x);
            }
        }
    }
}

TD_STORAGE_BODY float finish(td_storage storage, fold_kind kind, const td_fold_stage *stage,
                             double total) {
    if (kind == SUM && storage != TD_STORED_F32)
        return (float)td_fold_finish(stage, (int64_t)total);
    if (kind == SUM || kind == SQUARES)
        total *= stage->scale;
    float result = (float)(kind == SQUARES ? sqrt(total) : total);
    return TD_CLAMP(result, stage->min, stage->max);
}

TD_STORAGE_BODY void fold(td_storage storage, fold_kind kind, const td_fold_shape *shape,
                          const td_fold_stage *stage, const void *input, void *output) {
    double totals[BLOCK];
    for (size_t i = 0; i < shape->outputs; i++) {
        for (size_t first = 0; first < shape->channels; first += BLOCK) {
            size_t count = TD_MIN(shape->channels - first, BLOCK);
            fold_block(storage, kind, shape,
                       td_element_in(storage, input, i * shape->output_stride + first), count,
                       totals);
            for (size_t c = 0; c < count; c++)
                td_element_set(storage, output, i * shape->channels + first + c,
                               finish(storage, kind, stage, totals[c]));
        }
    }
}

static void sum(const td_fold_shape *shape, const td_fold_stage *stage, const void *input,
                void *output) {
    TD_WITH_STORAGE(stage->storage, fold, SUM, shape, stage, input, output);
}

static void root_of_squares(const td_fold_shape *shape, const td_fold_stage *stage,
                            const void *input, void *output) {
    fold(TD_STORED_F32, SQUARES, shape, stage, input, output);
}

static void max(const td_fold_shape *shape, const td_fold_stage *stage, const void *input,
                void *output) {
    TD_WITH_STORAGE(stage->storage, fold, MAX, shape, stage, input, output);
}

static void min(const td_fold_shape *shape, const td_fold_stage *stage, const void *input,
                void *output) {
    TD_WITH_STORAGE(stage->storage, fold, MIN, shape, stage, input, output);
}

TD_STORAGE_BODY void search_stored(td_storage storage, const td_fold_search *search,
                                   const void *input, int32_t *positions) {
    float sign = search->smallest ? -1.0f : 1.0f;
    for (size_t i = 0; i < search->outputs; i++) {
        for (size_t c = 0; c < search->channels; c++) {
            size_t first = i * search->length * search->channels + c, position = 0;
            float best = sign * td_element_get(storage, input, first);
            for (size_t k = 1; k < search->length; k++) {
                float x = sign * td_element_get(storage, input, first + k * search->channels);
                if (x > best || (search->last && x == best)) {
                    best = x;
                    position = k;
                }
            }
            *positions++ = (int32_t)position;
        }
    }
}

static void search(const td_fold_search *search, const void *input, int32_t *positions) {
    TD_WITH_STORAGE(search->storage, search_stored, search, input, positions);
}

const td_fold_kernels td_fold_c = {sum, root_of_squares, max, min, search};
