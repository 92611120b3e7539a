/* Functions of two tensors of one type that give that type. */
#include <math.h>
#include <string.h>

#include "engine/ops/common/wide.h"
#include "engine/ops/elementwise/arithmetic_quantised.h"
#include "kernels/unary.h"

/* ---- The definitions, for the types that have no kernel ---- */

/* `y` may be an input. Integer divisors are not 0. */
typedef void wide_fn(const td_wide *left, const td_wide *right, td_wide *y, size_t count);

#define LOOP(name, type, member, expression)                                                       \
    static void name(const td_wide *left, const td_wide *right, td_wide *y, size_t count) {        \
        _Pragma("GCC unroll 4") for (size_t at = 0; at < count; at++) {                            \
            type a = left[at].member, b = right[at].member;                                        \
            y[at].member = (expression);                                                           \
        }                                                                                          \
    }
#define SIGNED(name, expression) LOOP(name##_signed, int64_t, i, expression)
#define UNSIGNED(name, expression) LOOP(name##_unsigned, uint64_t, u, expression)
#define REAL(name, expression) LOOP(name##_real, double, r, expression)
#define ALL(name, expression)                                                                      \
    SIGNED(name, expression) UNSIGNED(name, expression) REAL(name, expression)
/* Unsigned arithmetic also gives the bits of the signed result, and wraps. */
#define WRAPPING(name, expression) UNSIGNED(name, expression) REAL(name, expression)

/* INT64_MIN / -1 would trap. */
static int64_t quotient(int64_t a, int64_t b) {
    return b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}

static int64_t rest(int64_t a, int64_t b) {
    return b == -1 ? 0 : a % b;
}

/* Whether truncating a quotient rounded it up. */
#define OVERSHOT(rest, divisor) ((rest) != 0 && ((rest) < 0) != ((divisor) < 0))

static double floor_rest(double a, double b) {
    double rest = fmod(a, b);
    return OVERSHOT(rest, b) ? rest + b : rest;
}

static uint64_t power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        result *= exponent & 1 ? base : 1;
    return result;
}

// clang-format off
WRAPPING(add, a + b)
WRAPPING(sub, a - b)
WRAPPING(mul, a * b)
WRAPPING(squared_difference, (a - b) * (a - b))
ALL(maximum, a > b || isnan((double)a) ? a : b)
ALL(minimum, a < b || isnan((double)a) ? a : b)
SIGNED(prelu, a >= 0 ? a : (int64_t)((uint64_t)a * (uint64_t)b))
UNSIGNED(first, ((void)b, a))
REAL(prelu, a >= 0 ? a : a * b)
SIGNED(div, quotient(a, b))
WRAPPING(div, a / b)
SIGNED(floor_div, quotient(a, b) - OVERSHOT(rest(a, b), b))
REAL(floor_div, floor(a / b))
SIGNED(floor_mod, rest(a, b) + (OVERSHOT(rest(a, b), b) ? b : 0))
REAL(floor_mod, floor_rest(a, b))
SIGNED(mod, rest(a, b))
UNSIGNED(mod, a % b)
REAL(mod, fmod(a, b))
SIGNED(pow, b < 0 && a != 1 && a != -1 ? 0 : (int64_t)power((uint64_t)a, (uint64_t)b))
UNSIGNED(pow, power(a, b))
REAL(pow, pow(a, b))
REAL(atan2, atan2(a, b))
UNSIGNED(and, a & b)
UNSIGNED(or, a | b)
UNSIGNED(xor, a ^ b)
SIGNED(left_shift, b > 63 ? 0 : (int64_t)((uint64_t)a << TD_MAX(b, 0)))
UNSIGNED(left_shift, b > 63 ? 0 : a << b)
SIGNED(right_shift, a >> TD_CLAMP(b, 0, 63))
UNSIGNED(right_shift, b > 63 ? 0 : a >> b)
// clang-format on

enum abilities { FUSES = 1, DIVIDES = 2, RESCALES = 4 };

/* An operator's detail. Its variant is a td_binary, TD_DIVIDE or NO_KERNEL. */
typedef struct definition {
    wide_fn *wide[TD_DOMAIN_COUNT];
    unsigned abilities;
} definition;

enum { NO_KERNEL = -1 };

/* ---- Spans ---- */

typedef struct arithmetic {
    td_binary_real_fn *real;
    td_binary_int_fn *integer;
    td_unary_fn *of_first;
    wide_fn *wide;
    td_type type;
    bool clamps;
    td_wide_range range;
} arithmetic;

static void real_span(const void *params, const void *const *x, void *y, size_t count) {
    const arithmetic *self = params;
    self->real(x[0], x[1], y, count, (float)self->range.min.r, (float)self->range.max.r);
}

static void int_span(const void *params, const void *const *x, void *y, size_t count) {
    const arithmetic *self = params;
    self->integer(x[0], x[1], y, count, (int32_t)self->range.min.i, (int32_t)self->range.max.i);
}

static void first_span(const void *params, const void *const *x, void *y, size_t count) {
    ((const arithmetic *)params)->of_first(x[0], y, count, 0, 0);
}

static bool is_wide_already(const arithmetic *self) {
    return td_types[self->type].size == sizeof(td_wide) && !self->clamps;
}

static void wide_span(const void *params, const void *const *x, void *y, size_t count) {
    const arithmetic *self = params;
    if (is_wide_already(self)) {
        self->wide(x[0], x[1], y, count);
        return;
    }
    td_domain domain = td_domain_of(self->type);
    td_wide left[TD_SHORT_SPAN], right[TD_SHORT_SPAN];
    td_wide_load(self->type, x[0], left, count);
    td_wide_load(self->type, x[1], right, count);
    self->wide(left, right, left, count);
    td_wide_store(domain, left, self->type, y, count);
    if (!self->clamps)
        return;
    /* The activation sees the result as it is stored, after any wrapping. */
    td_wide_load(self->type, y, left, count);
    td_wide_clamp(domain, left, count, self->range);
    td_wide_store(domain, left, self->type, y, count);
}

static void complex_product_span(const void *params, const void *const *x, void *y, size_t count) {
    (void)params;
    const float *a = x[0], *b = x[1];
    for (size_t i = 0; i < 2 * count; i += 2) {
        float product[] = {a[i] * b[i] - a[i + 1] * b[i + 1], a[i] * b[i + 1] + a[i + 1] * b[i]};
        memcpy((float *)y + i, product, sizeof product);
    }
}

/* ---- Preparing ---- */

static td_status prepare_plain(td_prep *prep, td_activation activation) {
    const definition *function = prep->op->detail;
    const td_binary_kernels *kernels = td_binary_for(prep->tier);
    int variant = prep->op->variant;
    td_type type = prep->inputs[0]->type;
    TD_PARAMS(prep, arithmetic, self);
    td_real_range range = td_activation_range(activation);
    *self = (arithmetic){.wide = function->wide[td_domain_of(type)],
                         .type = type,
                         .clamps = activation != TD_ACTIVATION_NONE,
                         .range = td_wide_range_of(type, range.min, range.max)};
    if (type == TD_COMPLEX64) {
        TD_REQUIRE(prep, !self->clamps, "complex numbers take no activation");
        return TD_MAP(prep, complex_product_span, "complex product", type);
    }
    if (type == TD_FP32 && variant != NO_KERNEL) {
        self->real = variant == TD_DIVIDE ? kernels->divide : kernels->real[variant];
        return TD_MAP(prep, real_span, "binary fp32", type);
    }
    if (type == TD_INT32 && variant != NO_KERNEL && variant != TD_DIVIDE) {
        self->integer = kernels->integer[variant];
        return TD_MAP(prep, int_span, "binary int32", type);
    }
    TD_TRY(TD_MAP(prep, wide_span, "binary scalar", type, .is_short = !is_wide_already(self)));
    if ((function->abilities & DIVIDES) && td_types[type].is_integer)
        td_map_refuses_zero(prep);
    return TD_OK;
}

static td_growth growth_of_sum(const td_count *terms) {
    for (int i = 0; i < 2; i++)
        if (terms[i].growth == TD_VARYING || (terms[i].growth == TD_FIXED && terms[i].value != 0))
            return TD_VARYING;
    return TD_SCALED;
}

static td_growth growth_of_product(const td_count *factors) {
    return factors[0].growth == TD_FIXED   ? factors[1].growth
           : factors[1].growth == TD_FIXED ? factors[0].growth
                                           : TD_VARYING;
}

static td_growth growth_of_quotient(const td_count *operands) {
    td_count dividend = operands[0], divisor = operands[1];
    if (dividend.growth != TD_SCALED || divisor.growth == TD_VARYING || divisor.value <= 0)
        return TD_VARYING;
    if (divisor.growth == TD_SCALED)
        return TD_FIXED;
    return dividend.value % divisor.value == 0 ? TD_SCALED : TD_VARYING;
}

/* Exporters compute shapes from the batch's size with these. */
static void follow_counts(td_prep *prep, td_activation activation) {
    if (activation != TD_ACTIVATION_NONE)
        return;
    if (prep->op->variant == TD_BINARY_ADD) {
        td_rows_refine_counts(prep, growth_of_sum);
        td_rows_add_numbers(prep);
    } else if (prep->op->variant == TD_BINARY_MUL) {
        td_rows_refine_counts(prep, growth_of_product);
        td_rows_multiply_numbers(prep);
    } else if (prep->op->variant == TD_DIVIDE) {
        td_rows_refine_counts(prep, growth_of_quotient);
    }
}

static td_status prepare_arithmetic(td_prep *prep) {
    unsigned abilities = ((const definition *)prep->op->detail)->abilities;
    const td_tensor *a = prep->inputs[TD_LEFT];
    td_activation activation = abilities & FUSES ? td_attr_activation(prep) : TD_ACTIVATION_NONE;
    bool is_quantised = td_is_quantised(a) || td_is_quantised(prep->inputs[TD_RIGHT]);
    if (is_quantised && (abilities & RESCALES))
        return td_prepare_rescaling(prep, prep->op->variant, activation);
    TD_TRY(td_expect_one_type(prep, TD_LEFT));
    if (!td_is_quantised(a) || !td_is_quantised(prep->inputs[TD_RIGHT])) {
        TD_TRY(prepare_plain(prep, activation));
        follow_counts(prep, activation);
        return TD_OK;
    }
    td_inherit_quant(prep, a);
    if (prep->op->variant == NO_KERNEL)
        return prepare_plain(prep, activation);
    return td_prepare_extremum(prep, prep->op->variant);
}

/* Normalisations and approximations of GELU raise whole tensors to the powers 2 and 3. */
static td_status prepare_pow(td_prep *prep) {
    const td_tensor *exponent = prep->inputs[TD_POW_EXPONENT];
    if (prep->inputs[TD_POW_BASE]->type != TD_FP32 || exponent->type != TD_FP32 ||
        !td_prep_is_constant(prep, TD_POW_EXPONENT) || td_tensor_count(exponent) != 1)
        return prepare_arithmetic(prep);
    double value = td_tensor_real(exponent, 0);
    if (value != 2 && value != 3)
        return prepare_arithmetic(prep);
    TD_PARAMS(prep, arithmetic, self);
    self->of_first = td_unary_for(prep->tier)->real[value == 2 ? TD_UNARY_SQUARE : TD_UNARY_CUBE];
    return TD_MAP(prep, first_span, "unary fp32", TD_FP32);
}

/* ---- ADD_N ---- */

static td_status run_add_n(td_run *run) {
    const arithmetic *self = run->params;
    td_span_fn *span = self->real ? real_span : self->integer ? int_span : wide_span;
    size_t size = td_types[self->type].size, count = td_tensor_count(run->outputs[0]);
    for (size_t at = 0; at < count; at += TD_SHORT_SPAN) {
        size_t length = TD_MIN(count - at, TD_SHORT_SPAN);
        char *sum = (char *)run->outputs[0]->data + at * size;
        memcpy(sum, (const char *)run->inputs[0]->data + at * size, length * size);
        for (int i = 1; i < run->input_count; i++)
            span(self, (const void *[]){sum, (const char *)run->inputs[i]->data + at * size}, sum,
                 length);
    }
    return TD_OK;
}

static td_status prepare_add_n(td_prep *prep) {
    const td_tensor *first = prep->inputs[0];
    TD_TRY(td_expect_one_type(prep, 0));
    for (int i = 0; i < prep->input_count; i++) {
        TD_TRY(td_expect_shape(prep, prep->inputs[i], &first->shape));
        if (td_is_quantised(prep->inputs[i]))
            return td_prep_unsupported(prep, "tensor '%s' is quantised; expected plain numbers",
                                       prep->inputs[i]->name);
    }
    TD_TRY(td_prep_output(prep, 0, first->type, &first->shape));
    const td_binary_kernels *kernels = td_binary_for(prep->tier);
    TD_PARAMS(prep, arithmetic, self);
    *self = (arithmetic){
        .real = first->type == TD_FP32 ? kernels->real[TD_BINARY_ADD] : NULL,
        .integer = first->type == TD_INT32 ? kernels->integer[TD_BINARY_ADD] : NULL,
        .wide = td_types[first->type].is_float ? add_real : add_unsigned,
        .type = first->type,
        .range = td_wide_range_of(first->type, -INFINITY, INFINITY),
    };
    prep->action.run = run_add_n;
    td_rows_broadcast(prep, 0);
    prep->action.kernel = "sum of tensors";
    return TD_OK;
}

/* ---- The table ---- */

#define ROW(op_name, op_prepare, kernel, type_set, attribute_names, remark, op_traits, abilities,  \
            ...)                                                                                   \
    {                                                                                              \
        .name = #op_name, .prepare = (op_prepare), .variant = (kernel),                            \
        .detail = &(const definition){{__VA_ARGS__}, abilities}, TD_BINARY_OPERANDS,               \
        TD_ELEMENTWISE(td_infer_elementwise), .traits = (op_traits), .types = (type_set),          \
        .attributes = (attribute_names), .note = (remark)                                          \
    }
#define FUSING(name, kernel, types, attributes, note, traits, abilities, ...)                      \
    ROW(name, prepare_arithmetic, kernel, types, "fused_activation_function" attributes, note,     \
        traits, FUSES | RESCALES | (abilities), __VA_ARGS__)
#define PLAIN(name, kernel, types, note, abilities, ...)                                           \
    ROW(name, prepare_arithmetic, kernel, types, "", note, 0, abilities, __VA_ARGS__)
#define BITS(name, types, function) PLAIN(name, NO_KERNEL, types, NULL, 0, function, function)

#define EACH(name) name##_signed, name##_unsigned, name##_real
#define SHARED(name) name##_unsigned, name##_unsigned, name##_real

#define ON_INTEGERS (TD_OP_ABSORBS_CLAMP | TD_OP_RESCALES_ALL)
#define WRAPS "Plain integers wrap."
#define ZERO_FAILS "An integer divisor of 0 fails the request."
#define STORED "Quantised values are taken as they are stored. NaN is passed on."
#define SHIFTS "A negative count is taken as 0, and one of the width or more shifts everything out."

// clang-format off
const td_op td_arithmetic_ops[] = {
    FUSING(ADD, TD_BINARY_ADD, TD_TYPES_NUMBER, " pot_scale_int16", WRAPS,
           ON_INTEGERS | TD_OP_COMMUTATIVE, 0, SHARED(add)),
    FUSING(SUB, TD_BINARY_SUB, TD_TYPES_NUMBER, " pot_scale_int16", WRAPS, ON_INTEGERS, 0,
           SHARED(sub)),
    FUSING(MUL, TD_BINARY_MUL, TD_TYPES_NUMBER | TD_TYPE(COMPLEX64), "", WRAPS,
           ON_INTEGERS | TD_OP_COMMUTATIVE, 0, SHARED(mul)),
    FUSING(DIV, TD_DIVIDE, TD_TYPES_NUMBER, "",
           "Plain integers truncate, and fail the request on a divisor of 0. Quantised ones "
           "saturate, and stay right for quotients below a step, where LiteRT overflows a shift.",
           0, DIVIDES, EACH(div)),
    PLAIN(SQUARED_DIFFERENCE, TD_BINARY_SQUARED_DIFFERENCE, TD_TYPES_NUMBER,
          "LiteRT lacks quantised INT16, which follows TFLite Micro.", RESCALES, SHARED(squared_difference)),
    PLAIN(PRELU, TD_BINARY_PRELU, TD_TYPES_NUMBER,
          "b is the slope below zero, and may be INT8 where a is INT16.", RESCALES,
          prelu_signed, first_unsigned, prelu_real),
    PLAIN(MAXIMUM, TD_BINARY_MAXIMUM, TD_TYPES_NUMBER, STORED, 0, EACH(maximum)),
    PLAIN(MINIMUM, TD_BINARY_MINIMUM, TD_TYPES_NUMBER, STORED, 0, EACH(minimum)),
    PLAIN(FLOOR_DIV, NO_KERNEL, TD_TYPES_NUMBER, ZERO_FAILS, DIVIDES,
          floor_div_signed, div_unsigned, floor_div_real),
    PLAIN(FLOOR_MOD, NO_KERNEL, TD_TYPES_NUMBER, "Has the sign of b. " ZERO_FAILS, DIVIDES,
          floor_mod_signed, mod_unsigned, floor_mod_real),
    PLAIN(TRUNCATE_MOD, NO_KERNEL, TD_TYPES_NUMBER, "Has the sign of a. " ZERO_FAILS, DIVIDES,
          EACH(mod)),
    ROW(POW, prepare_pow, NO_KERNEL, TD_TYPES_NUMBER, "",
        "Integers wrap, and truncate when the exponent is negative.", 0, 0, EACH(pow)),
    PLAIN(ATAN2, NO_KERNEL, TD_TYPES_REAL, NULL, 0, [TD_REAL] = atan2_real),
    BITS(BITWISE_AND, TD_TYPES_INTEGER, and_unsigned),
    BITS(BITWISE_OR, TD_TYPES_INTEGER, or_unsigned),
    BITS(BITWISE_XOR, TD_TYPES_INTEGER, xor_unsigned),
    BITS(LOGICAL_AND, TD_TYPE(BOOL), and_unsigned),
    BITS(LOGICAL_OR, TD_TYPE(BOOL), or_unsigned),
    BITS(LOGICAL_XOR, TD_TYPE(BOOL), xor_unsigned),
    PLAIN(LEFT_SHIFT, NO_KERNEL, TD_TYPES_INTEGER, SHIFTS, 0,
          left_shift_signed, left_shift_unsigned),
    PLAIN(RIGHT_SHIFT, NO_KERNEL, TD_TYPES_INTEGER, SHIFTS, 0,
          right_shift_signed, right_shift_unsigned),
    {"ADD_N", prepare_add_n, .min_inputs = 1, .max_inputs = TD_MANY, .infer = td_infer_same_shape, .types = TD_TYPES_NUMBER,
     .attributes = "", .operands = "x... -> y", .note = "The shapes are equal."},
    {0},
};
// clang-format on
