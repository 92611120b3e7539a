/* GraphProto, NodeProto and FunctionProto: the walk that lowers the nodes. */
#include "engine/formats/onnx/fields.h"
#include "engine/formats/onnx/lower_ml.h"
#include "engine/formats/onnx/order.h"
#include "engine/formats/onnx/reader.h"

enum {
    MAX_OPERANDS = 65536,  /* Of a node or graph. */
    WORK_FLOOR = 32 << 20, /* With WORK_PER_BYTE, how far calls may multiply the file's nodes. */
    WORK_PER_BYTE = TD_ONNX_MAX_DEPTH + 1,
};

static td_value *value_at(const td_onnx *onnx, int value) {
    return &onnx->builder.subgraph->values[value];
}

static int *new_operands(td_onnx *onnx, td_pool *pool, size_t count) {
    if (count > MAX_OPERANDS)
        td_onnx_fail(onnx, TD_OVER_LIMIT, "it has %zu operands; the limit is %d", count,
                     MAX_OPERANDS);
    int *operands = td_onnx_ok(onnx) ? TD_POOL_NEW(pool, int, count + 1) : NULL;
    for (size_t i = 0; operands && i <= count; i++)
        operands[i] = TD_NO_VALUE;
    return td_build_allocated(&onnx->builder, operands) ? operands : NULL;
}

/* ---- Nodes ---- */

static void read_nodes(td_onnx *onnx, td_proto owner, uint32_t field);

static void call_function(td_onnx_node *call, td_proto function) {
    td_onnx *onnx = call->reader;
    td_onnx_scope scope = {.body = onnx->scope->body, .call = call, .function = function};
    td_onnx_scope *caller = td_onnx_enter(onnx, &scope);
    onnx->work += function.bytes.size;
    td_proto name, rest = function;
    for (int i = 0; td_proto_next(&rest, FUNCTION_INPUT, &name); i++)
        td_onnx_bind(onnx, name.bytes, td_onnx_input(call, i));
    read_nodes(onnx, function, FUNCTION_NODE);
    rest = function;
    for (int i = 0; i < call->output_count && td_proto_next(&rest, FUNCTION_OUTPUT, &name); i++)
        call->outputs[i] = td_onnx_look_up(onnx, name.bytes);
    td_onnx_table_clear(&scope.values);
    td_onnx_enter(onnx, caller);
}

static void read_operands(td_onnx_node *node, td_proto message) {
    td_onnx *onnx = node->reader;
    node->inputs = new_operands(onnx, &node->pool, td_proto_count(message, NODE_INPUT));
    node->outputs = new_operands(onnx, &node->pool, td_proto_count(message, NODE_OUTPUT));
    td_proto name, rest = message;
    for (int i = 0; td_onnx_ok(onnx) && td_proto_next(&rest, NODE_INPUT, &name); i++) {
        if (name.bytes.size) {
            node->inputs[i] = td_onnx_look_up(onnx, name.bytes);
            node->input_count = i + 1;
        }
    }
    for (int i = 0; td_onnx_ok(onnx) && td_proto_next(&message, NODE_OUTPUT, &name); i++)
        if (name.bytes.size)
            node->output_count = i + 1;
}

static void bind_outputs(const td_onnx_node *node, td_proto message, int first_new) {
    td_onnx *onnx = node->reader;
    td_proto name;
    for (int i = 0; td_onnx_ok(onnx) && td_proto_next(&message, NODE_OUTPUT, &name); i++) {
        int value = node->outputs[i];
        if (!name.bytes.size)
            continue;
        if (value == TD_NO_VALUE)
            td_onnx_fail(onnx, TD_INVALID, "it lacks an input or attribute needed for output %d",
                         i);
        else if (value < first_new) /* A second name for an old value. */
            td_onnx_note_of(onnx, value)->is_shared = true;
        else if (i > 0)
            value_at(onnx, value)->tensor.name = td_onnx_keep(onnx, name.bytes);
        td_onnx_bind(onnx, name.bytes, value);
    }
}

static void lower_or_call(td_onnx_node *node, td_proto message) {
    if ((node->rule = td_onnx_find_rule(node->reader, message, &node->opset))) {
        td_onnx_lower(node);
        return;
    }
    td_onnx_entry key = {td_proto_string(message, NODE_TYPE),
                         .domain = td_proto_string(message, NODE_DOMAIN)};
    const td_onnx_entry *function = td_onnx_table_find(&node->reader->functions, key);
    if (function)
        call_function(node, function->message);
}

static void read_node(td_onnx *onnx, td_proto message) {
    if (onnx->work > WORK_FLOOR + WORK_PER_BYTE * onnx->source->size) {
        td_onnx_fail(onnx, TD_OVER_LIMIT, "its functions expand to over %d times the file's size",
                     WORK_PER_BYTE);
        return;
    }
    td_builder *builder = &onnx->builder;
    td_proto first = {.bytes = {"", 0}}, rest = message;
    td_proto_next(&rest, NODE_OUTPUT, &first);
    const char *outer_name = builder->name;
    builder->name = td_onnx_keep(onnx, first.bytes);
    td_onnx_node node = {onnx, .builder = builder};
    read_operands(&node, message);
    td_onnx_read_attrs(&node, message);
    int first_new = builder->subgraph->value_count;
    if (td_onnx_ok(onnx) && node.output_count)
        lower_or_call(&node, message);
    bind_outputs(&node, message, first_new);
    /* The innermost node is the one to name. */
    if (!td_onnx_ok(onnx) && !onnx->is_blamed) {
        td_string type = td_proto_string(message, NODE_TYPE);
        td_error_prefix(builder->error, "%.*s for '%.200s'", TD_SHOWN(type), builder->name);
        onnx->is_blamed = true;
    }
    td_pool_clear(&node.pool);
    builder->name = outer_name;
}

static void read_nodes(td_onnx *onnx, td_proto owner, uint32_t field) {
    td_buffer sorted = {0};
    if (td_onnx_descend(onnx))
        td_onnx_sort_nodes(owner, field, &sorted, onnx->builder.error);
    for (size_t i = 0; td_onnx_ok(onnx) && i < sorted.size / sizeof(td_proto); i++)
        read_node(onnx, ((const td_proto *)sorted.data)[i]);
    td_buffer_free(&sorted);
    onnx->depth--;
}

/* ---- Graphs ---- */

/* What the caller of a nested graph passes for one of its inputs. */
typedef struct argument {
    td_type type;
    td_onnx_content content;
} argument;

/* Where the caller wants the value of an initializer that is to be an input, or NULL. */
static td_tensor *find_overridable(const td_onnx *onnx, td_proto graph, const char *name) {
    for (size_t i = 0; !onnx->scope->outer && i < onnx->source->overridable_count; i++) {
        td_tensor *wanted = &onnx->source->overridable[i];
        if (wanted->data || !td_text_is(td_text(name), wanted->name))
            continue;
        for (td_proto rest = graph, info; td_proto_next(&rest, GRAPH_INPUT, &info);)
            if (td_text_is(td_proto_string(info, INFO_NAME), wanted->name))
                return wanted;
    }
    return NULL;
}

static void read_initializers(td_onnx *onnx, td_proto graph) {
    for (td_proto rest = graph, message;
         td_onnx_ok(onnx) && td_proto_next(&rest, GRAPH_SPARSE, &message);) {
        const char *name = td_onnx_keep(
            onnx, td_proto_string(td_proto_message(message, SPARSE_VALUES), TENSOR_NAME));
        td_value value = {td_onnx_read_sparse(onnx, message, name), .is_private = true};
        td_onnx_bind(onnx, td_text(name), td_build_value(&onnx->builder, &value));
    }
    for (td_proto rest = graph, message;
         td_onnx_ok(onnx) && td_proto_next(&rest, GRAPH_INITIALIZER, &message);) {
        const char *name = td_onnx_keep(onnx, td_proto_string(message, TENSOR_NAME));
        bool is_packed;
        td_tensor tensor = td_onnx_read_tensor(onnx, message, name, &is_packed);
        td_tensor *wanted = is_packed ? NULL : find_overridable(onnx, graph, name);
        if (wanted && td_onnx_ok(onnx)) {
            tensor.name = wanted->name;
            td_build_allocated(&onnx->builder,
                               td_tensor_clone(&tensor, wanted, &(td_error){0}) == TD_OK);
            continue;
        }
        int value = td_build_value(&onnx->builder, &(td_value){tensor, .is_private = true});
        td_onnx_note_of(onnx, value)->is_packed = is_packed;
        td_onnx_bind(onnx, td_text(name), value);
    }
}

/* Only the model's own inputs are held to their declared sizes. */
static void hold_to_declaration(td_onnx *onnx, int input) {
    td_value *value = value_at(onnx, input);
    td_shape shape = td_value_declared_shape(value);
    if (td_rank_of(&onnx->builder, input) == TD_ANY_RANK)
        value->has_any_rank = true;
    else
        td_value_learn_shape(value, &shape);
}

static void read_inputs(td_onnx *onnx, td_proto graph, const argument *given, int given_count) {
    td_builder *builder = &onnx->builder;
    td_subgraph *subgraph = builder->subgraph;
    subgraph->inputs =
        new_operands(onnx, &builder->graph->pool, td_proto_count(graph, GRAPH_INPUT));
    for (td_proto info;
         subgraph->inputs && td_onnx_ok(onnx) && td_proto_next(&graph, GRAPH_INPUT, &info);) {
        td_string name = td_proto_string(info, INFO_NAME);
        /* Old files list their weights as inputs too. */
        const td_onnx_entry *known =
            td_onnx_table_find(&onnx->scope->values, (td_onnx_entry){.name = name});
        if (known && value_at(onnx, known->number)->tensor.data)
            continue;
        argument passed = given && subgraph->input_count < given_count
                              ? given[subgraph->input_count]
                              : (argument){0};
        td_value input = {.tensor = {td_onnx_keep(onnx, name), .type = passed.type}};
        int value = subgraph->inputs[subgraph->input_count++] = td_build_value(builder, &input);
        td_onnx_note_of(onnx, value)->content = passed.content;
        if (!td_ml_declare_map_input(onnx, info, value))
            td_onnx_declare(onnx, info, value);
        td_onnx_bind(onnx, name, value);
        if (td_onnx_ok(onnx) && !onnx->scope->outer)
            hold_to_declaration(onnx, value);
    }
}

/* Each output is a value of its own, with the name and the declaration that the file gives. */
static void read_outputs(td_onnx *onnx, td_proto graph) {
    td_builder *builder = &onnx->builder;
    td_subgraph *subgraph = builder->subgraph;
    size_t count = td_proto_count(graph, GRAPH_OUTPUT);
    subgraph->outputs = new_operands(onnx, &builder->graph->pool, count);
    td_onnx_content *contents = onnx->scope->body->contents =
        td_build_alloc(builder, count, sizeof *contents);
    for (td_proto info; td_onnx_ok(onnx) && td_proto_next(&graph, GRAPH_OUTPUT, &info);) {
        td_string name = td_proto_string(info, INFO_NAME);
        int value = td_onnx_look_up(onnx, name);
        td_onnx_content content = td_onnx_note_of(onnx, value)->content;
        td_string labels = td_onnx_note_of(onnx, value)->labels;
        if (value != TD_NO_VALUE &&
            (td_onnx_note_of(onnx, value)->is_shared || !td_producer_of(builder, value)))
            value = TD_OP(builder, "IDENTITY", value);
        if (value == TD_NO_VALUE) {
            td_onnx_fail(onnx, TD_INVALID, "it is left out");
            td_error_prefix(builder->error, "output '%.*s'", TD_SHOWN(name));
            return;
        }
        value_at(onnx, value)->tensor.name = td_onnx_keep(onnx, name);
        td_onnx_note_of(onnx, value)->content = contents[subgraph->output_count] = content;
        if (!td_ml_declare_zipped_output(onnx, count, labels))
            td_onnx_declare(onnx, info, value);
        subgraph->outputs[subgraph->output_count++] = value;
    }
}

static void read_graph(td_onnx *onnx, td_proto graph, const argument *given, int given_count,
                       td_onnx_body *body) {
    td_onnx_scope scope = {.body = body, .outer = onnx->scope};
    if (scope.outer) {
        scope.call = scope.outer->call;
        scope.function = scope.outer->function;
    }
    td_onnx_enter(onnx, &scope);
    read_initializers(onnx, graph);
    read_inputs(onnx, graph, given, given_count);
    read_nodes(onnx, graph, GRAPH_NODE);
    read_outputs(onnx, graph);
    td_onnx_table_clear(&scope.values);
    td_onnx_enter(onnx, scope.outer);
}

void td_onnx_read_main(td_onnx *onnx, td_proto graph, td_onnx_body *body) {
    read_graph(onnx, graph, NULL, 0, body);
}

void td_onnx_read_nested(td_onnx_node *node, const char *attribute, const int *like, int count,
                         td_onnx_body *body) {
    td_onnx *onnx = node->reader;
    const td_onnx_attr *attr = td_onnx_find_attr(node, attribute);
    if (!attr || !attr->graph.bytes.data) {
        td_onnx_fail(onnx, TD_INVALID, "it needs the graph '%s'", attribute);
        return;
    }
    argument *given = TD_POOL_NEW(&node->pool, argument, (size_t)count);
    if (!td_build_allocated(node->builder, given) || !td_onnx_ok(onnx))
        return;
    for (int i = 0; i < count; i++)
        given[i] =
            (argument){td_type_of(node->builder, like[i]), td_onnx_note_of(onnx, like[i])->content};
    read_graph(onnx, attr->graph, given, count, body);
    if (body->subgraph.input_count != count)
        td_onnx_fail(onnx, TD_INVALID, "graph '%s' has %d inputs; expected %d", attribute,
                     body->subgraph.input_count, count);
}

int td_onnx_finish(td_onnx *onnx, td_onnx_body *body) {
    td_buffer_append(&onnx->subgraphs, &body->subgraph, sizeof body->subgraph);
    td_build_allocated(&onnx->builder, !onnx->subgraphs.failed);
    td_buffer_free(&body->notes);
    td_buffer_free(&body->captured);
    td_buffer_free(&body->stand_ins);
    return (int)(onnx->subgraphs.size / sizeof body->subgraph);
}
