#include "kernels/widening.h"

#define TD_GEMM_DOT vi_dot
#define TD_GEMM_WEIGHT_BYTES 2
#define TD_GEMM_LOAD_WEIGHTS (vi) vf_load_half
#include "kernels/vector/gemm_loops.h"

static void multiply_halves(const td_gemm *gemm) {
    multiply(gemm, 1, true);
}

static void bfloats(const uint16_t *from, float *y, size_t width, size_t depth) {
#pragma GCC unroll 4
    for (size_t i = 0; i < width * depth; i += TD_LANES)
        vi_store(y + i, (vi)((vu)vi_load_i16(from + i) << 16));
}

/* Each lane's index is below TD_LEVELS. */
TD_INLINE vf level_at(const float *levels, vi index) {
#if TD_LANES == 16
    return (vf)vi_permute(vi_load(levels), index);
#elif TD_LANES == 8
    return vf_select(index > 7,
                     (vf)_mm256_permutevar8x32_epi32((__m256i)vi_load(levels + 8), (__m256i)index),
                     (vf)_mm256_permutevar8x32_epi32((__m256i)vi_load(levels), (__m256i)index));
#else
    return (vf)vqtbl4q_u8(vld1q_u8_x4((const uint8_t *)levels),
                          (uint8x16_t)(index * 0x04040404 + 0x03020100));
#endif
}

TD_INLINE void widen_blocks(td_block_panel from, float *restrict y, size_t bits, bool has_levels) {
    size_t width = from.width, block = from.block;
    for (size_t first = 0; first < from.depth; first += block, y += width * block) {
        for (size_t n = 0; n < width; n += TD_LANES) {
            vf scales = vf_load(from.data + n * sizeof(float));
            vi zeros = vi_load_i8(from.data + width * sizeof(float) + n);
            const uint8_t *stored = from.data + width * TD_BLOCK_HEADER_BYTES + n;
            for (size_t k = 0; k < block; k += 8 / bits, stored += width) {
                vi packed = bits == 8 ? vi_load_i8(stored) : vi_load_u8(stored);
                TD_UNROLL
                for (size_t i = 0; i < 8 / bits; i++) {
                    vi value = bits == 8 ? packed : i ? packed >> 4 : packed & 15;
                    vf steps =
                        has_levels ? level_at(from.levels, value) : vf_from_int(value - zeros);
                    vf_store(y + (k + i) * width + n, steps * scales);
                }
            }
        }
        from.data += width * td_block_bytes(block, bits);
    }
}

static void bytes(td_block_panel from, float *y) {
    widen_blocks(from, y, 8, false);
}

static void nibbles(td_block_panel from, float *y) {
    widen_blocks(from, y, 4, false);
}

static void levels(td_block_panel from, float *y) {
    widen_blocks(from, y, 4, true);
}

TD_TIER_KERNELS(widening) = {bfloats, bytes, nibbles, levels, multiply_halves};
