#include "engine/ops/trees/predict.h"

#include <math.h>
#include <string.h>

#include "engine/ops/common/scratch.h"

enum {
    WALKED_TREES = 32, /* All rows of a block pass these while their nodes are in cache. */
    WALKED_BLOCK_BYTES = 256 << 10, /* The most keys and totals of a block that is walked. */
    SCANNED_TREES = 4,              /* Whose leaves are added in one pass over the totals. */
};

typedef struct block {
    const td_prediction *plan;
    const td_forest *forest;
    const void *x;
    size_t rows;
    uint32_t *ranks; /* [scale][row] */
    double *totals;  /* [row][output] */
} block;

/* ---- Ranks. A member of a scale for sets ranks as a threshold does, and other values last. ----
 */

static uint32_t rank_of(const block *self, const td_scale *scale, double x) {
    if (!(fabs(x) > scale->zero))
        return 0;
    const double *numbers = (const double *)self->forest->arrays[TD_FOREST_NUMBERS] + scale->first;
    if (!scale->set_count)
        return 1 + td_count_below(numbers, scale->count, x);
    td_category_rounding rounding = self->plan->rounding;
    x = rounding == TD_CATEGORY_FLOOR ? floor(x) : rounding == TD_CATEGORY_TRUNCATE ? trunc(x) : x;
    uint32_t below = td_count_below(numbers, scale->count, x);
    return 1 + (below < scale->count && numbers[below] == x ? below : scale->count);
}

static void rank_rows(const block *self) {
    const td_forest *forest = self->forest;
    const td_scale *scales = forest->arrays[TD_FOREST_SCALES];
    size_t width = self->plan->feature_count,
           done = self->plan->takes_doubles ? 0 : forest->ordered_count;
    self->plan->kernels->rank(forest->arrays[TD_FOREST_CUTS], done,
                              forest->arrays[TD_FOREST_CUT_TABLE], self->x, width, self->rows,
                              self->ranks);
    for (size_t s = done; s < forest->scale_count; s++) {
        for (size_t r = 0, at = scales[s].feature; r < self->rows; r++, at += width) {
            double x = self->plan->takes_doubles ? ((const double *)self->x)[at]
                                                 : ((const float *)self->x)[at];
            self->ranks[s * self->rows + r] = rank_of(self, &scales[s], x);
        }
    }
}

/* ---- Totals ---- */

/* For the least and the greatest, NaN stands for no vote. */
static inline void vote(td_aggregate aggregate, const double *restrict leaf, size_t width,
                        double *restrict totals) {
    for (size_t i = 0; i < width; i++) {
        if (aggregate == TD_AGGREGATE_SUM)
            totals[i] += leaf[i];
        else if (isnan(totals[i]) ||
                 (aggregate == TD_AGGREGATE_MIN ? leaf[i] < totals[i] : leaf[i] > totals[i]))
            totals[i] = leaf[i];
    }
}

/* Whether `count` trees only add to one output, which can then stay in a register. */
static bool add_to_one(const block *self, const td_packed_tree *trees, size_t count) {
    return self->plan->aggregate == TD_AGGREGATE_SUM && self->forest->width == 1 &&
           trees->output == trees[count - 1].output;
}

static void write_totals(const block *self, void *y) {
    const td_prediction *plan = self->plan;
    const double *base = self->forest->arrays[TD_FOREST_BASE];
    for (size_t r = 0, at = 0; r < self->rows; r++) {
        for (size_t i = 0; i < plan->output_count; i++, at++) {
            double total = self->totals[at];
            total =
                (plan->aggregate != TD_AGGREGATE_SUM && isnan(total) ? 0 : total) / plan->divisor +
                base[i];
            if (plan->gives_doubles)
                ((double *)y)[at] = total;
            else
                ((float *)y)[at] = (float)total;
        }
    }
}

/* ---- Walks ---- */

static void make_keys(const block *self, size_t row, uint32_t *keys) {
    const td_forest *forest = self->forest;
    const td_scale *scales = forest->arrays[TD_FOREST_SCALES];
    const uint32_t *ranks = self->ranks + row;
    uint32_t unit = 1u << forest->shift, column = unit;
    size_t ordered_count = forest->ordered_count;
    *keys++ = 0;
    for (size_t s = 0; s < ordered_count; s++, column += 2 * unit) {
        uint32_t rank = ranks[s * self->rows];
        *keys++ = column + rank;
        *keys++ = column + unit + (rank | ((unit - 1) & -(uint32_t)!rank));
    }
    for (size_t s = ordered_count; s < forest->scale_count; s++, column += unit)
        *keys++ = scales[s].first_bit + ranks[s * self->rows] * scales[s].set_count - column;
}

static void add_walked(const block *self, const td_packed_tree *trees, size_t count,
                       const uint32_t *found, double *totals) {
    const double *leaves = self->forest->arrays[TD_FOREST_LEAVES];
    size_t width = self->forest->width;
    if (add_to_one(self, trees, count)) {
        double total = totals[trees->output];
        for (size_t t = 0; t < count; t++)
            total += leaves[trees[t].first_leaf + found[t]];
        totals[trees->output] = total;
        return;
    }
    for (size_t t = 0; t < count; t++)
        vote(self->plan->aggregate, leaves + (trees[t].first_leaf + found[t]) * width, width,
             totals + trees[t].output);
}

static void walk_block(const block *self, uint32_t *keys) {
    const td_forest *forest = self->forest;
    const td_packed_tree *trees = forest->arrays[TD_FOREST_TREES];
    size_t columns = td_scale_column(forest, forest->scale_count);
    td_walk walk = {
        forest->arrays[TD_FOREST_NODES], forest->arrays[TD_FOREST_DEPTHS],
        forest->sizes[TD_FOREST_SETS] ? forest->arrays[TD_FOREST_SETS] : NULL, forest->shift,
        ((uint32_t)td_scale_column(forest, forest->ordered_count) << forest->shift) - 1};
    for (size_t r = 0; r < self->rows; r++)
        make_keys(self, r, keys + r * columns);
    for (size_t first = 0; first < forest->tree_count; first += WALKED_TREES) {
        size_t count = TD_MIN(forest->tree_count - first, WALKED_TREES);
        for (size_t r = 0; r < self->rows; r++) {
            uint32_t found[WALKED_TREES];
            td_walk_trees(&walk, first, td_round_up(count, TD_WALK_GROUP), keys + r * columns,
                          found);
            add_walked(self, trees + first, count, found,
                       self->totals + r * self->plan->output_count);
        }
    }
}

/* ---- Scans ---- */

static void scan_trees(const block *self, size_t first, size_t count, const int8_t *bytes) {
    const td_forest *forest = self->forest;
    const td_packed_tree *trees = (const td_packed_tree *)forest->arrays[TD_FOREST_TREES] + first;
    const td_scan_node *nodes = forest->arrays[TD_FOREST_SCAN_NODES];
    size_t width = forest->width, stride = self->plan->output_count;
    uint8_t found[SCANNED_TREES][TD_SCAN_ROWS];
    const double *leaves[SCANNED_TREES];
    for (size_t t = 0; t < count; t++) {
        self->plan->kernels->scan(nodes + trees[t].first_scanned, trees[t].scanned_count, bytes,
                                  found[t]);
        leaves[t] = (const double *)forest->arrays[TD_FOREST_SCAN_LEAVES] +
                    (trees[t].first_scanned + first + t) * width;
    }
    if (count == SCANNED_TREES && add_to_one(self, trees, count)) {
        double *total = self->totals + trees->output;
        for (size_t r = 0; r < self->rows; r++, total += stride)
            *total = *total + leaves[0][found[0][r]] + leaves[1][found[1][r]] +
                     leaves[2][found[2][r]] + leaves[3][found[3][r]];
        return;
    }
    for (size_t t = 0; t < count; t++)
        for (size_t r = 0; r < self->rows; r++)
            vote(self->plan->aggregate, leaves[t] + found[t][r] * width, width,
                 self->totals + r * stride + trees[t].output);
}

/* The lanes of a short block that have no row read other ranks, and their leaves are ignored. */
static void scan_block(const block *self, int8_t *bytes) {
    const td_forest *forest = self->forest;
    const td_byte_column *columns = forest->arrays[TD_FOREST_BYTE_COLUMNS];
    memset(self->ranks + forest->scale_count * self->rows, 0,
           (TD_SCAN_ROWS - self->rows) * sizeof *self->ranks);
    for (size_t c = 0; c < forest->byte_column_count; c++)
        self->plan->kernels->narrow(self->ranks + columns[c].scale * self->rows, columns[c].offset,
                                    columns[c].missing, bytes + c * TD_SCAN_ROWS);
    for (size_t first = 0; first < forest->tree_count; first += SCANNED_TREES)
        scan_trees(self, first, TD_MIN(forest->tree_count - first, SCANNED_TREES), bytes);
}

static void predict_blocks(const void *params, const td_part *part) {
    const td_prediction *plan = params;
    size_t x_bytes = plan->feature_count * (plan->takes_doubles ? sizeof(double) : sizeof(float));
    size_t y_bytes = plan->output_count * (plan->gives_doubles ? sizeof(double) : sizeof(float));
    for (size_t unit = part->begin; unit < part->end; unit++) {
        size_t first = unit * plan->block_rows;
        block self = {plan,
                      plan->forest,
                      (const char *)part->inputs[TD_ENSEMBLE_INPUT] + first * x_bytes,
                      TD_MIN(plan->rows - first, plan->block_rows),
                      td_scratch_at(part->scratch, plan->ranks_at),
                      td_scratch_at(part->scratch, plan->totals_at)};
        rank_rows(&self);
        for (size_t i = 0; i < self.rows * plan->output_count; i++)
            self.totals[i] = plan->aggregate == TD_AGGREGATE_SUM ? 0 : NAN;
        if (self.rows >= plan->forest->least_scanned)
            scan_block(&self, td_scratch_at(part->scratch, plan->keys_at));
        else
            walk_block(&self, td_scratch_at(part->scratch, plan->keys_at));
        write_totals(&self, (char *)part->output + first * y_bytes);
    }
}

void td_prediction_plan(td_prep *prep, td_prediction *prediction) {
    const td_forest *forest = prediction->forest;
    size_t key_bytes = td_scale_column(forest, forest->scale_count) * sizeof(uint32_t);
    size_t rows = TD_CLAMP(prediction->rows, 1, TD_SCAN_ROWS);
    bool scans = rows >= forest->least_scanned;
    if (!scans)
        rows = TD_CLAMP(
            WALKED_BLOCK_BYTES / (key_bytes + prediction->output_count * sizeof(double)), 1, rows);
    prediction->block_rows = rows;
    prediction->ranks_at =
        td_scratch_reserve(prep, forest->scale_count * rows + TD_SCAN_ROWS, sizeof(uint32_t));
    prediction->keys_at = td_scratch_reserve(
        prep, TD_MAX(rows * key_bytes, scans ? forest->byte_column_count * TD_SCAN_ROWS : 0), 1);
    prediction->totals_at =
        td_scratch_reserve(prep, rows * prediction->output_count, sizeof(double));
    prep->action.part = predict_blocks;
    prep->action.units = td_divide_up(prediction->rows, rows);
    prep->action.kernel = scans ? "tree scan" : "tree walk";
    prep->action.macs = prediction->rows * forest->steps;
}
