#include "engine/ops/linear/balanced.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "kernels/inner_product.h"

/* Smaller layers would not repay the scaling. */
enum { LEAST_DEPTH = 128, FEWEST_COLUMNS = 128 };
/* A deeper layer is a sum of slices, so that a block of rows and a panel fit in cache together. */
enum { SLICE_DEPTH = 768, SLICE_UNIT = 16 };

const td_gemm_kernels *td_balanced_kernels(td_tier tier) {
    return td_inner_product_pays(tier) ? &td_inner_product_for(tier)->layout : NULL;
}

/* ---- Balancing the weights ---- */

enum { STRIP = 4 }; /* Loops of this length become vector instructions. */

/* For the inputs, then for the outputs, and then room to work. The inputs' scales have arbitrary
 * signs, which keep the products of neighbouring values from adding up. */
typedef struct balance {
    int32_t is_even;
    float scales[];
} balance;

/* As it lies in memory: either the lines or the places in them are the inputs. */
typedef struct matrix {
    const float *weights;
    size_t lines, places;
    float *line_scales, *place_scales;
} matrix;

/* The power of two within a factor of the root of 2. */
static float power_near(float x) {
    x *= (float)M_SQRT2;
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits &= 0x7f800000;
    memcpy(&x, &bits, sizeof x);
    return x;
}

/* 0 only for weights that are all 0. */
static float scale_of(float magnitudes, size_t count) {
    return magnitudes == 0 ? 0 : TD_MAX(FLT_MIN, power_near(magnitudes / (float)count));
}

/* The product of two must be a normal float. */
static bool is_usable(float scale) {
    return scale == 0 || (scale > 0x1p-56f && scale < 0x1p56f);
}

static float inverse_of(float scale) {
    return scale == 0 ? 0 : 1 / scale;
}

static float sum_of(const float strip[STRIP]) {
    return strip[0] + strip[1] + strip[2] + strip[3];
}

static float magnitude(const matrix *m, size_t line, size_t place) {
    return fabsf(m->weights[line * m->places + place]) *
           inverse_of(m->line_scales[line] * m->place_scales[place]);
}

/* Scales each line, and then each place, to a mean magnitude near 1. */
static void find_scales(const matrix *m) {
    const float *restrict weights = m->weights;
    float *restrict at_places = m->place_scales;
    for (size_t line = 0; line < m->lines; line++, weights += m->places) {
        float sums[STRIP] = {0};
        for (size_t at = 0; at < m->places; at += STRIP)
            for (size_t i = 0; i < STRIP; i++)
                sums[i] += fabsf(weights[at + i]);
        m->line_scales[line] = scale_of(sum_of(sums), m->places);
        float factor = inverse_of(m->line_scales[line]);
        for (size_t at = 0; at < m->places; at += STRIP)
            for (size_t i = 0; i < STRIP; i++)
                at_places[at + i] += fabsf(weights[at + i]) * factor;
    }
    for (size_t at = 0; at < m->places; at++)
        at_places[at] = scale_of(at_places[at], m->lines);
}

/* Weights that were trained have about one in fifty that is small. A filter bank, a selection or a
 * matrix in blocks has many, and some of its outputs may be far smaller than its inputs. */
static bool has_few_small(const matrix *m, float *restrict small_at_places) {
    const float small = 1.f / 64, most_share = 1.f / 8;
    const float *restrict weights = m->weights, *restrict scales = m->place_scales;
    for (size_t line = 0; line < m->lines; line++, weights += m->places) {
        float bound = small * m->line_scales[line], counts[STRIP] = {0};
        for (size_t at = 0; at < m->places; at += STRIP) {
            for (size_t i = 0; i < STRIP; i++) {
                float is_small = fabsf(weights[at + i]) >= bound * scales[at + i] ? 0 : 1;
                small_at_places[at + i] += is_small;
                counts[i] += is_small;
            }
        }
        if (sum_of(counts) > most_share * (float)m->places)
            return false;
    }
    for (size_t at = 0; at < m->places; at++)
        if (small_at_places[at] > most_share * (float)m->lines)
            return false;
    return true;
}

/* (x0 + w1) (x1 + w0) is large where a weight is, even if the inputs there are 0. */
static bool has_modest_pairs(const matrix *m, bool lines_are_outputs) {
    const float most = 2048;
    size_t down = !lines_are_outputs, along = lines_are_outputs;
    for (size_t line = 0; line < m->lines; line += down ? TD_INNER_STEPS : 1)
        for (size_t at = 0; at < m->places; at += along ? TD_INNER_STEPS : 1)
            if ((magnitude(m, line, at) + 1) * (magnitude(m, line + down, at + along) + 1) > most)
                return false;
    return true;
}

static size_t count_places(const td_dense_shape *shape) {
    return shape->depth_stride == 1 ? shape->segment_length : shape->columns;
}

static void find_balance(void *memory, const void *context) {
    const td_dense *dense = context;
    balance *found = memory;
    size_t depth = dense->shape.segment_length, total = depth + dense->shape.columns;
    bool lines_are_outputs = dense->shape.depth_stride == 1;
    matrix m = {
        .weights = dense->layer.weights.data,
        .lines = total - count_places(&dense->shape),
        .places = count_places(&dense->shape),
        .line_scales = found->scales + (lines_are_outputs ? depth : 0),
        .place_scales = found->scales + (lines_are_outputs ? 0 : depth),
    };
    find_scales(&m);
    for (size_t i = 0; i < total; i++)
        if (!is_usable(found->scales[i]))
            return;
    found->is_even =
        has_few_small(&m, found->scales + total) && has_modest_pairs(&m, lines_are_outputs);
    for (size_t k = 0; k < depth; k += TD_INNER_STEPS)
        if ((uint32_t)(k / TD_INNER_STEPS) * 0x9e3779b1u >> 31)
            found->scales[k] = -found->scales[k];
}

static bool is_plain_matrix(const td_dense *dense) {
    const td_dense_shape *shape = &dense->shape;
    return dense->layer.packs_once && dense->layer.weights.type == TD_FP32 && !shape->locate &&
           shape->groups == 1 && shape->segments == 1 &&
           ((shape->depth_stride == 1 && shape->column_stride == shape->segment_length) ||
            (shape->column_stride == 1 && shape->depth_stride == shape->columns));
}

bool td_can_be_balanced(const td_dense *dense, td_format_query *query) {
    const td_dense_shape *shape = &dense->shape;
    size_t depth = shape->segment_length, columns = shape->columns;
    if (!is_plain_matrix(dense) || depth < LEAST_DEPTH || columns < FEWEST_COLUMNS ||
        depth % TD_INNER_STEPS || count_places(shape) % STRIP)
        return false;
    size_t bytes = sizeof(balance) + (depth + columns + count_places(shape)) * sizeof(float);
    const balance *found = td_format_finding(query, bytes, find_balance, dense);
    return found && found->is_even;
}

/* ---- Packing ---- */

/* Each slice is a packed matrix, and then the sum of w0 w1 for each of its columns. */
static size_t slice_depth(const td_dense *dense) {
    size_t slices = td_divide_up(dense->words, SLICE_DEPTH);
    return td_round_up(td_divide_up(dense->words, slices), SLICE_UNIT);
}

size_t td_balanced_column_bytes(const td_dense *dense) {
    return (dense->words + td_divide_up(dense->words, slice_depth(dense))) * sizeof(float);
}

int64_t td_pack_balanced(const td_dense *dense, void *group_weights, size_t n, size_t column) {
    const td_dense_shape *shape = &dense->shape;
    const float *scales = ((const balance *)dense->finding)->scales;
    const float *weights = (const float *)dense->layer.weights.data + column * shape->column_stride;
    dense->layer.epilogue.columns.scales[n] = scales[dense->words + column];
    double factor = inverse_of(scales[dense->words + column]);
    float *slice = group_weights;
    for (size_t first = 0, most = slice_depth(dense); first < dense->words; first += most) {
        size_t depth = TD_MIN(most, dense->words - first);
        td_packed_column place = td_gemm_column(dense->kernels, n, shape->columns, depth);
        double pairs = 0;
        for (size_t k = 0; k < depth; k += TD_INNER_STEPS) {
            float *to = slice + td_packed_word(place, k);
            for (size_t i = 0, at = first + k; i < TD_INNER_STEPS; i++, at++)
                to[i * place.step] =
                    (float)(weights[at * shape->depth_stride] * factor * inverse_of(scales[at]));
            pairs += (double)to[0] * to[place.step];
        }
        slice[depth * dense->group_stride + n] = (float)pairs;
        slice += (depth + 1) * dense->group_stride;
    }
    return 0;
}

/* ---- Multiplying ---- */

/* A line more than the values, so that rows do not meet in the same sets of the cache. */
static size_t staged_stride(const td_dense *dense) {
    return slice_depth(dense) * sizeof(float) + TD_ALIGNMENT;
}

size_t td_balanced_scratch_bytes(const td_dense *dense, size_t rows) {
    return rows * (staged_stride(dense) + 2 * sizeof(float));
}

static bool is_zero(const float *x, size_t count) {
    size_t at = 0;
    while (at < count && x[at] == 0)
        at++;
    return at == count;
}

/* Gives the row's scale, or NaN if it is left unscaled since it is not finite or its moments do not
 * fit in floats. A pair of outliers counts for more, as their product has to cancel. */
static float stage_row(const td_inner_product_kernels *kernels, const float *x,
                       const float *factors, float *staged, size_t depth, float *pairs) {
    td_inner_moments moments = kernels->stage(x, factors, staged, depth);
    *pairs = 0;
    if (!(moments.squares > 0x1p-50f && moments.squares < 0x1p50f))
        return is_zero(staged, depth) ? 0 : NAN;
    float of_pairs = sqrtf(moments.pair_squares * TD_INNER_STEPS / (float)depth);
    float scale = power_near(sqrtf(TD_MAX(moments.squares / (float)depth, of_pairs)));
    float factor = 1 / scale;
    kernels->scale(staged, factor, depth);
    *pairs = moments.pairs * factor * factor;
    return scale;
}

static void multiply_slice(const td_inner_product_kernels *kernels, const td_gemm *slice,
                           td_inner_terms rows, td_inner_terms columns) {
    for (size_t row = 0, end = 0; row < slice->rows; row = end) {
        bool is_plain = isnan(rows.scales[row]);
        while (end < slice->rows && !isnan(rows.scales[end]) == !is_plain)
            end++;
        td_destination to = td_destination_at((td_destination){slice->y, slice->fused.residual},
                                              row * slice->y_stride);
        td_gemm run = *slice;
        run.x += row * slice->x_stride;
        run.rows = end - row;
        run.y = to.y;
        run.fused.residual = to.residual;
        if (is_plain)
            kernels->multiply_plainly(&run, columns.scales);
        else
            kernels->multiply(&run, (td_inner_terms){rows.pairs + row, rows.scales + row}, columns);
    }
}

void td_multiply_balanced(const td_dense *dense, const td_operand *x, td_gemm *gemm, size_t start,
                          void *scratch) {
    (void)x, (void)start;
    const td_inner_product_kernels *kernels = td_inner_product_for(dense->layer.tier);
    const float *factors = ((const balance *)dense->finding)->scales, *weights = gemm->weights;
    td_gemm slice = *gemm;
    slice.x = scratch;
    slice.x_stride = staged_stride(dense);
    slice.x_offsets = NULL;
    float *pairs = (float *)((uint8_t *)scratch + slice.rows * slice.x_stride);
    float *scales = pairs + slice.rows;
    for (size_t first = 0, most = slice_depth(dense); first < dense->words; first += most) {
        size_t depth = TD_MIN(most, dense->words - first);
        for (size_t row = 0; row < slice.rows; row++) {
            const float *values = (const float *)(td_gemm_row(gemm, row) + gemm->segments[0]);
            float *staged = (float *)((uint8_t *)scratch + row * slice.x_stride);
            scales[row] =
                stage_row(kernels, values + first, factors + first, staged, depth, &pairs[row]);
        }
        bool is_last = first + depth == dense->words;
        slice.segment_bytes = depth * sizeof(float);
        slice.weights = weights;
        slice.min = is_last ? gemm->min : -INFINITY;
        slice.max = is_last ? gemm->max : INFINITY;
        slice.fused.function = is_last ? gemm->fused.function : NULL;
        weights += depth * dense->group_stride;
        multiply_slice(kernels, &slice, (td_inner_terms){pairs, scales},
                       (td_inner_terms){weights, dense->layer.epilogue.columns.scales});
        weights += dense->group_stride;
        slice.bias = NULL;
        slice.fused.residual = slice.y;
    }
}
