/* Functions of one tensor that keep its type: mathematics and activations. */
#include <math.h>

#include "engine/ops/common/wide.h"
#include "engine/ops/elementwise/curve.h"
#include "kernels/unary.h"

enum { NO_KERNEL = -1 };

typedef struct parameter {
    const char *name; /* Of its attribute, or NULL if it is fixed. */
    double value;
} parameter;

/* An operator's detail. Its variant is the td_unary that computes it in FP32, or NO_KERNEL. */
typedef struct definition {
    td_curve_kind curve;
    double (*of_x)(double x);                          /* Either of these serves FP64, */
    double (*of_xab)(double x, double a, double b);    /* and FP32 if there is no kernel. */
    uint64_t (*of_bits)(uint64_t x, bool is_negative); /* For plain integers. */
    parameter a, b;
} definition;

// clang-format off
static double negated(double x) { return -x; }
static double sign(double x) { return (x > 0) - (x < 0); }
static double square(double x) { return x * x; }
static double inverse(double x) { return 1 / x; }
static double inverse_root(double x) { return 1 / sqrt(x); }
static double logistic(double x) { return 1 / (1 + exp(-x)); }
static double leaky(double x, double a, double b) { (void)b; return x < 0 ? a * x : x; }
static double above(double x, double a, double b) { (void)b; return x > a ? x : 0; }
static double shrunk(double x, double a, double b) { return x < -b ? x + a : x > b ? x - a : 0; }
static double elu(double x, double a, double b) { return b * (x < 0 ? a * expm1(x) : x); }
static double celu(double x, double a, double b) { (void)b; return x < 0 ? a * expm1(x / a) : x; }
static double unit(double x) { return x < 0 ? 0 : x > 1 ? 1 : x; }
static double ramp(double x, double a, double b) { return unit(a * x + b); }
static double hard_swish(double x) { return x * unit(x / 6 + 0.5); }
static double swish(double x, double a, double b) { (void)b; return x * logistic(a * x); }
static double softplus(double x) { return fmax(x, 0) + log1p(exp(-fabs(x))); }
static double softsign(double x) { return x / (1 + fabs(x)); }
static double mish(double x) { return x * tanh(softplus(x)); }
static double gelu(double x, double is_approximate, double b) {
    (void)b;
    double gate = is_approximate != 0 ? tanh(M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x))
                                      : erf(x * M_SQRT1_2);
    return x / 2 * (1 + gate);
}

static uint64_t int_magnitude(uint64_t x, bool is_negative) { return is_negative ? -x : x; }
static uint64_t int_negated(uint64_t x, bool is_negative) { (void)is_negative; return -x; }
static uint64_t int_sign(uint64_t x, bool is_negative) { return is_negative ? UINT64_MAX : x != 0; }
static uint64_t int_square(uint64_t x, bool is_negative) { (void)is_negative; return x * x; }
static uint64_t inverted(uint64_t x, bool is_negative) { (void)is_negative; return ~x; }
static uint64_t is_false(uint64_t x, bool is_negative) { (void)is_negative; return !x; }
// clang-format on

typedef struct function {
    const definition *definition;
    td_unary_fn *kernel;
    td_type type;
    double a, b;
    td_wide_range range; /* If it is a clamp. */
} function;

static double evaluate(const function *self, double x) {
    const definition *defined = self->definition;
    return defined->of_x ? defined->of_x(x) : defined->of_xab(x, self->a, self->b);
}

static float evaluate_float(const void *params, float x) {
    const function *self = params;
    if (!self->kernel)
        return (float)evaluate(self, x);
    self->kernel(&x, &x, 1, (float)self->a, (float)self->b);
    return x;
}

static void kernel_span(const void *params, const void *const *x, void *y, size_t count) {
    const function *self = params;
    self->kernel(x[0], y, count, (float)self->a, (float)self->b);
}

static void wide_span(const void *params, const void *const *x, void *y, size_t count) {
    const function *self = params;
    td_domain domain = td_domain_of(self->type);
    td_wide values[TD_SHORT_SPAN];
    td_wide_load(self->type, x[0], values, count);
    if (self->definition->curve == TD_CURVE_CLAMP)
        td_wide_clamp(domain, values, count, self->range);
    else
        for (td_wide *value = values; value < values + count; value++) {
            if (domain != TD_REAL)
                value->u = self->definition->of_bits(value->u, domain == TD_SIGNED && value->i < 0);
            else if (self->type == TD_FP64)
                value->r = evaluate(self, value->r);
            else
                value->r = evaluate_float(self, (float)value->r);
        }
    td_wide_store(domain, values, self->type, y, count);
}

static double read_parameter(td_prep *prep, parameter which) {
    return which.name ? td_attr_real(prep, which.name, which.value) : which.value;
}

static td_status prepare_with(td_prep *prep, int kernel) {
    const definition *defined = prep->op->detail;
    const td_tensor *input = prep->inputs[0];
    TD_PARAMS(prep, function, self);
    *self = (function){defined, .type = input->type, .a = read_parameter(prep, defined->a),
                       .b = read_parameter(prep, defined->b)};
    if (kernel == TD_UNARY_CELU)
        TD_REQUIRE(prep, (float)self->a > 0, "'alpha' is %g; expected more than 0", self->a);
    /* Only FP32 takes the vector kernel, so that tables are the same on every tier. */
    if (kernel != NO_KERNEL)
        self->kernel = td_unary_for(input->type == TD_FP32 ? prep->tier : TD_TIER_C)->real[kernel];
    if (input->type == TD_FP32 && self->kernel)
        return TD_MAP(prep, kernel_span, "unary fp32", TD_FP32);

    bool is_clamp = defined->curve == TD_CURVE_CLAMP;
    if (is_clamp || defined->curve == TD_CURVE_NONE)
        td_inherit_quant(prep, input);
    if (td_types[input->type].is_integer && defined->curve != TD_CURVE_NONE &&
        (td_is_quantised(input) || !(is_clamp || defined->of_bits)))
        return td_prepare_curve(prep, &(td_curve){defined->curve, evaluate_float, self,
                                                  (float)self->a, (float)self->b});
    self->range = td_wide_range_of(input->type, self->a, self->b);
    return TD_MAP(prep, wide_span, "unary scalar", input->type, .is_short = true);
}

static td_status prepare_function(td_prep *prep) {
    return prepare_with(prep, prep->op->variant);
}

static td_status prepare_gelu(td_prep *prep) {
    return prepare_with(prep, td_attr_flag(prep, "approximate", false) ? TD_UNARY_GELU_TANH
                                                                       : TD_UNARY_GELU);
}

#define ROW(op_name, op_prepare, op_traits, kernel, type_set, attribute_names, remark, ...)        \
    {                                                                                              \
        .name = #op_name, .prepare = (op_prepare), .variant = (kernel),                            \
        .detail = &(const definition){.curve = __VA_ARGS__}, TD_UNARY_OPERANDS,                    \
        TD_ELEMENTWISE(td_infer_elementwise), .traits = (op_traits), .types = (type_set),          \
        .attributes = (attribute_names), .note = (remark)                                          \
    }
#define FUNCTION(name, ...) ROW(name, prepare_function, 0, __VA_ARGS__)
#define RESCALING(name, ...) ROW(name, prepare_function, TD_OP_RESCALES_FIRST, __VA_ARGS__)
#define DOUBLE (TD_TYPES_REAL | TD_TYPES_QUANTISED)
#define MATHS(name, curve, of_x, note)                                                             \
    FUNCTION(name, TD_UNARY_##name, DOUBLE, "", note, TD_CURVE_##curve, of_x)
#define LIBM(name, of_x) FUNCTION(name, NO_KERNEL, DOUBLE, "", NULL, TD_CURVE_SAMPLED, of_x)
#define ACTIVATION(name, kernel, attributes, ...)                                                  \
    FUNCTION(name, TD_UNARY_##kernel, DOUBLE, attributes, NULL, TD_CURVE_SAMPLED, __VA_ARGS__)
#define CLAMP(name, min, max, traits)                                                              \
    ROW(name, prepare_function, TD_OP_RESCALES_FIRST | (traits), TD_UNARY_CLAMP, TD_TYPES_NUMBER,  \
        "", NULL, TD_CURVE_CLAMP, .a.value = (min), .b.value = (max))

#define AS_STORED "Quantised values are taken as they are stored."

// clang-format off
const td_op td_function_ops[] = {
    FUNCTION(ABS, TD_UNARY_ABS, TD_TYPES_NUMBER, "", NULL, TD_CURVE_ABS, fabs,
             .of_bits = int_magnitude),
    FUNCTION(NEG, TD_UNARY_NEG, TD_TYPES_SIGNED | TD_TYPES_REAL, "", AS_STORED, TD_CURVE_NONE,
             negated, .of_bits = int_negated),
    FUNCTION(SIGN, TD_UNARY_SIGN, TD_TYPES_NUMBER, "", NULL, TD_CURVE_SAMPLED, sign,
             .of_bits = int_sign),
    FUNCTION(SQUARE, TD_UNARY_SQUARE, TD_TYPES_NUMBER, "", NULL, TD_CURVE_SAMPLED, square,
             .of_bits = int_square),
    FUNCTION(BITWISE_NOT, NO_KERNEL, TD_TYPES_INTEGER, "", NULL, TD_CURVE_NONE,
             .of_bits = inverted),
    FUNCTION(LOGICAL_NOT, NO_KERNEL, TD_TYPE(BOOL), "", NULL, TD_CURVE_NONE, .of_bits = is_false),
    FUNCTION(FLOOR, TD_UNARY_FLOOR, TD_TYPES_REAL, "", NULL, TD_CURVE_NONE, floor),
    FUNCTION(CEIL, TD_UNARY_CEIL, TD_TYPES_REAL, "", NULL, TD_CURVE_NONE, ceil),
    FUNCTION(ROUND, TD_UNARY_ROUND, TD_TYPES_REAL, "", "Ties go to even.", TD_CURVE_NONE, rint),
    MATHS(SQRT, SQRT, sqrt, "A quantised value below zero gives 0."),
    MATHS(RSQRT, RSQRT, inverse_root, "A quantised value not above zero gives the type's maximum."),
    MATHS(LOG, LOG, log, "A quantised value not above zero gives the type's minimum."),
    MATHS(RECIPROCAL, SAMPLED, inverse, NULL),
    MATHS(EXP, SAMPLED, exp, NULL),
    MATHS(ERF, SAMPLED, erf, NULL),
    ROW(LOGISTIC, prepare_function, TD_OP_GIVES_PROBABILITIES, TD_UNARY_LOGISTIC, DOUBLE, "", "The output's scale is 1/256, or 1/32768 for INT16.", TD_CURVE_LOGISTIC, logistic),
    MATHS(TANH, TANH, tanh, "For INT16, the output's scale is 1/32768."),
    MATHS(SIN, SAMPLED, sin, NULL),
    MATHS(COS, SAMPLED, cos, NULL),
    LIBM(TAN, tan), LIBM(ASIN, asin), LIBM(ACOS, acos), LIBM(ATAN, atan),
    LIBM(EXPM1, expm1), LIBM(LOG1P, log1p),
    LIBM(SINH, sinh), LIBM(COSH, cosh),
    LIBM(ASINH, asinh), LIBM(ACOSH, acosh), LIBM(ATANH, atanh),

    CLAMP(RELU, 0, INFINITY, TD_OP_CLAMP),
    CLAMP(RELU6, 0, 6, TD_OP_CLAMP),
    CLAMP(RELU_N1_TO_1, -1, 1, TD_OP_CLAMP),
    CLAMP(RELU_0_TO_1, 0, 1, 0),
    FUNCTION(CLIP, TD_UNARY_CLAMP, TD_TYPES_NUMBER, "min max", NULL, TD_CURVE_CLAMP,
             .a = {"min", -INFINITY}, .b = {"max", INFINITY}),
    RESCALING(LEAKY_RELU, TD_UNARY_LEAKY_RELU, DOUBLE, "alpha", NULL, TD_CURVE_LEAKY,
             .of_xab = leaky, .a = {"alpha", 0}),
    FUNCTION(THRESHOLDED_RELU, NO_KERNEL, TD_TYPES_REAL, "alpha", NULL, TD_CURVE_NONE,
             .of_xab = above, .a = {"alpha", 1}),
    FUNCTION(SHRINK, NO_KERNEL, TD_TYPES_REAL, "bias lambd", NULL, TD_CURVE_NONE,
             .of_xab = shrunk, .a = {"bias", 0}, .b = {"lambd", 0.5}),
    RESCALING(HARD_SWISH, TD_UNARY_HARD_SWISH, DOUBLE, "", NULL, TD_CURVE_HARD_SWISH, hard_swish),
    ROW(GELU, prepare_gelu, 0, 0, DOUBLE, "approximate", NULL, TD_CURVE_SAMPLED, .of_xab = gelu,
        .a = {"approximate", 0}),
    ACTIVATION(ELU, ELU, "alpha", .of_xab = elu, .a = {"alpha", 1}, .b.value = 1),
    ACTIVATION(SELU, ELU, "alpha gamma", .of_xab = elu, .a = {"alpha", 1.6732632f},
               .b = {"gamma", 1.050701f}),
    ACTIVATION(CELU, CELU, "alpha", .of_xab = celu, .a = {"alpha", 1}),
    ACTIVATION(HARD_SIGMOID, HARD_SIGMOID, "alpha beta", .of_xab = ramp, .a = {"alpha", 0.2},
               .b = {"beta", 0.5}),
    ACTIVATION(SWISH, SWISH, "alpha", .of_xab = swish, .a = {"alpha", 1}),
    ACTIVATION(SOFTPLUS, SOFTPLUS, "", softplus),
    ACTIVATION(SOFTSIGN, SOFTSIGN, "", softsign),
    ACTIVATION(MISH, MISH, "", mish),
    {0},
};
// clang-format on
