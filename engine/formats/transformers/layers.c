#include "engine/formats/transformers/layers.h"

#include <stdio.h>

enum { NAME_BYTES = 256 };

typedef enum parameter { WEIGHT, BIAS } parameter;

/* Early checkpoints have TensorFlow's names for those of a norm. */
static const char *const parameter_names[][2] = {{"weight", "gamma"}, {"bias", "beta"}};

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
        snprintf(name, sizeof name, "%s%s.%s", self->scope, module,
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

int td_layers_weights(td_layers *self, const char *module, td_shape shape) {
    return load(self, find(self, module, WEIGHT, shape), TD_FP32);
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
} activation;

static activation find_activation(td_layers *self, const char *key, const char *name) {
    static const activation known[] = {
        {"gelu", "GELU", NULL},
        {"gelu_python", "GELU", NULL},
        {"gelu_new", "GELU_TANH", NULL},
        {"gelu_fast", "GELU_TANH", NULL},
        {"gelu_pytorch_tanh", "GELU_TANH", NULL},
        {"relu", "RELU", NULL},
        {"silu", "SILU", NULL},
        {"swish", "SILU", NULL},
        {"tanh", NULL, "TANH"},
        {"sigmoid", NULL, "LOGISTIC"},
        {"linear", NULL, NULL},
        {"identity", NULL, NULL},
    };
    const char *word = td_text_starts(td_text(name), "torch.nn.") ? strrchr(name, '.') + 1 : name;
    for (size_t i = 0; name && i < TD_COUNT_OF(known); i++)
        if (td_text_is_like(td_text(word), known[i].name))
            return known[i];
    if (name)
        td_build_fail(self->builder, TD_UNSUPPORTED,
                      "config.json: %s is \"%.100s\"; tensord supports gelu, gelu_new, relu, silu, "
                      "tanh and sigmoid",
                      key, name);
    return (activation){0};
}

int td_layers_linear(td_layers *self, td_linear_layer layer, int x, int residual) {
    activation after = find_activation(self, layer.activation_key, layer.activation);
    int weights = join(self, layer.modules, layer.module_count, WEIGHT,
                       TD_SHAPE(layer.outputs, layer.inputs));
    int bias = join(self, layer.modules, layer.module_count, BIAS, TD_SHAPE(layer.outputs));
    name_after(self, layer.modules->name);
    td_attrs fused =
        TD_ATTRS(TD_TEXT(after.fused ? "fused_activation_function" : NULL, after.fused));
    int y = TD_OP_WITH(self->builder, "FULLY_CONNECTED", fused, x, weights, bias, residual);
    return after.op ? TD_OP(self->builder, after.op, y) : y;
}

int td_layers_norm(td_layers *self, const char *module, int64_t width, int x) {
    if (!module)
        return x;
    int scale = load(self, find(self, module, WEIGHT, TD_SHAPE(width)), TD_FP32);
    int bias = load(self, find(self, module, BIAS, TD_SHAPE(width)), TD_FP32);
    name_after(self, module);
    return TD_OP_WITH(self->builder, "LAYER_NORM", TD_ATTRS(TD_REAL_ATTR("epsilon", self->epsilon)),
                      x, scale, bias);
}
