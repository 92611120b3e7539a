#include "engine/ops/recurrent/transfer.h"

#include <math.h>
#include <string.h>
#include <strings.h>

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

static const struct onnx_curve {
    const char *name;
    int parameters; /* It takes an alpha, and perhaps a beta, from the lists. */
    td_unary kernel;
    td_transfer curve; /* Its function, if set, stands in for the kernel. */
} onnx_curves[] = {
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

static const struct onnx_curve *find_curve(const char *name, size_t length) {
    for (size_t i = 0; i < TD_COUNT_OF(onnx_curves); i++)
        if (strncasecmp(onnx_curves[i].name, name, length) == 0 && !onnx_curves[i].name[length])
            return &onnx_curves[i];
    return NULL;
}

td_status td_transfers_read_onnx(td_prep *prep, td_transfer *curves, size_t count) {
    const char *names = td_attr_text(prep, "activations", "");
    double alphas[6], betas[6];
    size_t alpha_count = td_attr_reals(prep, "activation_alpha", alphas, TD_COUNT_OF(alphas));
    size_t beta_count = td_attr_reals(prep, "activation_beta", betas, TD_COUNT_OF(betas));
    for (size_t i = 0, alpha = 0, beta = 0; i < count; i++) {
        names += strspn(names, " ");
        if (i == 0 && !*names)
            break;
        TD_REQUIRE(prep, *names, "attribute 'activations' has %zu names; expected %zu", i, count);
        size_t length = strcspn(names, " ");
        const struct onnx_curve *entry = find_curve(names, length);
        TD_REQUIRE(prep, entry, "attribute 'activations' has '%.*s', which ONNX does not define",
                   (int)TD_MIN(length, 100), names);
        curves[i] = entry->curve;
        if (!curves[i].function)
            curves[i].function = td_unary_for(prep->tier)->real[entry->kernel];
        if (entry->parameters >= 1 && alpha < alpha_count)
            curves[i].a = (float)alphas[alpha++];
        if (entry->parameters == 2 && beta < beta_count)
            curves[i].b = (float)betas[beta++];
        names += length;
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
