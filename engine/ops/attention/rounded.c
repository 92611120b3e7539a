/* A block of scores goes through the file's own steps while it is in the first-level cache. A
 * product of two rounded operands sums whole numbers: as bytes where the tier has such a dot
 * product, and otherwise as floats. */
#include "engine/ops/attention/rounded.h"

#include <math.h>
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/common.h"
#include "engine/ops/operands.h"
#include "kernels/attention.h"
#include "kernels/binary.h"
#include "kernels/convert.h"
#include "kernels/gemm.h"
#include "kernels/move.h"
#include "kernels/softmax.h"

enum { BLOCK_SCORES = 6144, ROW_UNIT = 12, MOST_ROWS = 48 };
/* Sums of more bytes than this might not fit in 32 bits. */
enum { MOST_BYTE_DEPTH = 1 << 15 };

/* Its scale is 0 for what is not rounded. */
typedef struct grid {
    float scale;
    int32_t zero;
} grid;

typedef struct step {
    td_score_action action;
    float factor; /* To scale by, or what a rounded unit then counts for. */
    grid to;
} step;

/* Where a part of the scratch starts. */
typedef size_t place;

/* Rows on one grid times a matrix on another, both in their units. */
typedef struct product {
    grid left, right;
    size_t depth, columns;
    bool takes_bytes;
    place matrix, bias, column_terms;
} product;

struct td_rounded {
    td_tier tier;
    product scoring, mixing;
    step steps[TD_MAX_SCORE_STEPS + 1];
    int step_count;
    size_t block_rows;
    place scores, sums, reals, bytes, turned, row_terms, spare;
    size_t scratch_bytes;
};

static float unit_of(grid of) {
    return of.scale ? of.scale : 1;
}

/* As the tier's dot product takes its rows. */
static td_affine as_bytes(const td_rounded *self, grid of) {
    bool is_signed = td_gemm_for(self->tier)->dot == TD_DOT_SIGNED_QUADS;
    return (td_affine){is_signed ? TD_STORED_I8 : TD_STORED_U8, of.scale,
                       of.zero + is_signed * INT8_MIN};
}

/* ---- Products ---- */

/* Makes dense rows of bytes, and of floats in the grid's units too unless `reals` is NULL. */
static void stage(const td_rounded *self, td_head_rows from, size_t rows, size_t size, grid to,
                  uint8_t *bytes, float *reals) {
    const td_convert_kernels *kernels = td_convert_for(self->tier);
    td_affine affine = as_bytes(self, to);
    size_t runs = from.stride == size ? 1 : rows, run = rows * size / runs;
    for (size_t i = 0; i < runs; i++) {
        if (to.scale)
            kernels->quantise(from.data + i * from.stride, bytes + i * run, run, &affine, false);
        else
            memcpy(reals + i * run, from.data + i * from.stride, run * sizeof(float));
    }
    affine.scale = 1;
    if (to.scale && reals)
        kernels->dequantise(bytes, reals, rows * size, &affine);
}

static td_gemm byte_rows(const uint8_t *x, size_t rows, size_t depth) {
    td_gemm gemm = td_gemm_of_matrices(x, NULL, NULL, rows, 0, 0);
    gemm.x_stride = gemm.segment_bytes = depth;
    return gemm;
}

/* From a row of bytes for each column. The kernels take signed weights. */
static void pack(const td_rounded *self, const product *of, const uint8_t *rows, char *scratch) {
    const td_gemm_kernels *kernels = td_gemm_for(self->tier);
    int32_t *bias = (int32_t *)(scratch + of->bias),
            *terms = (int32_t *)(scratch + of->column_terms);
    td_gemm columns = byte_rows(rows, of->columns, of->depth);
    kernels->row_sums(&columns, bias);
    int32_t left_zero = as_bytes(self, of->left).zero_point;
    int32_t right_zero = as_bytes(self, of->right).zero_point;
    uint32_t flip = kernels->dot == TD_DOT_SIGNED_QUADS ? 0 : 0x80808080;
    uint32_t last_bytes = UINT32_MAX >> -of->depth % 4 * 8,
             *packed = (uint32_t *)(scratch + of->matrix);
    size_t words = td_gemm_words(&columns);
    for (size_t n = 0; n < of->columns; n++, rows += of->depth) {
        td_packed_column column = td_gemm_column(kernels, n, of->columns, words);
        for (size_t i = 0; i < words; i++) {
            uint32_t word;
            memcpy(&word, rows + 4 * i, sizeof word);
            packed[td_packed_word(column, i)] = (word ^ flip) & (i + 1 < words ? ~0u : last_bytes);
        }
        bias[n] = -left_zero * (bias[n] - (int32_t)of->depth * right_zero);
        terms[n] = -(of->right.zero + INT8_MIN);
    }
}

static void load(const td_rounded *self, const product *of, td_head_rows from, bool has_columns,
                 char *scratch) {
    size_t rows = has_columns ? of->columns : of->depth, size = of->depth * of->columns / rows;
    size_t bytes = of->takes_bytes ? 1 : sizeof(float);
    bool turns = has_columns != of->takes_bytes;
    char *staged = scratch + (of->takes_bytes ? self->bytes : turns ? self->reals : of->matrix);
    char *turned = scratch + (of->takes_bytes ? self->turned : of->matrix);
    stage(self, from, rows, size, of->right, (uint8_t *)scratch + self->bytes,
          of->takes_bytes ? NULL : (float *)staged);
    if (turns)
        td_move_for(self->tier)
            ->transpose(turned, (ptrdiff_t)(rows * bytes), staged, (ptrdiff_t)(size * bytes), size,
                        rows, bytes);
    if (of->takes_bytes)
        pack(self, of, (uint8_t *)(turns ? turned : staged), scratch);
}

/* Gives dense rows, in the product of the two units. */
static void multiply(const td_rounded *self, const product *of, td_head_rows x, size_t rows,
                     float *y, char *scratch) {
    const td_gemm_kernels *kernels = td_gemm_for(self->tier);
    uint8_t *bytes = (uint8_t *)scratch + self->bytes;
    float *reals = of->takes_bytes ? NULL : (float *)(scratch + self->reals);
    stage(self, x, rows, of->depth, of->left, bytes, reals);
    if (!of->takes_bytes) {
        td_gemm gemm =
            td_gemm_of_matrices(reals, scratch + of->matrix, y, rows, of->depth, of->columns);
        kernels->real(&gemm);
        return;
    }
    td_gemm gemm = byte_rows(bytes, rows, of->depth);
    gemm.weights = scratch + of->matrix;
    gemm.end = of->columns;
    gemm.bias = scratch + of->bias;
    gemm.y = scratch + self->sums;
    gemm.y_stride = of->columns * sizeof(int32_t);
    if (of->right.zero + INT8_MIN) {
        kernels->row_sums(&gemm, (int32_t *)(scratch + self->row_terms));
        gemm.row_terms = (const int32_t *)(scratch + self->row_terms);
        gemm.column_terms = (const int32_t *)(scratch + of->column_terms);
    }
    kernels->integer(&gemm);
    td_convert_for(self->tier)->from_int(gemm.y, y, rows * of->columns);
}

/* ---- Steps ---- */

static const float *filled(float *row, size_t count, float value) {
    for (size_t i = 0; i < count; i++)
        row[i] = value;
    return row;
}

static void scale_rows(const td_rounded *self, float *y, size_t stride, size_t rows, size_t count,
                       float factor) {
    float factors[MOST_ROWS];
    td_attention_for(self->tier)->scale_rows(y, stride, rows, count, filled(factors, rows, factor));
}

static void apply_mask(const td_rounded *self, const td_masks *masks, const td_mask *mask,
                       size_t query, size_t rows, float *scores, float *spare) {
    const td_binary_kernels *kernels = td_binary_for(self->tier);
    size_t keys = masks->keys;
    const float *fills = mask->is_condition ? filled(spare, keys, masks->fill) : NULL;
    for (size_t row = query; row < query + rows; row++, scores += keys) {
        const uint8_t *kept = (const uint8_t *)mask->data + row * mask->query_stride;
        if (fills && mask->key_stride) {
            kernels->select(kept, scores, fills, scores, keys, sizeof(float));
        } else if (fills) {
            filled(scores, *kept ? 0 : keys, masks->fill);
        } else {
            const float *terms = (const float *)mask->data + row * mask->query_stride;
            kernels->real[TD_BINARY_ADD](scores,
                                         mask->key_stride ? terms : filled(spare, keys, *terms),
                                         scores, keys, -INFINITY, INFINITY);
        }
    }
}

static void weigh(const td_rounded *self, const td_masks *masks, size_t query, size_t rows,
                  char *scratch) {
    const td_convert_kernels *convert = td_convert_for(self->tier);
    size_t keys = masks->keys;
    float *scores = (float *)(scratch + self->scores);
    const td_mask *mask = masks->list;
    for (const step *at = self->steps; at < self->steps + self->step_count; at++) {
        td_affine affine = as_bytes(self, at->to);
        switch (at->action) {
        case TD_SCORES_SCALE:
            scale_rows(self, scores, keys, rows, keys, at->factor);
            break;
        case TD_SCORES_ROUND:
            convert->quantise(scores, scratch + self->bytes, rows * keys, &affine, false);
            affine.scale = at->factor;
            convert->dequantise(scratch + self->bytes, scores, rows * keys, &affine);
            break;
        case TD_SCORES_MASK:
            apply_mask(self, masks, mask++, query, rows, scores, (float *)(scratch + self->spare));
            break;
        case TD_SCORES_SOFTMAX:
            td_softmax_for(self->tier)
                ->real((td_lines){rows, keys, 1}, at->factor, false, scores, scores);
            break;
        case TD_SCORES_CLEAR_NAN: /* One NaN spreads through a softmax to its whole row. */
            for (float *row = scores; row < scores + rows * keys; row += keys)
                filled(row, isnan(*row) ? keys : 0, 0);
            break;
        }
    }
}

void td_rounded_attend(const td_rounded *self, const td_rounded_head *head, void *scratch) {
    const product *mixing = &self->mixing;
    load(self, &self->scoring, head->keys, true, scratch);
    load(self, mixing, head->values, false, scratch);
    float *scores = (float *)((char *)scratch + self->scores);
    for (size_t query = 0; query < head->length && !td_run_is_stopped();
         query += self->block_rows) {
        size_t rows = TD_MIN(self->block_rows, head->length - query), size = mixing->columns;
        td_head_rows queries = head->queries;
        queries.data += query * queries.stride;
        multiply(self, &self->scoring, queries, rows, scores, scratch);
        weigh(self, head->masks, query, rows, scratch);
        multiply(self, mixing, (td_head_rows){scores, mixing->depth}, rows, scores, scratch);
        scale_rows(self, scores, size, rows, size, unit_of(mixing->left) * unit_of(mixing->right));
        for (size_t row = 0; row < rows; row++)
            memcpy(head->y + (query + row) * head->y_stride, scores + row * size,
                   size * sizeof(float));
    }
}

/* ---- Preparing ---- */

static td_status read_grid(td_prep *prep, const double *numbers, grid *result) {
    TD_REQUIRE(prep,
               numbers[0] >= 0 && isfinite((float)numbers[0]) && numbers[1] >= 0 &&
                   numbers[1] <= UINT8_MAX,
               "a grid has scale %g and zero point %g; expected no less than 0, and a byte",
               numbers[0], numbers[1]);
    *result = (grid){(float)numbers[0], (int32_t)numbers[1]};
    return TD_OK;
}

/* A factor needs no pass of its own beside a rounding or another factor. */
static void add_step(td_rounded *self, step added) {
    step *last = &self->steps[self->step_count - 1];
    bool follows_factor = last->action == TD_SCORES_SCALE;
    if (added.action == TD_SCORES_SCALE && (follows_factor || last->action == TD_SCORES_ROUND) &&
        isnormal(last->factor * added.factor)) {
        last->factor *= added.factor;
    } else if (added.action == TD_SCORES_ROUND && follows_factor && last->factor > 0 &&
               isnormal(added.to.scale / last->factor)) {
        added.to.scale /= last->factor;
        *last = added;
    } else {
        self->steps[self->step_count++] = added;
    }
}

static td_status read_steps(td_prep *prep, td_rounded *self, const double *numbers, size_t count,
                            int masks) {
    self->steps[self->step_count++] = (step){
        TD_SCORES_SCALE, .factor = unit_of(self->scoring.left) * unit_of(self->scoring.right)};
    for (const double *at = numbers; at < numbers + count; at += TD_STEP_NUMBERS) {
        TD_REQUIRE(prep, at[0] >= 0 && at[0] <= TD_SCORES_CLEAR_NAN, "there is no step %g", at[0]);
        step added = {(td_score_action)at[0], .factor = (float)at[1]};
        bool rounds = added.action == TD_SCORES_ROUND;
        TD_REQUIRE(prep, added.factor > 0 || !(rounds || added.action == TD_SCORES_SOFTMAX),
                   "a step has the number %g; expected more than 0", at[1]);
        if (rounds)
            TD_TRY(read_grid(prep, at + 1, &added.to));
        masks -= added.action == TD_SCORES_MASK;
        if (rounds && at + TD_STEP_NUMBERS == numbers + count)
            self->mixing.left = added.to;
        else
            add_step(self, added);
    }
    TD_REQUIRE(prep, !masks, "expected a step for each mask");
    return TD_OK;
}

/* Sizes are at most a few times those of tensors, so their sum fits in 64 bits. */
static place reserve(td_rounded *self, size_t bytes) {
    place start = self->scratch_bytes;
    self->scratch_bytes += td_round_up(bytes + TD_SLACK, TD_ALIGNMENT);
    return start;
}

static void lay_out_product(td_rounded *self, product *of, size_t depth, size_t columns) {
    const td_gemm_kernels *kernels = td_gemm_for(self->tier);
    size_t room = td_round_up(columns, kernels->panel) * sizeof(int32_t);
    of->depth = depth;
    of->columns = columns;
    of->takes_bytes = of->left.scale && of->right.scale && kernels->dot != TD_DOT_PAIRS &&
                      depth <= MOST_BYTE_DEPTH;
    of->matrix = reserve(self, room * (of->takes_bytes ? td_divide_up(depth, 4) : depth));
    of->bias = reserve(self, room);
    of->column_terms = reserve(self, room);
}

static void lay_out(td_rounded *self, const td_head *head) {
    size_t keys = head->length, size = TD_MAX(head->key_size, head->value_size);
    self->block_rows = TD_CLAMP(BLOCK_SCORES / keys / ROW_UNIT * ROW_UNIT, ROW_UNIT, MOST_ROWS);
    size_t block = self->block_rows * TD_MAX(keys, size), staged = TD_MAX(block, keys * size);
    lay_out_product(self, &self->scoring, head->key_size, keys);
    lay_out_product(self, &self->mixing, keys, head->value_size);
    self->scores = reserve(self, block * sizeof(float));
    self->sums = reserve(self, block * sizeof(int32_t));
    self->reals = reserve(self, staged * sizeof(float));
    self->bytes = reserve(self, staged);
    self->turned = reserve(self, staged);
    self->row_terms = reserve(self, MOST_ROWS * sizeof(int32_t));
    self->spare = reserve(self, keys * sizeof(float));
}

td_status td_rounded_prepare(td_prep *prep, const td_head *head, int mask_count,
                             const td_rounded **result) {
    double steps[TD_MAX_SCORE_STEPS * TD_STEP_NUMBERS],
        grids[TD_ATTENTION_MASK][TD_GRID_NUMBERS] = {0};
    size_t count = td_attr_reals(prep, "steps", steps, TD_COUNT_OF(steps));
    *result = NULL;
    if (!count)
        return TD_OK;
    TD_REQUIRE(prep, count % TD_STEP_NUMBERS == 0 && head->key_size,
               "expected %d numbers for each step, and keys that are not empty", TD_STEP_NUMBERS);
    td_attr_reals(prep, "grids", (double *)grids, sizeof grids / sizeof(double));
    td_rounded *self = td_prep_alloc(prep, 1, sizeof *self);
    if (!self)
        return prep->error->status;
    self->tier = prep->tier;
    TD_TRY(read_grid(prep, grids[TD_ATTENTION_QUERY], &self->scoring.left));
    TD_TRY(read_grid(prep, grids[TD_ATTENTION_KEY], &self->scoring.right));
    TD_TRY(read_grid(prep, grids[TD_ATTENTION_VALUE], &self->mixing.right));
    TD_TRY(read_steps(prep, self, steps, count, mask_count));
    lay_out(self, head);
    *result = self;
    return TD_OK;
}

size_t td_rounded_scratch_bytes(const td_rounded *self) {
    return self->scratch_bytes;
}
