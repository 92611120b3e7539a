/* The AVX-512 words of kernels/vector/simd.h, which includes this. */
#ifndef TD_KERNELS_X86_AVX512_H
#define TD_KERNELS_X86_AVX512_H

#include <immintrin.h>

#define TD_THIS_TIER avx512vnni
#define TD_VECTOR_REGISTERS 32

TD_INLINE vf vf_fma(vf a, vf b, vf c) {
    return _mm512_fmadd_ps(a, b, c);
}

TD_INLINE vf vf_min(vf a, vf b) {
    return _mm512_min_ps(a, b);
}

TD_INLINE vf vf_max(vf a, vf b) {
    return _mm512_max_ps(a, b);
}

TD_INLINE vf vf_min_keeping_nan(vf bound, vf x) {
    return _mm512_min_ps(bound, x);
}

TD_INLINE vf vf_max_keeping_nan(vf bound, vf x) {
    return _mm512_max_ps(bound, x);
}

TD_INLINE vf vf_sqrt(vf x) {
    return _mm512_sqrt_ps(x);
}

TD_INLINE vf vf_floor(vf x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

TD_INLINE vf vf_ceil(vf x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC);
}

TD_INLINE vf vf_round(vf x) {
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
}

TD_INLINE vi vf_to_int(vf x) {
    return (vi)_mm512_cvtps_epi32(x);
}

TD_INLINE vf vf_load_half(const void *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
}

TD_INLINE vi vf_to_half(vf x) {
    return (vi)_mm512_cvtepu16_epi32(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

TD_INLINE vi vi_min(vi a, vi b) {
    return (vi)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

TD_INLINE vi vi_max(vi a, vi b) {
    return (vi)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

TD_INLINE vs vs_min(vs a, vs b) {
    return (vs)_mm512_min_epi16((__m512i)a, (__m512i)b);
}

TD_INLINE vs vs_max(vs a, vs b) {
    return (vs)_mm512_max_epi16((__m512i)a, (__m512i)b);
}

TD_INLINE vb vb_select(vb mask, vb yes, vb no) {
    return (mask & yes) | (~mask & no);
}

TD_INLINE vb vb_min(vb a, vb b) {
    return (vb)_mm512_min_epu8((__m512i)a, (__m512i)b);
}

TD_INLINE vb vb_max(vb a, vb b) {
    return (vb)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

TD_INLINE vs vs_add_saturated(vs a, vs b) {
    return (vs)_mm512_adds_epi16((__m512i)a, (__m512i)b);
}

TD_INLINE vs vs_mul_high_round(vs a, vs b) {
    return (vs)_mm512_mulhrs_epi16((__m512i)a, (__m512i)b);
}

TD_INLINE vi vi_load_u8(const void *from) {
    return (vi)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

TD_INLINE vi vi_load_i8(const void *from) {
    return (vi)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
}

TD_INLINE vi vi_load_i16(const void *from) {
    return (vi)_mm512_cvtepi16_epi32(_mm256_loadu_si256(from));
}

TD_INLINE vs vs_load_u8(const void *from) {
    return (vs)_mm512_cvtepu8_epi16(_mm256_loadu_si256(from));
}

TD_INLINE vs vs_load_i8(const void *from) {
    return (vs)_mm512_cvtepi8_epi16(_mm256_loadu_si256(from));
}

TD_INLINE vi vi_mul_high_round(vi a, vi b) {
    __m512i half = _mm512_set1_epi64(1 << 30);
    __m512i even = _mm512_add_epi64(_mm512_mul_epi32((__m512i)a, (__m512i)b), half);
    __m512i odd =
        _mm512_mul_epi32(_mm512_srli_epi64((__m512i)a, 32), _mm512_srli_epi64((__m512i)b, 32));
    odd = _mm512_slli_epi64(_mm512_add_epi64(odd, half), 1);
    return (vi)_mm512_mask_blend_epi32(0xaaaa, _mm512_srli_epi64(even, 31), odd);
}

TD_INLINE __m512i undo_lane_packing(__m512i packed) {
    return _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), packed);
}

TD_INLINE vs vi_pack_i16(vi a, vi b) {
    return (vs)undo_lane_packing(_mm512_packs_epi32((__m512i)a, (__m512i)b));
}

TD_INLINE vb vs_pack_u8(vs a, vs b) {
    return (vb)undo_lane_packing(_mm512_packus_epi16((__m512i)a, (__m512i)b));
}

TD_INLINE vb vs_pack_i8(vs a, vs b) {
    return (vb)undo_lane_packing(_mm512_packs_epi16((__m512i)a, (__m512i)b));
}

TD_INLINE vf vf_evens(vf a, vf b) {
    return _mm512_permutex2var_ps(
        a, _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30), b);
}

TD_INLINE vf vf_odds(vf a, vf b) {
    return _mm512_permutex2var_ps(
        a, _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31), b);
}

TD_INLINE float vf_sum(vf x) {
    return _mm512_reduce_add_ps(x);
}

TD_INLINE float vf_largest(vf x) {
    return _mm512_reduce_max_ps(x);
}

TD_INLINE int32_t vi_sum(vi x) {
    return _mm512_reduce_add_epi32((__m512i)x);
}

TD_INLINE uint32_t vi_mask_bits(vi mask) {
    return _mm512_movepi32_mask((__m512i)mask);
}

TD_INLINE bool vi_any(vi mask) {
    return _mm512_movepi32_mask((__m512i)mask) != 0;
}

TD_INLINE vb vi_narrow_8(vi x) {
    return (vb)_mm512_castsi128_si512(_mm512_cvtepi32_epi8((__m512i)x));
}

TD_INLINE vb vi_narrow_16(vi x) {
    return (vb)_mm512_castsi256_si512(_mm512_cvtepi32_epi16((__m512i)x));
}

TD_INLINE void vb_store_part(void *to, vb value, size_t bytes) {
    if (bytes == sizeof value)
        _mm512_storeu_si512(to, (__m512i)value);
    else
        _mm512_mask_storeu_epi8(to, ((uint64_t)1 << bytes) - 1, (__m512i)value);
}

#endif
