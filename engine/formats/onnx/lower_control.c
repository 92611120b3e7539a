/* If, Loop and Scan. What a nested graph reads from outside becomes more inputs of its node. */
#include "engine/formats/onnx/reader.h"

static int count_of(const td_buffer *values) {
    return (int)(values->size / sizeof(int));
}

static void append_values(td_builder *b, td_buffer *list, const void *values, int count) {
    if (count)
        td_buffer_append(list, values, (size_t)count * sizeof(int));
    td_build_allocated(b, !list->failed);
}

/* Gives the body an input for each outer value that `source` captured, which may be itself. */
static void add_inputs(const td_builder *outer, td_onnx_body *body, const td_onnx_body *source) {
    td_builder b = *outer;
    td_subgraph *subgraph = b.subgraph = &body->subgraph;
    int count = count_of(&source->stand_ins);
    int *inputs = td_build_alloc(&b, (size_t)subgraph->input_count + (size_t)count, sizeof(int));
    if (!inputs)
        return;
    subgraph->inputs = memcpy(inputs, subgraph->inputs, (size_t)subgraph->input_count * sizeof(int));
    for (int i = 0; i < count; i++)
        inputs[subgraph->input_count++] = body == source ? ((const int *)body->stand_ins.data)[i]
                                                         : td_build_value(&b, &(td_value){0});
}

static void expect_outputs(td_builder *b, const td_onnx_body *body, int least) {
    if (body->subgraph.output_count < least)
        td_build_fail(b, TD_INVALID, "its graph has %d outputs; expected %d", body->subgraph.output_count, least);
}

/* Emits the node with an output for each of the body's from `first` on, and of the same type. */
static void emit_caller(td_onnx_node *node, const char *op, td_buffer *inputs, td_attrs attrs,
                        const td_subgraph *body, int first) {
    td_builder *b = node->builder;
    int count = body->output_count - first;
    int *outputs = td_build_alloc(b, (size_t)count, sizeof(int));
    td_call_spec call = {op, (const int *)inputs->data, count_of(inputs), .attrs = attrs};
    if (outputs)
        td_build_node(b, &call, outputs, count);
    for (int i = 0; outputs && td_build_ok(b) && i < count; i++) {
        b->subgraph->values[outputs[i]].tensor.type = td_known_type(body, body->outputs[first + i]);
        td_onnx_set_output(node, i, outputs[i]);
    }
    td_buffer_free(inputs);
}

static void learn_shared_ranks(td_onnx_node *node, const td_subgraph *yes, const td_subgraph *no) {
    for (int i = 0; td_build_ok(node->builder) && i < node->output_count; i++) {
        td_shape shape = td_shape_of_rank(td_known_shape(yes, yes->outputs[i]).rank);
        if (shape.rank == td_known_shape(no, no->outputs[i]).rank)
            td_value_learn_shape(&node->builder->subgraph->values[node->outputs[i]], &shape);
    }
}

static int lower_if(td_onnx_node *node) {
    td_builder *b = node->builder;
    td_onnx_body yes = {0}, no = {0};
    td_onnx_read_nested(node, "then_branch", NULL, 0, &yes);
    td_onnx_read_nested(node, "else_branch", NULL, 0, &no);
    expect_outputs(b, &yes, node->output_count);
    expect_outputs(b, &no, node->output_count);
    td_buffer inputs = {0};
    append_values(b, &inputs, &(int){td_onnx_input(node, 0)}, 1);
    for (const td_onnx_body *source = &yes; source; source = source == &yes ? &no : NULL) {
        append_values(b, &inputs, source->captured.data, count_of(&source->captured));
        add_inputs(b, &yes, source);
        add_inputs(b, &no, source);
    }
    int first = td_onnx_finish(node->reader, &yes), second = td_onnx_finish(node->reader, &no);
    td_attrs attrs = TD_ATTRS(TD_INT("then_subgraph_index", first), TD_INT("else_subgraph_index", second));
    emit_caller(node, "IF", &inputs, attrs, &yes.subgraph, 0);
    learn_shared_ranks(node, &yes.subgraph, &no.subgraph);
    return node->outputs[0];
}

/* `inputs` holds the node's own. With `scanned` at 0, they start with a count and a condition. */
static void iterate(td_onnx_node *node, td_buffer *inputs, int carried, int scanned) {
    td_builder *b = node->builder;
    td_onnx_body body = {0};
    int first = scanned == 0;
    td_onnx_read_nested(node, "body", (const int *)inputs->data, count_of(inputs), &body);
    expect_outputs(b, &body, first + TD_MAX(carried, node->output_count));
    append_values(b, inputs, body.captured.data, count_of(&body.captured));
    add_inputs(b, &body, &body);
    td_attrs attrs = TD_ATTRS(TD_INT("body_subgraph_index", td_onnx_finish(node->reader, &body)),
                              TD_INT("carried", carried), TD_INT("scanned", scanned));
    emit_caller(node, "ONNX_LOOP", inputs, attrs, &body.subgraph, first);
}

static int lower_loop(td_onnx_node *node) {
    td_builder *b = node->builder;
    int limits[] = {td_onnx_input(node, 0), td_onnx_input(node, 1)};
    if (limits[0] == TD_NO_VALUE)
        limits[0] = td_build_int(b, INT64_MAX);
    if (limits[1] == TD_NO_VALUE)
        limits[1] = td_build_number(b, TD_BOOL, 1);
    int carried = TD_MAX(node->input_count - 2, 0);
    td_buffer inputs = {0};
    append_values(b, &inputs, limits, 2);
    append_values(b, &inputs, carried ? node->inputs + 2 : NULL, carried);
    iterate(node, &inputs, carried, 0);
    return node->outputs[0];
}

/* ---- Scan. ONNX_LOOP goes forwards along axis 0, so other ways are brought to that. ---- */

static int64_t entry_of(const td_onnx_node *node, const char *name, int index) {
    td_attr list = td_onnx_pass(node, name);
    return list.kind == TD_ATTR_INTS && (size_t)index < list.count ? list.ints[index] : 0;
}

/* Takes an axis to the front, or the first one to its place. The rank need not be known. */
static int move_axis(td_builder *b, int x, int64_t axis, bool is_to_front) {
    if (!axis)
        return x;
    int all = td_build_axes_from(b, x, 0), first = TD_LIST(b, 0), second = TD_LIST(b, 1);
    int place = TD_OP(b, "FLOOR_MOD", TD_LIST(b, axis), td_build_rank(b, x));
    int next = TD_OP(b, "ADD", place, second), rest = TD_OP(b, "ONNX_SLICE", all, next, TD_LIST(b, TD_MAX_RANK));
    int order = is_to_front ? TD_JOIN(b, place, TD_OP(b, "ONNX_SLICE", all, first, place), rest)
                            : TD_JOIN(b, TD_OP(b, "ONNX_SLICE", all, second, next), first, rest);
    return TD_OP(b, "TRANSPOSE", x, order);
}

static int reverse_if(td_builder *b, int x, bool is_reversed) {
    return is_reversed ? TD_OP(b, "REVERSE_V2", x, TD_LIST(b, 0)) : x;
}

static int lower_scan(td_onnx_node *node) {
    td_builder *b = node->builder;
    int64_t scanned = td_onnx_int(node, "num_scan_inputs", 0);
    if (scanned < 1 || scanned > node->input_count)
        return td_build_fail(b, TD_INVALID, "num_scan_inputs must be from 1 to %d", node->input_count);
    int carried = node->input_count - (int)scanned;
    for (int i = 0, *input = node->inputs + carried; i < scanned; i++, input++) {
        *input = move_axis(b, *input, entry_of(node, "scan_input_axes", i), true);
        *input = reverse_if(b, *input, entry_of(node, "scan_input_directions", i));
    }
    td_buffer inputs = {0};
    append_values(b, &inputs, node->inputs, node->input_count);
    iterate(node, &inputs, carried, (int)scanned);
    for (int i = 0; carried + i < node->output_count; i++) {
        int *output = &node->outputs[carried + i];
        *output = reverse_if(b, *output, entry_of(node, "scan_output_directions", i));
        *output = move_axis(b, *output, entry_of(node, "scan_output_axes", i), false);
    }
    return node->outputs[0];
}

const td_onnx_rule td_onnx_control_rules[] = {
    {"If", .lower = lower_if, .keeps_halves = true},
    {"Loop", .lower = lower_loop, .keeps_halves = true},
    {"Scan", .lower = lower_scan, .since = 9, .keeps_halves = true},
    {0},
};
