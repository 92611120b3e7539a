#include "kernels/staging.h"

#include "kernels/vector/bfloat.h"
#include "kernels/vector/dot.h"
#include "kernels/vector/stored.h"

TD_INLINE vi quantise_lanes(const td_staging *staging, const uint8_t *x) {
    vf values = vf_load(x);
    vf scaled = vf_limited(staging->divides ? values / staging->factor
                                            : values * staging->factor + staging->offset);
    if (staging->ties_away)
        return __builtin_convertvector(scaled + scaled, vi) - __builtin_convertvector(scaled, vi);
    return vf_to_int(scaled);
}

/* 2 * TD_LANES source bytes from value `at` on, each in a word. `at` is below `count`. */
TD_INLINE vs source_words(const td_staging *staging, td_staged_from from, const uint8_t *x,
                          size_t at, size_t count) {
    if (from == TD_FROM_BYTES)
        return vs_load_u8(x + at);
    if (from != TD_FROM_REALS)
        return (vs)(((vw)vs_load(x + 2 * at) >> (from == TD_FROM_HIGH_BYTES ? 8 : 0)) & 0xff);
    vi first = quantise_lanes(staging, x + 4 * at);
    vi second = at + TD_LANES < count ? quantise_lanes(staging, x + 4 * (at + TD_LANES)) : first;
    vs words = vs_add_saturated(vi_pack_i16(first, second), vs_splat((int16_t)staging->zero_point));
    return vs_min(vs_max(words, vs_splat(INT8_MIN)), vs_splat(INT8_MAX)) & 0xff;
}

TD_INLINE void stage_runs(td_staging staging, const uint8_t *x, uint8_t *y, td_runs runs,
                          td_staged_from from, bool widens) {
    const size_t half = TD_VECTOR_BYTES / 2, count = runs.count;
    vb flip = vb_splat(staging.flip);
    vs word_flip = vs_splat(staging.flip), zero = vs_splat(staging.zero);
    for (; runs.runs; runs.runs--, x += runs.x_stride, y += runs.y_stride) {
        for (size_t at = 0; at < count; at += widens ? half : 2 * half) {
            if (widens) {
                vs_store(y + 2 * at,
                         (source_words(&staging, from, x, at, count) ^ word_flip) - zero);
            } else if (from == TD_FROM_BYTES) {
                vb_store(y + at, vb_load(x + at) ^ flip);
            } else {
                vs first = source_words(&staging, from, x, at, count), second = first;
                if (at + half < count)
                    second = source_words(&staging, from, x, at + half, count);
                vb_store(y + at, vs_pack_u8(first, second) ^ flip);
            }
        }
    }
}

/* What a dense layer does to each row of floats, a vector of bytes at a time. Gives how many values
 * it has done. */
TD_INLINE size_t quantise_whole_vectors(const td_staging *staging, const float *x, uint8_t *y,
                                        size_t count, bool divides) {
    vf factor = vf_splat(staging->factor), offset = vf_splat(staging->offset);
    vs zero_point = vs_splat((int16_t)(staging->zero_point - INT8_MIN));
    vb flip = vb_splat(staging->flip ^ 0x80);
    size_t at = 0;
    for (; at + TD_VECTOR_BYTES <= count; at += TD_VECTOR_BYTES) {
        vi whole[4];
        TD_UNROLL
        for (size_t i = 0; i < 4; i++) {
            vf values = vf_load(x + at + i * TD_LANES);
            whole[i] = vf_to_int(vf_limited(divides ? values / factor : values * factor + offset));
        }
        vb bytes = vs_pack_blocks(vs_add_saturated(vi_pack_blocks(whole[0], whole[1]), zero_point),
                                  vs_add_saturated(vi_pack_blocks(whole[2], whole[3]), zero_point));
        vb_store(y + at, vb_order_packed(bytes) ^ flip);
    }
    return at;
}

TD_INLINE void stage_from(const td_staging *staging, const void *x, void *y, const td_runs *runs,
                          td_staged_from from) {
    if (staging->widens)
        stage_runs(*staging, x, y, *runs, from, true);
    else
        stage_runs(*staging, x, y, *runs, from, false);
}

static void stage_reals(const td_staging *staging, const float *x, uint8_t *y, td_runs runs) {
    size_t done = 0;
    if (runs.runs == 1 && !staging->widens && !staging->ties_away)
        done = staging->divides ? quantise_whole_vectors(staging, x, y, runs.count, true)
                                : quantise_whole_vectors(staging, x, y, runs.count, false);
    runs.count -= done;
    stage_from(staging, x + done, y + done, &runs, TD_FROM_REALS);
}

static void stage_bfloats(const uint8_t *x, uint8_t *y, td_runs runs) {
    for (; runs.runs; runs.runs--, x += runs.x_stride, y += runs.y_stride) {
        for (size_t at = 0; at < runs.count; at += 2 * (size_t)TD_LANES) {
            vu first = vu_rounded_bfloat(vf_load(x + 4 * at)), second = first;
            if (at + TD_LANES < runs.count)
                second = vu_rounded_bfloat(vf_load(x + 4 * (at + TD_LANES)));
            vs_store(y + 2 * at, vs_high_halves(first, second));
        }
    }
}

static void stage(const td_staging *staging, const void *x, void *y, const td_runs *runs) {
    switch (staging->from) {
    case TD_FROM_BYTES:
        stage_from(staging, x, y, runs, TD_FROM_BYTES);
        break;
    case TD_FROM_LOW_BYTES:
        stage_from(staging, x, y, runs, TD_FROM_LOW_BYTES);
        break;
    case TD_FROM_HIGH_BYTES:
        stage_from(staging, x, y, runs, TD_FROM_HIGH_BYTES);
        break;
    case TD_FROM_REALS:
        stage_reals(staging, x, y, *runs);
        break;
    case TD_FROM_REALS_AS_BF16:
        stage_bfloats(x, y, *runs);
        break;
    }
}

static void range(const float *x, size_t count, float *min, float *max) {
    const size_t step = TD_LANES;
    vf low[4] = {0}, high[4] = {0};
    size_t at = 0;
    for (; at + 4 * step <= count; at += 4 * step) {
        TD_UNROLL
        for (size_t i = 0; i < 4; i++) {
            vf values = vf_load(x + at + i * step);
            low[i] = vf_min(values, low[i]);
            high[i] = vf_max(values, high[i]);
        }
    }
    for (; at < count; at += step) {
        vf values = (vf)((vi)vf_load(x + at) & (vi_lane_numbers() < (int32_t)(count - at)));
        low[0] = vf_min(values, low[0]);
        high[0] = vf_max(values, high[0]);
    }
    *min = -vf_largest(-vf_min(vf_min(low[0], low[1]), vf_min(low[2], low[3])));
    *max = vf_largest(vf_max(vf_max(high[0], high[1]), vf_max(high[2], high[3])));
}

TD_TIER_KERNELS(staging) = {stage, range};
