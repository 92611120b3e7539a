/* Stands in for the header of this path, with the words that the matrix kernels use. */
#include <math.h>

#include "base/half.h"
#include "base/numeric.h"
#include "tests/cpus/twins/dots.h"

#define TD_THIS_TIER avx512vnni
#define TD_VECTOR_REGISTERS 32

#undef TD_INLINE
#define TD_INLINE static inline

/* Defines a word of two operands by what it does to lane i. */
#define LANEWISE(type, name, lane)                                                                 \
    TWIN type name(type a, type b) {                                                               \
        UP_TO(i, (int)(sizeof a / sizeof a[0])) a[i] = (lane);                                     \
        return a;                                                                                  \
    }

LANEWISE(vf, vf_min, a[i] < b[i] ? a[i] : b[i])
LANEWISE(vf, vf_max, a[i] > b[i] ? a[i] : b[i])
LANEWISE(vi, vi_max, TD_MAX(a[i], b[i]))
LANEWISE(vb, vb_min, TD_MIN(a[i], b[i]))
LANEWISE(vb, vb_max, TD_MAX(a[i], b[i]))
LANEWISE(vs, vs_add_saturated, (int16_t)TD_CLAMP(a[i] + b[i], INT16_MIN, INT16_MAX))
LANEWISE(vi, vi_mul_high_round, (int32_t)(((int64_t)a[i] * b[i] + (1 << 30)) >> 31))
LANEWISE(vi, vi_mul_high_biased, (int32_t)(((int64_t)a[i] * b[i] + (1 << 30)) >> 32))

#define vf_min_keeping_nan vf_min
#define vf_max_keeping_nan vf_max

/* Defines a load that makes lane i of an `item`. */
#define WIDENING(type, name, item, lane)                                                           \
    TWIN type name(const void *from) {                                                             \
        item x[TD_LANES];                                                                          \
        memcpy(x, from, sizeof x);                                                                 \
        type y = {0};                                                                              \
        UP_TO(i, TD_LANES) y[i] = (lane);                                                          \
        return y;                                                                                  \
    }

WIDENING(vi, vi_load_i8, int8_t, x[i])
WIDENING(vi, vi_load_u8, uint8_t, x[i])
WIDENING(vi, vi_load_i16, int16_t, x[i])
WIDENING(vf, vf_load_half, uint16_t, td_half_to_float(x[i]))

TWIN vf vf_fma(vf a, vf b, vf c) {
    UP_TO(i, TD_LANES) c[i] = fmaf(a[i], b[i], c[i]);
    return c;
}

TWIN vi vi_permute(vi x, vi order) {
    vi y = {0};
    UP_TO(i, TD_LANES) y[i] = x[order[i] & (TD_LANES - 1)];
    return y;
}

TWIN vi vf_to_int(vf x) {
    vi y = {0};
    UP_TO(i, TD_LANES) y[i] = (int32_t)lrintf(x[i]);
    return y;
}

TWIN void vb_store_part(void *to, vb value, size_t bytes) {
    memcpy(to, &value, bytes);
}

/* Only named by words that these kernels do not use. */
vb vi_narrow_8(vi x), vi_narrow_16(vi x);
