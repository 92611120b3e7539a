/* Elementary functions in 32-bit fixed point, with the roundings of gemmlowp and TFLite, which the
 * exact mode has to reproduce. Qm has m bits between the sign and the point. */
#ifndef TD_KERNELS_FIXED_MATH_H
#define TD_KERNELS_FIXED_MATH_H

#include "kernels/fixed_point.h"

/* e^x in Q0, for x <= 0 in Q5. */
int32_t td_fixed_exp(int32_t x);
/* 1 / (1 + x), for x >= 0; both in Q0. */
int32_t td_fixed_reciprocal(int32_t x);
/* ln x in Q5, for x >= 1 with 19 bits after the point. */
int32_t td_fixed_log(int64_t x);
/* 1 / sqrt(x) for a whole number; 0 counts as 1. */
td_multiplier td_fixed_inverse_sqrt(int64_t x);

#endif
