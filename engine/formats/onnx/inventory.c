/* A first walk over every node of the file, before any is lowered. */
#include "engine/formats/onnx/fields.h"
#include "engine/formats/onnx/reader.h"

typedef struct inventory {
    td_onnx *onnx;
    td_onnx_table operators; /* Those that have been seen. */
    td_buffer missing;       /* Their list for the refusal, with a comma before each. */
} inventory;

static void count_use(td_onnx *onnx, td_string name) {
    td_onnx_entry *uses = td_onnx_add_entry(onnx, &onnx->uses, (td_onnx_entry){.name = name});
    if (uses && uses->number < 2)
        uses->number++;
}

static void note_if_missing(inventory *self, td_proto node) {
    td_onnx *onnx = self->onnx;
    td_onnx_entry key = {td_proto_string(node, NODE_TYPE),
                         .domain = td_proto_string(node, NODE_DOMAIN)};
    if (self->missing.size > TD_MESSAGE_BYTES || td_onnx_table_find(&self->operators, key))
        return;
    td_onnx_add_entry(onnx, &self->operators, key);
    if (!td_onnx_find_rule(onnx, node, &(int64_t){0}) && !td_onnx_table_find(&onnx->functions, key))
        td_buffer_format(&self->missing, ", operator %.*s%s%.*s", TD_SHOWN(key.domain),
                         key.domain.size ? "." : "", TD_SHOWN(key.name));
}

static void walk_graph(inventory *self, td_proto graph);

static void walk_nodes(inventory *self, td_proto owner, uint32_t field) {
    td_onnx *onnx = self->onnx;
    td_onnx_descend(onnx);
    for (td_proto node, part; td_onnx_ok(onnx) && td_proto_next(&owner, field, &node);) {
        note_if_missing(self, node);
        for (td_proto rest = node; td_proto_next(&rest, NODE_INPUT, &part);)
            count_use(onnx, part.bytes);
        for (td_proto rest = node; td_proto_next(&rest, NODE_ATTRIBUTE, &part);)
            if ((part = td_proto_message(part, ATTR_GRAPH)).bytes.data)
                walk_graph(self, part);
    }
    onnx->depth--;
}

static void walk_graph(inventory *self, td_proto graph) {
    for (td_proto rest = graph, info; td_proto_next(&rest, GRAPH_OUTPUT, &info);)
        count_use(self->onnx, td_proto_string(info, INFO_NAME));
    walk_nodes(self, graph, GRAPH_NODE);
}

void td_onnx_take_inventory(td_onnx *onnx, td_proto model) {
    td_proto function;
    for (td_proto rest = model; td_proto_next(&rest, MODEL_FUNCTION, &function);)
        td_onnx_add_entry(onnx, &onnx->functions,
                          (td_onnx_entry){td_proto_string(function, FUNCTION_NAME),
                                          td_proto_string(function, FUNCTION_DOMAIN),
                                          .message = function});
    inventory self = {.onnx = onnx};
    walk_graph(&self, td_proto_message(model, MODEL_GRAPH));
    while (td_proto_next(&model, MODEL_FUNCTION, &function))
        walk_nodes(&self, function, FUNCTION_NODE);
    if (td_build_allocated(&onnx->builder, !self.missing.failed) && self.missing.size)
        td_onnx_fail(onnx, TD_UNSUPPORTED, TD_LACKS "%s", self.missing.data + 2);
    td_onnx_table_clear(&self.operators);
    td_buffer_free(&self.missing);
}
