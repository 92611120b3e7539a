/* What the lowering of an ONNX operator works with. One thread reads a file.
 *
 * Each lower_*.c holds a family of operators, with a table of rules. A rule either names the
 * engine's operator that has the same inputs, outputs and attributes, or gives a function that
 * builds the node from several. Failure is sticky, as in engine/builder/builder.h, so those
 * functions nest their calls and check nothing. */
#ifndef TD_ENGINE_FORMATS_ONNX_LOWERING_H
#define TD_ENGINE_FORMATS_ONNX_LOWERING_H

#include "base/protobuf.h"
#include "engine/builder/idioms.h"

typedef struct td_onnx_attr {
    td_attr value;
    bool is_list;
    bool is_packed; /* A tensor of fewer than 8 bits, which has been widened. */
    td_proto graph, type;
} td_onnx_attr;

typedef struct td_onnx_node {
    struct td_onnx *reader;
    td_builder *builder;
    const struct td_onnx_rule *rule;
    int64_t opset; /* Of its domain. */
    int *inputs;   /* TD_NO_VALUE for one that is left out. */
    int *outputs;  /* They start as TD_NO_VALUE. */
    int input_count, output_count;
    td_onnx_attr *attrs;
    int attr_count;
    td_pool pool; /* Lasts as long as the node. */
} td_onnx_node;

/* Gives the first output, and sets the others. */
typedef int td_onnx_lowering(td_onnx_node *node);

/* A table of these ends with one that has no name. */
typedef struct td_onnx_rule {
    const char *name;
    const char *op; /* The engine's. Beside `lower`, it tells the rules that share that apart. */
    td_onnx_lowering *lower;
    int since; /* The first opset with this meaning. Later meanings stand first. */
    /* Inputs that are 16-bit floats arrive in FP32; and if this input is one of them, outputs in
     * FP32 are given its type. See half.c. */
    int typed_input;
    bool keeps_halves; /* None of that is done: the lowering sees to it. */
} td_onnx_rule;

extern const td_onnx_rule td_onnx_elementwise_rules[], td_onnx_activation_rules[],
    td_onnx_reduction_rules[], td_onnx_shape_rules[], td_onnx_generator_rules[],
    td_onnx_moving_rules[], td_onnx_convolution_rules[], td_onnx_pool_rules[],
    td_onnx_image_rules[], td_onnx_product_rules[], td_onnx_einsum_rules[], td_onnx_norm_rules[],
    td_onnx_sequence_model_rules[], td_onnx_quantisation_rules[], td_onnx_control_rules[],
    td_onnx_sequence_rules[], td_onnx_string_rules[], td_onnx_signal_rules[], td_onnx_patch_rules[],
    td_onnx_state_rules[], td_onnx_retired_rules[], td_onnx_microsoft_rules[],
    td_onnx_microsoft_attention_rules[], td_onnx_microsoft_integer_rules[],
    td_onnx_microsoft_block_rules[], td_onnx_microsoft_string_rules[];

/* ---- Operands ---- */

/* TD_NO_VALUE for one that is left out or past the end. */
static inline int td_onnx_input(const td_onnx_node *node, int index) {
    return index < node->input_count ? node->inputs[index] : TD_NO_VALUE;
}

/* Does nothing if the node lacks that output. */
static inline void td_onnx_set_output(td_onnx_node *node, int index, int value) {
    if (index < node->output_count)
        node->outputs[index] = value;
}

static inline int td_onnx_either(int value, int fallback) {
    return value != TD_NO_VALUE ? value : fallback;
}

/* Appends a node whose outputs are those of `node`, and gives the first. */
int td_onnx_emit(td_onnx_node *node, const td_call_spec *call);
/* The same with the inputs and attributes of `node`, of which `extra` may replace some. */
int td_onnx_forward(td_onnx_node *node, const char *op, td_attrs extra);

/* Lowers the standard's operator that `call` names, at the newest opset, and gives its first
 * output. */
int td_onnx_apply(td_onnx_node *node, const td_call_spec *call);
#define TD_ONNX_APPLY(node, name, attributes, ...)                                                 \
    td_onnx_apply(node, &(td_call_spec){name, TD_INPUTS(__VA_ARGS__), .attrs = (attributes)})
/* The same with the attributes and the outputs of `node`. */
int td_onnx_delegate(td_onnx_node *node, const td_call_spec *call);
#define TD_ONNX_DELEGATE(node, name, ...)                                                          \
    td_onnx_delegate(node, &(td_call_spec){name, TD_INPUTS(__VA_ARGS__)})
/* A lowering for another name of the standard's operator in the rule's `op`. */
td_onnx_lowering td_onnx_lower_alias;

/* Fails if the node has this input, or this attribute other than 0. */
void td_onnx_refuse_input(const td_onnx_node *node, int index, const char *name);
void td_onnx_refuse_flag(const td_onnx_node *node, const char *name);

/* ---- Attributes (attributes.c). One of the wrong kind fails. ---- */

/* NULL if there is none. */
const td_onnx_attr *td_onnx_find_attr(const td_onnx_node *node, const char *name);
int64_t td_onnx_int(const td_onnx_node *node, const char *name, int64_t fallback);
double td_onnx_real(const td_onnx_node *node, const char *name, double fallback);
const char *td_onnx_text(const td_onnx_node *node, const char *name, const char *fallback);
bool td_onnx_text_is(const td_onnx_node *node, const char *name, const char *text);
/* Reads exactly `count` integers from `min` to INT32_MAX; each is `min` if there is no list. */
void td_onnx_ints(const td_onnx_node *node, const char *name, int64_t *values, int count,
                  int64_t min);
/* The type that an attribute names by its code. */
td_type td_onnx_type_attr(const td_onnx_node *node, const char *name, td_type fallback);

/* For TD_ATTRS: the attribute under the same name or another, or nothing if there is none. */
td_attr td_onnx_pass(const td_onnx_node *node, const char *name);
td_attr td_onnx_pass_as(const td_onnx_node *node, const char *name, const char *new_name);

/* An attribute as a new constant, or TD_NO_VALUE if there is none. */
int td_onnx_attr_value(const td_onnx_node *node, const char *name);
/* An input, or else the attribute that earlier opsets had in its place, or else TD_NO_VALUE. */
int td_onnx_input_or_attr(const td_onnx_node *node, int index, const char *name);

/* ---- 16-bit floats (half.c) ---- */

static inline bool td_onnx_is_half(td_type type) {
    return type == TD_FP16 || type == TD_BF16;
}

/* A 16-bit float in FP32, as it was before it was rounded; any other value as it is. */
int td_onnx_widen(const td_onnx_node *node, int value);
/* If `type` is a 16-bit float and `value` is FP32, rounds it in a way that td_onnx_widen undoes. */
int td_onnx_narrow(const td_onnx_node *node, int value, td_type type);
/* ONNX's Cast. */
int td_onnx_cast(const td_onnx_node *node, int value, td_type type);

/* ---- Constants (weights.c) ---- */

/* The constant that `value` is, or is widened from; NULL if there is none. */
const td_tensor *td_onnx_numbers(const td_onnx_node *node, int value);
/* `fallback` for TD_NO_VALUE, and NaN for what is not one constant number. */
double td_onnx_number(const td_onnx_node *node, int value, double fallback);
/* `value` with its axes reordered. Weights that nothing else reads are reordered where they lie,
 * through any casts and quantisation before them, so that loading makes no copy. `value` itself
 * then has the new order. */
int td_onnx_permute(const td_onnx_node *node, int value, const int64_t *order, int rank);
/* The same for a matrix, with one copy for all the layers that share it. */
int td_onnx_transpose(const td_onnx_node *node, int matrix);
/* Divides a matrix into `count` of these widths, for products that each take one. Weights that
 * nothing else reads are not copied. */
void td_onnx_split_columns(const td_onnx_node *node, int matrix, const int64_t *widths, int count,
                           int *parts);
/* Constant weights with their constant zero points attached, or else TD_NO_VALUE. */
int td_onnx_attach_zero_points(const td_onnx_node *node, int weights, int zero_points, int axis);

/* ---- Parts that families share ---- */

/* The input at `first`, with the scale and the zero point that follow it, as real numbers. */
int td_onnx_dequantise(const td_onnx_node *node, int first, int64_t axis);
/* By the scale at `first` and the zero point after it, or with none into the type of input 0. */
int td_onnx_quantise(const td_onnx_node *node, int real, int first);
/* `stored` less its optional zero point, in `type`. */
int td_onnx_centre(td_builder *b, int stored, int zero_point, td_type type);

/* Gemm with the node's attributes; `addend` may be TD_NO_VALUE. */
int td_onnx_gemm(const td_onnx_node *node, int left, int right, int addend);
/* MatMulInteger, scaled to real numbers. The zero points may be TD_NO_VALUE. */
typedef struct td_onnx_quantised {
    int stored, scale, zero_point;
} td_onnx_quantised;
int td_onnx_scaled_product(td_onnx_node *node, td_onnx_quantised left, td_onnx_quantised right);

int td_onnx_log_softmax(td_builder *b, int x, int64_t axis);
/* LAYER_NORM or RMS_NORM in any float type, with a gain and a shift that broadcast or are left out.
 */
int td_onnx_norm(td_builder *b, const char *op, int x, int gain, int shift, int64_t axis,
                 double epsilon);

/* Rotary embedding along the last axis. The tables have one number for each pair. */
int td_onnx_rotate(td_builder *b, int x, int cosines, int sines, bool is_interleaved);
/* Repeats each head, along axis 1, for all those of `queries` that share it. */
int td_onnx_head_for_each(td_builder *b, int shared, int queries);
/* cap * tanh(x / cap), unless `cap` is 0. */
int td_onnx_cap_softly(td_builder *b, int x, double cap);

/* A scan along axis 0 whose body is built here. `inputs` are the carried values, the scanned ones
 * and then the fixed ones. The body gets those, with a slice of each that is scanned, and sets the
 * carried values and then the slices of the other outputs. */
typedef struct td_onnx_scan {
    const int *inputs;
    int input_count, carried, scanned, output_count;
    void (*body)(td_builder *b, const struct td_onnx_scan *scan, const int *inputs, int *outputs);
    const void *context;
} td_onnx_scan;
void td_onnx_build_scan(td_onnx_node *node, const td_onnx_scan *scan, int *outputs);

#endif
