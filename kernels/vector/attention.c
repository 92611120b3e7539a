#include "kernels/attention.h"

#include "kernels/vector/bfloat.h"
#include "kernels/vector/elements.h"
#include "kernels/vector/math.h"

enum {
    STEP = 2 * TD_LANES,
    WIDTH = TD_VECTOR_REGISTERS == 32 ? 8 : 4,
    BATCH_BYTES = 16 << 10, /* Rows go through each pass together while this much stays in cache. */
    MOST_ROWS = 8,
    RUN = 256 * STEP, /* Sums restart this often, to stay accurate. */
};
_Static_assert(TD_SCORE_UNIT % STEP == 0, "a row has room for whole steps");

TD_INLINE vf shifted(const float *x, const float *terms, size_t at, float scale) {
    vf value = vf_load(x + at) * scale;
    return terms ? value + vf_load(terms + at) : value;
}

/* Leaves x as the exponents' source, with minus infinity up to a whole step. */
TD_INLINE float find_largest(float *x, const float *terms, size_t count, float scale,
                             bool changes) {
    vf largest[2] = {vf_splat(-INFINITY), vf_splat(-INFINITY)};
    size_t at = 0;
    for (; at + STEP <= count; at += STEP) {
        TD_UNROLL
        for (size_t i = 0; i < 2; i++) {
            size_t from = at + i * TD_LANES;
            vf value = changes ? shifted(x, terms, from, scale) : vf_load(x + from);
            if (changes)
                vf_store(x + from, value);
            largest[i] = vf_max(value, largest[i]);
        }
    }
    for (size_t end = td_round_up(count, STEP); at < end; at += TD_LANES) {
        vf value = vf_splat(-INFINITY);
        if (at < count)
            value = vf_until(at, count, shifted(x, terms, at, scale), -INFINITY);
        vf_store(x + at, value);
        largest[0] = vf_max(value, largest[0]);
    }
    return vf_largest(vf_max(largest[0], largest[1]));
}

#define EACH(i) TD_UNROLL for (size_t i = 0; (i) < vectors; (i)++)

typedef struct exponent {
    vf largest, rate; /* The weight of x is 2^((x - largest) * rate), */
    vf floor;         /* and exactly 0 from this far below. */
} exponent;

/* Weighs an even number of vectors from `at` on, and gives their sum. Each stage is done for all of
 * them in turn, or the core would wait on one long chain after another. */
TD_INLINE vf weigh_vectors(float *x, size_t at, size_t vectors, exponent of, bool as_bfloats) {
    /* Minimax fits of 2^r within 1/2 of zero, to 1e-4 and to 1e-7. */
    static const float coarse[] = {0.0550089319f, 0.242210959f, 0.693282927f, 1};
    static const float fine[] = {0.00132647276f, 0.00967151265f, 0.0555073374f,
                                 0.240222421f,   0.693146978f,   1};
    const float *coefficients = as_bfloats ? coarse : fine;
    const size_t terms = as_bfloats ? TD_COUNT_OF(coarse) : TD_COUNT_OF(fine);
    /* Adding this rounds to a whole number, and leaves the biased exponent in the low bits. */
    const vf magic = vf_splat(0x1.8p23f + 127);
    vf r[WIDTH], whole[WIDTH], y[WIDTH], sum = {0};
    EACH(i) r[i] = vf_max_keeping_nan(of.floor, vf_load(x + at + i * TD_LANES) - of.largest);
    EACH(i) whole[i] = vf_fma(r[i], of.rate, magic);
    EACH(i) r[i] = vf_fma(r[i], of.rate, magic - whole[i]);
    EACH(i) y[i] = vf_splat(coefficients[0]);
    TD_UNROLL
    for (size_t power = 1; power < terms; power++)
        EACH(i) y[i] = vf_fma(y[i], r[i], vf_splat(coefficients[power]));
    EACH(i) y[i] = y[i] * (vf)((vu)whole[i] << 23);
    EACH(i) {
        if (!as_bfloats)
            vf_store(x + at + i * TD_LANES, y[i]);
        else if (i % 2 == 0)
            vs_store((uint16_t *)x + at + i * TD_LANES,
                     vs_high_halves((vu)y[i] + 0x8000, (vu)y[i + 1] + 0x8000));
        sum = i ? sum + y[i] : y[i];
    }
    return sum;
}

TD_INLINE float exponentiate(float *x, size_t count, exponent of, bool as_bfloats) {
    vf total = {0};
    for (size_t at = 0; at < count;) {
        vf sum = {0};
        size_t end = TD_MIN(at + RUN, td_round_up(count, STEP));
        for (; at + WIDTH * TD_LANES <= end; at += WIDTH * TD_LANES)
            sum += weigh_vectors(x, at, WIDTH, of, as_bfloats);
        for (; at < end; at += STEP)
            sum += weigh_vectors(x, at, 2, of, as_bfloats);
        total += sum;
    }
    return vf_sum(total);
}

static void weigh(const td_weighing *given) {
    const td_weighing self = *given;
    float rate = (float)(self.factor * M_LOG2E);
    exponent of = {.rate = vf_splat(rate), .floor = vf_splat(-127 / rate)};
    size_t batch = TD_CLAMP(BATCH_BYTES / sizeof(float) / self.count, 1, MOST_ROWS);
    for (size_t top = 0; top < self.rows; top += batch) {
        size_t end = TD_MIN(top + batch, self.rows);
        float largest[MOST_ROWS];
        for (size_t row = top; row < end; row++) {
            float *x = self.scores + row * self.stride;
            largest[row - top] = self.terms ? find_largest(x, self.terms + row * self.term_stride,
                                                           self.count, self.scale, true)
                                 : self.scale != 1
                                     ? find_largest(x, NULL, self.count, self.scale, true)
                                     : find_largest(x, NULL, self.count, 1, false);
        }
        for (size_t row = top; row < end; row++) {
            float *x = self.scores + row * self.stride;
            of.largest = vf_splat(largest[row - top]);
            self.inverses[row] = 1 / (self.as_bfloats ? exponentiate(x, self.count, of, true)
                                                      : exponentiate(x, self.count, of, false));
        }
    }
}

static void scale_rows(float *y, size_t stride, size_t rows, size_t count, const float *factors) {
    for (size_t row = 0; row < rows; row++, y += stride) {
        size_t at = 0;
        for (; at + TD_LANES <= count; at += TD_LANES)
            vf_store(y + at, vf_load(y + at) * factors[row]);
        /* What follows a row may be another thread's to write. */
        for (; at < count; at++)
            y[at] *= factors[row];
    }
}

static void pair_rows(const float *x, size_t stride, size_t rows, size_t count, uint32_t *y) {
    for (size_t row = 0; row < rows; row += 2, y += count) {
        const float *first = x + row * stride;
        for (size_t at = 0; at < count; at += TD_LANES) {
            vu high = row + 1 < rows ? vu_rounded_bfloat(vf_load(first + stride + at)) : (vu){0};
            vi_store(y + at,
                     (vi)((high & 0xffff0000) | vu_rounded_bfloat(vf_load(first + at)) >> 16));
        }
    }
}

static float largest_of(const float *x, size_t count) {
    vf largest = vf_splat(-INFINITY);
    vi has_nan = {0};
    for (size_t at = 0; at < count; at += TD_LANES) {
        vf value = vf_until(at, count, vf_load(x + at), -INFINITY);
        has_nan |= ~(value <= INFINITY);
        largest = vf_max(value, largest);
    }
    return vi_any(has_nan) ? NAN : vf_largest(largest);
}

/* Magnitudes are compared as integers, among which NaN is the largest. */
static float magnitude(const float *x, size_t stride, size_t rows, size_t count) {
    vi largest = {0};
    for (size_t row = 0; row < rows; row++, x += stride)
        for (size_t at = 0; at < count; at += TD_LANES)
            largest = vi_max(largest, (vi)vf_abs(vf_until(at, count, vf_load(x + at), 0)));
    return vi_any(largest > (vi)vf_splat(INFINITY)) ? NAN : vf_largest((vf)largest);
}

TD_TIER_KERNELS(attention) = {weigh, scale_rows, pair_rows, largest_of, magnitude};
