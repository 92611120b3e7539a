/* The model's structure: operator codes, subgraphs, operators and signatures. */
#include <inttypes.h>
#include <string.h>

#include "engine/formats/tflite/reader.h"
#include "engine/graph/op.h"
#include "engine/ops/registry.h"

/* Slots of the schema's tables. */
enum {
    MODEL_VERSION,
    MODEL_CODES,
    MODEL_SUBGRAPHS,
    MODEL_BUFFERS = 4,
    MODEL_METADATA = 6,
    MODEL_SIGNATURES
};
enum { CODE_OLD, CODE_CUSTOM_NAME, CODE_NEW = 3 };
enum { SUBGRAPH_TENSORS, SUBGRAPH_INPUTS, SUBGRAPH_OUTPUTS, SUBGRAPH_OPERATORS };
enum {
    OPERATOR_CODE,
    OPERATOR_INPUTS,
    OPERATOR_OUTPUTS,
    OPERATOR_CUSTOM_OPTIONS = 5,
    OPERATOR_INTERMEDIATES = 8,
    OPERATOR_LARGE_OPTIONS_OFFSET,
    OPERATOR_LARGE_OPTIONS_SIZE
};
enum { SIGNATURE_INPUTS, SIGNATURE_OUTPUTS, SIGNATURE_KEY, SIGNATURE_SUBGRAPH = 4 };
enum { MAP_NAME, MAP_TENSOR };

enum { SCHEMA_VERSION = 3, BUILTIN_CUSTOM = 32, BUILTIN_SEE_NEW_CODE = 127 };

typedef struct operator_code {
    const char *name;
    bool has_custom_options; /* Those of operators that we lack may be in any format. */
} operator_code;

/* Files list codes that nothing uses, so one that we do not know is only given a name here. */
static td_status read_code(td_tflite *reader, td_fb_table entry, operator_code *code) {
    int64_t old = td_fb_int(entry, CODE_OLD, 1, 0), new = td_fb_int(entry, CODE_NEW, 4, 0);
    /* Circle's own codes are negative, and old files have only the first field. */
    int64_t number = reader->is_circle && old < 0                       ? old
                     : reader->is_circle && old == BUILTIN_SEE_NEW_CODE ? new
                                                                        : TD_MAX(old, new);
    td_pool *pool = &reader->graph->pool;
    if (number == BUILTIN_CUSTOM) {
        const char *name = td_fb_string(entry, CODE_CUSTOM_NAME);
        const td_op *op = name ? td_op_find(name) : NULL;
        /* Somebody's "Sin" or "GELU" need not mean what the builtin means. */
        code->has_custom_options = op && !strcmp(op->name, name) && !td_tflite_is_builtin(name);
        code->name = code->has_custom_options
                         ? name
                         : td_pool_format(pool, "%.100s (custom)", name ? name : "with no name");
    } else if (!(code->name = td_tflite_builtin_name(reader, number))) {
        code->name = td_pool_format(pool, "with builtin code %" PRId64, number);
    }
    return code->name ? TD_OK : td_fail_memory(reader->error);
}

static td_status read_indices(td_tflite *reader, td_fb_table table, int slot, int **indices,
                              int *count) {
    td_fb_vector list = td_fb_list(table, slot, 4);
    TD_TFLITE_NEW(reader, int, copy, list.count);
    for (size_t i = 0; i < list.count; i++)
        copy[i] = (int)td_fb_int_item(list, i);
    *indices = copy;
    *count = (int)list.count;
    return TD_OK;
}

static td_status read_operator(td_tflite *reader, td_fb_table entry, const operator_code *code,
                               td_node *node) {
    node->op_name = code->name;
    TD_TRY(read_indices(reader, entry, OPERATOR_INPUTS, &node->inputs, &node->input_count));
    TD_TRY(read_indices(reader, entry, OPERATOR_OUTPUTS, &node->outputs, &node->output_count));
    TD_TRY(read_indices(reader, entry, OPERATOR_INTERMEDIATES, &node->intermediates,
                        &node->intermediate_count));
    if (!code->has_custom_options)
        return td_tflite_builtin_options(reader, entry, node);
    td_fb_vector bytes = td_fb_blob(entry, OPERATOR_CUSTOM_OPTIONS);
    td_string options = {reader->file.data + bytes.at, bytes.count};
    if (!options.size)
        TD_TRY(td_tflite_span(reader, td_fb_uint(entry, OPERATOR_LARGE_OPTIONS_OFFSET, 8),
                              td_fb_uint(entry, OPERATOR_LARGE_OPTIONS_SIZE, 8), &options));
    return td_tflite_custom_options(reader, options, node);
}

static td_status read_subgraph(td_tflite *reader, td_fb_table entry, const operator_code *codes,
                               size_t code_count, td_subgraph *subgraph) {
    TD_TRY(td_tflite_tensors(reader, td_fb_tables(entry, SUBGRAPH_TENSORS), subgraph));
    TD_TRY(read_indices(reader, entry, SUBGRAPH_INPUTS, &subgraph->inputs, &subgraph->input_count));
    TD_TRY(
        read_indices(reader, entry, SUBGRAPH_OUTPUTS, &subgraph->outputs, &subgraph->output_count));
    td_fb_vector operators = td_fb_tables(entry, SUBGRAPH_OPERATORS);
    TD_TFLITE_NEW(reader, td_node, nodes, operators.count);
    subgraph->nodes = nodes;
    subgraph->node_count = subgraph->node_capacity = (int)operators.count;
    for (size_t i = 0; i < operators.count; i++) {
        td_fb_table node = td_fb_table_item(operators, i);
        size_t code = td_fb_uint(node, OPERATOR_CODE, 4);
        if (code >= code_count)
            return td_tflite_fail(reader, "node %zu has operator code %zu, and there are %zu", i,
                                  code, code_count);
        if (read_operator(reader, node, &codes[code], &nodes[i]) != TD_OK) {
            td_error_prefix(reader->error, "node %zu (%s)", i, codes[code].name);
            return reader->error->status;
        }
    }
    return TD_OK;
}

/* A signature lists its tensors by name; the graph wants names in the subgraph's order. */
static td_status read_names(td_tflite *reader, td_fb_vector maps, const int *tensors, int count,
                            const char ***result) {
    TD_TFLITE_NEW(reader, const char *, names, (size_t)count);
    for (size_t i = 0; i < maps.count && td_fb_spend(&reader->file, (size_t)count / 16); i++) {
        td_fb_table map = td_fb_table_item(maps, i);
        int64_t tensor = td_fb_int(map, MAP_TENSOR, 4, 0);
        int at = 0;
        while (at < count && (tensors[at] != tensor || names[at]))
            at++;
        if (at < count)
            names[at] = td_fb_string(map, MAP_NAME);
    }
    *result = names;
    return TD_OK;
}

static td_status read_signatures(td_tflite *reader, td_fb_vector entries) {
    td_graph *graph = reader->graph;
    TD_TFLITE_NEW(reader, td_graph_signature, signatures, entries.count);
    graph->signatures = signatures;
    graph->signature_count = (int)entries.count;
    for (size_t i = 0; i < entries.count; i++) {
        td_fb_table entry = td_fb_table_item(entries, i);
        size_t index = td_fb_uint(entry, SIGNATURE_SUBGRAPH, 4);
        if (index >= (size_t)graph->subgraph_count)
            return td_tflite_fail(reader, "a signature refers to subgraph %zu, and there are %d",
                                  index, graph->subgraph_count);
        const td_subgraph *subgraph = &graph->subgraphs[index];
        const char *name = td_fb_string(entry, SIGNATURE_KEY);
        signatures[i].name = name ? name : "serving_default";
        signatures[i].subgraph = (int)index;
        TD_TRY(read_names(reader, td_fb_tables(entry, SIGNATURE_INPUTS), subgraph->inputs,
                          subgraph->input_count, &signatures[i].input_names));
        TD_TRY(read_names(reader, td_fb_tables(entry, SIGNATURE_OUTPUTS), subgraph->outputs,
                          subgraph->output_count, &signatures[i].output_names));
    }
    return TD_OK;
}

static td_status read_model(td_tflite *reader) {
    td_fb_table model = td_fb_root(&reader->file);
    uint64_t version = td_fb_uint(model, MODEL_VERSION, 4);
    if (!reader->is_circle && version != SCHEMA_VERSION)
        return td_fail(reader->error, TD_UNSUPPORTED,
                       "the file has schema version %" PRIu64 "; expected %d", version,
                       SCHEMA_VERSION);
    reader->buffers = td_fb_tables(model, MODEL_BUFFERS);

    td_fb_vector code_list = td_fb_tables(model, MODEL_CODES);
    TD_TFLITE_NEW(reader, operator_code, codes, code_list.count);
    for (size_t i = 0; i < code_list.count; i++)
        TD_TRY(read_code(reader, td_fb_table_item(code_list, i), &codes[i]));

    td_fb_vector entries = td_fb_tables(model, MODEL_SUBGRAPHS);
    if (!entries.count)
        return td_tflite_fail(reader, "the model has no graph");
    TD_TFLITE_NEW(reader, td_subgraph, subgraphs, entries.count);
    reader->graph->subgraphs = subgraphs;
    reader->graph->subgraph_count = (int)entries.count;
    for (size_t i = 0; i < entries.count && !reader->file.is_damaged; i++) {
        td_fb_table entry = td_fb_table_item(entries, i);
        if (read_subgraph(reader, entry, codes, code_list.count, &subgraphs[i]) != TD_OK) {
            if (entries.count > 1)
                td_error_prefix(reader->error, "subgraph %zu", i);
            return reader->error->status;
        }
    }
    TD_TRY(read_signatures(reader, td_fb_tables(model, MODEL_SIGNATURES)));
    return td_tflite_metadata(reader, td_fb_tables(model, MODEL_METADATA));
}

td_status td_tflite_read(td_graph *graph, const td_model_file *source, td_dialect dialect,
                         td_error *error) {
    td_tflite reader = {.graph = graph,
                        .source = source,
                        .is_circle = dialect == TD_DIALECT_CIRCLE,
                        .file = td_fb_open(source->data, source->size),
                        .error = error};
    graph->format = reader.is_circle ? "circle" : "tflite";
    td_status status = read_model(&reader);
    /* Any other complaint may only be a consequence. */
    if (reader.file.is_damaged)
        return td_fail(error, TD_INVALID,
                       "the %s file is cut short or damaged: its offsets do not fit its %zu bytes",
                       reader.is_circle ? "Circle" : "TFLite", source->size);
    return status;
}
