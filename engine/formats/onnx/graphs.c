/* GraphProto, NodeProto and FunctionProto: names and their scopes, and the walk over the nodes. */
#include <search.h>

#include "engine/formats/onnx/fields.h"
#include "engine/formats/onnx/order.h"
#include "engine/formats/onnx/reader.h"
#include "engine/graph/known.h"

enum {
    MAX_DEPTH = 32,        /* Of graphs and calls inside each other. */
    MAX_OPERANDS = 65536,  /* Of a node or graph. */
    WORK_FLOOR = 32 << 20, /* With WORK_PER_BYTE, how far calls may multiply the file's nodes. */
    WORK_PER_BYTE = MAX_DEPTH + 1,
};

/* What a tree holds for a name. */
typedef struct binding {
    td_string name, domain;
    int number; /* A value, or a count of readers. */
    td_proto function;
} binding;

static int compare_strings(td_string a, td_string b) {
    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return a.size ? memcmp(a.data, b.data, a.size) : 0;
}

static int compare_entries(const void *a, const void *b) {
    const binding *first = a, *second = b;
    int order = compare_strings(first->name, second->name);
    return order ? order : compare_strings(first->domain, second->domain);
}

static binding *find(void *const *tree, binding key) {
    binding *const *found = tfind(&key, tree, compare_entries);
    return found ? *found : NULL;
}

/* Gives the binding that was there already, if any; NULL on failure. */
static binding *insert(td_onnx *onnx, void **tree, binding added) {
    binding *found = find(tree, added);
    if (found)
        return found;
    binding *copy = td_pool_copy(&onnx->pool, &added, 1, sizeof added);
    return td_onnx_allocated(onnx, copy && tsearch(copy, tree, compare_entries)) ? copy : NULL;
}

void td_onnx_clear_tree(void **tree) {
    while (*tree)
        tdelete(*(binding **)*tree, tree, compare_entries);
}

static bool descend(td_onnx *onnx) {
    if (++onnx->depth > MAX_DEPTH)
        td_onnx_fail(onnx, TD_OVER_LIMIT, "graphs and functions nest more than %d deep", MAX_DEPTH);
    return td_onnx_ok(onnx);
}

/* ---- The survey ---- */

static void count_use(td_onnx *onnx, td_string name) {
    binding *uses = insert(onnx, &onnx->uses, (binding){.name = name});
    if (uses && uses->number < 2)
        uses->number++;
}

static binding *find_function(td_onnx *onnx, td_string domain, td_string type) {
    return find(&onnx->functions, (binding){.name = type, .domain = domain});
}

static void note_if_missing(td_onnx *onnx, td_proto node, void **seen, td_buffer *missing) {
    binding key = {td_proto_string(node, NODE_TYPE), .domain = td_proto_string(node, NODE_DOMAIN)};
    if (missing->size > TD_MESSAGE_BYTES || find(seen, key) || !insert(onnx, seen, key) ||
        td_onnx_has_operator(onnx, key.domain, key.name) ||
        find_function(onnx, key.domain, key.name))
        return;
    td_buffer_format(missing, ", operator %.*s%s%.*s", TD_SHOWN(key.domain),
                     key.domain.size ? "." : "", TD_SHOWN(key.name));
}

static void survey_nodes(td_onnx *onnx, td_proto owner, uint32_t field, void **seen,
                         td_buffer *missing) {
    descend(onnx);
    td_proto node, part, rest = owner;
    while (field == GRAPH_NODE && td_onnx_ok(onnx) && td_proto_next(&rest, GRAPH_OUTPUT, &part))
        count_use(onnx, td_proto_string(part, INFO_NAME));
    while (td_onnx_ok(onnx) && td_proto_next(&owner, field, &node)) {
        note_if_missing(onnx, node, seen, missing);
        for (rest = node; td_proto_next(&rest, NODE_INPUT, &part);)
            count_use(onnx, part.bytes);
        for (rest = node; td_proto_next(&rest, NODE_ATTRIBUTE, &part);)
            if ((part = td_proto_message(part, ATTR_GRAPH)).bytes.data)
                survey_nodes(onnx, part, GRAPH_NODE, seen, missing);
    }
    onnx->depth--;
}

void td_onnx_survey(td_onnx *onnx, td_proto model) {
    td_proto function;
    for (td_proto rest = model; td_proto_next(&rest, MODEL_FUNCTION, &function);)
        insert(onnx, &onnx->functions,
               (binding){td_proto_string(function, FUNCTION_NAME),
                         td_proto_string(function, FUNCTION_DOMAIN), .function = function});
    void *seen = NULL;
    td_buffer missing = {0};
    survey_nodes(onnx, td_proto_message(model, MODEL_GRAPH), GRAPH_NODE, &seen, &missing);
    while (td_proto_next(&model, MODEL_FUNCTION, &function))
        survey_nodes(onnx, function, FUNCTION_NODE, &seen, &missing);
    if (td_onnx_allocated(onnx, !missing.failed) && missing.size)
        td_onnx_fail(onnx, TD_UNSUPPORTED, TD_LACKS "%s", missing.data + 2);
    td_onnx_clear_tree(&seen);
    td_buffer_free(&missing);
}

/* ---- Names ---- */

static void bind(td_onnx *onnx, td_string name, int value) {
    binding *bound = insert(onnx, &onnx->names->tree, (binding){.name = name, .number = value});
    if (bound && bound->number != value)
        td_onnx_fail(onnx, TD_INVALID, "'%.*s' is defined twice", TD_SHOWN(name));
    if (value == TD_NO_VALUE || !td_onnx_ok(onnx))
        return;
    const binding *uses = find(&onnx->uses, (binding){.name = name});
    td_facts *facts = td_onnx_facts_of(onnx, value);
    facts->is_shared |= (uses && uses->number > 1) || onnx->names->call;
    td_onnx_value(onnx, value)->is_private = td_onnx_tensor(onnx, value)->data && !facts->is_shared;
}

/* A nested graph gets a copy of an outer constant, and any other outer value as one more input. */
static int look_up(td_onnx *onnx, td_string name) {
    td_names *names = onnx->names;
    const binding *found = find(&names->tree, (binding){.name = name});
    if (found)
        return found->number;
    if (!names->outer)
        return td_onnx_fail(onnx, TD_INVALID, "nothing before it sets '%.*s'", TD_SHOWN(name));
    onnx->names = names->outer;
    int outer = look_up(onnx, name);
    td_tensor tensor = *td_onnx_tensor(onnx, outer);
    td_facts facts = td_onnx_facts(onnx, outer);
    onnx->names = names;
    int value = outer == TD_NO_VALUE ? outer : td_onnx_add_value(onnx, &tensor);
    if (value == TD_NO_VALUE)
        return value;
    *td_onnx_facts_of(onnx, value) =
        (td_facts){facts.rank,          facts.length, TD_UNKNOWN,
                   tensor.data != NULL, true,         .is_narrow = facts.is_narrow};
    if (!tensor.data) {
        td_buffer_append(&names->body->captured, &outer, sizeof outer);
        td_buffer_append(&names->body->stand_ins, &value, sizeof value);
        td_onnx_allocated(onnx, !names->body->captured.failed && !names->body->stand_ins.failed);
    }
    bind(onnx, name, value);
    return value;
}

static int *new_operands(td_onnx *onnx, td_pool *pool, size_t count) {
    if (count > MAX_OPERANDS)
        td_onnx_fail(onnx, TD_OVER_LIMIT, "it has %zu operands; the limit is %d", count,
                     MAX_OPERANDS);
    int *operands = td_onnx_ok(onnx) ? TD_POOL_NEW(pool, int, count + 1) : NULL;
    for (size_t i = 0; operands && i <= count; i++)
        operands[i] = TD_NO_VALUE;
    return td_onnx_allocated(onnx, operands) ? operands : NULL;
}

/* ---- Nodes ---- */

static void read_nodes(td_onnx *onnx, td_proto owner, uint32_t field);

static void call_function(td_onnx *onnx, td_proto function) {
    td_names *caller = onnx->names;
    td_onnx_node *call = onnx->node;
    td_names names = {.body = caller->body, .call = call, .function = function};
    onnx->names = &names;
    onnx->work += function.bytes.size;
    td_proto name, rest = function;
    for (int i = 0; td_proto_next(&rest, FUNCTION_INPUT, &name); i++)
        bind(onnx, name.bytes, td_onnx_input(onnx, i));
    read_nodes(onnx, function, FUNCTION_NODE);
    rest = function;
    for (int i = 0; i < call->output_count && td_proto_next(&rest, FUNCTION_OUTPUT, &name); i++)
        call->outputs[i] = look_up(onnx, name.bytes);
    td_onnx_clear_tree(&names.tree);
    onnx->names = caller;
}

static void read_operands(td_onnx *onnx, td_proto message, td_onnx_node *node) {
    node->inputs = new_operands(onnx, &node->pool, td_proto_count(message, NODE_INPUT));
    node->outputs = new_operands(onnx, &node->pool, td_proto_count(message, NODE_OUTPUT));
    td_proto name, rest = message;
    for (int i = 0; td_onnx_ok(onnx) && td_proto_next(&rest, NODE_INPUT, &name); i++) {
        if (name.bytes.size) {
            node->inputs[i] = look_up(onnx, name.bytes);
            node->input_count = i + 1;
        }
    }
    for (int i = 0; td_onnx_ok(onnx) && td_proto_next(&message, NODE_OUTPUT, &name); i++)
        if (name.bytes.size)
            node->output_count = i + 1;
}

static void bind_outputs(td_onnx *onnx, td_proto message, const td_onnx_node *node, int first_new) {
    td_proto name;
    for (int i = 0; td_onnx_ok(onnx) && td_proto_next(&message, NODE_OUTPUT, &name); i++) {
        int value = node->outputs[i];
        if (!name.bytes.size)
            continue;
        if (value == TD_NO_VALUE)
            td_onnx_fail(onnx, TD_INVALID, "it lacks an input or attribute needed for output %d",
                         i);
        else if (value < first_new) /* A second name for an old value. */
            td_onnx_facts_of(onnx, value)->is_shared = true;
        else if (i > 0)
            td_onnx_value(onnx, value)->tensor.name = td_onnx_keep(onnx, name.bytes);
        bind(onnx, name.bytes, value);
    }
}

static void read_node(td_onnx *onnx, td_proto message) {
    if (onnx->work > WORK_FLOOR + WORK_PER_BYTE * onnx->source->size) {
        td_onnx_fail(onnx, TD_OVER_LIMIT, "its functions expand to over %d times the file's size",
                     WORK_PER_BYTE);
        return;
    }
    td_onnx_node *outer = onnx->node;
    td_onnx_node node = {td_proto_string(message, NODE_TYPE),
                         .domain = td_proto_string(message, NODE_DOMAIN)};
    td_proto first = {.bytes = {"", 0}}, rest = message;
    td_proto_next(&rest, NODE_OUTPUT, &first);
    node.name = td_onnx_keep(onnx, first.bytes);
    onnx->node = &node;
    read_operands(onnx, message, &node);
    td_onnx_read_attrs(onnx, message, &node);
    int first_new = onnx->names->body->subgraph.value_count;
    const binding *function = find_function(onnx, node.domain, node.type);
    if (td_onnx_ok(onnx) && node.output_count) {
        if (td_onnx_has_operator(onnx, node.domain, node.type))
            td_onnx_lower(onnx);
        else if (function)
            call_function(onnx, function->function);
    }
    bind_outputs(onnx, message, &node, first_new);
    /* The innermost node is the one to name. */
    if (!td_onnx_ok(onnx) && !onnx->is_blamed)
        td_error_prefix(onnx->error, "%.*s for '%.200s'", TD_SHOWN(node.type), node.name);
    onnx->is_blamed = !td_onnx_ok(onnx);
    td_pool_clear(&node.pool);
    td_pool_clear(&onnx->scratch);
    onnx->node = outer;
}

static void read_nodes(td_onnx *onnx, td_proto owner, uint32_t field) {
    td_buffer sorted = {0};
    if (descend(onnx))
        td_onnx_sort_nodes(owner, field, &sorted, onnx->error);
    for (size_t i = 0; td_onnx_ok(onnx) && i < sorted.size / sizeof(td_proto); i++)
        read_node(onnx, ((const td_proto *)sorted.data)[i]);
    td_buffer_free(&sorted);
    onnx->depth--;
}

/* ---- Graphs ---- */

static void read_initializers(td_onnx *onnx, td_proto graph) {
    if (td_proto_count(graph, GRAPH_SPARSE))
        td_onnx_fail(onnx, TD_UNSUPPORTED, "tensord does not support sparse initializers");
    for (td_proto tensor; td_onnx_ok(onnx) && td_proto_next(&graph, GRAPH_INITIALIZER, &tensor);) {
        const char *name = td_onnx_keep(onnx, td_proto_string(tensor, TENSOR_NAME));
        bind(onnx, (td_string){name, strlen(name)}, td_onnx_read_tensor(onnx, tensor, name));
    }
}

static void read_inputs(td_onnx *onnx, td_proto graph, const td_tensor *like, int like_count) {
    td_subgraph *subgraph = &onnx->names->body->subgraph;
    subgraph->inputs = new_operands(onnx, &onnx->graph->pool, td_proto_count(graph, GRAPH_INPUT));
    for (td_proto info;
         subgraph->inputs && td_onnx_ok(onnx) && td_proto_next(&graph, GRAPH_INPUT, &info);) {
        td_string name = td_proto_string(info, INFO_NAME);
        /* Old files list their weights as inputs too. */
        const binding *known = find(&onnx->names->tree, (binding){.name = name});
        if (known && td_onnx_tensor(onnx, known->number)->data)
            continue;
        td_tensor tensor = {.name = td_onnx_keep(onnx, name)};
        if (subgraph->input_count < like_count)
            tensor.type = like[subgraph->input_count].type;
        int value = subgraph->inputs[subgraph->input_count++] = td_onnx_add_value(onnx, &tensor);
        td_onnx_declare(onnx, info, value);
        bind(onnx, name, value);
        if (!onnx->names->outer && td_onnx_facts(onnx, value).rank == TD_UNKNOWN)
            td_onnx_fail(onnx, TD_INVALID, "input '%.*s' has no shape; expected at least its rank",
                         TD_SHOWN(name));
    }
}

/* Each output is a value of its own, with the name and the declaration that the file gives. */
static void read_outputs(td_onnx *onnx, td_proto graph) {
    td_subgraph *subgraph = &onnx->names->body->subgraph;
    subgraph->outputs = new_operands(onnx, &onnx->graph->pool, td_proto_count(graph, GRAPH_OUTPUT));
    for (td_proto info; td_onnx_ok(onnx) && td_proto_next(&graph, GRAPH_OUTPUT, &info);) {
        td_string name = td_proto_string(info, INFO_NAME);
        int value = look_up(onnx, name);
        td_facts facts = td_onnx_facts(onnx, value);
        if (facts.is_shared || facts.producer == TD_UNKNOWN)
            value = TD_EVAL(onnx, "IDENTITY(%0)", value);
        if (value == TD_NO_VALUE) {
            td_onnx_fail(onnx, TD_INVALID, "it is left out");
            td_error_prefix(onnx->error, "output '%.*s'", TD_SHOWN(name));
            return;
        }
        td_onnx_value(onnx, value)->tensor.name = td_onnx_keep(onnx, name);
        td_onnx_declare(onnx, info, value);
        subgraph->outputs[subgraph->output_count++] = value;
    }
}

static void read_graph(td_onnx *onnx, td_proto graph, const td_tensor *like, int like_count,
                       td_body *body) {
    td_names *outer = onnx->names;
    td_names names = outer ? *outer : (td_names){0};
    names.tree = NULL;
    names.body = body;
    names.outer = outer;
    onnx->names = &names;
    read_initializers(onnx, graph);
    read_inputs(onnx, graph, like, like_count);
    read_nodes(onnx, graph, GRAPH_NODE);
    read_outputs(onnx, graph);
    td_onnx_clear_tree(&names.tree);
    onnx->names = outer;
}

void td_onnx_read_main(td_onnx *onnx, td_proto graph, td_body *body) {
    read_graph(onnx, graph, NULL, 0, body);
}

void td_onnx_read_nested(td_onnx *onnx, const char *attribute, const int *like, int count,
                         td_body *body) {
    const td_onnx_attr *attr = td_onnx_attr_named(onnx, attribute);
    td_proto graph = attr ? td_proto_message(attr->message, ATTR_GRAPH) : (td_proto){0};
    td_tensor *tensors = TD_POOL_NEW(&onnx->node->pool, td_tensor, (size_t)count);
    if (!graph.bytes.data)
        td_onnx_fail(onnx, TD_INVALID, "it needs the graph '%s'", attribute);
    if (!td_onnx_allocated(onnx, tensors) || !td_onnx_ok(onnx))
        return;
    for (int i = 0; i < count; i++)
        tensors[i] = *td_onnx_tensor(onnx, like[i]);
    read_graph(onnx, graph, tensors, count, body);
    if (body->subgraph.input_count != count)
        td_onnx_fail(onnx, TD_INVALID, "graph '%s' has %d inputs; expected %d", attribute,
                     body->subgraph.input_count, count);
}

int td_onnx_finish(td_onnx *onnx, td_body *body) {
    for (int i = 0; td_onnx_ok(onnx) && i < body->subgraph.value_count; i++) {
        td_facts facts = ((const td_facts *)body->facts.data)[i];
        td_value *value = &body->subgraph.values[i];
        td_shape shape = facts.rank == 1 ? TD_SHAPE(facts.length) : td_shape_of_rank(facts.rank);
        td_value_learn_shape(value, &shape);
    }
    td_buffer_append(&onnx->subgraphs, &body->subgraph, sizeof body->subgraph);
    td_onnx_allocated(onnx, !onnx->subgraphs.failed);
    td_buffer_free(&body->facts);
    td_buffer_free(&body->captured);
    td_buffer_free(&body->stand_ins);
    return (int)(onnx->subgraphs.size / sizeof body->subgraph);
}
