#include "engine/ops/recurrent/transfer.h"

#include <math.h>

static void sign_bit(const float *x, float *y, size_t count, float a, float b) {
    for (size_t i = 0; i < count; i++)
        y[i] = signbit(x[i]) ? a : b;
}

static void affine(const float *x, float *y, size_t count, float a, float b) {
    for (size_t i = 0; i < count; i++)
        y[i] = a * x[i] + b;
}

static void thresholded(const float *x, float *y, size_t count, float a, float b) {
    for (size_t i = 0; i < count; i++)
        y[i] = x[i] > a ? x[i] : b;
}

static void scaled_tanh(const float *x, float *y, size_t count, float a, float b) {
    for (size_t i = 0; i < count; i++)
        y[i] = a * tanhf(b * x[i]);
}

td_transfer td_transfer_of(td_tier tier, td_activation activation) {
    td_unary_fn *const *functions = td_unary_for(tier)->real;
    td_real_range range = td_activation_range(activation);
    if (activation == TD_ACTIVATION_SIGN_BIT)
        return (td_transfer){sign_bit, 1, 0, activation};
    td_unary function = activation == TD_ACTIVATION_TANH      ? TD_UNARY_TANH
                        : activation == TD_ACTIVATION_SIGMOID ? TD_UNARY_LOGISTIC
                                                              : TD_UNARY_CLAMP;
    return (td_transfer){functions[function], range.min, range.max, activation};
}

static const struct named_curve {
    const char *name;
    int parameters; /* It takes an alpha, and perhaps a beta, from the lists. */
    td_unary kernel;
    td_transfer curve; /* Its function, if set, stands in for the kernel. */
} named_curves[] = {
    {"Sigmoid", 0, TD_UNARY_LOGISTIC, {.kind = TD_ACTIVATION_SIGMOID}},
    {"Tanh", 0, TD_UNARY_TANH, {.kind = TD_ACTIVATION_TANH}},
    {"Relu", 0, TD_UNARY_CLAMP, {.b = INFINITY}},
    {"LeakyRelu", 1, TD_UNARY_LEAKY_RELU, {.a = 0.01f}},
    {"HardSigmoid", 2, TD_UNARY_HARD_SIGMOID, {.a = 0.2f, .b = 0.5f}},
    {"Elu", 1, TD_UNARY_ELU, {.a = 1, .b = 1}},
    {"Softsign", 0, TD_UNARY_SOFTSIGN, {0}},
    {"Softplus", 0, TD_UNARY_SOFTPLUS, {0}},
    {"Affine", 2, .curve = {affine, .a = 1}},
    {"ThresholdedRelu", 1, .curve = {thresholded, .a = 1}},
    {"ScaledTanh", 2, .curve = {scaled_tanh, .a = 1, .b = 1}},
};

static const struct named_curve *find_curve(td_string name) {
    for (size_t i = 0; i < TD_COUNT_OF(named_curves); i++)
        if (td_text_is_like(name, named_curves[i].name))
            return &named_curves[i];
    return NULL;
}

enum { MAX_CURVES = 6 };

/* Gives how many there are, up to MAX_CURVES. A graph file may have them in one text, between
 * spaces. */
static size_t read_names(td_prep *prep, td_string *names) {
    const td_attr *list = td_node_attr(prep->node, "activations");
    size_t count = 0;
    if (list && list->kind == TD_ATTR_TEXTS) {
        for (; count < TD_MIN(list->count, MAX_CURVES); count++)
            names[count] = list->texts[count];
        return count;
    }
    td_string rest = td_text(td_attr_text(prep, "activations", ""));
    while (count < MAX_CURVES && (rest = td_text_trim(rest)).size)
        names[count++] = td_text_take(&rest, ' ');
    return count;
}

td_status td_transfers_read(td_prep *prep, td_transfer *curves, size_t count) {
    td_string names[MAX_CURVES];
    double alphas[MAX_CURVES], betas[MAX_CURVES];
    size_t name_count = read_names(prep, names);
    size_t alpha_count = td_attr_reals(prep, "activation_alpha", alphas, MAX_CURVES);
    size_t beta_count = td_attr_reals(prep, "activation_beta", betas, MAX_CURVES);
    for (size_t i = 0, alpha = 0, beta = 0; name_count && i < count; i++) {
        TD_REQUIRE(prep, i < name_count, "attribute 'activations' has %zu names; expected %zu", i,
                   count);
        const struct named_curve *entry = find_curve(names[i]);
        TD_REQUIRE(prep, entry, "attribute 'activations' has '%.*s', which ONNX does not define",
                   TD_QUOTE(names[i]));
        curves[i] = entry->curve;
        if (!curves[i].function)
            curves[i].function = td_unary_for(prep->tier)->real[entry->kernel];
        if (entry->parameters >= 1 && alpha < alpha_count)
            curves[i].a = (float)alphas[alpha++];
        if (entry->parameters == 2 && beta < beta_count)
            curves[i].b = (float)betas[beta++];
    }
    return TD_OK;
}

void td_transfer_apply(const td_transfer *curve, const float *x, float *y, size_t count,
                       float clip) {
    if (clip > 0) {
        td_unary_c.real[TD_UNARY_CLAMP](x, y, count, -clip, clip);
        x = y;
    }
    curve->function(x, y, count, curve->a, curve->b);
}
