/* Integer dot products, and requantisation in registers. A block is 16 bytes of a vector: shuffles
 * are cheapest inside one. Each architecture's header gives TD_THIS_DOT, TD_HAS_QUADS and:
 *
 *   vi_dot_reals(sum, x, weights)   vf_fma on the bits
 *   vi_dot_pairs(sum, x, weights)   adds each lane's two int16 products
 *   vi_dot_quads(sum, x, weights)   the same for four bytes, if TD_HAS_QUADS; or only for weights
 *                                   up to TD_SMALL_WEIGHT, if TD_HAS_SMALL_QUADS is defined
 *   vi_dot_quads_at(sum, x, from)   if TD_HAS_QUADS: with weights that take no register
 *   vi_dot_bfloats(sum, x, weights) adds each lane's two bf16 products to a float; x86 only
 *   vi_settled(sum)                 for a sum that leaves its loop: otherwise GCC ties its register
 *                                   to what follows, and inside the loop copies or even spills it
 *   vi_add_neighbours(a, b)         the sums of a's pairs of lanes, then of b's, likewise
 *   vi_mul_high_biased(a, b)        (a * b + 2^30) >> 32, with b not negative
 *   vi_zip_bytes, vi_zip_words      interleave the low or high half of each block
 *   vi_pack_blocks, vs_pack_blocks  saturate to int16 and uint8, block by block, undoing the zips
 *   vb_order_packed                 after both packs, puts the four sources one after another
 *   vi_permute(x, lanes)            those lanes of x
 *   vi_load_pieces(from, at, count) 1, 2 or 4 equal pieces of whole blocks, each `at` its pointer
 *   vd_from_ints(from), vi_join     half a vector of int32 as doubles; two halves as one
 *   vd_from_reals(from)             half a vector of floats as doubles
 *   vb_store_piece(to, x, piece, size, count)
 *                                   `count` bytes, at least one, of that piece of `size` bytes */
#ifndef TD_KERNELS_VECTOR_DOT_H
#define TD_KERNELS_VECTOR_DOT_H

#include "kernels/gemm.h"
#include "kernels/vector/simd.h"

typedef double vd __attribute__((vector_size(TD_VECTOR_BYTES)));
typedef int32_t half_ints __attribute__((vector_size(TD_VECTOR_BYTES / 2)));

#ifdef __aarch64__
#include "kernels/arm/dot.h"
#else
#include "kernels/x86/dot.h"
#endif

/* `values` to a word: 1 for floats, 2 or 4. */
TD_INLINE vi vi_dot(vi sum, vi x, vi weights, size_t values) {
    if (values == 1)
        return vi_dot_reals(sum, x, weights);
#if TD_HAS_QUADS || defined(TD_HAS_SMALL_QUADS)
    if (values == 4)
        return vi_dot_quads(sum, x, weights);
#endif
    return vi_dot_pairs(sum, x, weights);
}

typedef enum scaling { UNSCALED, IN_FLOAT, LIFTED, EXACT, EXACT_RECTIFIED } scaling;

/* The factors of TD_LANES columns, loaded once for all the rows of a tile. */
typedef struct vi_factors {
    vi scale, shift; /* For lifted sums, the second is the offset. */
} vi_factors;

TD_INLINE vi_factors vi_load_factors(const td_requantiser *to, size_t index, scaling how) {
    if (how == IN_FLOAT)
        return (vi_factors){.scale = vi_load(to->scales + index)};
    if (how == LIFTED)
        return (vi_factors){vi_load(to->scales + index), vi_load(to->offsets + index)};
    vi shift = vi_load(to->shifts + index);
    /* A factor of 0 has a shift of 0, and gives 0 by any other. */
    return (vi_factors){vi_load(to->mantissas + index), how == EXACT ? shift : ~shift & 31};
}

TD_INLINE vi vi_apply_factors(vi sum, vi_factors factors, scaling how) {
    if (how == EXACT)
        return vi_scale_exact(sum, factors.scale, factors.shift);
    if (how == EXACT_RECTIFIED) {
        /* Both roundings go up, and the first one's last bit is below the second one's half. */
        vu half = (vu)vi_splat(1) << (vu)factors.shift >> 1;
        return (vi)((vu)vi_mul_high_biased(sum, factors.scale) + half) >> factors.shift;
    }
    /* Sums far below 0 are not numbers, which convert to 0 or less. */
    if (how == LIFTED)
        return vf_to_int(vf_fma((vf)sum, (vf)factors.scale, (vf)factors.shift));
    return vf_to_int(vf_from_int(sum) * (vf)factors.scale);
}

typedef struct vb_narrower {
    vs zero_point;
    vb min, max, flip;
} vb_narrower;

TD_INLINE vb_narrower vb_narrower_of(const td_requantiser *to) {
    return (vb_narrower){vs_splat(to->zero_point), vb_splat(to->min), vb_splat(to->max),
                         vb_splat(to->flip)};
}

/* Four vectors of scaled sums to output bytes, block by block. */
TD_INLINE vb vb_narrow(const vb_narrower *to, vi a, vi b, vi c, vi d) {
    vb bytes = vs_pack_blocks(vs_add_saturated(vi_pack_blocks(a, b), to->zero_point),
                              vs_add_saturated(vi_pack_blocks(c, d), to->zero_point));
    return vb_min(vb_max(bytes, to->min), to->max) ^ to->flip;
}

TD_INLINE vb vb_narrow_as(const vb_narrower *to, const vi *four, scaling how) {
    if (how != LIFTED)
        return vb_narrow(to, four[0], four[1], four[2], four[3]);
    return vs_pack_blocks(vi_pack_blocks(four[0], four[1]), vi_pack_blocks(four[2], four[3])) ^
           to->flip;
}

#endif
