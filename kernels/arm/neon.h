/* The AArch64 NEON words of kernels/vector/simd.h, which includes this. */
#ifndef TD_KERNELS_ARM_NEON_H
#define TD_KERNELS_ARM_NEON_H

#include <arm_neon.h>

#ifdef TD_NEON_DOT
#define TD_THIS_TIER neondot
#else
#define TD_THIS_TIER neon
#endif
#define TD_VECTOR_REGISTERS 32

TD_INLINE vf vf_fma(vf a, vf b, vf c) {
    return (vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

TD_INLINE vf vf_min(vf a, vf b) {
    return (vf)vbslq_f32(vcltq_f32((float32x4_t)a, (float32x4_t)b), (float32x4_t)a, (float32x4_t)b);
}

TD_INLINE vf vf_max(vf a, vf b) {
    return (vf)vbslq_f32(vcgtq_f32((float32x4_t)a, (float32x4_t)b), (float32x4_t)a, (float32x4_t)b);
}

TD_INLINE vf vf_min_keeping_nan(vf bound, vf x) {
    return (vf)vminq_f32((float32x4_t)bound, (float32x4_t)x);
}

TD_INLINE vf vf_max_keeping_nan(vf bound, vf x) {
    return (vf)vmaxq_f32((float32x4_t)bound, (float32x4_t)x);
}

TD_INLINE vf vf_sqrt(vf x) {
    return (vf)vsqrtq_f32((float32x4_t)x);
}

TD_INLINE vf vf_floor(vf x) {
    return (vf)vrndmq_f32((float32x4_t)x);
}

TD_INLINE vf vf_ceil(vf x) {
    return (vf)vrndpq_f32((float32x4_t)x);
}

TD_INLINE vf vf_round(vf x) {
    return (vf)vrndnq_f32((float32x4_t)x);
}

TD_INLINE vi vf_to_int(vf x) {
    return (vi)vcvtnq_s32_f32((float32x4_t)x);
}

TD_INLINE vf vf_evens(vf a, vf b) {
    return vuzp1q_f32(a, b);
}

TD_INLINE vf vf_odds(vf a, vf b) {
    return vuzp2q_f32(a, b);
}

TD_INLINE float vf_sum(vf x) {
    return vaddvq_f32((float32x4_t)x);
}

TD_INLINE float vf_largest(vf x) {
    return vmaxvq_f32((float32x4_t)x);
}

TD_INLINE int32_t vi_sum(vi x) {
    return vaddvq_s32((int32x4_t)x);
}

TD_INLINE vf vf_load_half(const void *from) {
    return (vf)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

TD_INLINE vi vf_to_half(vf x) {
    return (vi)vmovl_u16(vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)x)));
}

TD_INLINE vi vi_min(vi a, vi b) {
    return (vi)vminq_s32((int32x4_t)a, (int32x4_t)b);
}

TD_INLINE vi vi_max(vi a, vi b) {
    return (vi)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
}

TD_INLINE vs vs_min(vs a, vs b) {
    return (vs)vminq_s16((int16x8_t)a, (int16x8_t)b);
}

TD_INLINE vs vs_max(vs a, vs b) {
    return (vs)vmaxq_s16((int16x8_t)a, (int16x8_t)b);
}

TD_INLINE vb vb_select(vb mask, vb yes, vb no) {
    return (vb)vbslq_u8((uint8x16_t)mask, (uint8x16_t)yes, (uint8x16_t)no);
}

TD_INLINE vb vb_min(vb a, vb b) {
    return (vb)vminq_u8((uint8x16_t)a, (uint8x16_t)b);
}

TD_INLINE vb vb_max(vb a, vb b) {
    return (vb)vmaxq_u8((uint8x16_t)a, (uint8x16_t)b);
}

TD_INLINE vs vs_add_saturated(vs a, vs b) {
    return (vs)vqaddq_s16((int16x8_t)a, (int16x8_t)b);
}

TD_INLINE vs vs_mul_high_round(vs a, vs b) {
    return (vs)vqrdmulhq_s16((int16x8_t)a, (int16x8_t)b);
}

TD_INLINE uint32_t vi_mask_bits(vi mask) {
    return vaddvq_u32((uint32x4_t)(mask & (vi){1, 2, 4, 8}));
}

TD_INLINE bool vi_any(vi mask) {
    return vmaxvq_u32((uint32x4_t)mask) != 0;
}

TD_INLINE uint8x8_t load_four_bytes(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return vreinterpret_u8_u32(vdup_n_u32(word));
}

TD_INLINE vi vi_load_u8(const void *from) {
    return (vi)vmovl_u16(vget_low_u16(vmovl_u8(load_four_bytes(from))));
}

TD_INLINE vi vi_load_i8(const void *from) {
    return (vi)vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u8(load_four_bytes(from)))));
}

TD_INLINE vi vi_load_i16(const void *from) {
    return (vi)vmovl_s16(vreinterpret_s16_u8(vld1_u8(from)));
}

TD_INLINE vs vs_load_u8(const void *from) {
    return (vs)vmovl_u8(vld1_u8(from));
}

TD_INLINE vs vs_load_i8(const void *from) {
    return (vs)vmovl_s8(vld1_s8(from));
}

TD_INLINE vb vi_narrow_16(vi x) {
    return (vb)vuzp1q_s16((int16x8_t)x, (int16x8_t)x);
}

TD_INLINE vb vi_narrow_8(vi x) {
    uint8x16_t halves = (uint8x16_t)vi_narrow_16(x);
    return (vb)vuzp1q_u8(halves, halves);
}

TD_INLINE vi vi_mul_high_round(vi a, vi b) {
    return (vi)vqrdmulhq_s32((int32x4_t)a, (int32x4_t)b);
}

TD_INLINE vs vi_pack_i16(vi a, vi b) {
    return (vs)vqmovn_high_s32(vqmovn_s32((int32x4_t)a), (int32x4_t)b);
}

TD_INLINE vb vs_pack_u8(vs a, vs b) {
    return (vb)vqmovun_high_s16(vqmovun_s16((int16x8_t)a), (int16x8_t)b);
}

TD_INLINE vb vs_pack_i8(vs a, vs b) {
    return (vb)vqmovn_high_s16(vqmovn_s16((int16x8_t)a), (int16x8_t)b);
}

TD_INLINE void vb_store_part(void *to, vb value, size_t bytes) {
    if (bytes == sizeof value) {
        vst1q_u8(to, (uint8x16_t)value);
        return;
    }
    uint8_t *at = to;
    uint64_t word = vgetq_lane_u64((uint64x2_t)value, 0);
    if (bytes & 8) {
        memcpy(at, &word, 8);
        at += 8;
        word = vgetq_lane_u64((uint64x2_t)value, 1);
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
