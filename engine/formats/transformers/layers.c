#include "engine/formats/transformers/layers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/builder/idioms.h"

enum { NAME_BYTES = 256 };

typedef enum parameter { WEIGHT, BIAS, MEAN, VARIANCE, WHOLE } parameter;

/* Early checkpoints have TensorFlow's names for those of a norm. */
static const char *const parameter_names[][2] = {
    [WEIGHT] = {".weight", ".gamma"},
    [BIAS] = {".bias", ".beta"},
    [MEAN] = {".running_mean"},
    [VARIANCE] = {".running_var"},
    [WHOLE] = {""},
};

static const char *keep_name(td_layers *self, const char *name) {
    char *kept = td_pool_format(&self->builder->graph->pool, "%s", name);
    return td_build_allocated(self->builder, kept) ? kept : "";
}

void td_layers_find_prefix(td_layers *self, const char *module) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s.weight", module);
    self->prefix = "";
    if (td_checkpoint_find(self->checkpoint, name))
        return;
    const char *found = NULL;
    for (size_t i = 0; i < self->checkpoint->tensor_count; i++) {
        const char *stored = self->checkpoint->tensors[i].name, *dot = strchr(stored, '.');
        if (!dot || strcmp(dot + 1, name) != 0)
            continue;
        if (found)
            td_build_fail(self->builder, TD_INVALID,
                          "the weights are those of several models: '%.200s' and '%.200s'", found,
                          stored);
        found = stored;
    }
    if (found) {
        snprintf(name, sizeof name, "%.*s.", (int)strcspn(found, "."), found);
        self->prefix = keep_name(self, name);
    }
}

void td_layers_enter(td_layers *self, const char *format, ...) {
    char name[NAME_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    self->scope = keep_name(self, name);
}

/* The nodes that follow are named for the module, in messages and profiles. */
static void name_after(td_layers *self, const char *module) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s%s", self->scope, module);
    self->builder->name = keep_name(self, name);
}

/* NULL after a failure, or for an optional bias that is not there. */
static const td_stored_tensor *find(td_layers *self, const char *module, parameter which,
                                    td_shape shape) {
    char name[NAME_BYTES];
    const td_stored_tensor *tensor = NULL;
    for (int spelling = 2; spelling-- && !tensor;) {
        if (!parameter_names[which][spelling])
            continue;
        snprintf(name, sizeof name, "%s%s%s", self->scope, module,
                 parameter_names[which][spelling]);
        tensor = td_checkpoint_find(self->checkpoint, name);
    }
    if (!tensor && !(which == BIAS && self->biases_are_optional))
        td_build_fail(self->builder, TD_INVALID,
                      "the weights lack '%s', which the model in config.json needs", name);
    else if (tensor && tensor->type == TD_UNTYPED)
        td_build_fail(self->builder, TD_UNSUPPORTED,
                      "tensor '%s' is %s; tensord supports F32, F16 and BF16", name, tensor->dtype);
    else if (tensor && !td_shape_equal(&tensor->shape, &shape))
        td_build_fail(self->builder, TD_INVALID,
                      "tensor '%s' has shape %s; config.json calls for %s", name,
                      td_shape_text(&tensor->shape).text, td_shape_text(&shape).text);
    return td_build_ok(self->builder) ? tensor : NULL;
}

static void read_into(td_layers *self, const td_stored_tensor *tensor, size_t first, size_t count,
                      int constant, size_t at) {
    if (!td_build_ok(self->builder))
        return;
    const td_tensor *to = &self->builder->subgraph->values[constant].tensor;
    td_stored_tensor_read(tensor, first, count, to->type,
                          (char *)to->data + at * td_types[to->type].size, self->builder->error);
}

static int load(td_layers *self, const td_stored_tensor *tensor, td_type type) {
    if (!tensor)
        return TD_NO_VALUE;
    self->builder->name = keep_name(self, tensor->name);
    int constant = td_build_constant(self->builder, type, tensor->shape, NULL);
    read_into(self, tensor, 0, td_shape_count(&tensor->shape), constant, 0);
    return constant;
}

bool td_layers_has(const td_layers *self, const char *module) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%s%s.weight", self->scope, module);
    return td_checkpoint_find(self->checkpoint, name) != NULL;
}

static int load_floats(td_layers *self, const char *module, parameter which, td_shape shape) {
    return load(self, find(self, module, which, shape), TD_FP32);
}

/* NULL for TD_NO_VALUE. */
static float *floats_of(const td_layers *self, int constant) {
    return constant == TD_NO_VALUE ? NULL : self->builder->subgraph->values[constant].tensor.data;
}

int td_layers_parameter(td_layers *self, const char *name, td_shape shape) {
    return load_floats(self, name, WHOLE, shape);
}

int td_layers_weights(td_layers *self, const char *module, td_shape shape) {
    return load_floats(self, module, WEIGHT, shape);
}

int td_layers_embedding(td_layers *self, const char *module, int64_t rows, int64_t width,
                        int indices) {
    const td_stored_tensor *tensor = find(self, module, WEIGHT, TD_SHAPE(rows, width));
    int table = load(self, tensor, tensor ? tensor->type : TD_FP32);
    name_after(self, module);
    return td_build_cast(self->builder, TD_OP(self->builder, "GATHER", table, indices), TD_FP32);
}

/* The modules' weights or biases, one after another. `each` is the shape of one module's. */
static int join(td_layers *self, const td_linear_module *modules, int count, parameter which,
                td_shape each) {
    int joined = TD_NO_VALUE;
    for (int i = 0; i < count; i++) {
        td_shape stored = each, all = each;
        stored.dims[0] *= TD_MAX(modules[i].shares, 1);
        all.dims[0] *= count;
        const td_stored_tensor *tensor = find(self, modules[i].name, which, stored);
        if (!tensor)
            continue;
        if (joined == TD_NO_VALUE && td_shape_check(&all, self->builder->error) == TD_OK) {
            self->builder->name = keep_name(self, tensor->name);
            joined = td_build_constant(self->builder, TD_FP32, all, NULL);
        }
        size_t size = td_shape_count(&each);
        read_into(self, tensor, (size_t)modules[i].share * size, size, joined, (size_t)i * size);
    }
    return joined;
}

typedef struct activation {
    const char *name;
    const char *fused, *op; /* At most one of them. */
    float slope;            /* If not 0, it is x * sigmoid(slope * x). */
} activation;

static activation find_activation(td_layers *self, const char *key, const char *name) {
    static const activation known[] = {
        {"gelu", .fused = "GELU"},
        {"gelu_python", .fused = "GELU"},
        {"gelu_new", .fused = "GELU_TANH"},
        {"gelu_fast", .fused = "GELU_TANH"},
        {"gelu_pytorch_tanh", .fused = "GELU_TANH"},
        {"quick_gelu", .slope = 1.702f},
        {"relu", .fused = "RELU"},
        {"silu", .fused = "SILU"},
        {"swish", .fused = "SILU"},
        {"tanh", .op = "TANH"},
        {"sigmoid", .op = "LOGISTIC"},
        {.name = "linear"},
        {.name = "identity"},
    };
    const char *word = td_text_starts(td_text(name), "torch.nn.") ? strrchr(name, '.') + 1 : name;
    for (size_t i = 0; name && i < TD_COUNT_OF(known); i++)
        if (td_text_is_like(td_text(word), known[i].name))
            return known[i];
    if (name)
        td_build_fail(self->builder, TD_UNSUPPORTED,
                      "config.json: %s is \"%.100s\"; tensord supports gelu, gelu_new, "
                      "quick_gelu, relu, silu, tanh and sigmoid",
                      key, name);
    return (activation){0};
}

#define FUSED(after) TD_TEXT((after).fused ? "fused_activation_function" : NULL, (after).fused)

/* What a layer could not do itself. */
static int finish_activation(td_builder *b, activation after, int x) {
    if (after.slope != 0)
        return TD_OP(b, "MUL", x, TD_OP(b, "LOGISTIC", td_build_scaled(b, x, after.slope)));
    return after.op ? TD_OP(b, after.op, x) : x;
}

/* Multiplies a constant, if there is one, by `factor`, and its rows by `each`, if there is that. */
static void scale_rows(td_layers *self, int constant, float factor, int each) {
    if (!td_build_ok(self->builder) || constant == TD_NO_VALUE ||
        (factor == 1 && each == TD_NO_VALUE))
        return;
    const td_shape *shape = &self->builder->subgraph->values[constant].tensor.shape;
    size_t length = td_shape_span(shape, 1, shape->rank);
    float *row = floats_of(self, constant);
    const float *factors = floats_of(self, each);
    for (int64_t r = 0; r < shape->dims[0]; r++, row += length) {
        float both = factors ? factor * factors[r] : factor;
        for (size_t i = 0; i < length; i++)
            row[i] *= both;
    }
}

/* Factors on what a layer takes and on its sums, which go into its weights. */
typedef struct gains {
    float input, output;
} gains;

static int linear(td_layers *self, td_linear_layer layer, gains gain, int x, int residual) {
    td_builder *b = self->builder;
    activation after = find_activation(self, layer.activation_key, layer.activation);
    td_shape outputs = TD_SHAPE(layer.outputs);
    int weights = join(self, layer.modules, layer.module_count, WEIGHT,
                       TD_SHAPE(layer.outputs, layer.inputs));
    int bias = layer.has_no_bias ? TD_NO_VALUE
                                 : join(self, layer.modules, layer.module_count, BIAS, outputs);
    int scale = layer.scale ? td_layers_parameter(self, layer.scale, outputs) : TD_NO_VALUE;
    scale_rows(self, weights, gain.input * gain.output, scale);
    scale_rows(self, bias, gain.output, scale);
    name_after(self, layer.modules->name);
    td_attrs attributes =
        TD_ATTRS(FUSED(after), TD_INT(td_rank_of(b, x) > 2 ? "keep_num_dims" : NULL, true));
    return finish_activation(
        b, after, TD_OP_WITH(b, "FULLY_CONNECTED", attributes, x, weights, bias, residual));
}

int td_layers_linear(td_layers *self, td_linear_layer layer, int x, int residual) {
    return linear(self, layer, (gains){1, 1}, x, residual);
}

/* x * sigmoid(slope * x) is silu(slope * x) / slope, which the two products can do. */
int td_layers_mlp(td_layers *self, td_mlp mlp, int x, int residual) {
    const td_mlp_modules *names = mlp.modules;
    float slope = find_activation(self, mlp.activation_key, mlp.activation).slope;
    float gain = slope != 0 ? slope : 1;
    td_linear_layer up = {&names->up,
                          1,
                          mlp.width,
                          mlp.inner,
                          .activation = slope != 0 ? "silu" : mlp.activation,
                          .activation_key = mlp.activation_key};
    int y = linear(self, up, (gains){1, gain}, x, TD_NO_VALUE);
    if (names->gate.name) {
        td_linear_layer gate = {&names->gate, 1, .inputs = mlp.width, .outputs = mlp.inner};
        y = TD_OP(self->builder, "MUL", y, td_layers_linear(self, gate, x, TD_NO_VALUE));
    }
    td_linear_layer down = {TD_MODULE(names->down), mlp.inner, mlp.width, .scale = names->scale};
    return linear(self, down, (gains){1 / gain, 1}, y, residual);
}

/* Scales the weights, and gives the bias. */
static int fold_batch_norm(td_layers *self, const char *norm, int64_t channels, int weights) {
    int parts[WHOLE];
    for (parameter which = WEIGHT; which < WHOLE; which++)
        parts[which] = load_floats(self, norm, which, TD_SHAPE(channels));
    if (!td_build_ok(self->builder))
        return TD_NO_VALUE;
    float *factors = floats_of(self, parts[WEIGHT]), *terms = floats_of(self, parts[BIAS]);
    const float *means = floats_of(self, parts[MEAN]),
                *variances = floats_of(self, parts[VARIANCE]);
    for (int64_t c = 0; c < channels; c++) {
        double factor = factors[c] / sqrt(variances[c] + self->epsilon);
        factors[c] = (float)factor;
        terms[c] = (float)(terms[c] - means[c] * factor);
    }
    scale_rows(self, weights, 1, parts[WEIGHT]);
    return parts[BIAS];
}

/* With the channels last. They are turned where they lie, so the model never holds both forms. */
static int load_filters(td_layers *self, const td_convolution_layer *layer) {
    td_builder *b = self->builder;
    int64_t channels = layer->inputs / layer->groups, height = layer->kernel[0],
            width = layer->kernel[1];
    const td_stored_tensor *tensor =
        find(self, layer->module, WEIGHT, TD_SHAPE(layer->outputs, channels, height, width));
    if (!tensor)
        return TD_NO_VALUE;
    b->name = keep_name(self, tensor->name);
    int filters =
        td_build_constant(b, TD_FP32, TD_SHAPE(layer->outputs, height, width, channels), NULL);
    read_into(self, tensor, 0, td_shape_count(&tensor->shape), filters, 0);
    size_t taps = (size_t)(height * width), size = taps * (size_t)channels;
    if (!td_build_ok(b) || taps == 1)
        return filters;
    float *stored = malloc(size * sizeof *stored), *to = floats_of(self, filters);
    for (int64_t output = 0; td_build_allocated(b, stored) && output < layer->outputs; output++) {
        memcpy(stored, to, size * sizeof *stored);
        for (size_t tap = 0; tap < taps; tap++)
            for (size_t at = tap; at < size; at += taps)
                *to++ = stored[at];
    }
    free(stored);
    return filters;
}

int td_layers_convolution(td_layers *self, td_convolution_layer layer, int x, int residual) {
    td_builder *b = self->builder;
    activation after = find_activation(self, layer.activation_key, layer.activation);
    int weights = load_filters(self, &layer);
    int bias = layer.norm       ? fold_batch_norm(self, layer.norm, layer.outputs, weights)
               : layer.has_bias ? load_floats(self, layer.module, BIAS, TD_SHAPE(layer.outputs))
                                : TD_NO_VALUE;
    name_after(self, layer.module);
    const int64_t pads[] = {layer.padding, layer.padding, layer.padding, layer.padding};
    td_attrs attributes =
        TD_ATTRS(TD_INT("stride_h", layer.stride[0]), TD_INT("stride_w", layer.stride[1]),
                 TD_INTS("pads", pads, 4), TD_INT("groups", layer.groups), TD_INT("strict", true),
                 FUSED(after));
    return finish_activation(b, after,
                             TD_OP_TRIMMED(b, "CONV_2D", attributes, x, weights, bias, residual));
}

int td_layers_norm(td_layers *self, const char *module, int64_t width, int x) {
    if (!module)
        return x;
    int scale = load_floats(self, module, WEIGHT, TD_SHAPE(width));
    int bias = load_floats(self, module, BIAS, TD_SHAPE(width));
    name_after(self, module);
    return TD_OP_WITH(self->builder, "LAYER_NORM", TD_ATTRS(TD_REAL_ATTR("epsilon", self->epsilon)),
                      x, scale, bias);
}
