/* The AVX2 words of kernels/vector/simd.h, which includes this. */
#ifndef TD_KERNELS_X86_AVX2_H
#define TD_KERNELS_X86_AVX2_H

#include <immintrin.h>

#ifdef TD_AVX_VNNI
#define TD_THIS_TIER avxvnni
#else
#define TD_THIS_TIER avx2
#endif
#define TD_VECTOR_REGISTERS 16

TD_INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm256_fmadd_ps(a, b, c);
}

TD_INLINE vf vf_min(vf a, vf b) {
    return _mm256_min_ps(a, b);
}

TD_INLINE vf vf_max(vf a, vf b) {
    return _mm256_max_ps(a, b);
}

TD_INLINE vf vf_min_keeping_nan(vf bound, vf x) {
    return _mm256_min_ps(bound, x);
}

TD_INLINE vf vf_max_keeping_nan(vf bound, vf x) {
    return _mm256_max_ps(bound, x);
}

TD_INLINE vf vf_sqrt(vf x) {
    return _mm256_sqrt_ps(x);
}

TD_INLINE vf vf_floor(vf x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

TD_INLINE vf vf_ceil(vf x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
}

TD_INLINE vf vf_round(vf x) {
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

TD_INLINE vi vf_to_int(vf x) {
    return (vi)_mm256_cvtps_epi32(x);
}

TD_INLINE vf vf_load_half(const void *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
}

TD_INLINE vi vf_to_half(vf x) {
    return (vi)_mm256_cvtepu16_epi32(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

TD_INLINE vi vi_min(vi a, vi b) {
    return (vi)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

TD_INLINE vi vi_max(vi a, vi b) {
    return (vi)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

TD_INLINE vs vs_min(vs a, vs b) {
    return (vs)_mm256_min_epi16((__m256i)a, (__m256i)b);
}

TD_INLINE vs vs_max(vs a, vs b) {
    return (vs)_mm256_max_epi16((__m256i)a, (__m256i)b);
}

TD_INLINE vb vb_select(vb mask, vb yes, vb no) {
    return (vb)_mm256_blendv_epi8((__m256i)no, (__m256i)yes, (__m256i)mask);
}

TD_INLINE vb vb_min(vb a, vb b) {
    return (vb)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

TD_INLINE vb vb_max(vb a, vb b) {
    return (vb)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

TD_INLINE vs vs_add_saturated(vs a, vs b) {
    return (vs)_mm256_adds_epi16((__m256i)a, (__m256i)b);
}

TD_INLINE vs vs_mul_high_round(vs a, vs b) {
    return (vs)_mm256_mulhrs_epi16((__m256i)a, (__m256i)b);
}

TD_INLINE vi vi_load_u8(const void *from) {
    return (vi)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

TD_INLINE vi vi_load_i8(const void *from) {
    return (vi)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
}

TD_INLINE vi vi_load_i16(const void *from) {
    return (vi)_mm256_cvtepi16_epi32(_mm_loadu_si128(from));
}

TD_INLINE vs vs_load_u8(const void *from) {
    return (vs)_mm256_cvtepu8_epi16(_mm_loadu_si128(from));
}

TD_INLINE vs vs_load_i8(const void *from) {
    return (vs)_mm256_cvtepi8_epi16(_mm_loadu_si128(from));
}

TD_INLINE vi vi_mul_high_round(vi a, vi b) {
    __m256i half = _mm256_set1_epi64x(1 << 30);
    __m256i even = _mm256_add_epi64(_mm256_mul_epi32((__m256i)a, (__m256i)b), half);
    __m256i odd =
        _mm256_mul_epi32(_mm256_srli_epi64((__m256i)a, 32), _mm256_srli_epi64((__m256i)b, 32));
    odd = _mm256_slli_epi64(_mm256_add_epi64(odd, half), 1);
    return (vi)_mm256_blend_epi32(_mm256_srli_epi64(even, 31), odd, 0xaa);
}

TD_INLINE __m256i undo_lane_packing(__m256i packed) {
    return _mm256_permute4x64_epi64(packed, 0xd8);
}

TD_INLINE vs vi_pack_i16(vi a, vi b) {
    return (vs)undo_lane_packing(_mm256_packs_epi32((__m256i)a, (__m256i)b));
}

TD_INLINE vb vs_pack_u8(vs a, vs b) {
    return (vb)undo_lane_packing(_mm256_packus_epi16((__m256i)a, (__m256i)b));
}

TD_INLINE vb vs_pack_i8(vs a, vs b) {
    return (vb)undo_lane_packing(_mm256_packs_epi16((__m256i)a, (__m256i)b));
}

TD_INLINE vf vf_evens(vf a, vf b) {
    return (vf)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0x88), 0xd8);
}

TD_INLINE vf vf_odds(vf a, vf b) {
    return (vf)_mm256_permute4x64_pd((__m256d)_mm256_shuffle_ps(a, b, 0xdd), 0xd8);
}

TD_INLINE float vf_sum(vf x) {
    __m128 half = _mm_add_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_add_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
}

TD_INLINE float vf_largest(vf x) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

TD_INLINE int32_t vi_sum(vi x) {
    __m128i half =
        _mm_add_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
    half = _mm_add_epi32(half, _mm_unpackhi_epi64(half, half));
    return _mm_cvtsi128_si32(_mm_add_epi32(half, _mm_srli_epi64(half, 32)));
}

TD_INLINE uint32_t vi_mask_bits(vi mask) {
    return (uint32_t)_mm256_movemask_ps((__m256)mask);
}

TD_INLINE bool vi_any(vi mask) {
    return _mm256_movemask_ps((__m256)mask) != 0;
}

TD_INLINE vb vi_narrow_8(vi x) {
    __m256i bytes = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    return (vb)_mm256_castsi128_si256(
        _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1)));
}

TD_INLINE vb vi_narrow_16(vi x) {
    return (vb)undo_lane_packing(
        _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi64x(0x0d0c090805040100)));
}

TD_INLINE void vb_store_part(void *to, vb value, size_t bytes) {
    if (bytes == sizeof value) {
        _mm256_storeu_si256(to, (__m256i)value);
        return;
    }
    /* Masked stores are slow on AMD cores, and have no byte form. */
    uint8_t *at = to;
    __m128i half = _mm256_castsi256_si128((__m256i)value);
    if (bytes & 16) {
        _mm_storeu_si128(to, half);
        at += 16;
        half = _mm256_extracti128_si256((__m256i)value, 1);
    }
    if (!(bytes & 15))
        return;
    uint64_t word = (uint64_t)_mm_cvtsi128_si64(half);
    if (bytes & 8) {
        memcpy(at, &word, 8);
        at += 8;
        word = (uint64_t)_mm_extract_epi64(half, 1);
    }
    if (bytes & 4) {
        memcpy(at, &word, 4);
        at += 4;
        word >>= 32;
    }
    if (bytes & 2) {
        memcpy(at, &word, 2);
        at += 2;
        word >>= 16;
    }
    if (bytes & 1)
        *at = (uint8_t)word;
}

#endif
