/* If, Loop and Scan. What a nested graph reads from outside becomes more inputs of its node. */
#include "engine/formats/onnx/reader.h"
#include "engine/ops/registry.h"

static int count_of(const td_buffer *values) {
    return (int)(values->size / sizeof(int));
}

static void append_values(td_onnx *onnx, td_buffer *list, const void *values, int count) {
    if (count)
        td_buffer_append(list, values, (size_t)count * sizeof(int));
    td_onnx_allocated(onnx, !list->failed);
}

/* Gives the body an input for each outer value that `source` captured, which may be itself. */
static void add_inputs(td_onnx *onnx, td_body *body, const td_body *source) {
    td_subgraph *subgraph = &body->subgraph;
    int count = count_of(&source->stand_ins);
    int *inputs = td_onnx_alloc(onnx, (size_t)subgraph->input_count + (size_t)count, sizeof(int));
    if (!inputs)
        return;
    subgraph->inputs =
        memcpy(inputs, subgraph->inputs, (size_t)subgraph->input_count * sizeof(int));
    td_names *outer = onnx->names;
    onnx->names = &(td_names){.body = body};
    for (int i = 0; i < count; i++)
        inputs[subgraph->input_count++] = body == source ? ((const int *)body->stand_ins.data)[i]
                                                         : td_onnx_add_value(onnx, &(td_tensor){0});
    onnx->names = outer;
}

static void expect_outputs(td_onnx *onnx, const td_body *body, int least) {
    if (body->subgraph.output_count < least)
        td_onnx_fail(onnx, TD_INVALID, "its graph has %d outputs; expected %d",
                     body->subgraph.output_count, least);
}

/* Emits the node with an output for each of the body's from `first` on, and of the same type. */
static void emit_caller(td_onnx *onnx, const char *name, td_buffer *inputs, const td_attr *attrs,
                        int attr_count, const td_subgraph *body, int first) {
    int count = body->output_count - first;
    int *outputs = td_onnx_ok(onnx) ? td_onnx_alloc(onnx, (size_t)count, sizeof(int)) : NULL;
    td_onnx_call call = {td_op_find(name), (const int *)inputs->data, count_of(inputs), attrs,
                         .attr_count = attr_count};
    if (outputs)
        td_onnx_emit(onnx, &call, outputs, count);
    for (int i = 0; outputs && td_onnx_ok(onnx) && i < count; i++) {
        td_onnx_value(onnx, outputs[i])->tensor.type =
            body->values[body->outputs[first + i]].tensor.type;
        if (i < onnx->node->output_count)
            onnx->node->outputs[i] = outputs[i];
    }
    td_buffer_free(inputs);
}

#define INT_ATTR(name, value)                                                                      \
    {                                                                                              \
        name, TD_ATTR_INTS, 1, {                                                                   \
            .ints = &(int64_t) {                                                                   \
                value                                                                              \
            }                                                                                      \
        }                                                                                          \
    }

static int rank_of_output(const td_body *body, int index) {
    return ((const td_facts *)body->facts.data)[body->subgraph.outputs[index]].rank;
}

void td_lower_if(td_onnx *onnx) {
    td_onnx_node *node = onnx->node;
    td_body yes = {0}, no = {0};
    td_onnx_read_nested(onnx, "then_branch", NULL, 0, &yes);
    td_onnx_read_nested(onnx, "else_branch", NULL, 0, &no);
    expect_outputs(onnx, &yes, node->output_count);
    expect_outputs(onnx, &no, node->output_count);
    td_buffer inputs = {0};
    append_values(onnx, &inputs, &(int){td_onnx_input(onnx, 0)}, 1);
    for (const td_body *source = &yes; source; source = source == &yes ? &no : NULL) {
        append_values(onnx, &inputs, source->captured.data, count_of(&source->captured));
        add_inputs(onnx, &yes, source);
        add_inputs(onnx, &no, source);
    }
    int *ranks = td_onnx_alloc(onnx, (size_t)node->output_count, sizeof *ranks);
    for (int i = 0; ranks && i < node->output_count; i++)
        ranks[i] =
            rank_of_output(&yes, i) == rank_of_output(&no, i) ? rank_of_output(&no, i) : TD_UNKNOWN;
    int first = td_onnx_finish(onnx, &yes), second = td_onnx_finish(onnx, &no);
    td_attr attrs[] = {INT_ATTR("then_subgraph_index", first),
                       INT_ATTR("else_subgraph_index", second)};
    emit_caller(onnx, "IF", &inputs, attrs, 2, &yes.subgraph, 0);
    for (int i = 0; ranks && td_onnx_ok(onnx) && i < node->output_count; i++)
        td_onnx_facts_of(onnx, node->outputs[i])->rank = ranks[i];
}

/* `inputs` holds the node's own. With `scanned` at 0, they start with a count and a condition. */
static void lower_iteration(td_onnx *onnx, td_buffer *inputs, int carried, int scanned) {
    td_body body = {0};
    int first = scanned == 0;
    td_onnx_read_nested(onnx, "body", (const int *)inputs->data, count_of(inputs), &body);
    expect_outputs(onnx, &body, first + TD_MAX(carried, onnx->node->output_count));
    append_values(onnx, inputs, body.captured.data, count_of(&body.captured));
    add_inputs(onnx, &body, &body);
    int index = td_onnx_finish(onnx, &body);
    td_attr attrs[] = {INT_ATTR("body_subgraph_index", index), INT_ATTR("carried", carried),
                       INT_ATTR("scanned", scanned)};
    emit_caller(onnx, "ONNX_LOOP", inputs, attrs, 3, &body.subgraph, first);
}

void td_lower_loop(td_onnx *onnx) {
    int carried = TD_MAX(onnx->node->input_count - 2, 0);
    int limits[] = {TD_EVAL(onnx, "$0|9223372036854775807", 0),
                    TD_EVAL(onnx, "$1|CAST(1, as='BOOL')", 0)};
    td_buffer inputs = {0};
    append_values(onnx, &inputs, limits, 2);
    append_values(onnx, &inputs, carried ? onnx->node->inputs + 2 : NULL, carried);
    lower_iteration(onnx, &inputs, carried, 0);
}

static int64_t entry_of(td_onnx *onnx, const char *name, int index) {
    const td_onnx_attr *attr = td_onnx_attr_named(onnx, name);
    return attr && attr->plain.kind == TD_ATTR_INTS && (size_t)index < attr->plain.count
               ? attr->plain.ints[index]
               : 0;
}

/* Transposes by `formula`, given the axis and a list of all axes, unless the axis is 0. */
static int move_axis(td_onnx *onnx, int value, int64_t axis, const char *formula) {
    if (!axis)
        return value;
    return TD_EVAL(onnx, formula, value,
                   TD_EVAL(onnx, "FLOOR_MOD(%1, RANK(%0))", value, td_onnx_ints(onnx, &axis, 1)),
                   TD_EVAL(onnx, "iota(RANK(%0))", value));
}

static int reverse_if(td_onnx *onnx, int value, bool is_reversed) {
    return is_reversed ? TD_EVAL(onnx, "REVERSE_V2(%0, [0])", value) : value;
}

/* ONNX_LOOP scans forwards along axis 0, so other axes and directions are brought to that. */
void td_lower_scan(td_onnx *onnx) {
    td_onnx_node *node = onnx->node;
    int64_t scanned = td_onnx_int(onnx, "num_scan_inputs", 0);
    if (scanned < 1 || scanned > node->input_count) {
        td_onnx_fail(onnx, TD_INVALID, "num_scan_inputs must be from 1 to %d", node->input_count);
        return;
    }
    int carried = node->input_count - (int)scanned;
    for (int i = 0, *input = node->inputs + carried; i < scanned; i++, input++) {
        *input =
            move_axis(onnx, *input, entry_of(onnx, "scan_input_axes", i),
                      "TRANSPOSE(%0, [%1, ONNX_SLICE(%2, [0], %1), ONNX_SLICE(%2, %1 + 1, [9])])");
        *input = reverse_if(onnx, *input, entry_of(onnx, "scan_input_directions", i));
    }
    td_buffer inputs = {0};
    append_values(onnx, &inputs, node->inputs, node->input_count);
    lower_iteration(onnx, &inputs, carried, (int)scanned);
    for (int i = 0; carried + i < node->output_count; i++) {
        int *output = &node->outputs[carried + i];
        *output = reverse_if(onnx, *output, entry_of(onnx, "scan_output_directions", i));
        *output = move_axis(
            onnx, *output, entry_of(onnx, "scan_output_axes", i),
            "TRANSPOSE(%0, [ONNX_SLICE(%2, [1], %1 + 1), 0, ONNX_SLICE(%2, %1 + 1, [9])])");
    }
}
