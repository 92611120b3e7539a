/* Operators that exporters write out as arithmetic: GELU, SiLU, norms and dynamically quantised
 * dense layers. */
#include <math.h>

#include "engine/passes/pattern.h"
#include "engine/passes/rules.h"

#define REALS (TD_TYPE(FP32) | TD_TYPE(FP16))

#define ADD(a, b) TD_NODE("ADD", a, b)
#define SUB(a, b) TD_NODE("SUB", a, b)
#define MUL(a, b) TD_NODE("MUL", a, b)
#define DIV(a, b) TD_NODE("DIV", a, b)

/* Every pattern captures its input as X. */
enum { X = 1, FIRST_OWN_CAPTURE };

/* Builds what a match stands for and gives its value, or builds nothing and gives TD_NO_VALUE. */
typedef int fusion(td_rewrite *self, const td_match *match);

/* A constant with more axes than x would have added them to the result. */
static int most_constant_axes(const td_rewrite *self, const td_match *match) {
    return TD_MAX(td_rank_of(&self->builder, match->values[X]), 0);
}

static bool keeps_rank(const td_rewrite *self, const td_match *match) {
    return match->number_rank <= most_constant_axes(self, match);
}

/* ---- Activations ---- */

enum { TANH = FIRST_OWN_CAPTURE };

#define SQUARE_OF(x) TD_CHOICE(TD_NODE("POW", x, TD_NUMBER(2)), MUL(x, x), TD_NODE("SQUARE", x))
#define CUBE_OF(x) TD_CHOICE(TD_NODE("POW", x, TD_NUMBER(3)), MUL(SQUARE_OF(x), x))

static const td_term error_function = {
    TD_TERM_NODE, "ERF",
    .parts = {TD_CHOICE(DIV(TD_ANY(X), TD_NUMBER(M_SQRT2)), MUL(TD_ANY(X), TD_NUMBER(M_SQRT1_2)))}};
static const td_term tanh_of_cubic = {
    TD_TERM_NODE, "TANH", .capture = TANH,
    .parts = {MUL(ADD(TD_ANY(X), MUL(CUBE_OF(TD_ANY(X)), TD_NUMBER(0.044715))),
                  TD_NUMBER(M_2_SQRTPI *M_SQRT1_2))}};
/* Twice the normal distribution function, exactly or by its approximation. */
static const td_term gate = {TD_TERM_NODE, "ADD",
                             .parts = {TD_CHOICE(&error_function, &tanh_of_cubic), TD_NUMBER(1)}};

static int fuse_gelu(td_rewrite *self, const td_match *match) {
    if (!keeps_rank(self, match))
        return TD_NO_VALUE;
    return TD_OP_WITH(&self->builder, "GELU",
                      TD_ATTRS(TD_INT("approximate", match->values[TANH] != TD_NO_VALUE)),
                      match->values[X]);
}

static int fuse_swish(td_rewrite *self, const td_match *match) {
    return TD_OP(&self->builder, "SWISH", match->values[X]);
}

static bool has_slope_of_a_sixth(td_rewrite *self, const td_node *sigmoid) {
    (void)self;
    return fabs(td_real_attr(sigmoid, "alpha", 0.2) - 1.0 / 6) < 1e-7 &&
           td_real_attr(sigmoid, "beta", 0.5) == 0.5;
}

static const td_term hard_sigmoid = {TD_TERM_NODE, "HARD_SIGMOID", .parts = {TD_ANY(X)},
                                     .holds = has_slope_of_a_sixth};

static int fuse_hard_swish(td_rewrite *self, const td_match *match) {
    return TD_OP(&self->builder, "HARD_SWISH", match->values[X]);
}

/* ---- Norms ---- */

enum { CENTRE = FIRST_OWN_CAPTURE, EPSILON, GAIN, BIAS, FACTOR, NORM };

static bool averages_last_axis(td_rewrite *self, const td_node *mean) {
    const td_tensor *axes = td_constant(self, td_node_input(mean, TD_REDUCE_AXES), TD_TYPES_INDEX);
    int rank = td_rank_of(&self->builder, td_data_of(mean));
    if (!axes || td_tensor_count(axes) != 1 || td_int_attr(mean, "keep_dims", 0) != 1 || rank == 0)
        return false;
    return td_tensor_int(axes, 0) == -1 || (rank > 0 && td_tensor_int(axes, 0) == rank - 1);
}

#define MEAN_OF(x)                                                                                 \
    TD_TERM_NODE, "MEAN", .parts = {x, TD_TERM(TD_TERM_ANY, .types = TD_TYPES_INDEX)},             \
                          .holds = averages_last_axis

static const td_term centre = {MEAN_OF(TD_ANY(X)), .capture = CENTRE};
static const td_term deviation = {TD_TERM_NODE, "SUB", .parts = {TD_ANY(X), &centre}};
static const td_term variance = {
    MEAN_OF(TD_CHOICE(SQUARE_OF(&deviation), TD_NODE("SQUARED_DIFFERENCE", TD_ANY(X), &centre)))};
static const td_term mean_square = {MEAN_OF(SQUARE_OF(TD_ANY(X)))};

#define ROOT_OF(spread) TD_NODE("SQRT", ADD(spread, TD_ANY(EPSILON)))
#define INVERSE_ROOT_OF(spread)                                                                    \
    TD_CHOICE(TD_NODE("RSQRT", ADD(spread, TD_ANY(EPSILON))), DIV(TD_NUMBER(1), ROOT_OF(spread)),  \
              TD_NODE("RECIPROCAL", ROOT_OF(spread)))

/* TensorFlow multiplies x and its mean by one factor, which includes the gain. */
static const td_term factor = {
    TD_TERM_CHOICE, .capture = FACTOR,
    .parts = {INVERSE_ROOT_OF(&variance), MUL(INVERSE_ROOT_OF(&variance), TD_ANY(GAIN))}};
static const td_term shift = {TD_TERM_CHOICE,
                              .parts = {SUB(TD_ANY(BIAS), MUL(&centre, TD_ANY(FACTOR))),
                                        MUL(TD_NODE("NEG", &centre), TD_ANY(FACTOR))}};

/* Whether a gain or a bias, if there is one, is a constant for each position of x's last axis.
 * Where that size is not known, it may be 1, and broadcast. */
static bool suits_last_axis(const td_rewrite *self, int vector, int x) {
    const td_tensor *given = td_constant(self, vector, REALS);
    td_shape shape = td_shape_of(&self->builder, x);
    if (!given)
        return vector == TD_NO_VALUE;
    int64_t count = (int64_t)td_tensor_count(given);
    return given->shape.rank <= shape.rank && count == td_known_size(&given->shape, -1) &&
           count == td_known_size(&shape, -1);
}

static int fuse_norm(td_rewrite *self, const td_match *match) {
    const int *found = match->values;
    double epsilon = td_number(self, found[EPSILON], most_constant_axes(self, match));
    if (!(epsilon >= 0 && isfinite(epsilon)) || !keeps_rank(self, match) ||
        !suits_last_axis(self, found[GAIN], found[X]) ||
        !suits_last_axis(self, found[BIAS], found[X]))
        return TD_NO_VALUE;
    return TD_OP_WITH(&self->builder, found[CENTRE] == TD_NO_VALUE ? "RMS_NORM" : "LAYER_NORM",
                      TD_ATTRS(TD_REAL_ATTR("epsilon", epsilon)), found[X], found[GAIN],
                      found[BIAS]);
}

static bool spans_last_axis_alone(td_rewrite *self, const td_node *norm) {
    return td_int_attr(norm, "axis", -1) == -1 && td_readers(self, td_result_of(norm)) == 1;
}

#define NORM_WITH(name, ...)                                                                       \
    TD_TERM(TD_TERM_NODE, name, .parts = {__VA_ARGS__}, .capture = NORM,                           \
            .holds = spans_last_axis_alone)
#define NORM_OF(...)                                                                               \
    TD_CHOICE(NORM_WITH("LAYER_NORM", __VA_ARGS__), NORM_WITH("RMS_NORM", __VA_ARGS__))

/* Gives a norm its gain, and then its bias. */
static int extend_norm(td_rewrite *self, const td_match *match) {
    const int *found = match->values;
    if (!suits_last_axis(self, found[BIAS] == TD_NO_VALUE ? found[GAIN] : found[BIAS], found[X]))
        return TD_NO_VALUE;
    int result = td_build_value_like(self, found[NORM]);
    td_build_like(self, td_producer(self, found[NORM]),
                  &(td_call_spec){TD_INPUTS(found[X], found[GAIN], found[BIAS])}, &result);
    return result;
}

/* ---- Dense layers that quantise their input ---- */

enum { STORED = FIRST_OWN_CAPTURE, STEP, ZERO, WEIGHTS, WEIGHT_STEPS };
enum { STORED_OUTPUT, STEP_OUTPUT, ZERO_OUTPUT };

static bool is_plain_product(td_rewrite *self, const td_node *layer) {
    (void)self;
    return layer->output_count == 1 && td_int_attr(layer, "keep_num_dims", 0) == 1 &&
           layer->attr_count == 1;
}

#define TYPED(type, ...) TD_TERM(__VA_ARGS__, .types = TD_TYPE(type))
#define WIDENED(slot)                                                                              \
    TYPED(INT16, TD_TERM_NODE, "CAST", .parts = {TYPED(UINT8, TD_TERM_ANY, .capture = (slot))})

static const td_term integer_sums = {
    TD_TERM_NODE, "FULLY_CONNECTED", .types = TD_TYPE(INT32), .holds = is_plain_product,
    .parts = {TYPED(INT16, TD_TERM_NODE, "SUB", .parts = {WIDENED(STORED), WIDENED(ZERO)}),
              TD_TERM(TD_TERM_ANY, .capture = WEIGHTS, .types = TD_TYPES_8BIT)}};
static const td_term input_step = {TD_TERM_NODE, "ONNX_DYNAMIC_QUANTIZE_LINEAR",
                                   .parts = {TD_ANY(X)}, .capture = STEP, .types = TD_TYPE(FP32)};

/* The weights with those steps in place of their scales, or TD_NO_VALUE. */
static int with_steps(td_rewrite *self, int weights, const td_tensor *steps) {
    const td_tensor *stored = td_constant(self, weights, TD_TYPES_8BIT);
    if (!stored || stored->shape.rank != 2 || !steps || steps->shape.rank > 1)
        return TD_NO_VALUE;
    const td_quant *old = &stored->quant;
    size_t channels = (size_t)stored->shape.dims[0], given = td_tensor_count(steps);
    if (!channels || (given != 1 && given != channels) || !old->count || old->block ||
        (old->count > 1 && old->axis != 0))
        return TD_NO_VALUE;
    size_t count = TD_MAX(given, old->count);
    float *scales = td_build_alloc(&self->builder, count, sizeof *scales);
    int32_t *zeros = td_build_alloc(&self->builder, count, sizeof *zeros);
    for (size_t i = 0; zeros && i < count; i++) {
        scales[i] = ((const float *)steps->data)[i % given];
        zeros[i] = old->zero_points[i % old->count];
        if (!isfinite(scales[i]) || scales[i] < 0)
            return TD_NO_VALUE;
    }
    return td_build_rescaled(self, weights, (td_quant){count, 0, 0, scales, zeros});
}

static int fuse_dynamic_dense(td_rewrite *self, const td_match *match) {
    const int *found = match->values, *made = td_producer(self, found[STEP])->outputs;
    if (made[STORED_OUTPUT] != found[STORED] || made[STEP_OUTPUT] != found[STEP] ||
        made[ZERO_OUTPUT] != found[ZERO])
        return TD_NO_VALUE;
    int weights =
        with_steps(self, found[WEIGHTS], td_constant(self, found[WEIGHT_STEPS], TD_TYPE(FP32)));
    if (weights == TD_NO_VALUE)
        return TD_NO_VALUE;
    return TD_OP_WITH(&self->builder, "FULLY_CONNECTED",
                      TD_ATTRS(TD_INT("keep_num_dims", 1), TD_INT("quantize_per_tensor", 1)),
                      found[X], weights);
}

/* ---- The table ---- */

static const struct {
    const td_term *pattern;
    fusion *fuse;
} fusions[] = {
    {MUL(MUL(&gate, TD_ANY(X)), TD_NUMBER(0.5)), fuse_gelu},
    {MUL(&gate, MUL(TD_ANY(X), TD_NUMBER(0.5))), fuse_gelu},
    {MUL(MUL(&gate, TD_NUMBER(0.5)), TD_ANY(X)), fuse_gelu},
    {MUL(TD_NODE("LOGISTIC", TD_ANY(X)), TD_ANY(X)), fuse_swish},
    {MUL(&hard_sigmoid, TD_ANY(X)), fuse_hard_swish},

    {DIV(&deviation, ROOT_OF(&variance)), fuse_norm},
    {MUL(&deviation, INVERSE_ROOT_OF(&variance)), fuse_norm},
    {ADD(MUL(&factor, TD_ANY(X)), &shift), fuse_norm},
    {SUB(MUL(&factor, TD_ANY(X)), MUL(&centre, TD_ANY(FACTOR))), fuse_norm},
    {DIV(TD_ANY(X), ROOT_OF(&mean_square)), fuse_norm},
    {MUL(INVERSE_ROOT_OF(&mean_square), TD_ANY(X)), fuse_norm},
    {MUL(NORM_OF(TD_ANY(X)), TD_ANY(GAIN)), extend_norm},
    {ADD(TD_CHOICE(NORM_OF(TD_ANY(X)), NORM_OF(TD_ANY(X), TD_ANY(GAIN))), TD_ANY(BIAS)),
     extend_norm},

    {MUL(TD_NODE("CAST", &integer_sums), MUL(&input_step, TD_ANY(WEIGHT_STEPS))),
     fuse_dynamic_dense},
};

bool td_fuse_formula(td_rewrite *self, const td_node *node) {
    if (node->op->axes != TD_AXES_ELEMENTWISE ||
        !td_type_in(td_type_of(&self->builder, td_result_of(node)), REALS))
        return false;
    const td_op *clamp = td_fused_clamp(node);
    if (!clamp && td_has_activation(node))
        return false;
    for (size_t i = 0; i < TD_COUNT_OF(fusions); i++) {
        td_match match;
        int fused = td_matches(self, node, fusions[i].pattern, &match)
                        ? fusions[i].fuse(self, &match)
                        : TD_NO_VALUE;
        if (fused != TD_NO_VALUE)
            return td_replace(self, node,
                              clamp ? TD_OP(&self->builder, clamp->name, fused) : fused);
    }
    return false;
}
