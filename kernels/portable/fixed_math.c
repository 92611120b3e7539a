#include "kernels/fixed_math.h"

/* The nearest value in Q`bits` to a real constant. */
#define FIXED(bits, real) ((int32_t)((real) * (0x1p31 / (1 << (bits))) + ((real) < 0 ? -0.5 : 0.5)))
#define ROOT_HALF 0.70710678118654752
#define FOURTH_ROOT_TWO 1.18920711500272107
#define LN_TWO 0.69314718055994531

/* The product of Qm and Qn is in Q(m + n). */
static int32_t times(int32_t a, int32_t b) {
    return td_mul_high_round(a, b);
}

static int32_t shift_left_saturated(int64_t x, int bits) {
    x *= (int64_t)1 << bits;
    return (int32_t)TD_CLAMP(x, INT32_MIN, INT32_MAX);
}

/* Of values that are not negative. */
static int32_t midpoint(int32_t a, int32_t b) {
    return (int32_t)(((int64_t)a + b + 1) / 2);
}

/* Four terms of the series about -1/8, for x from -1/4 up to 0 in Q0. */
static int32_t exp_near_zero(int32_t x) {
    const int32_t centre = FIXED(0, 0.88249690258459540);
    int32_t t = x + FIXED(0, 0.125), square = times(t, t);
    int32_t higher = td_shift_right_round(times(square, square), 2) + times(square, t);
    int32_t curve = td_shift_right_round(times(higher, FIXED(0, 1.0 / 3)) + square, 1);
    return centre + times(centre, t + curve);
}

int32_t td_fixed_exp(int32_t x) {
    /* e^(-1/4), e^(-1/2), e^-1 and so on to e^-16. */
    static const int32_t factors[] = {1672461947, 1302514674, 790015084, 290630308,
                                      39332535,   720401,     242};
    const int32_t quarter = FIXED(5, 0.25);
    if (x == 0)
        return INT32_MAX;
    int32_t fraction = (x & (quarter - 1)) - quarter, quarters = (fraction - x) / quarter;
    int32_t result = exp_near_zero(fraction * 32);
    for (size_t bit = 0; bit < TD_COUNT_OF(factors); bit++)
        if (quarters >> bit & 1)
            result = times(result, factors[bit]);
    return result;
}

/* Newton's method on half of the denominator, in Q2, from the best linear estimate. */
int32_t td_fixed_reciprocal(int32_t x) {
    int32_t half = midpoint(x, INT32_MAX);
    int32_t estimate = FIXED(2, 48.0 / 17) + times(half, FIXED(2, -32.0 / 17));
    for (int step = 0; step < 3; step++)
        estimate += 4 * times(estimate, FIXED(2, 1.0) - times(half, estimate));
    return shift_left_saturated(estimate, 1);
}

/* ln(r * 2^(1/4)) in Q6, for r from sqrt(1/2) to 1 in Q0, as a ratio of two polynomials. */
static int32_t log_near_one(int32_t r) {
    const int32_t centre = FIXED(0, 1 / FOURTH_ROOT_TWO);
    int32_t q = 2 * (r - centre), square = times(q, q);
    int32_t above = times(q, r) + times(times(q, square), FIXED(0, FOURTH_ROOT_TWO * 11 / 240));
    int32_t slope = FIXED(0, 2 / FOURTH_ROOT_TWO - FOURTH_ROOT_TWO) + q +
                    times(FIXED(0, FOURTH_ROOT_TWO / 20), square);
    int32_t below = times(midpoint(r, centre), slope) + times(FIXED(0, FOURTH_ROOT_TWO / 4), q);
    return times(td_shift_right_round(above, 6), td_fixed_reciprocal(below));
}

/* x is brought near 1 by a whole power of two, or by one and a half, whichever comes closer. */
int32_t td_fixed_log(int64_t x) {
    int whole_bits = 12;
    for (; x > INT32_MAX; x >>= 1)
        whole_bits++;
    const int32_t one = FIXED(6, 1.0), root_half = FIXED(0, ROOT_HALF);
    int room = __builtin_clz((uint32_t)x) - 1;
    int wider_room = __builtin_clz((uint32_t)times((int32_t)x, root_half)) - 1;
    int32_t by_half_step = shift_left_saturated(times((int32_t)(x << room), root_half), 1);
    int32_t by_whole_step = shift_left_saturated(x, wider_room);
    int32_t power =
        TD_MAX((whole_bits - room - 1) * one + one / 4, (whole_bits - wider_room) * one - one / 4);
    int32_t rest = log_near_one(TD_MIN(by_half_step, by_whole_step));
    return shift_left_saturated(times(power, FIXED(0, LN_TWO)) + rest, 1);
}

/* Five steps of Newton's method from 1, in Q3, once powers of four bring x to 2^27..2^29. */
td_multiplier td_fixed_inverse_sqrt(int64_t x) {
    if (x <= 1)
        return (td_multiplier){INT32_MAX, 0};
    int right = 11;
    for (; x >= 1 << 29; x /= 4)
        right++;
    for (; x < 1 << 27; x *= 4)
        right--;
    int32_t half = td_shift_right_round((int32_t)(x >> 1), 1), root = FIXED(3, 1.0);
    for (int step = 0; step < 5; step++) {
        int32_t cube = shift_left_saturated(times(times(root, root), root), 6);
        root = shift_left_saturated(times(FIXED(3, 1.5), root) - times(half, cube), 3);
    }
    root = times(root, FIXED(0, ROOT_HALF));
    return (td_multiplier){shift_left_saturated(root, TD_MAX(-right, 0)), -TD_MAX(right, 0)};
}
