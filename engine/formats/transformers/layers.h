/* The modules of PyTorch as nodes of a graph, on the weights of a checkpoint. Failure is sticky, as
 * for the builder. A module is named as within the current scope, without ".weight". */
#ifndef TD_ENGINE_FORMATS_TRANSFORMERS_LAYERS_H
#define TD_ENGINE_FORMATS_TRANSFORMERS_LAYERS_H

#include "engine/builder/builder.h"
#include "engine/formats/safetensors/checkpoint.h"

typedef struct td_layers {
    td_builder *builder;
    const td_checkpoint *checkpoint;
    const char *prefix; /* What the file puts before all of the base model's names. */
    const char *scope;
    bool biases_are_optional;
    double epsilon;
} td_layers;

/* Finds the prefix, by a module that every model of the architecture has. */
void td_layers_find_prefix(td_layers *layers, const char *module);
void td_layers_enter(td_layers *layers, const char *format, ...) TD_PRINTF(2, 3);

bool td_layers_has(const td_layers *layers, const char *module);

/* A tensor that goes by its whole name, such as a class token, as a constant. */
int td_layers_parameter(td_layers *layers, const char *name, td_shape shape);
/* A module's weights as a constant that no node needs to read. */
int td_layers_weights(td_layers *layers, const char *module, td_shape shape);

/* The FP32 rows of a table, which stays as narrow as the file has it. */
int td_layers_embedding(td_layers *layers, const char *module, int64_t rows, int64_t width,
                        int indices);

/* One Linear module, or of `shares` equal ones that the file has as one, the one at `share`. */
typedef struct td_linear_module {
    const char *name;
    int share, shares;
} td_linear_module;

/* activation((x * weights + bias) * scale + residual), in one node where the product can do it all.
 */
typedef struct td_linear_layer {
    /* Several share the one product. Their results, `outputs` from each, lie side by side. */
    const td_linear_module *modules;
    int module_count;
    int64_t inputs, outputs;
    /* As transformers names it, or its class in PyTorch; may be NULL. The key is for a refusal. */
    const char *activation, *activation_key;
    const char *scale; /* A parameter with a factor for each output, or NULL. */
    bool has_no_bias;
} td_linear_layer;

#define TD_MODULE(module) (&(td_linear_module){.name = (module)}), 1

/* `residual` may be TD_NO_VALUE. */
int td_layers_linear(td_layers *layers, td_linear_layer layer, int x, int residual);

/* down(activation(up(x)) * gate(x)) * scale. The gate and the scale may have no name. */
typedef struct td_mlp_modules {
    td_linear_module up, gate;
    const char *down, *scale;
} td_mlp_modules;

typedef struct td_mlp {
    const td_mlp_modules *modules;
    int64_t width, inner;
    const char *activation, *activation_key;
} td_mlp;

int td_layers_mlp(td_layers *layers, td_mlp mlp, int x, int residual);

/* activation(norm(Conv2d(x)) + residual), in one node, with the channels last. */
typedef struct td_convolution_layer {
    const char *module;
    const char *norm; /* A BatchNorm2d, or NULL. */
    int64_t inputs, outputs, groups;
    int64_t kernel[2], stride[2], padding;
    bool has_bias; /* Never with a norm. */
    const char *activation, *activation_key;
} td_convolution_layer;

int td_layers_convolution(td_layers *layers, td_convolution_layer layer, int x, int residual);

/* A LayerNorm, or `x` itself for NULL. */
int td_layers_norm(td_layers *layers, const char *module, int64_t width, int x);

#endif
