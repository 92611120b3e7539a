/* ai.onnx.ml: maps. No protocol carries them, so one at the edge of a model is served as a tensor
 * with a column for each key. */
#include <inttypes.h>

#include "engine/formats/onnx/fields.h"
#include "engine/formats/onnx/lower_ml.h"
#include "engine/formats/onnx/reader.h"

/* ---- Inputs ---- */

bool td_ml_declare_map_input(td_onnx *onnx, td_proto info, int value) {
    td_proto map = td_proto_message(td_proto_message(info, INFO_TYPE), TYPE_MAP);
    if (!map.bytes.data || onnx->scope->outer || !td_onnx_ok(onnx))
        return false;
    td_value *input = &onnx->builder.subgraph->values[value];
    td_proto element = td_proto_message(td_proto_message(map, MAP_VALUE), TYPE_TENSOR);
    input->tensor.type = td_onnx_type(onnx, td_proto_int(element, TYPE_ELEMENT, 0));
    input->tensor.shape = TD_SHAPE(1, 1);
    input->free_axes = 1 << 0 | 1 << 1;
    td_value_learn_shape(input, &TD_SHAPE(TD_ANY_SIZE, TD_ANY_SIZE));
    td_onnx_note_of(onnx, value)->is_map = true;
    return true;
}

/* The node's input, held to that many columns unless it is 0. */
static int take_map(td_onnx_node *node, size_t columns) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    if (!td_onnx_note_of(node->reader, x)->is_map)
        return td_build_fail(b, TD_UNSUPPORTED,
                             "it does not read a map that is an input of the model");
    if (!td_onnx_note_of(node->reader, x)->is_shared && columns && columns <= TD_MAX_ELEMENTS) {
        td_value *input = &b->subgraph->values[x];
        input->tensor.shape.dims[1] = (int64_t)columns;
        input->free_axes = 1 << 0;
        td_value_learn_shape(input, &TD_SHAPE(TD_ANY_SIZE, (int64_t)columns));
    } else if (columns) {
        return td_build_fail(b, TD_UNSUPPORTED, "its map has other readers, or too many keys");
    }
    return TD_OP(b, "IDENTITY", x);
}

static int lower_dict_vectorizer(td_onnx_node *node) {
    return take_map(node,
                    td_ml_count(node, td_ml_first_of(node, "string_vocabulary int64_vocabulary")));
}

static int lower_cast_map(td_onnx_node *node) {
    int x = take_map(node, td_onnx_text_is(node, "map_form", "SPARSE")
                               ? (size_t)td_onnx_int(node, "max_map", 1)
                               : 0);
    return td_onnx_cast(node, x,
                        td_onnx_text_is(node, "cast_to", "TO_STRING")  ? TD_STRING
                        : td_onnx_text_is(node, "cast_to", "TO_INT64") ? TD_INT64
                                                                       : TD_FP32);
}

/* ---- Outputs ---- */

/* As a label file, in which no label can have a line's end. */
static td_string label_lines(td_onnx_node *node, const td_tensor *keys) {
    td_buffer lines = {0};
    for (size_t i = 0; i < td_tensor_count(keys); i++) {
        td_string key = keys->type == TD_STRING ? ((const td_string *)keys->data)[i] : td_text("");
        for (const char *at = key.data; at < key.data + key.size; at++)
            td_buffer_append(&lines, *at == '\n' || *at == '\r' || !*at ? " " : at, 1);
        if (keys->type == TD_INT64)
            td_buffer_format(&lines, "%" PRId64, td_tensor_int(keys, i));
        td_buffer_text(&lines, "\n");
    }
    bool is_whole = td_build_allocated(node->builder, !lines.failed);
    td_string kept =
        td_text(is_whole ? td_onnx_keep(node->reader, (td_string){lines.data, lines.size}) : "");
    td_buffer_free(&lines);
    return kept;
}

static int lower_zip_map(td_onnx_node *node) {
    td_builder *b = node->builder;
    int y = TD_OP(b, "IDENTITY", td_ml_table(node, td_onnx_input(node, 0)));
    const td_tensor *keys =
        td_known_constant(b->subgraph, td_ml_labels(node), TD_TYPE(STRING) | TD_TYPE(INT64));
    if (!keys)
        return td_build_fail(b, TD_INVALID, "its labels are neither strings nor integers");
    td_shape shape = td_shape_of(b, y);
    int64_t columns = td_known_size(&shape, 1);
    if (columns != TD_ANY_SIZE && (size_t)columns != td_tensor_count(keys))
        return td_build_fail(b, TD_INVALID, "it has %zu labels for %" PRId64 " scores",
                             td_tensor_count(keys), columns);
    td_string labels = label_lines(node, keys);
    td_onnx_note_of(node->reader, y)->labels = labels;
    return y;
}

bool td_ml_declare_zipped_output(td_onnx *onnx, size_t output_count, td_string labels) {
    td_builder *b = &onnx->builder;
    td_metadata *metadata = &b->graph->metadata;
    if (!labels.size || onnx->scope->outer)
        return false;
    if (!metadata->outputs)
        metadata->outputs = td_build_alloc(b, output_count, sizeof *metadata->outputs);
    if (metadata->outputs)
        metadata->outputs[b->subgraph->output_count].labels = labels;
    return true;
}

const td_onnx_rule td_onnx_ml_map_rules[] = {
    {"CastMap", .lower = lower_cast_map},
    {"DictVectorizer", .lower = lower_dict_vectorizer},
    {"ZipMap", .lower = lower_zip_map},
    {0},
};
