#include "kernels/normalise.h"

#include <math.h>

#include "kernels/vector/dot.h"
#include "kernels/vector/elements.h"

enum {
    CHAINS = 4,        /* Sums in flight. */
    RUN = 64 * CHAINS, /* They restart this often, and so gather less error. */
    BATCH = 4,         /* Short lines whose passes are interleaved, to hide their latency. */
    SHORT_LINE = 1024,
};

TD_INLINE vf add_term(bool squares, vf sum, vf x, vf mean) {
    return squares ? vf_fma(x - mean, x - mean, sum) : sum + x;
}

/* The sum of `count` vectors, or of their squared deviations. */
TD_INLINE vf sum_vectors(bool squares, const float *x, size_t count, size_t step, vf mean) {
    vf total = {0};
    while (count >= CHAINS) {
        vf sums[CHAINS] = {0};
        size_t rounds = TD_MIN(count, RUN) / CHAINS;
        for (count -= rounds * CHAINS; rounds; rounds--) {
            TD_UNROLL for (int chain = 0; chain < CHAINS; chain++, x += step) {
                sums[chain] = add_term(squares, sums[chain], vf_load(x), mean);
            }
        }
        total += (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
    for (; count; count--, x += step)
        total = add_term(squares, total, vf_load(x), mean);
    return total;
}

typedef struct moments {
    double sum, squares;
} moments;

/* Of the deviations from `origin`. In doubles, so that the result hardly depends on the vectors'
 * width: a dynamically quantised layer that follows takes its scale from one value here, and
 * magnifies a change in its last bit. */
TD_INLINE moments moments_along(const float *x, size_t length, double origin) {
    const size_t lanes = TD_LANES / 2;
    vd sums[CHAINS] = {0}, squares[CHAINS] = {0};
    size_t at = 0;
    for (; at + CHAINS * lanes <= length; at += CHAINS * lanes) {
        TD_UNROLL for (size_t chain = 0; chain < CHAINS; chain++) {
            vd value = vd_from_reals(x + at + chain * lanes) - origin;
            sums[chain] += value;
            squares[chain] += value * value;
        }
    }
    for (; at + lanes <= length; at += lanes) {
        vd value = vd_from_reals(x + at) - origin;
        sums[0] += value;
        squares[0] += value * value;
    }
    vd sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    vd square = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    moments total = {0};
    TD_UNROLL for (size_t lane = 0; lane < lanes; lane += 2) {
        total.sum += sum[lane] + sum[lane + 1];
        total.squares += square[lane] + square[lane + 1];
    }
    for (; at < length; at++) {
        total.sum += x[at] - origin;
        total.squares += (x[at] - origin) * (x[at] - origin);
    }
    return total;
}

TD_INLINE vf finish(const td_norm *norm, vf standard, size_t feature) {
    vf scale = norm->scales ? vf_load(norm->scales + feature) : vf_splat(norm->gain);
    vf bias = norm->biases ? vf_load(norm->biases + feature) : vf_splat(norm->offset);
    return vf_clamp(vf_fma(standard, scale, bias), vf_splat(norm->min), vf_splat(norm->max));
}

static void along(td_norm norm, size_t count, size_t length, const float *x, float *y) {
    float means[BATCH] = {0}, inverses[BATCH];
    for (size_t line = 0; line < count; line++) {
        /* No value of a line is so far from its mean that squares about it would cancel. */
        double origin = norm.centre && isfinite(x[line * length]) ? x[line * length] : 0;
        moments about = moments_along(x + line * length, length, origin);
        if (norm.centre)
            means[line] = (float)(origin + about.sum / (double)length);
        double shift = means[line] - origin, squares = about.squares;
        if (norm.centre)
            squares += shift * (shift * (double)length - 2 * about.sum);
        float size = sqrtf((float)(norm.weight * squares) + norm.epsilon);
        inverses[line] = 1 / TD_MAX(norm.floor, size);
    }
    for (size_t line = 0; line < count; line++, x += length, y += length) {
        vf mean = vf_splat(means[line]), inverse = vf_splat(inverses[line]);
        size_t at = 0;
        for (; at + TD_LANES <= length; at += TD_LANES)
            vf_store(y + at, finish(&norm, (vf_load(x + at) - mean) * inverse, at));
        if (at < length)
            vf_store_part(y + at, finish(&norm, (vf_load(x + at) - mean) * inverse, at),
                          length - at);
    }
}

/* The mean is found before the deviations are squared: one pass would cancel when it is large. */
static void across(td_norm norm, size_t length, size_t inner, const float *x, float *y) {
    for (size_t first = 0; first < inner; first += TD_LANES) {
        vf mean = {0};
        if (norm.centre)
            mean = sum_vectors(false, x + first, length, inner, mean) / (float)length;
        vf squares = sum_vectors(true, x + first, length, inner, mean);
        vf size = vf_sqrt((float)norm.weight * squares + norm.epsilon);
        vf inverse = 1.0f / vf_max_keeping_nan(vf_splat(norm.floor), size);
        for (size_t row = 0; row < length * inner; row += inner)
            vf_store_until(TD_STORED_F32, y + row, first, inner,
                           finish(&norm, (vf_load(x + row + first) - mean) * inverse, first));
    }
}

static void normalise(const td_norm *norm, td_lines lines, const float *x, float *y) {
    size_t block = lines.length * lines.inner;
    size_t batch = lines.inner == 1 && lines.length <= SHORT_LINE ? BATCH : 1;
    for (size_t i = 0; i < lines.outer; i += batch) {
        if (lines.inner == 1)
            along(*norm, TD_MIN(lines.outer - i, batch), block, x + i * block, y + i * block);
        else
            across(*norm, lines.length, lines.inner, x + i * block, y + i * block);
    }
}

TD_TIER_KERNELS(normalise) = {normalise};
