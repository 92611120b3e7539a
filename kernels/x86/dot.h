/* The x86 words of kernels/vector/dot.h, which includes this. */
#ifndef TD_KERNELS_X86_DOT_H
#define TD_KERNELS_X86_DOT_H

#if TD_VECTOR_BYTES == 64

#define TD_HAS_QUADS 1
#define TD_THIS_DOT TD_DOT_UNSIGNED_QUADS
#define X86(name, a, b) _mm512_##name((__m512i)(a), (__m512i)(b))

/* With the intrinsics, GCC 12 copies every accumulator in every turn of a loop. */
TD_INLINE vi vi_dot_quads(vi sum, vi x, vi weights) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
}

TD_INLINE vi vi_dot_quads_at(vi sum, vi x, const void *from) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "m"(*(const char(*)[sizeof x])from));
    return sum;
}

TD_INLINE vi vi_dot_pairs(vi sum, vi x, vi weights) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
}

TD_INLINE vi vi_dot_bfloats(vi sum, vi x, vi weights) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
}

TD_INLINE vi vi_mul_high_biased(vi a, vi b) {
    __m512i bias = _mm512_set1_epi64(1 << 30);
    __m512i even = X86(add_epi64, X86(mul_epi32, a, b), bias);
    __m512i odd =
        X86(mul_epi32, _mm512_srli_epi64((__m512i)a, 32), _mm512_srli_epi64((__m512i)b, 32));
    return (vi)_mm512_mask_shuffle_epi32(X86(add_epi64, odd, bias), 0x5555, even, _MM_PERM_DDBB);
}

TD_INLINE vi vi_add_neighbours(vi a, vi b) {
    const vi even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return (vi)_mm512_add_epi32(
        _mm512_permutex2var_epi32((__m512i)a, (__m512i)even, (__m512i)b),
        _mm512_permutex2var_epi32((__m512i)a, (__m512i)(even + 1), (__m512i)b));
}

TD_INLINE vb vb_order_packed(vb x) {
    const vi order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (vb)X86(permutexvar_epi32, order, x);
}

TD_INLINE vi vi_permute(vi x, vi lanes) {
    return (vi)X86(permutexvar_epi32, lanes, x);
}

TD_INLINE vi vi_load_pieces(const uint8_t *const *from, size_t at, size_t count) {
    if (count == 1)
        return vi_load(from[0] + at);
    if (count == 2)
        return (vi)_mm512_inserti64x4(
            _mm512_castsi256_si512(_mm256_loadu_si256((const void *)(from[0] + at))),
            _mm256_loadu_si256((const void *)(from[1] + at)), 1);
    __m512i all = _mm512_castsi128_si512(_mm_loadu_si128((const void *)(from[0] + at)));
    all = _mm512_inserti32x4(all, _mm_loadu_si128((const void *)(from[1] + at)), 1);
    all = _mm512_inserti32x4(all, _mm_loadu_si128((const void *)(from[2] + at)), 2);
    return (vi)_mm512_inserti32x4(all, _mm_loadu_si128((const void *)(from[3] + at)), 3);
}

TD_INLINE vd vd_from_ints(const int32_t *from) {
    return _mm512_cvtepi32_pd(_mm256_loadu_si256((const void *)from));
}

TD_INLINE vd vd_from_reals(const float *from) {
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
}

TD_INLINE vi vi_join(half_ints low, half_ints high) {
    return (vi)_mm512_inserti64x4(_mm512_castsi256_si512((__m256i)low), (__m256i)high, 1);
}

TD_INLINE void vb_store_piece(void *to, vb x, size_t piece, size_t size, size_t count) {
    __m512i all = (__m512i)x;
    uint64_t mask = UINT64_MAX >> (64 - count);
    if (size > 32) {
        _mm512_mask_storeu_epi8(to, mask, all);
    } else if (size == 32) {
        _mm256_mask_storeu_epi8(to, (__mmask32)mask,
                                piece ? _mm512_extracti64x4_epi64(all, 1)
                                      : _mm512_castsi512_si256(all));
    } else {
        _mm_mask_storeu_epi8(to, (__mmask16)mask,
                             piece == 0   ? _mm512_castsi512_si128(all)
                             : piece == 1 ? _mm512_extracti32x4_epi32(all, 1)
                             : piece == 2 ? _mm512_extracti32x4_epi32(all, 2)
                                          : _mm512_extracti32x4_epi32(all, 3));
    }
}

#else

#define X86(name, a, b) _mm256_##name((__m256i)(a), (__m256i)(b))

#ifdef TD_AVX_VNNI
#define TD_HAS_QUADS 1
#define TD_THIS_DOT TD_DOT_UNSIGNED_QUADS
#include "kernels/x86/avx_vnni.h"

TD_INLINE vi vi_add_neighbours(vi a, vi b) {
    return (vi)undo_lane_packing(X86(hadd_epi32, a, b));
}
#else
#define TD_HAS_QUADS 0
#define TD_HAS_SMALL_QUADS
#define TD_THIS_DOT TD_DOT_PAIRS

/* vpmaddubsw saturates the sum of two products at 16 bits, which small weights cannot reach. The
 * ones stay in memory, as a tile leaves them no register. */
TD_INLINE vi vi_dot_quads(vi sum, vi x, vi weights) {
    static const vs ones = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    vi products;
    __asm__("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sum), "=&x"(products)
            : "x"(x), "x"(weights), "m"(ones));
    return sum;
}

/* One statement, or GCC starts all the products of a tile at once and runs out of registers. */
TD_INLINE vi vi_dot_pairs(vi sum, vi x, vi weights) {
    vi products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sum), "=&x"(products)
            : "x"(x), "x"(weights));
    return sum;
}
#endif

/* No faster than floats: it is only here to give bf16's answers. */
TD_INLINE vi vi_dot_bfloats(vi sum, vi x, vi weights) {
    vf odd = vf_fma((vf)(x & ~0xffff), (vf)(weights & ~0xffff), (vf)sum);
    return (vi)vf_fma((vf)((vu)x << 16), (vf)((vu)weights << 16), odd);
}

TD_INLINE vi vi_mul_high_biased(vi a, vi b) {
    return vi_mul_high_round(a, b) >> 1;
}

TD_INLINE vb vb_order_packed(vb x) {
    return (vb)X86(permutevar8x32_epi32, x, ((vi){0, 4, 1, 5, 2, 6, 3, 7}));
}

TD_INLINE vi vi_permute(vi x, vi lanes) {
    return (vi)X86(permutevar8x32_epi32, x, lanes);
}

TD_INLINE vi vi_load_pieces(const uint8_t *const *from, size_t at, size_t count) {
    return count == 1 ? vi_load(from[0] + at)
                      : (vi)_mm256_loadu2_m128i((const void *)(from[1] + at),
                                                (const void *)(from[0] + at));
}

TD_INLINE vd vd_from_ints(const int32_t *from) {
    return _mm256_cvtepi32_pd(_mm_loadu_si128((const void *)from));
}

TD_INLINE vd vd_from_reals(const float *from) {
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
}

TD_INLINE vi vi_join(half_ints low, half_ints high) {
    return (vi)_mm256_set_m128i((__m128i)high, (__m128i)low);
}

TD_INLINE void vb_store_piece(void *to, vb x, size_t piece, size_t size, size_t count) {
    size_t offset = piece * size;
    __m128i half =
        offset < 16 ? _mm256_castsi256_si128((__m256i)x) : _mm256_extracti128_si256((__m256i)x, 1);
    if (offset % 16)
        half = _mm_unpackhi_epi64(half, half);
    if (count == size && size <= 16)
        memcpy(to, &half, size);
    else
        vb_store_part(to, size <= 16 ? (vb)_mm256_castsi128_si256(half) : x, count);
}

#endif

/* A cast between vector types makes GCC keep each accumulator twice, once in each type. */
TD_INLINE vi vi_dot_reals(vi sum, vi x, vi weights) {
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(weights));
    return sum;
}

TD_INLINE vi vi_settled(vi sum) {
    __asm__("" : "+v"(sum));
    return sum;
}

TD_INLINE vi vi_zip_bytes(vi a, vi b, bool high) {
    return (vi)(high ? X86(unpackhi_epi8, a, b) : X86(unpacklo_epi8, a, b));
}

TD_INLINE vi vi_zip_words(vi a, vi b, bool high) {
    return (vi)(high ? X86(unpackhi_epi16, a, b) : X86(unpacklo_epi16, a, b));
}

TD_INLINE vs vi_pack_blocks(vi a, vi b) {
    return (vs)X86(packs_epi32, a, b);
}

TD_INLINE vb vs_pack_blocks(vs a, vs b) {
    return (vb)X86(packus_epi16, a, b);
}

#undef X86

#endif
