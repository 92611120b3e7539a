#include "kernels/widening.h"

#include "kernels/vector/simd.h"

static void halves(const uint16_t *panel, float *y, size_t width, size_t depth) {
#pragma GCC unroll 4
    for (size_t i = 0; i < width * depth; i += TD_LANES)
        vf_store(y + i, vf_load_half(panel + i));
}

static void bfloats(const uint16_t *panel, float *y, size_t width, size_t depth) {
#pragma GCC unroll 4
    for (size_t i = 0; i < width * depth; i += TD_LANES)
        vi_store(y + i, (vi)((vu)vi_load_i16(panel + i) << 16));
}

/* Each lane's index is below TD_LEVELS. */
TD_INLINE vf level_at(const float *levels, vi index) {
#if TD_LANES == 16
    return _mm512_permutex2var_ps(vf_load(levels), (__m512i)index, vf_load(levels));
#elif TD_LANES == 8
    return vf_select(index > 7,
                     (vf)_mm256_permutevar8x32_epi32((__m256i)vi_load(levels + 8), (__m256i)index),
                     (vf)_mm256_permutevar8x32_epi32((__m256i)vi_load(levels), (__m256i)index));
#else
    return (vf)vqtbl4q_u8(vld1q_u8_x4((const uint8_t *)levels),
                          (uint8x16_t)(index * 0x04040404 + 0x03020100));
#endif
}

TD_INLINE void widen_blocks(td_block_panel panel, float *restrict y, size_t bits, bool has_levels) {
    size_t width = panel.width, block = panel.block;
    for (size_t first = 0; first < panel.depth; first += block, y += width * block) {
        for (size_t n = 0; n < width; n += TD_LANES) {
            vf scales = vf_load(panel.data + n * sizeof(float));
            vi zeros = vi_load_i8(panel.data + width * sizeof(float) + n);
            const uint8_t *stored = panel.data + width * TD_BLOCK_HEADER_BYTES + n;
            for (size_t k = 0; k < block; k += 8 / bits, stored += width) {
                vi packed = bits == 8 ? vi_load_i8(stored) : vi_load_u8(stored);
                TD_UNROLL
                for (size_t i = 0; i < 8 / bits; i++) {
                    vi value = bits == 8 ? packed : i ? packed >> 4 : packed & 15;
                    vf steps =
                        has_levels ? level_at(panel.levels, value) : vf_from_int(value - zeros);
                    vf_store(y + (k + i) * width + n, steps * scales);
                }
            }
        }
        panel.data += width * td_block_bytes(block, bits);
    }
}

static void bytes(td_block_panel panel, float *y) {
    widen_blocks(panel, y, 8, false);
}

static void nibbles(td_block_panel panel, float *y) {
    widen_blocks(panel, y, 4, false);
}

static void levels(td_block_panel panel, float *y) {
    widen_blocks(panel, y, 4, true);
}

TD_TIER_KERNELS(widening) = {halves, bfloats, bytes, nibbles, levels};
