/* The AArch64 words of kernels/vector/dot.h, which includes this. */
#ifndef TD_KERNELS_ARM_DOT_H
#define TD_KERNELS_ARM_DOT_H

#ifdef TD_NEON_DOT
#define TD_HAS_QUADS 1
#define TD_THIS_DOT TD_DOT_SIGNED_QUADS

TD_INLINE vi vi_dot_quads(vi sum, vi x, vi weights) {
    return (vi)vdotq_s32((int32x4_t)sum, (int8x16_t)weights, (int8x16_t)x);
}

TD_INLINE vi vi_dot_quads_at(vi sum, vi x, const void *from) {
    return vi_dot_quads(sum, x, vi_load(from));
}

TD_INLINE vi vi_add_neighbours(vi a, vi b) {
    return (vi)vpaddq_s32((int32x4_t)a, (int32x4_t)b);
}
#else
#define TD_HAS_QUADS 0
#define TD_THIS_DOT TD_DOT_PAIRS
#endif

/* A cast between vector types makes GCC keep each accumulator twice, once in each type. */
TD_INLINE vi vi_dot_reals(vi sum, vi x, vi weights) {
    __asm__("fmla %0.4s, %1.4s, %2.4s" : "+w"(sum) : "w"(x), "w"(weights));
    return sum;
}

TD_INLINE vi vi_dot_pairs(vi sum, vi x, vi weights) {
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)x), vget_low_s16((int16x8_t)weights));
    int32x4_t high = vmull_high_s16((int16x8_t)x, (int16x8_t)weights);
    return (vi)((vu)sum + (vu)vpaddq_s32(low, high));
}

TD_INLINE vi vi_mul_high_biased(vi a, vi b) {
    return vi_mul_high_round(a, b) >> 1;
}

TD_INLINE vi vi_settled(vi sum) {
    __asm__("" : "+w"(sum));
    return sum;
}

TD_INLINE vi vi_zip_bytes(vi a, vi b, bool high) {
    return (vi)(high ? vzip2q_u8((uint8x16_t)a, (uint8x16_t)b)
                     : vzip1q_u8((uint8x16_t)a, (uint8x16_t)b));
}

TD_INLINE vi vi_zip_words(vi a, vi b, bool high) {
    return (vi)(high ? vzip2q_u16((uint16x8_t)a, (uint16x8_t)b)
                     : vzip1q_u16((uint16x8_t)a, (uint16x8_t)b));
}

TD_INLINE vs vi_pack_blocks(vi a, vi b) {
    return vi_pack_i16(a, b);
}

TD_INLINE vb vs_pack_blocks(vs a, vs b) {
    return vs_pack_u8(a, b);
}

TD_INLINE vb vb_order_packed(vb x) {
    return x;
}

TD_INLINE vi vi_permute(vi x, vi lanes) {
    return (vi)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)(lanes * 0x04040404 + 0x03020100));
}

TD_INLINE vi vi_load_pieces(const uint8_t *const *from, size_t at, size_t count) {
    (void)count;
    return vi_load(from[0] + at);
}

TD_INLINE vd vd_from_ints(const int32_t *from) {
    return (vd)vcvtq_f64_s64(vmovl_s32(vld1_s32(from)));
}

TD_INLINE vd vd_from_reals(const float *from) {
    return (vd)vcvt_f64_f32(vld1_f32(from));
}

TD_INLINE vi vi_join(half_ints low, half_ints high) {
    return (vi)vcombine_s32((int32x2_t)low, (int32x2_t)high);
}

TD_INLINE void vb_store_piece(void *to, vb x, size_t piece, size_t size, size_t count) {
    vb order = (vb){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} + (uint8_t)(piece * size);
    vb_store_part(to, piece ? (vb)vqtbl1q_u8((uint8x16_t)x, (uint8x16_t)order) : x, count);
}

#endif
