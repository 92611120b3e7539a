/* Adds values and nodes to the subgraph that is being built. */
#include <stdlib.h>

#include "engine/formats/onnx/reader.h"
#include "engine/ops/registry.h"
#include "engine/passes/rewrite.h"

int td_onnx_fail(td_onnx *onnx, td_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (td_onnx_ok(onnx))
        td_error_set_list(onnx->error, status, format, arguments);
    va_end(arguments);
    return TD_NO_VALUE;
}

bool td_onnx_afford(td_onnx *onnx, size_t bytes) {
    size_t limit = onnx->source->limit, held = onnx->graph->pool.bytes;
    if (held > limit || bytes > limit - held)
        td_onnx_fail(onnx, TD_OVER_LIMIT, "the model needs more than its limit of %zu bytes",
                     limit);
    return td_onnx_ok(onnx);
}

void *td_onnx_alloc(td_onnx *onnx, size_t count, size_t size) {
    return td_onnx_ok(onnx)
               ? td_model_file_alloc(onnx->source, onnx->graph, count, size, onnx->error)
               : NULL;
}

const char *td_onnx_keep(td_onnx *onnx, td_string string) {
    char *copy = td_onnx_alloc(onnx, string.size + 1, 1);
    return copy ? memcpy(copy, string.data, string.size) : "";
}

td_value *td_onnx_value(const td_onnx *onnx, int value) {
    return &onnx->names->body->subgraph.values[value];
}

td_facts *td_onnx_facts_of(const td_onnx *onnx, int value) {
    return (td_facts *)onnx->names->body->facts.data + value;
}

const td_tensor *td_onnx_tensor(const td_onnx *onnx, int value) {
    static const td_tensor nothing = {.name = ""};
    return value == TD_NO_VALUE ? &nothing : &td_onnx_value(onnx, value)->tensor;
}

td_facts td_onnx_facts(const td_onnx *onnx, int value) {
    return value == TD_NO_VALUE ? (td_facts){TD_UNKNOWN, TD_UNKNOWN, .producer = TD_UNKNOWN}
                                : *td_onnx_facts_of(onnx, value);
}

int td_onnx_add_value(td_onnx *onnx, const td_tensor *tensor) {
    td_body *body = onnx->names->body;
    td_value value = {.tensor = {.name = tensor->name, .type = tensor->type}};
    td_facts facts = td_onnx_facts(onnx, TD_NO_VALUE);
    if (tensor->data) {
        value.tensor = *tensor;
        facts.rank = tensor->shape.rank;
        facts.length = facts.rank == 1 ? tensor->shape.dims[0] : TD_UNKNOWN;
        facts.is_constant = true;
    }
    if (!value.tensor.name)
        value.tensor.name = onnx->node ? onnx->node->name : "";
    if (!td_onnx_afford(onnx, 0))
        return TD_NO_VALUE;
    td_buffer_append(&body->facts, &facts, sizeof facts);
    int index = td_graph_add_value(onnx->graph, &body->subgraph, &value);
    return td_onnx_allocated(onnx, index != TD_NO_VALUE && !body->facts.failed) ? index
                                                                                : TD_NO_VALUE;
}

int td_onnx_ints(td_onnx *onnx, const int64_t *values, size_t count) {
    int64_t *data = td_onnx_alloc(onnx, count, sizeof *data);
    for (size_t i = 0; data && i < count; i++)
        data[i] = values[i];
    return td_onnx_add_value(
        onnx, &(td_tensor){.type = TD_INT64, .shape = TD_SHAPE((int64_t)count), .data = data});
}

static bool copy_attr(td_graph *graph, td_node *node, const td_attr *attr) {
    if (attr->kind == TD_ATTR_TEXT)
        return td_node_set_text(graph, node, attr->name, attr->text);
    if (attr->kind == TD_ATTR_REALS)
        return td_node_set_reals(graph, node, attr->name, attr->reals, attr->count);
    return td_node_set_ints(graph, node, attr->name, attr->ints, attr->count);
}

static void append_node(td_onnx *onnx, const td_onnx_call *call, int *outputs, int output_count) {
    for (int i = 0; i < output_count; i++)
        outputs[i] = td_onnx_add_value(onnx, &(td_tensor){.type = i ? TD_UNTYPED : call->type});
    if (!td_onnx_ok(onnx))
        return;
    td_node *node = td_graph_add_node(onnx->graph, &onnx->names->body->subgraph, call->op->name,
                                      call->inputs, call->input_count, outputs, output_count);
    bool succeeded = node;
    for (int i = 0; succeeded && i < call->attr_count; i++)
        succeeded = copy_attr(onnx->graph, node, &call->attrs[i]);
    if (!td_onnx_allocated(onnx, succeeded))
        return;
    node->op = call->op;
    td_onnx_infer(onnx, node);
}

/* A type that holds every value of `type` and that the operator takes, where it lacks `type`. */
static td_type wider_type(const td_op *op, td_type type) {
    if (td_op_takes(op, type))
        return type;
    if (type == TD_BF16 && td_op_takes(op, TD_FP32))
        return TD_FP32;
    bool is_small = (td_types[type].is_integer || type == TD_BOOL) && type != TD_UINT64;
    return is_small && td_op_takes(op, TD_INT64) ? TD_INT64 : type;
}

int td_onnx_cast(td_onnx *onnx, int value, td_type type) {
    if (value != TD_NO_VALUE && td_onnx_tensor(onnx, value)->type != type) {
        td_onnx_call call = {td_op_find("CAST"), (int[]){value}, 1, .type = type};
        append_node(onnx, &call, &value, 1);
    }
    return value;
}

void td_onnx_emit(td_onnx *onnx, const td_onnx_call *call, int *outputs, int output_count) {
    for (int i = 0; td_onnx_ok(onnx) && i < call->op->min_inputs; i++)
        if (i >= call->input_count || call->inputs[i] == TD_NO_VALUE)
            td_onnx_fail(onnx, TD_INVALID, "it lacks an input");
    int typed = td_onnx_ok(onnx) ? call->op->typed_input : call->input_count;
    td_type type =
        td_onnx_tensor(onnx, typed < call->input_count ? call->inputs[typed] : TD_NO_VALUE)->type;
    td_type wide = type == TD_UNTYPED ? type : wider_type(call->op, type);
    td_onnx_call widened = *call;
    if (wide != type) {
        int *inputs = td_onnx_alloc(onnx, (size_t)call->input_count, sizeof *inputs);
        for (int i = 0; inputs && i < call->input_count; i++) {
            bool is_narrow = td_onnx_tensor(onnx, call->inputs[i])->type == type;
            inputs[i] = is_narrow ? td_onnx_cast(onnx, call->inputs[i], wide) : call->inputs[i];
        }
        widened.inputs = inputs;
    }
    append_node(onnx, &widened, outputs, output_count);
    if (wide != type && call->type == TD_UNTYPED && td_onnx_tensor(onnx, outputs[0])->type == wide)
        outputs[0] = td_onnx_cast(onnx, outputs[0], type);
}

int td_onnx_scalar(td_onnx *onnx, td_type type, double value) {
    void *data = td_onnx_alloc(onnx, 1, sizeof value);
    bool is_single = type == TD_FP32 || type == TD_UNTYPED;
    if (data && is_single)
        *(float *)data = (float)value;
    else if (data)
        *(double *)data = value;
    int constant =
        td_onnx_add_value(onnx, &(td_tensor){.type = is_single ? TD_FP32 : TD_FP64, .data = data});
    return is_single ? constant : td_onnx_cast(onnx, constant, type);
}

static void permute_in_place(td_onnx *onnx, td_tensor *tensor, const int64_t *order) {
    const td_shape from = tensor->shape;
    size_t strides[TD_MAX_RANK] = {0}, position[TD_MAX_RANK] = {0};
    for (int axis = 0; axis < from.rank; axis++) {
        tensor->shape.dims[axis] = from.dims[order[axis]];
        strides[axis] = td_shape_span(&from, (int)order[axis] + 1, from.rank);
    }
    size_t size = td_types[tensor->type].size, bytes = td_tensor_bytes(tensor), source = 0;
    char *old = malloc(bytes + 1);
    td_onnx_allocated(onnx, old);
    if (!old)
        return;
    memcpy(old, tensor->data, bytes);
    for (char *to = tensor->data, *end = to + bytes; to < end; to += size) {
        if (size == sizeof(float))
            memcpy(to, old + source * size, sizeof(float));
        else
            memcpy(to, old + source * size, size);
        for (int axis = from.rank - 1; axis >= 0; axis--) {
            source += strides[axis];
            if (++position[axis] < (size_t)tensor->shape.dims[axis])
                break;
            source -= strides[axis] * position[axis];
            position[axis] = 0;
        }
    }
    free(old);
}

/* The node that makes `value`, if it (de)quantises per tensor or per axis. */
static td_node *quantiser_of(const td_onnx *onnx, int value) {
    int producer = td_onnx_facts(onnx, value).producer;
    td_node *node = producer == TD_UNKNOWN ? NULL : &onnx->names->body->subgraph.nodes[producer];
    if (!node || !td_node_is(node, "ONNX_QUANTIZE_LINEAR ONNX_DEQUANTIZE_LINEAR"))
        return NULL;
    int scale_rank = td_onnx_facts(onnx, node->inputs[1]).rank;
    return (scale_rank == 0 || scale_rank == 1) && !td_node_int(node, "block_size", 0) ? node
                                                                                       : NULL;
}

const td_tensor *td_onnx_weights(const td_onnx *onnx, int value) {
    for (int depth = 0; depth < 2 && quantiser_of(onnx, value); depth++)
        value = quantiser_of(onnx, value)->inputs[0];
    return td_onnx_tensor(onnx, value)->data ? td_onnx_tensor(onnx, value) : NULL;
}

static bool reorder_weights(td_onnx *onnx, int value, const int64_t *order, int rank, int depth) {
    td_facts facts = td_onnx_facts(onnx, value);
    if (facts.rank != rank || facts.is_shared || !facts.is_constant || depth > 2)
        return false;
    if (td_onnx_value(onnx, value)->is_private) {
        permute_in_place(onnx, &td_onnx_value(onnx, value)->tensor, order);
        return true;
    }
    td_node *node = quantiser_of(onnx, value);
    if (!node || !reorder_weights(onnx, node->inputs[0], order, rank, depth + 1))
        return false;
    int64_t axis = td_node_int(node, "axis", 1);
    for (int i = 0; i < rank; i++)
        if (order[i] == axis || order[i] - rank == axis)
            td_onnx_allocated(onnx, td_node_set_int(onnx->graph, node, "axis", i));
    return true;
}

int td_onnx_permute(td_onnx *onnx, int value, const int64_t *order, int rank) {
    if (td_onnx_ok(onnx) && reorder_weights(onnx, value, order, rank, 0))
        return value;
    return TD_EVAL(onnx, "TRANSPOSE(%0, %1)", value, td_onnx_ints(onnx, order, (size_t)rank));
}
