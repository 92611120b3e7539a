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
    subgraph->inputs =
        memcpy(inputs, subgraph->inputs, (size_t)subgraph->input_count * sizeof(int));
    for (int i = 0; i < count; i++)
        inputs[subgraph->input_count++] = body == source ? ((const int *)body->stand_ins.data)[i]
                                                         : td_build_value(&b, &(td_value){0});
}

static void expect_outputs(td_builder *b, const td_onnx_body *body, int least) {
    if (body->subgraph.output_count < least)
        td_build_fail(b, TD_INVALID, "its graph has %d outputs; expected %d",
                      body->subgraph.output_count, least);
}

/* Emits the node with an output for each of the body's from `first` on, and of the same type. */
static void emit_caller(td_onnx_node *node, const char *op, td_buffer *inputs, td_attrs attrs,
                        const td_onnx_body *callee, int first) {
    td_builder *b = node->builder;
    const td_subgraph *body = &callee->subgraph;
    int count = body->output_count - first;
    int *outputs = td_build_alloc(b, (size_t)count, sizeof(int));
    td_call_spec call = {op, (const int *)inputs->data, count_of(inputs), .attrs = attrs};
    if (outputs)
        td_build_node(b, &call, outputs, count);
    for (int i = 0; outputs && td_build_ok(b) && i < count; i++) {
        b->subgraph->values[outputs[i]].tensor.type = td_known_type(body, body->outputs[first + i]);
        td_onnx_note_of(node->reader, outputs[i])->content = callee->contents[first + i];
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
    td_attrs attrs =
        TD_ATTRS(TD_INT("then_subgraph_index", first), TD_INT("else_subgraph_index", second));
    emit_caller(node, "IF", &inputs, attrs, &yes, 0);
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
    emit_caller(node, "ONNX_LOOP", inputs, attrs, &body, first);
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

/* ---- For lowerings that loop in a way of their own ---- */

td_onnx_callee td_onnx_read_callee(td_onnx_node *node, const int *like, const int *arguments,
                                   int count, int least_outputs) {
    td_builder *b = node->builder;
    td_onnx_body body = {0};
    td_onnx_read_nested(node, "body", like, count, &body);
    expect_outputs(b, &body, least_outputs);
    td_buffer all = {0};
    append_values(b, &all, arguments, count);
    append_values(b, &all, body.captured.data, count_of(&body.captured));
    add_inputs(b, &body, &body);
    td_onnx_callee callee = {body.subgraph, td_onnx_finish(node->reader, &body),
                             td_pool_copy(&node->pool, all.data, all.size, 1), count_of(&all)};
    td_build_allocated(b, callee.arguments);
    td_buffer_free(&all);
    return callee;
}

void td_onnx_build_scan(td_onnx_node *node, const td_onnx_scan *scan, int *outputs) {
    td_builder *b = node->builder, inner = *b;
    td_onnx_body body = {0};
    td_subgraph *subgraph = inner.subgraph = &body.subgraph;
    subgraph->inputs = td_build_alloc(b, (size_t)scan->input_count, sizeof(int));
    subgraph->outputs = td_build_alloc(b, (size_t)scan->output_count, sizeof(int));
    for (int i = 0; td_build_ok(b) && i < scan->input_count; i++)
        subgraph->inputs[subgraph->input_count++] =
            td_build_value(&inner, &(td_value){.tensor.type = td_type_of(b, scan->inputs[i])});
    if (td_build_ok(b)) {
        scan->body(&inner, scan, subgraph->inputs, subgraph->outputs);
        subgraph->output_count = scan->output_count;
    }
    td_attrs attrs = TD_ATTRS(TD_INT("body_subgraph_index", td_onnx_finish(node->reader, &body)),
                              TD_INT("carried", scan->carried), TD_INT("scanned", scan->scanned));
    td_build_node(b, &(td_call_spec){"ONNX_LOOP", scan->inputs, scan->input_count, .attrs = attrs},
                  outputs, scan->output_count);
    for (int i = 0; td_build_ok(b) && i < scan->output_count; i++)
        b->subgraph->values[outputs[i]].tensor.type = td_known_type(subgraph, subgraph->outputs[i]);
}

/* ---- Scan. ONNX_LOOP goes forwards along axis 0, so other ways are brought to that. ---- */

static int64_t entry_of(const td_onnx_node *node, const char *name, int index) {
    td_attr list = td_onnx_pass(node, name);
    return list.kind == TD_ATTR_INTS && (size_t)index < list.count ? list.ints[index] : 0;
}

static int reverse_if(td_builder *b, int x, bool is_reversed) {
    return is_reversed ? TD_OP(b, "REVERSE_V2", x, TD_LIST(b, 0)) : x;
}

static int lower_scan(td_onnx_node *node) {
    td_builder *b = node->builder;
    int64_t scanned = td_onnx_int(node, "num_scan_inputs", 0);
    if (scanned < 1 || scanned > node->input_count)
        return td_build_fail(b, TD_INVALID, "num_scan_inputs must be from 1 to %d",
                             node->input_count);
    int carried = node->input_count - (int)scanned;
    for (int i = 0, *input = node->inputs + carried; i < scanned; i++, input++) {
        *input = td_build_move_axis(b, *input, entry_of(node, "scan_input_axes", i), 0);
        *input = reverse_if(b, *input, entry_of(node, "scan_input_directions", i));
    }
    td_buffer inputs = {0};
    append_values(b, &inputs, node->inputs, node->input_count);
    iterate(node, &inputs, carried, (int)scanned);
    for (int i = 0; carried + i < node->output_count; i++) {
        int *output = &node->outputs[carried + i];
        *output = reverse_if(b, *output, entry_of(node, "scan_output_directions", i));
        *output = td_build_move_axis(b, *output, 0, entry_of(node, "scan_output_axes", i));
    }
    return node->outputs[0];
}

/* ---- The Scan of opset 8, where every operand has a batch, and each of its rows is scanned ----
 */

typedef struct row_scan {
    const td_onnx_callee *callee;
    int carried, scanned;
} row_scan;

static void scan_row(td_builder *b, const td_onnx_scan *scan, const int *inputs, int *outputs) {
    const row_scan *self = scan->context;
    const td_subgraph *callee = &self->callee->subgraph;
    td_attrs attrs = TD_ATTRS(TD_INT("body_subgraph_index", self->callee->index),
                              TD_INT("carried", self->carried), TD_INT("scanned", self->scanned));
    td_build_node(b, &(td_call_spec){"ONNX_LOOP", inputs, scan->input_count, .attrs = attrs},
                  outputs, scan->output_count);
    for (int i = 0; td_build_ok(b) && i < scan->output_count; i++)
        b->subgraph->values[outputs[i]].tensor.type = td_known_type(callee, callee->outputs[i]);
}

static int lower_batched_scan(td_onnx_node *node) {
    td_builder *b = node->builder;
    td_onnx_refuse_input(node, 0, "sequence_lens");
    int *inputs = node->inputs + 1, count = node->input_count - 1;
    int64_t scanned = td_onnx_int(node, "num_scan_inputs", 0);
    if (scanned < 1 || scanned > count)
        return td_build_fail(b, TD_INVALID, "num_scan_inputs must be from 1 to %d", count);
    int carried = count - (int)scanned;
    for (int i = 0; i < scanned; i++)
        if (entry_of(node, "directions", i))
            inputs[carried + i] = TD_OP(b, "REVERSE_V2", inputs[carried + i], TD_LIST(b, 1));
    td_onnx_callee callee =
        td_onnx_read_callee(node, inputs, inputs, count, TD_MAX(carried, node->output_count));
    int output_count = callee.subgraph.output_count,
        *outputs = td_build_alloc(b, (size_t)output_count, sizeof(int));
    if (!outputs || !callee.arguments)
        return TD_NO_VALUE;
    row_scan self = {&callee, carried, (int)scanned};
    td_onnx_build_scan(node,
                       &(td_onnx_scan){callee.arguments, callee.argument_count, 0, count,
                                       output_count, scan_row, &self},
                       outputs);
    memcpy(node->outputs, outputs, (size_t)node->output_count * sizeof(int));
    return outputs[0];
}

const td_onnx_rule td_onnx_control_rules[] = {
    {"If", .lower = lower_if, .keeps_halves = true},
    {"Loop", .lower = lower_loop, .keeps_halves = true},
    {"Scan", .lower = lower_scan, .since = 9, .keeps_halves = true},
    {"Scan", .lower = lower_batched_scan, .keeps_halves = true},
    {0},
};
