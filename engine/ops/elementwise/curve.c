#include "engine/ops/elementwise/curve.h"

#include <stdlib.h>

#include "kernels/binary.h"
#include "kernels/unary.h"

enum { KNOT_BITS = 7, KNOT_COUNT = (1 << (16 - KNOT_BITS)) + 1, LOGISTIC_KNOTS = 256 };

typedef struct shape shape;

/* From a stored value to the stored result, before it is clamped. */
typedef int64_t point_fn(const shape *self, int32_t x);

struct shape {
    td_curve curve;
    point_fn *point;
    td_affine from, to;
    td_int_range range;
    td_multiplier above, below;
    int32_t stretch, stretch_bits; /* For the 16-bit logistic. */
    const int32_t *knots;
};

static int32_t whole(float value) {
    return (int32_t)fminf(fmaxf(value, -0x1p24f), 0x1p24f);
}

static int32_t saturate_16(int32_t x) {
    return TD_CLAMP(x, INT16_MIN, INT16_MAX);
}

/* ---- Sampled functions ---- */

static float sample(const shape *self, float x) {
    td_curve_kind kind = self->curve.kind;
    if (x <= 0 && (kind == TD_CURVE_LOG || kind == TD_CURVE_RSQRT)) {
        int32_t end = kind == TD_CURVE_LOG ? self->range.min : self->range.max;
        return (float)(end - self->to.zero_point) * self->to.scale;
    }
    return self->curve.real(self->curve.context, x);
}

static int64_t sampled(const shape *self, int32_t x) {
    float y = sample(self, self->from.scale * (float)(x - self->from.zero_point));
    return whole(roundf(y * (1 / self->to.scale))) + self->to.zero_point;
}

static float real_at(const td_affine *affine, int32_t stored) {
    return affine->scale * (float)(stored - affine->zero_point);
}

/* Each knot is moved by half of the error that interpolation makes midway to the next. */
static void fill_knots(void *memory, const void *context) {
    const shape *self = context;
    float first = real_at(&self->from, INT16_MIN), last = real_at(&self->from, INT16_MAX);
    float step = (last - first) / (KNOT_COUNT - 1);
    float gain = 65536 / (real_at(&self->to, INT16_MAX) - real_at(&self->to, INT16_MIN));
    int32_t *knots = memory;
    for (int i = 0; i < KNOT_COUNT - 1; i++) {
        float x = first + (float)i * step;
        float here = roundf(sample(self, x) * gain);
        float next = sample(self, first + (float)(i + 1) * step) * gain;
        float error = roundf((next + here) / 2) - roundf(sample(self, x + step / 2) * gain);
        knots[i] = saturate_16(whole(here - roundf(error / 2)) + self->to.zero_point);
    }
    knots[KNOT_COUNT - 1] =
        saturate_16(whole(roundf(sample(self, last) * gain)) + self->to.zero_point);
}

static int64_t interpolated(const shape *self, int32_t x) {
    const int32_t *knot = self->knots + ((x - INT16_MIN) >> KNOT_BITS);
    int32_t along = x & ((1 << KNOT_BITS) - 1);
    return knot[0] + (((knot[1] - knot[0]) * along + (1 << (KNOT_BITS - 1))) >> KNOT_BITS);
}

/* ---- The 16-bit logistic, and tanh by way of it ---- */

static double logistic_knot(double index) {
    return 65536 / (1 + exp(-index / 24));
}

static void fill_logistic_knots(void *memory, const void *context) {
    (void)context;
    int32_t *knots = memory;
    for (int i = 0; i < LOGISTIC_KNOTS - 1; i++) {
        double sag = logistic_knot(i + 0.5) - (logistic_knot(i) + logistic_knot(i + 1)) / 2;
        knots[i] = (int32_t)lround(logistic_knot(i) + sag / 2);
    }
    knots[LOGISTIC_KNOTS - 1] = UINT16_MAX;
}

/* In steps of 1 / (3 * 4096). */
static int64_t stretched(const shape *self, int32_t x) {
    int64_t half = ((int64_t)1 << self->stretch_bits) >> 1;
    return ((int64_t)x * self->stretch + half) >> self->stretch_bits;
}

/* For a position with `bits` bits between knots; the result has as many more than they do. */
static int32_t logistic_at(const shape *self, int64_t position, int bits, int32_t limit) {
    if (position >> bits >= LOGISTIC_KNOTS - 1)
        return limit << bits;
    const int32_t *knot = self->knots + (position >> bits);
    return (knot[0] << bits) + (int32_t)(position & ((1 << bits) - 1)) * (knot[1] - knot[0]);
}

static int64_t logistic_16(const shape *self, int32_t x) {
    int64_t position = stretched(self, x);
    int32_t y = logistic_at(self, llabs(position), 9, UINT16_MAX - 1);
    return (position >= 0 ? y + (1 << 9) : (1 << 25) - y + (1 << 9) - 1) >> 10;
}

static int64_t tanh_16(const shape *self, int32_t x) {
    int64_t position = stretched(self, x);
    int32_t y = logistic_at(self, llabs(position), 8, UINT16_MAX) - (1 << 23);
    return (position >= 0 ? y + (1 << 7) : -y + (1 << 7) - 1) >> 8;
}

static void derive_stretch(shape *self) {
    float exponent = log2f(self->from.scale), nearest = roundf(exponent);
    bool is_listed = nearest == -12 || (nearest == -11 && self->curve.kind == TD_CURVE_TANH);
    if (is_listed && fabsf(exponent - nearest) < 1e-3f) {
        self->stretch = nearest == -12 ? 3 : 6;
        return;
    }
    double stretch = (double)self->from.scale * 4096 * 3;
    for (; stretch <= INT16_MAX / 2.0 && self->stretch_bits <= 30; self->stretch_bits++)
        stretch *= 2;
    self->stretch = (int32_t)fmin(stretch, INT32_MAX);
}

/* ---- Functions with integer arithmetic of their own ---- */

static int64_t rectified(const shape *self, int32_t x) {
    x -= self->from.zero_point;
    return (int64_t)td_scale_exact(x, x < 0 ? self->below : self->above) + self->to.zero_point;
}

static int64_t magnitude(const shape *self, int32_t x) {
    return rectified(self, abs(x - self->from.zero_point) + self->from.zero_point);
}

static int64_t root(const shape *self, int32_t x) {
    float real = fmaxf(real_at(&self->from, x), 0);
    return whole(sqrtf(real) / self->to.scale) + self->to.zero_point;
}

static int64_t inverse_root_8(const shape *self, int32_t x) {
    x -= self->from.zero_point;
    if (x <= 0)
        return self->range.max;
    td_multiplier factor = td_multiplier_of(0x1p-20 / (sqrtf(self->from.scale) * self->to.scale));
    return (int64_t)td_scale_exact((int32_t)lround(0x1p20 / sqrt(x)), factor) + self->to.zero_point;
}

static int32_t times_mantissa_16(int32_t x, td_multiplier factor) {
    int32_t mantissa = saturate_16((int32_t)(((int64_t)factor.mantissa + (1 << 15)) >> 16));
    return (x * mantissa + (1 << 14)) >> 15;
}

/* In 16 bits throughout. `ramp` runs over the whole range as the input goes from -3 to 3. */
static int64_t hard_swish_8(const shape *self, int32_t x) {
    int32_t fine = (x - self->from.zero_point) * 128, shift = self->below.shift, ramp;
    if (shift > 0) {
        ramp = saturate_16(fine * (1 << TD_MIN(shift - 1, 15)));
        ramp = saturate_16(2 * times_mantissa_16(ramp, self->below));
    } else {
        ramp = td_shift_right_round(times_mantissa_16(fine, self->below), -shift);
    }
    int32_t y = ((ramp + 32768) >> 1) * times_mantissa_16(fine, self->above) / 32768;
    return td_shift_right_round(y, -self->above.shift) + self->to.zero_point;
}

/* ---- Applying ---- */

static inline int32_t result_of(point_fn *point, const shape *self, int32_t x) {
    int64_t y = point(self, x);
    y = TD_MAX(y, self->range.min);
    return (int32_t)TD_MIN(y, self->range.max);
}

typedef struct tabulated {
    const td_unary_kernels *kernels;
    const uint8_t *table;
} tabulated;

static void fill_table(void *memory, const void *context) {
    const shape *self = context;
    for (int32_t x = td_stored_min(self->from.storage); x <= td_stored_max(self->from.storage); x++)
        ((uint8_t *)memory)[(uint8_t)x] = (uint8_t)result_of(self->point, self, x);
}

static void table_span(const void *params, const void *const *x, void *y, size_t count) {
    const tabulated *self = params;
    self->kernels->lookup(x[0], y, count, self->table);
}

static inline void map_16(point_fn *point, const shape *self, const int16_t *x, int16_t *y,
                          size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = (int16_t)result_of(point, self, x[i]);
}

static void span_16(const void *params, const void *const *x, void *y, size_t count) {
    const shape *self = params;
    /* Naming the common functions lets them be inlined. */
    if (self->point == logistic_16)
        map_16(logistic_16, self, x[0], y, count);
    else if (self->point == tanh_16)
        map_16(tanh_16, self, x[0], y, count);
    else
        map_16(self->point, self, x[0], y, count);
}

typedef struct clamp_16 {
    td_binary_quantised_fn *kernel;
    td_binary_quant quant;
} clamp_16;

static void clamp_16_span(const void *params, const void *const *x, void *y, size_t count) {
    const clamp_16 *self = params;
    self->kernel(x[0], x[0], y, count, &self->quant);
}

/* ---- Preparing ---- */

/* The binary kernels rescale and clamp: this is the larger of x and x, or if the scale changes,
 * the sum of x and nothing. The largest mantissa leaves that sum as it is. */
static td_status prepare_clamp_16(td_prep *prep, const shape *derived) {
    bool rescales = derived->from.scale != derived->to.scale;
    TD_PARAMS(prep, clamp_16, self);
    self->kernel =
        td_binary_for(prep->tier)->quantised[rescales ? TD_BINARY_ADD : TD_BINARY_MAXIMUM];
    self->quant = (td_binary_quant){.storage = TD_STORED_I16,
                                    .zero_a = derived->from.zero_point,
                                    .zero_b = derived->from.zero_point,
                                    .zero_y = derived->to.zero_point,
                                    .min = TD_MIN(derived->range.min, derived->range.max),
                                    .max = derived->range.max,
                                    .of_a = derived->above,
                                    .result = {INT32_MAX, 0}};
    return TD_MAP(prep, clamp_16_span, "clamp int16", TD_INT16);
}

static int32_t quantised_bound(const shape *self, float bound) {
    int32_t stored = whole(roundf(bound / self->to.scale)) + self->to.zero_point;
    return TD_CLAMP(stored, td_stored_min(self->to.storage), td_stored_max(self->to.storage));
}

static point_fn *choose_point(shape *self) {
    bool is_16 = self->from.storage == TD_STORED_I16;
    float from = self->from.scale, to = self->to.scale;
    self->above = self->below = td_multiplier_of(from / to);
    switch (self->curve.kind) {
    case TD_CURVE_CLAMP:
        self->range = (td_int_range){quantised_bound(self, self->curve.a),
                                     quantised_bound(self, self->curve.b)};
        return rectified;
    case TD_CURVE_LEAKY:
        self->below = td_multiplier_of(from * self->curve.a / to);
        return rectified;
    case TD_CURVE_ABS:
        return magnitude;
    case TD_CURVE_SQRT:
        return root;
    case TD_CURVE_RSQRT:
        return is_16 ? interpolated : inverse_root_8;
    case TD_CURVE_LOGISTIC:
        return is_16 ? logistic_16 : sampled;
    case TD_CURVE_TANH:
        return is_16 ? tanh_16 : sampled;
    case TD_CURVE_HARD_SWISH:
        self->above = td_multiplier_of(from / 128 / to);
        self->below = td_multiplier_of(from / 128 / (3.0f / 32768));
        return is_16 ? interpolated : self->above.shift > 0 ? sampled : hard_swish_8;
    default:
        return is_16 ? interpolated : sampled;
    }
}

/* The logistic always, and tanh in 16 bits, have a fixed scale for their results. */
static td_status check_fixed_output(td_prep *prep, const shape *self) {
    bool is_16 = self->from.storage == TD_STORED_I16;
    if (self->curve.kind != TD_CURVE_LOGISTIC && !(is_16 && self->curve.kind == TD_CURVE_TANH))
        return TD_OK;
    const td_tensor *input = prep->inputs[0], *output = prep->outputs[0];
    int steps = is_16 ? 32768 : 256;
    TD_REQUIRE(prep, fabsf(self->to.scale * (float)steps - 1) < 1e-3f,
               "tensor '%s' has scale %g; expected 1/%d", output->name, (double)self->to.scale,
               steps);
    const td_tensor *shifted = self->from.zero_point ? input : output;
    TD_REQUIRE(prep, !is_16 || !td_tensor_zero_point(shifted),
               "tensor '%s' has zero point %d; expected 0", shifted->name,
               td_tensor_zero_point(shifted));
    return TD_OK;
}

td_status td_prepare_curve(td_prep *prep, const td_curve *curve) {
    td_type type = prep->inputs[0]->type;
    TD_TRY(td_expect_all_quantised(prep, type));
    shape derived = {.curve = *curve,
                     .from = td_affine_of(prep->inputs[0]),
                     .to = td_affine_of(prep->outputs[0]),
                     .range = {(int32_t)td_types[type].min, (int32_t)td_types[type].max}};
    TD_TRY(check_fixed_output(prep, &derived));
    derived.point = choose_point(&derived);
    if (type != TD_INT16) {
        TD_PARAMS(prep, tabulated, self);
        self->kernels = td_unary_for(prep->tier);
        if (!(self->table = td_prep_shared(prep, 0, 256, fill_table, &derived)))
            return prep->error->status;
        return TD_MAP(prep, table_span, "table of 256", type);
    }
    if (curve->kind == TD_CURVE_CLAMP)
        return prepare_clamp_16(prep, &derived);
    bool is_logistic = derived.point == logistic_16 || derived.point == tanh_16;
    if (is_logistic)
        derive_stretch(&derived);
    if ((is_logistic || derived.point == interpolated) &&
        !(derived.knots = td_prep_shared(prep, 0, KNOT_COUNT * sizeof(int32_t),
                                         is_logistic ? fill_logistic_knots : fill_knots, &derived)))
        return prep->error->status;
    TD_PARAMS(prep, shape, self);
    *self = derived;
    return TD_MAP(prep, span_16, "unary int16", type);
}
