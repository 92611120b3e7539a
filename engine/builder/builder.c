#include "engine/builder/builder.h"

#include <string.h>

#include "engine/ops/registry.h"

int td_build_fail(td_builder *builder, td_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (td_build_ok(builder))
        td_error_set_list(builder->error, status, format, arguments);
    va_end(arguments);
    return TD_NO_VALUE;
}

bool td_build_afford(td_builder *builder, size_t bytes) {
    size_t limit = builder->limit, held = builder->graph->pool.bytes;
    if (held > limit || bytes > limit - held)
        td_build_fail(builder, TD_OVER_LIMIT, "the model needs more than its limit of %zu bytes",
                      limit);
    return td_build_ok(builder);
}

void *td_build_alloc(td_builder *builder, size_t count, size_t size) {
    size_t bytes;
    if (!td_build_afford(builder, td_size_mul(count, size, &bytes) ? bytes : SIZE_MAX))
        return NULL;
    void *memory = td_pool_alloc(&builder->graph->pool, count, size);
    td_build_allocated(builder, memory);
    return memory;
}

int td_build_value(td_builder *builder, const td_value *value) {
    td_value named = *value;
    if (!named.tensor.name)
        named.tensor.name = builder->name ? builder->name : "";
    if (!td_build_afford(builder, 0))
        return TD_NO_VALUE;
    int index = td_graph_add_value(builder->graph, builder->subgraph, &named);
    td_build_allocated(builder, index != TD_NO_VALUE);
    return index;
}

int td_build_constant(td_builder *builder, td_type type, td_shape shape, const void *data) {
    td_value value = {.tensor = {.type = type, .shape = shape}, .is_private = true};
    value.tensor.data = td_build_alloc(builder, td_shape_count(&shape), td_types[type].size);
    if (value.tensor.data && data)
        memcpy(value.tensor.data, data, td_tensor_bytes(&value.tensor));
    return td_build_value(builder, &value);
}

int td_build_list(td_builder *builder, const int64_t *values, size_t count) {
    return td_build_constant(builder, TD_INT64, TD_SHAPE((int64_t)count), values);
}

int td_build_int(td_builder *builder, int64_t value) {
    return td_build_constant(builder, TD_INT64, (td_shape){0}, &value);
}

int td_build_number(td_builder *builder, td_type type, double value) {
    if (type == TD_FP32 || type == TD_UNTYPED)
        return td_build_constant(builder, TD_FP32, (td_shape){0}, &(float){(float)value});
    return td_build_cast(builder, td_build_constant(builder, TD_FP64, (td_shape){0}, &value), type);
}

td_node *td_producer_of(const td_builder *builder, int value) {
    if (value == TD_NO_VALUE)
        return NULL;
    /* Nodes may have moved or gone since, so the note is only a place to look. */
    const td_value *at = &builder->subgraph->values[value];
    if (at->producer >= builder->subgraph->node_count)
        return NULL;
    td_node *node = &builder->subgraph->nodes[at->producer];
    return node->op && at->output < node->output_count && node->outputs[at->output] == value ? node
                                                                                             : NULL;
}

/* NULL after a failure. */
static const td_op *operator_for(td_builder *builder, const td_call_spec *call) {
    const td_op *op = td_op_find(call->op);
    if (!op) {
        td_build_fail(builder, TD_UNSUPPORTED, TD_LACKS "operator %s", call->op);
        return NULL;
    }
    int required = op->max_inputs == TD_MANY ? call->input_count : 0;
    for (int i = 0; i < TD_MAX(required, op->min_inputs); i++)
        if (i >= call->input_count || call->inputs[i] == TD_NO_VALUE)
            td_build_fail(builder, TD_INVALID, "it lacks an input");
    return td_build_ok(builder) ? op : NULL;
}

static void append(td_builder *builder, const td_op *op, const td_call_spec *call,
                   const int *outputs, int output_count, td_type index_type) {
    if (!td_build_afford(builder, 0))
        return;
    td_subgraph *subgraph = builder->subgraph;
    td_node *node = td_graph_add_node(builder->graph, subgraph, op->name, call->inputs,
                                      call->input_count, outputs, output_count);
    bool succeeded = node;
    for (int i = 0; succeeded && i < call->attrs.count; i++)
        succeeded = !call->attrs.items[i].name ||
                    td_node_set_attr(builder->graph, node, &call->attrs.items[i]);
    td_build_allocated(builder, succeeded);
    if (!succeeded)
        return;
    node->op = op;
    for (int i = 0; i < output_count; i++) {
        subgraph->values[outputs[i]].producer = subgraph->node_count - 1;
        subgraph->values[outputs[i]].output = i;
    }
    td_node_infer(subgraph, node, index_type);
}

void td_build_into(td_builder *builder, const td_call_spec *call, const int *outputs,
                   int output_count) {
    const td_op *op = operator_for(builder, call);
    if (op)
        append(builder, op, call, outputs, output_count, TD_UNTYPED);
}

static void append_with_new_outputs(td_builder *builder, const td_op *op, const td_call_spec *call,
                                    int *outputs, int output_count) {
    for (int i = 0; i < output_count; i++)
        outputs[i] =
            td_build_value(builder, &(td_value){.tensor.type = i ? TD_UNTYPED : call->type});
    append(builder, op, call, outputs, output_count, TD_INT64);
    for (int i = 0; td_build_ok(builder) && i < output_count; i++)
        builder->subgraph->values[outputs[i]].tensor.type = td_type_of(builder, outputs[i]);
}

int td_build_cast(td_builder *builder, int value, td_type type) {
    if (value != TD_NO_VALUE && td_type_of(builder, value) != type)
        append_with_new_outputs(builder, td_op_find("CAST"),
                                &(td_call_spec){TD_INPUTS(value), .type = type}, &value, 1);
    return td_build_ok(builder) ? value : TD_NO_VALUE;
}

/* A type that holds every value of `type` and that the operator takes, where it lacks `type`. */
static td_type wider_type(const td_op *op, td_type type) {
    if (type == TD_UNTYPED || td_op_takes(op, type))
        return type;
    if (type == TD_BF16 && td_op_takes(op, TD_FP32))
        return TD_FP32;
    bool is_small = (td_types[type].is_integer || type == TD_BOOL) && type != TD_UINT64;
    return is_small && td_op_takes(op, TD_INT64) ? TD_INT64 : type;
}

static void append_widened(td_builder *builder, const td_op *op, td_call_spec call, int *outputs,
                           int output_count) {
    bool has_data = op->typed_input < call.input_count;
    td_type type = td_type_of(builder, has_data ? call.inputs[op->typed_input] : TD_NO_VALUE);
    td_type wide = wider_type(op, type);
    if (wide != type) {
        int *inputs = td_build_alloc(builder, (size_t)call.input_count, sizeof *inputs);
        for (int i = 0; inputs && i < call.input_count; i++) {
            bool is_narrow = td_type_of(builder, call.inputs[i]) == type;
            inputs[i] = is_narrow ? td_build_cast(builder, call.inputs[i], wide) : call.inputs[i];
        }
        call.inputs = inputs;
    }
    append_with_new_outputs(builder, op, &call, outputs, output_count);
    if (wide != type && call.type == TD_UNTYPED && td_type_of(builder, outputs[0]) == wide)
        outputs[0] = td_build_cast(builder, outputs[0], type);
}

void td_build_node(td_builder *builder, const td_call_spec *call, int *outputs, int output_count) {
    const td_op *op = operator_for(builder, call);
    if (op)
        append_widened(builder, op, *call, outputs, output_count);
    for (int i = 0; !td_build_ok(builder) && i < output_count; i++)
        outputs[i] = TD_NO_VALUE;
}

int td_build_op(td_builder *builder, const td_call_spec *call) {
    int output = TD_NO_VALUE;
    td_build_node(builder, call, &output, 1);
    return output;
}
