/* The structure of a graph file: subgraphs, nodes, attributes and the names that join them. */
#include "engine/formats/json/graph_file.h"

#include <errno.h>
#include <search.h>
#include <string.h>

#include "engine/formats/json/reader.h"
#include "engine/graph/op.h"
#include "engine/ops/registry.h"

/* Parsed JSON takes some forty times the room of its text. */
enum { FORMAT_VERSION = 1, MOST_FILE_BYTES = 16 << 20 };

#define SUBGRAPH_MEMBERS "description inputs constants variables nodes outputs"

/* ---- Names ---- */

typedef struct named {
    const char *name;
    int index;
} named;

typedef struct scope {
    td_graph_file *reader;
    td_subgraph *subgraph;
    void *names; /* A tsearch tree of `named`. */
} scope;

static int by_name(const void *a, const void *b) {
    return strcmp(((const named *)a)->name, ((const named *)b)->name);
}

static void leave_in_pool(void *entry) {
    (void)entry;
}

static void *allocate(const scope *s, size_t count, size_t size) {
    return td_model_file_alloc(s->reader->source, s->reader->graph, count, size, s->reader->error);
}

static td_status declare(scope *s, const cJSON *item, td_tensor_role role, bool needs_name,
                         int *index) {
    td_value value = {0};
    TD_TRY(td_graph_file_tensor(s->reader, item, role, &value));
    named *entry = allocate(s, 1, sizeof *entry);
    if (!entry)
        return s->reader->error->status;
    *index = td_graph_add_value(s->reader->graph, s->subgraph, &value);
    *entry = (named){value.tensor.name, *index};
    if (*index == TD_NO_VALUE)
        return td_fail_memory(s->reader->error);
    if (!*entry->name)
        return needs_name ? td_graph_file_fail(s->reader, "it needs a name") : TD_OK;
    named **found = tsearch(entry, &s->names, by_name);
    if (!found)
        return td_fail_memory(s->reader->error);
    if (*found != entry)
        return td_graph_file_fail(s->reader, "the name '%.200s' is taken", entry->name);
    return TD_OK;
}

static td_status look_up(scope *s, const cJSON *item, int *index) {
    if (!cJSON_IsString(item))
        return td_graph_file_fail(s->reader, "expected the name of a tensor");
    named **found = tfind(&(named){item->valuestring, 0}, &s->names, by_name);
    if (!found)
        return td_graph_file_fail(s->reader, "nothing before this is named '%.200s'",
                                  item->valuestring);
    *index = (*found)->index;
    return TD_OK;
}

/* ---- Lists of tensors ---- */

typedef td_status item_reader(scope *s, const cJSON *item, int *index);

static td_status read_input(scope *s, const cJSON *item, int *index) {
    return declare(s, item, TD_ROLE_INPUT, true, index);
}

static td_status read_constant(scope *s, const cJSON *item, int *index) {
    return declare(s, item, TD_ROLE_CONSTANT, true, index);
}

static td_status read_variable(scope *s, const cJSON *item, int *index) {
    return declare(s, item, TD_ROLE_VARIABLE, true, index);
}

static td_status read_result(scope *s, const cJSON *item, int *index) {
    return declare(s, item, TD_ROLE_RESULT, false, index);
}

static td_status read_operand(scope *s, const cJSON *item, int *index) {
    *index = TD_NO_VALUE;
    if (cJSON_IsObject(item))
        return declare(s, item, TD_ROLE_CONSTANT, false, index);
    if (!cJSON_IsString(item) && !cJSON_IsNull(item))
        return td_graph_file_fail(s->reader, "expected a name, null, or a constant such as "
                                             "{\"datatype\": \"FP32\", \"data\": 0.5}");
    return cJSON_IsNull(item) ? TD_OK : look_up(s, item, index);
}

static td_status read_items(scope *s, const cJSON *object, const char *name, item_reader *read,
                            int **indices, int *count) {
    const cJSON *list, *item;
    TD_TRY(td_graph_file_list(s->reader, object, name, &list));
    if (!(*indices = allocate(s, (size_t)cJSON_GetArraySize(list), sizeof **indices)))
        return s->reader->error->status;
    *count = 0;
    cJSON_ArrayForEach(item, list) {
        if (read(s, item, &(*indices)[*count]) != TD_OK) {
            td_error_prefix(s->reader->error, "%s[%d]", name, *count);
            return s->reader->error->status;
        }
        ++*count;
    }
    return TD_OK;
}

/* ---- Nodes ---- */

/* As opposed to a number that JSON has no spelling for, such as "inf". */
static bool is_text(const cJSON *value) {
    return cJSON_IsString(value) && !td_graph_file_real(value, &(double){0});
}

static td_status read_texts(scope *s, const char *name, const cJSON *list, td_node *node) {
    td_string *texts = allocate(s, (size_t)cJSON_GetArraySize(list), sizeof *texts);
    if (!texts)
        return s->reader->error->status;
    td_attr attr = {name, TD_ATTR_TEXTS, .texts = texts};
    for (const cJSON *item = list->child; item; item = item->next) {
        if (!cJSON_IsString(item))
            return td_graph_file_fail(s->reader, "'%s' mixes text with other values", name);
        texts[attr.count++] = td_text(item->valuestring);
    }
    return td_node_set_attr(s->reader->graph, node, &attr) ? TD_OK
                                                           : td_fail_memory(s->reader->error);
}

static td_status read_attribute(scope *s, const char *name, const cJSON *value, td_node *node) {
    td_graph *graph = s->reader->graph;
    if (cJSON_IsArray(value) && is_text(value->child))
        return read_texts(s, name, value, node);
    if (is_text(value))
        return td_node_set_text(graph, node, name, value->valuestring)
                   ? TD_OK
                   : td_fail_memory(s->reader->error);
    bool is_list = cJSON_IsArray(value), is_whole = true;
    size_t count = is_list ? (size_t)cJSON_GetArraySize(value) : 1;
    int64_t *ints = allocate(s, count, sizeof *ints);
    double *reals = ints ? allocate(s, count, sizeof *reals) : NULL;
    if (!reals)
        return s->reader->error->status;
    const cJSON *item = is_list ? value->child : value;
    for (size_t i = 0; i < count; i++, item = item->next) {
        if (!td_graph_file_real(item, &reals[i]))
            return td_graph_file_fail(
                s->reader, "'%s' must be text, a number, true, false or a list of numbers", name);
        is_whole &= td_graph_file_integer(item, &ints[i]);
    }
    bool is_set = is_whole ? td_node_set_ints(graph, node, name, ints, count)
                           : td_node_set_reals(graph, node, name, reals, count);
    return is_set ? TD_OK : td_fail_memory(s->reader->error);
}

static td_status read_attributes(scope *s, const cJSON *object, const td_op *op, td_node *node) {
    const char *known = op->attributes ? op->attributes : "";
    TD_TRY(td_graph_file_check_members(s->reader, object, known));
    for (const cJSON *item = object->child; item; item = item->next) {
        td_string word = td_graph_file_word(known, item->string);
        const char *name = td_pool_string(&s->reader->graph->pool, word.data, word.size);
        if (!name)
            return td_fail_memory(s->reader->error);
        if (!cJSON_IsNull(item))
            TD_TRY(read_attribute(s, name, item, node));
    }
    return TD_OK;
}

/* An operator cannot infer a scale, and without one it would answer in steps of 1. */
static td_status require_declared_outputs(const scope *s, const td_op *op, const td_node *node) {
    const td_value *values = s->subgraph->values;
    int input = op->typed_input < node->input_count ? node->inputs[op->typed_input] : TD_NO_VALUE;
    bool is_quantised = input != TD_NO_VALUE && values[input].tensor.quant.count;
    for (int i = 0; is_quantised && i < node->output_count; i++)
        if (values[node->outputs[i]].tensor.type == TD_UNTYPED)
            return td_graph_file_fail(s->reader,
                                      "its input is quantised, so output '%.200s' must declare its "
                                      "datatype and any scale",
                                      values[node->outputs[i]].tensor.name);
    return TD_OK;
}

static td_status read_node(scope *s, const cJSON *object, td_node *node) {
    TD_TRY(td_graph_file_check_members(s->reader, object,
                                       "op description inputs outputs attributes intermediates"));
    const char *name = cJSON_GetStringValue(td_graph_file_member(object, "op"));
    if (!name)
        return td_graph_file_fail(s->reader, "it needs an op");
    if (!(node->op_name = td_pool_format(&s->reader->graph->pool, "%.100s", name)))
        return td_fail_memory(s->reader->error);
    TD_TRY(read_items(s, object, "inputs", read_operand, &node->inputs, &node->input_count));
    TD_TRY(read_items(s, object, "outputs", read_result, &node->outputs, &node->output_count));
    TD_TRY(read_items(s, object, "intermediates", read_result, &node->intermediates,
                      &node->intermediate_count));
    const td_op *op = td_op_find(name);
    if (!op) /* td_graph_check lists all that are missing at once. */
        return TD_OK;
    const cJSON *attributes = td_graph_file_member(object, "attributes");
    if (attributes && read_attributes(s, attributes, op, node) != TD_OK) {
        td_error_prefix(s->reader->error, "attributes");
        return s->reader->error->status;
    }
    return require_declared_outputs(s, op, node);
}

static td_status read_nodes(scope *s, const cJSON *object) {
    td_subgraph *subgraph = s->subgraph;
    const cJSON *list, *item;
    TD_TRY(td_graph_file_list(s->reader, object, "nodes", &list));
    subgraph->node_capacity = cJSON_GetArraySize(list);
    if (!(subgraph->nodes = allocate(s, (size_t)subgraph->node_capacity, sizeof(td_node))))
        return s->reader->error->status;
    cJSON_ArrayForEach(item, list) {
        td_node *node = &subgraph->nodes[subgraph->node_count];
        if (read_node(s, item, node) != TD_OK) {
            td_error_prefix(s->reader->error, "node %d (%s)", subgraph->node_count,
                            node->op_name ? node->op_name : "?");
            return s->reader->error->status;
        }
        subgraph->node_count++;
    }
    return TD_OK;
}

/* ---- The file ---- */

static td_status fill_subgraph(scope *s, const cJSON *object) {
    td_subgraph *subgraph = s->subgraph;
    int *unlisted, count;
    TD_TRY(read_items(s, object, "inputs", read_input, &subgraph->inputs, &subgraph->input_count));
    TD_TRY(read_items(s, object, "constants", read_constant, &unlisted, &count));
    TD_TRY(read_items(s, object, "variables", read_variable, &unlisted, &count));
    TD_TRY(read_nodes(s, object));
    return read_items(s, object, "outputs", look_up, &subgraph->outputs, &subgraph->output_count);
}

static td_status read_subgraph(td_graph_file *reader, const cJSON *object, const char *members) {
    TD_TRY(td_graph_file_check_members(reader, object, members));
    scope s = {reader, &reader->graph->subgraphs[reader->graph->subgraph_count++], NULL};
    td_status status = fill_subgraph(&s, object);
    tdestroy(s.names, leave_in_pool);
    return status;
}

static td_status read_root(td_graph_file *reader, const cJSON *root) {
    const cJSON *version = td_graph_file_member(root, "tensord_graph"), *others, *item;
    if (version && !cJSON_IsNumber(version))
        return td_graph_file_fail(reader, "'tensord_graph' must be a number, without quotes");
    if (!version)
        return td_graph_file_fail(
            reader, "it is JSON, but not a graph file: it lacks \"tensord_graph\": %d",
            FORMAT_VERSION);
    if (version->valuedouble != FORMAT_VERSION)
        return td_fail(reader->error, TD_UNSUPPORTED,
                       "the graph file has version %g; this tensord reads version %d",
                       version->valuedouble, FORMAT_VERSION);
    td_graph *graph = reader->graph;
    TD_TRY(td_graph_file_list(reader, root, "subgraphs", &others));
    graph->subgraphs =
        td_model_file_alloc(reader->source, graph, 1 + (size_t)cJSON_GetArraySize(others),
                            sizeof(td_subgraph), reader->error);
    if (!graph->subgraphs)
        return reader->error->status;
    TD_TRY(read_subgraph(reader, root, "tensord_graph subgraphs " SUBGRAPH_MEMBERS));
    if (!graph->subgraphs[0].output_count)
        return td_graph_file_fail(reader, "the graph lists no outputs");
    cJSON_ArrayForEach(item, others) {
        int index = graph->subgraph_count;
        if (read_subgraph(reader, item, SUBGRAPH_MEMBERS) != TD_OK) {
            td_error_prefix(reader->error, "subgraph %d", index);
            return reader->error->status;
        }
    }
    return TD_OK;
}

static td_status fail_syntax(const td_model_file *source, const char *stop, td_error *error) {
    size_t line = 1;
    const char *start = source->data;
    for (const char *at = start; at < stop; at++) {
        if (*at == '\n' || (*at == '\r' && at[1] != '\n')) {
            line++;
            start = at + 1;
        }
    }
    return td_fail(error, TD_INVALID,
                   "the JSON is broken near line %zu, column %td; it allows no comments, single "
                   "quotes, trailing commas or bare NaN",
                   line, stop - start + 1);
}

bool td_graph_file_matches(const td_model_file *source) {
    const char *text = source->data + (strncmp(source->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
    return text[strspn(text, " \t\r\n")] == '{';
}

td_status td_graph_file_read(td_graph *graph, const td_model_file *source, td_error *error) {
    graph->format = "graph";
    if (source->size > MOST_FILE_BYTES)
        return td_fail(error, TD_OVER_LIMIT,
                       "a graph file may have %d MiB; put large constants in .npy files",
                       MOST_FILE_BYTES >> 20);
    /* cJSON would end the string there. */
    for (const char *at = source->data; (at = strchr(at, '\\')) && at[1]; at += 2)
        if (strncmp(at, "\\u0000", 6) == 0)
            return td_fail(error, TD_INVALID, "text with \\u0000 in it needs an .npy file");
    const char *stop = source->data;
    errno = 0;
    cJSON *root = cJSON_ParseWithLengthOpts(source->data, source->size + 1, &stop, true);
    if (!root)
        return errno == ENOMEM ? td_fail_memory(error) : fail_syntax(source, stop, error);
    td_status status = read_root(&(td_graph_file){graph, source, error}, root);
    cJSON_Delete(root);
    return status;
}
