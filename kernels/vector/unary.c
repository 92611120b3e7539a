#include "kernels/unary.h"

#include "kernels/vector/math.h"

enum { IN_FLIGHT = 4 };

#define DEFINE(name, expression)                                                                   \
    TD_INLINE vf apply_##name(vf x, vf a, vf b) {                                                  \
        (void)a, (void)b;                                                                          \
        return (expression);                                                                       \
    }                                                                                              \
    static void map_##name(const float *x, float *y, size_t count, float a, float b) {             \
        map(apply_##name, x, y, count, vf_splat(a), vf_splat(b));                                  \
    }

TD_INLINE void map(vf (*apply)(vf, vf, vf), const float *x, float *y, size_t count, vf a, vf b) {
    const size_t step = TD_LANES;
    size_t at = 0;
    for (; at + IN_FLIGHT * step <= count; at += IN_FLIGHT * step) {
        vf results[IN_FLIGHT];
        TD_UNROLL
        for (size_t i = 0; i < IN_FLIGHT; i++)
            results[i] = apply(vf_load(x + at + i * step), a, b);
        TD_UNROLL
        for (size_t i = 0; i < IN_FLIGHT; i++)
            vf_store(y + at + i * step, results[i]);
    }
    for (; at < count; at += step)
        vf_store_part(y + at, apply(vf_load(x + at), a, b), count - at < step ? count - at : step);
}

TD_INLINE vf unit_clamp(vf x) {
    return vf_clamp(x, vf_splat(0), vf_splat(1));
}

TD_INLINE vf softplus(vf x) {
    vf e = vf_exp(-vf_abs(x)), sum = 1.0f + e;
    /* The last term gives back what the sum rounded off. */
    return vf_max_keeping_nan(vf_splat(0), x) + (vf_log(sum) + (e - (sum - 1.0f)) / sum);
}

/* With u = x / sqrt 2, this is x / 2 + u^2 erf(u) / (u sqrt 2). */
TD_INLINE vf gelu(vf x) {
    vf half = 0.5f * x, square = half * x;
    return vf_select(square > TD_ERF_REACH * TD_ERF_REACH, half + vf_abs(half),
                     vf_fma(square, vf_erf_ratio(square, (float)M_SQRT1_2), half));
}

/* tanh(log(1 + e)) is n / (n + 2), where n = e (e + 2). */
TD_INLINE vf mish(vf x) {
    vf e = vf_exp(vf_min(x, vf_splat(20))), n = e * (e + 2.0f);
    return x * (n / (n + 2.0f));
}

/* Both are sin r or its negative, where r is x less a multiple of pi / 2: even, or odd for cos. */
TD_INLINE vf wave(vf x, bool is_cosine) {
    /* Adding this rounds to a whole number, and leaves its parity in the lowest bit. */
    const float magic = 0x1.8p23f, shift = is_cosine ? 0.5f : 0;
    vf whole = vf_fma(x, vf_splat((float)M_1_PI), vf_splat(shift)) + magic;
    vf n = whole - magic - shift;
    vf r = vf_fma(n, vf_splat(-0x1.921fb6p1f), x);
    r = vf_fma(n, vf_splat(0x1.ee59dap-49f), vf_fma(n, vf_splat(0x1.777a5cp-24f), r));
    vf t = r * r;
    vf p = VF_POLYNOMIAL(t, -2.38453772e-08f, 2.7522924e-06f, -0.000198408205f, 0.00833333097f,
                         -0.166666672f);
    vf y = (vf)((vu)(r * vf_fma(p, t, vf_splat(1))) ^ (vu)whole << 31);
    /* Further out, three parts of pi are too few. */
    vi is_far = vf_abs(x) > 0x1p17f;
    if (vi_any(is_far))
        for (int lane = 0; lane < TD_LANES; lane++)
            if (is_far[lane])
                y[lane] = is_cosine ? cosf(x[lane]) : sinf(x[lane]);
    return y;
}

// clang-format off
DEFINE(ABS, vf_abs(x))
DEFINE(NEG, -x)
DEFINE(SIGN, vf_from_int((x < 0.0f) - (x > 0.0f)))
DEFINE(SQUARE, x * x)
DEFINE(CUBE, x * x * x)
DEFINE(SQRT, vf_sqrt(x))
DEFINE(RSQRT, 1.0f / vf_sqrt(x))
DEFINE(RECIPROCAL, 1.0f / x)
DEFINE(FLOOR, vf_floor(x))
DEFINE(CEIL, vf_ceil(x))
DEFINE(ROUND, vf_round(x))
DEFINE(EXP, vf_exp(x))
DEFINE(LOG, vf_log(x))
DEFINE(SIN, wave(x, false))
DEFINE(COS, wave(x, true))
DEFINE(TANH, vf_tanh(x))
DEFINE(LOGISTIC, vf_sigmoid(x))
DEFINE(ERF, vf_erf(x))
DEFINE(GELU, gelu(x))
/* (1 + tanh u) / 2 is the logistic of 2 u. */
DEFINE(GELU_TANH, x / vf_logistic_divisor(x * VF_POLYNOMIAL(x * x, 0.0713548163f, 1.59576912f)))
DEFINE(HARD_SWISH, x * unit_clamp((x + 3.0f) * (1.0f / 6)))
DEFINE(SOFTPLUS, softplus(x))
DEFINE(SOFTSIGN, x / (1.0f + vf_abs(x)))
DEFINE(MISH, mish(x))
DEFINE(CLAMP, vf_clamp(x, a, b))
DEFINE(LEAKY_RELU, vf_select(x < 0.0f, a * x, x))
DEFINE(ELU, b * vf_select(x < 0.0f, a * vf_expm1_negative(x), x))
DEFINE(CELU, vf_select(x < 0.0f, a * vf_expm1_negative(x / a), x))
DEFINE(HARD_SIGMOID, unit_clamp(a * x + b))
DEFINE(SWISH, x / vf_logistic_divisor(a * x))
// clang-format on

#ifdef __aarch64__

typedef struct lookup_table {
    uint8x16x4_t quarters[4];
} lookup_table;

TD_INLINE void load_table(lookup_table *table, const uint8_t *entries) {
    TD_UNROLL
    for (size_t i = 0; i < 4; i++)
        table->quarters[i] = vld1q_u8_x4(entries + 64 * i);
}

TD_INLINE vb look_up(const lookup_table *table, vb x) {
    uint8x16_t y = vqtbl4q_u8(table->quarters[0], (uint8x16_t)x);
    TD_UNROLL
    for (size_t i = 1; i < 4; i++) {
        x -= 64;
        y = vqtbx4q_u8(y, table->quarters[i], (uint8x16_t)x);
    }
    return (vb)y;
}

#elif TD_VECTOR_BYTES == 64

/* This tier permutes words but not bytes. So word k of each half of the table holds its entries k
 * and k + 64, and the even and odd bytes of the input are looked up apart. */
typedef struct lookup_table {
    __m512i words[4];
} lookup_table;

TD_INLINE void load_table(lookup_table *table, const uint8_t *entries) {
    TD_UNROLL
    for (size_t i = 0; i < 4; i++) {
        const uint8_t *first = entries + i / 2 * 128 + i % 2 * 32;
        table->words[i] = (__m512i)((vw)vs_load_u8(first) | (vw)vs_load_u8(first + 64) << 8);
    }
}

TD_INLINE __mmask32 words_with(__m512i x, short bit) {
    return _mm512_test_epi16_mask(x, _mm512_set1_epi16(bit));
}

TD_INLINE __m512i look_up_words(const lookup_table *table, __m512i x) {
    return _mm512_mask_blend_epi16(words_with(x, 128),
                                   _mm512_permutex2var_epi16(table->words[0], x, table->words[1]),
                                   _mm512_permutex2var_epi16(table->words[2], x, table->words[3]));
}

TD_INLINE vb look_up(const lookup_table *table, vb x) {
    __m512i even = look_up_words(table, (__m512i)x);
    __m512i odd = look_up_words(table, (__m512i)((vw)x >> 8));
    even = _mm512_mask_srli_epi16(even, words_with((__m512i)x, 64), even, 8);
    odd = _mm512_mask_slli_epi16(odd, words_with((__m512i)~x, 64 << 8), odd, 8);
    return (vb)_mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, even, odd);
}

#else

/* A byte shuffle reads 16 entries, and gives 0 for a negative index. So each half of the table is
 * kept as 8 rows, each XORed with the one before, and an index that falls by 16 a row gathers
 * exactly the rows that cancel to its own. */
typedef struct lookup_table {
    vb rows[16];
} lookup_table;

TD_INLINE void load_table(lookup_table *table, const uint8_t *entries) {
    vb previous = {0};
    TD_UNROLL
    for (size_t i = 0; i < 16; i++) {
        vb row = (vb)_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)(entries + 16 * i)));
        table->rows[i] = i % 8 ? row ^ previous : row;
        previous = row;
    }
}

TD_INLINE vb look_up(const lookup_table *table, vb x) {
    vb index = x & 127, low = {0}, high = {0};
    TD_UNROLL
    for (size_t i = 0; i < 8; i++) {
        low ^= (vb)_mm256_shuffle_epi8((__m256i)table->rows[i], (__m256i)index);
        high ^= (vb)_mm256_shuffle_epi8((__m256i)table->rows[8 + i], (__m256i)index);
        index -= 16;
        /* Stops the compiler from keeping a constant for each row, for want of registers. */
        __asm__("" : "+v"(index), "+v"(low), "+v"(high));
    }
    return (vb)vi_select((vi)(x > 127), (vi)high, (vi)low);
}

#endif

static void lookup(const uint8_t *x, uint8_t *y, size_t count, const uint8_t entries[256]) {
    lookup_table table;
    load_table(&table, entries);
    size_t at = 0;
    for (; at + sizeof(vb) <= count; at += sizeof(vb))
        vb_store(y + at, look_up(&table, vb_load(x + at)));
    if (at < count)
        vb_store_part(y + at, look_up(&table, vb_load(x + at)), count - at);
}

#define ENTRY(name) map_##name,
TD_TIER_KERNELS(unary) = {{TD_UNARY_FUNCTIONS(ENTRY)}, lookup};
