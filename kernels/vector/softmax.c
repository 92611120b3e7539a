#include "kernels/softmax.h"

#include "kernels/vector/elements.h"
#include "kernels/vector/math.h"

enum {
    SHORT_LINE = TD_LANES / 4, /* Up to here, lanes are better spent on separate lines. */
    SHORT_BYTES = 16,     /* The same for quantised lines, whose lookups are not vectors anyway. */
    BATCH_VALUES = 4096,  /* Lines go through each pass together while this many stay in cache. */
    RUN = 256 * TD_LANES, /* Sums restart this often: they stay accurate, or in range. */
};

TD_INLINE vf largest_by_lane(td_storage storage, const void *x, size_t length) {
    vf even = vf_splat(-INFINITY), odd = even;
    size_t at = 0;
    for (; at + 2 * TD_LANES <= length; at += 2 * TD_LANES) {
        even = vf_max(vf_load_elements(storage, x, at), even);
        odd = vf_max(vf_load_elements(storage, x, at + TD_LANES), odd);
    }
    for (; at < length; at += TD_LANES)
        even = vf_max(vf_until(at, length, vf_load_elements(storage, x, at), -INFINITY), even);
    return vf_max(even, odd);
}

/* ---- Floats ---- */

TD_INLINE vf correction_for(bool logarithm, vf sum) {
    return logarithm ? vf_log(sum) : 1.0f / sum;
}

TD_INLINE vf corrected(bool logarithm, vf value, vf correction) {
    return logarithm ? value - correction : value * correction;
}

TD_INLINE vf exp_of(vf x) {
    vf power, rest = vf_exp_factors(vf_clamp(x, vf_splat(-88.0f), vf_splat(89.0f)), 1, &power);
    return rest * power;
}

/* Lane i of the result is the largest, or the sum, of vector i of the TD_LANES, which it spoils.
 * This takes a third of the shuffles that folding each alone would. */
TD_INLINE vf fold_each(bool sums, vf *vectors) {
    TD_UNROLL for (size_t count = TD_LANES / 2; count; count /= 2) {
        TD_UNROLL for (size_t i = 0; i < count; i++) {
            vf even = vf_evens(vectors[2 * i], vectors[2 * i + 1]);
            vf odd = vf_odds(vectors[2 * i], vectors[2 * i + 1]);
            vectors[i] = sums ? even + odd : vf_max(even, odd);
        }
    }
    return vectors[0];
}

/* TD_LANES lines that each fit a vector. */
TD_INLINE void real_narrow(bool logarithm, size_t length, float beta, const float *x, float *y) {
    vi inside = vi_lane_numbers() < (int32_t)length;
    vf values[TD_LANES], folded[TD_LANES];
    float found[TD_LANES];
    TD_UNROLL
    for (size_t line = 0; line < TD_LANES; line++)
        folded[line] = vf_select(inside, vf_load(x + line * length), vf_splat(-INFINITY));
    vf_store(found, fold_each(false, folded));
    TD_UNROLL
    for (size_t line = 0; line < TD_LANES; line++) {
        vf below = (vf)(inside & (vi)(vf_load(x + line * length) - found[line])) * beta;
        folded[line] = (vf)(inside & (vi)exp_of(below));
        values[line] = logarithm ? below : folded[line];
    }
    vf_store(found, correction_for(logarithm, fold_each(true, folded)));
    /* The next line covers what a whole vector writes in excess. */
    TD_UNROLL
    for (size_t line = 0; line < TD_LANES; line++)
        vf_store_until(TD_STORED_F32, y, line * length, TD_LANES * length,
                       corrected(logarithm, values[line], vf_splat(found[line])));
}

/* Stores each exponent or its exponential, and gives the sums of the exponentials by lane. */
TD_INLINE vf exponentiate(bool logarithm, const float *x, size_t length, float largest, float beta,
                          float *y) {
    size_t at = 0, whole = length - length % TD_LANES;
    vf total = {0};
    while (at < whole) {
        vf sum = {0};
        size_t end = TD_MIN(at + RUN, whole);
        for (; at + 2 * TD_LANES <= end; at += 2 * TD_LANES) {
            vf first = (vf_load(x + at) - largest) * beta;
            vf second = (vf_load(x + at + TD_LANES) - largest) * beta;
            vf exps[] = {exp_of(first), exp_of(second)};
            vf_store(y + at, logarithm ? first : exps[0]);
            vf_store(y + at + TD_LANES, logarithm ? second : exps[1]);
            sum += exps[0] + exps[1];
        }
        for (; at < end; at += TD_LANES) {
            vf below = (vf_load(x + at) - largest) * beta, exp = exp_of(below);
            vf_store(y + at, logarithm ? below : exp);
            sum += exp;
        }
        total += sum;
    }
    if (at == length)
        return total;
    /* Stray lanes are cleared first, in case they would be slow to compute. */
    vf below = (vf_until(at, length, vf_load(x + at), largest) - largest) * beta;
    vf exp = exp_of(below);
    vf_store_part(y + at, logarithm ? below : exp, length - at);
    return total + vf_until(at, length, exp, 0);
}

/* Up to TD_LANES lines. */
TD_INLINE void real_along(bool logarithm, size_t count, size_t length, float beta, const float *x,
                          float *y) {
    vf folded[TD_LANES];
    float found[TD_LANES];
    for (size_t line = 0; line < TD_LANES; line++)
        folded[line] =
            line < count ? largest_by_lane(TD_STORED_F32, x + line * length, length) : vf_splat(1);
    vf_store(found, fold_each(false, folded));
    for (size_t line = 0; line < TD_LANES; line++)
        folded[line] = line < count ? exponentiate(logarithm, x + line * length, length,
                                                   found[line], beta, y + line * length)
                                    : vf_splat(1);
    vf_store(found, correction_for(logarithm, fold_each(true, folded)));
    if (length % TD_LANES == 0) {
        for (size_t line = 0; line < count; line++, y += length) {
            _Pragma("GCC unroll 4") for (size_t at = 0; at < length; at += TD_LANES) {
                vf_store(y + at, corrected(logarithm, vf_load(y + at), vf_splat(found[line])));
            }
        }
        return;
    }
    /* Each vector is loaded before the store that may overlap it, which would stall the load. */
    vf next = vf_load(y);
    for (size_t line = 0; line < count; line++, y += length) {
        vf correction = vf_splat(found[line]);
        for (size_t at = 0; at < length; at += TD_LANES) {
            vf value = next;
            next = vf_load(y + TD_MIN(at + TD_LANES, length));
            vf_store_until(TD_STORED_F32, y, at, length, corrected(logarithm, value, correction));
        }
    }
}

/* The `lanes` lines that start side by side at x. */
TD_INLINE void real_across(bool logarithm, size_t lanes, size_t length, size_t step, float beta,
                           const float *x, float *y) {
    size_t end = length * step;
    vf largest = vf_splat(-INFINITY), total = {0};
    for (size_t at = 0; at < end; at += step)
        largest = vf_max(vf_load(x + at), largest);
    for (size_t at = 0; at < end;) {
        vf sum = {0};
        for (size_t stop = TD_MIN(at + RUN / TD_LANES * step, end); at < stop; at += step) {
            vf below = (vf_load(x + at) - largest) * beta, exp = exp_of(below);
            vf_store_until(TD_STORED_F32, y + at, 0, lanes, logarithm ? below : exp);
            sum += exp;
        }
        total += sum;
    }
    vf correction = correction_for(logarithm, total);
    for (size_t at = 0; at < end; at += step)
        vf_store_until(TD_STORED_F32, y + at, 0, lanes,
                       corrected(logarithm, vf_load(y + at), correction));
}

/* TD_LANES short lines, turned to lie side by side. They are summed in pairs, as fold_each does, so
 * that a line's result does not depend on how many come with it. */
TD_INLINE void real_turned(bool logarithm, size_t length, float beta, const float *x, float *y) {
    _Static_assert(SHORT_LINE <= 4, "a short line is two pairs");
    vf tile[SHORT_LINE], exps[4] = {{0}}, largest = vf_splat(-INFINITY);
    for (size_t i = 0; i < length; i++) {
        tile[i] = vf_load_spaced(TD_STORED_F32, x, i, length);
        largest = vf_max(tile[i], largest);
    }
    for (size_t i = 0; i < length; i++) {
        tile[i] = (tile[i] - largest) * beta;
        exps[i] = exp_of(tile[i]);
    }
    vf correction = correction_for(logarithm, (exps[0] + exps[1]) + (exps[2] + exps[3]));
    for (size_t i = 0; i < length; i++) {
        vf value = corrected(logarithm, logarithm ? tile[i] : exps[i], correction);
        TD_UNROLL for (size_t lane = 0; lane < TD_LANES; lane++) {
            y[lane * length + i] = value[lane];
        }
    }
}

TD_INLINE void real_lines(bool logarithm, td_lines lines, float beta, const float *x, float *y) {
    size_t block = lines.length * lines.inner, count;
    for (size_t left = lines.outer; left; left -= count, x += count * block, y += count * block) {
        if (lines.inner > 1) {
            count = 1;
            for (size_t i = 0; i < lines.inner; i += TD_LANES)
                real_across(logarithm, lines.inner - i, lines.length, lines.inner, beta, x + i,
                            y + i);
        } else if (lines.length <= SHORT_LINE && left >= TD_LANES) {
            count = TD_LANES;
            real_turned(logarithm, lines.length, beta, x, y);
        } else if (lines.length <= TD_LANES && left >= TD_LANES) {
            count = TD_LANES;
            real_narrow(logarithm, lines.length, beta, x, y);
        } else {
            count = TD_MIN(left, TD_CLAMP(BATCH_VALUES / TD_MAX(lines.length, 1), 1, TD_LANES));
            real_along(logarithm, count, lines.length, beta, x, y);
        }
    }
}

static void real(td_lines lines, float beta, bool logarithm, const float *x, float *y) {
    if (logarithm)
        real_lines(true, lines, beta, x, y);
    else
        real_lines(false, lines, beta, x, y);
}

/* ---- Quantised values ----
 *
 * Tables are read an element at a time: microcode makes gathers slower than that on many cores. */

TD_INLINE void interpolate_exps(const td_softmax *softmax, const int16_t *x, size_t length,
                                int32_t largest, int32_t *exps) {
    vi_scaler to_table = vi_scaler_of(softmax->to_table);
    for (size_t at = 0; at < length; at += TD_LANES) {
        vi below = vi_scale(vi_min(vi_load_i16(x + at) - largest, (vi){0}), &to_table);
        vi position = vi_max(below + UINT16_MAX, (vi){0}), cell = position >> 7;
        vi first = {0}, next = {0};
        TD_UNROLL for (int lane = 0; lane < TD_LANES; lane++) {
            first[lane] = softmax->exps[cell[lane]];
            next[lane] = softmax->exps[cell[lane] + 1];
        }
        vi_store(exps + at, first + (((next - first) * (position & 127) + 64) >> 7));
    }
}

TD_INLINE void look_up_exps(td_storage from, const int32_t *table, const void *x, size_t length,
                            int32_t largest, int32_t *exps) {
    _Pragma("GCC unroll 4") for (size_t i = 0; i < length; i++) {
        exps[i] = table[largest - td_stored_get(x, i, from)];
    }
}

TD_INLINE vi summand_of(td_storage from, vi exp) {
    const int shift = from == TD_STORED_I16 ? 0 : TD_SOFTMAX_SUM_SHIFT;
    return (vi)(((vu)exp + (1u << shift >> 1)) >> shift);
}

TD_INLINE vi rounded(const td_softmax *softmax, vf steps) {
    int32_t zero_point = softmax->zero_point;
    return vi_round_clamped(steps, vi_splat(zero_point),
                            vf_splat((float)(td_stored_min(softmax->to) - zero_point)),
                            vf_splat((float)(td_stored_max(softmax->to) - zero_point)));
}

TD_INLINE int64_t sum_of_exps(td_storage from, const int32_t *exps, size_t length) {
    int64_t total = 0;
    for (size_t at = 0; at < length;) {
        vi sum = {0};
        for (size_t end = TD_MIN(at + RUN / 2, length); at < end; at += TD_LANES)
            sum += summand_of(from, (vi)vf_until(at, length, vf_load(exps + at), 0));
        total += vi_sum(sum);
    }
    return total;
}

TD_INLINE vi output_of(td_storage from, const td_softmax *softmax, td_softmax_share share, vi exp) {
    int32_t min = td_stored_min(softmax->to), max = td_stored_max(softmax->to);
    if (from != TD_STORED_I16 && !softmax->exact)
        return rounded(softmax, vf_from_int(exp) * share.factor);
    vu product = from == TD_STORED_I16 ? (vu)exp * (uint32_t)share.mantissa
                                       : (vu)vi_mul_high_round(exp, vi_splat(share.mantissa));
    vi value = (vi)((product + (1u << share.right >> 1)) >> share.right);
    return vi_min(value + (from == TD_STORED_I16 ? 0 : min), vi_splat(max));
}

TD_INLINE void quantised_along(td_storage from, td_softmax softmax, td_lines lines, const void *x,
                               void *y, int32_t *exps) {
    size_t length = lines.length;
    softmax.from = from;
    for (size_t first = 0; first < lines.outer * length; first += length) {
        const void *line = td_element_in(from, x, first);
        int32_t largest = (int32_t)vf_largest(largest_by_lane(from, line, length));
        if (from == TD_STORED_I16)
            interpolate_exps(&softmax, line, length, largest, exps);
        else
            look_up_exps(from, softmax.exps, line, length, largest, exps);
        td_softmax_share share = td_softmax_share_of(&softmax, sum_of_exps(from, exps, length));
        for (size_t at = 0; at < length; at += TD_LANES) {
            vi value = output_of(from, &softmax, share, vi_load(exps + at));
            if (softmax.to == TD_STORED_I16)
                vi_store_until(TD_STORED_I16, y, first + at, first + length, value);
            else
                vi_store_until(TD_STORED_U8, y, first + at, first + length, value);
        }
    }
}

/* TD_LANES short lines of 8-bit inputs and outputs, turned to lie side by side. */
TD_INLINE void bytes_turned(td_storage from, const td_softmax *softmax, size_t length,
                            const void *x, uint8_t *y) {
    vf tile[SHORT_BYTES], largest = vf_splat(-INFINITY);
    for (size_t i = 0; i < length; i++) {
        tile[i] = vf_load_spaced(from, x, i, length);
        largest = vf_max(tile[i], largest);
    }
    vi sum = {0};
    for (size_t i = 0; i < length; i++) {
        vi distance = vf_to_int(largest - tile[i]), exp = {0};
        TD_UNROLL for (int lane = 0; lane < TD_LANES; lane++) {
            exp[lane] = softmax->exps[distance[lane]];
        }
        sum += summand_of(from, exp);
        tile[i] = vf_from_int(exp);
    }
    vf factor = softmax->steps_per_unit / (vf_from_int(sum) * (float)(1 << TD_SOFTMAX_SUM_SHIFT));
    for (size_t i = 0; i < length; i++) {
        vi value = rounded(softmax, tile[i] * factor);
        TD_UNROLL for (int lane = 0; lane < TD_LANES; lane++) {
            y[(size_t)lane * length + i] = (uint8_t)value[lane];
        }
    }
}

static void short_lines(td_softmax softmax, td_lines lines, const void *x, void *y, int32_t *exps) {
    size_t step = TD_LANES * lines.length, at = 0;
    bool can_turn = softmax.from == softmax.to && softmax.from != TD_STORED_I16 && !softmax.exact;
    for (; can_turn && lines.outer >= TD_LANES; lines.outer -= TD_LANES, at += step) {
        if (softmax.from == TD_STORED_I8)
            bytes_turned(TD_STORED_I8, &softmax, lines.length, (const char *)x + at,
                         (uint8_t *)y + at);
        else
            bytes_turned(TD_STORED_U8, &softmax, lines.length, (const char *)x + at,
                         (uint8_t *)y + at);
    }
    td_softmax_c.quantised(&softmax, lines, (const char *)x + at, (char *)y + at, exps);
}

static void quantised(const td_softmax *softmax, td_lines lines, const void *x, void *y,
                      int32_t *exps) {
    if (lines.inner > 1)
        td_softmax_c.quantised(softmax, lines, x, y, exps);
    else if (lines.length <= SHORT_BYTES)
        short_lines(*softmax, lines, x, y, exps);
    else
        TD_WITH_QUANTISED_STORAGE(softmax->from, quantised_along, *softmax, lines, x, y, exps);
}

TD_TIER_KERNELS(softmax) = {real, quantised};
