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

/* activation(x * weights + bias + residual), in one node where the product can do it all. */
typedef struct td_linear_layer {
    /* Several share the one product. Their results, `outputs` from each, lie side by side. */
    const td_linear_module *modules;
    int module_count;
    int64_t inputs, outputs;
    /* As transformers names it, or its class in PyTorch; may be NULL. The key is for a refusal. */
    const char *activation, *activation_key;
} td_linear_layer;

#define TD_MODULE(module) (&(td_linear_module){.name = (module)}), 1

/* `residual` may be TD_NO_VALUE. */
int td_layers_linear(td_layers *layers, td_linear_layer layer, int x, int residual);

/* A LayerNorm, or `x` itself for NULL. */
int td_layers_norm(td_layers *layers, const char *module, int64_t width, int x);

#endif
