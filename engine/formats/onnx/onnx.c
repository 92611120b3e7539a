/* ModelProto. */
#include "engine/formats/onnx/onnx.h"

#include "engine/formats/onnx/fields.h"
#include "engine/formats/onnx/reader.h"

bool td_is_onnx(const td_model_file *source) {
    /* Every writer puts field 1 first: the version of the format, a small number. */
    return source->size > 2 && source->data[0] == 0x08 && source->data[1] > 0 &&
           source->data[1] < 0x40;
}

static void adopt_subgraphs(td_onnx *onnx, td_graph *graph) {
    size_t count = onnx->subgraphs.size / sizeof(td_subgraph);
    td_subgraph *subgraphs = td_build_alloc(&onnx->builder, count, sizeof *subgraphs);
    if (!subgraphs)
        return;
    const td_subgraph *finished = (const td_subgraph *)onnx->subgraphs.data;
    for (size_t i = 0; i < count; i++)
        subgraphs[(i + 1) % count] = finished[i];
    graph->subgraphs = subgraphs;
    graph->subgraph_count = (int)count;
}

static void read_properties(td_onnx *onnx, td_proto model, td_metadata *metadata) {
    size_t count = td_proto_count(model, MODEL_PROPERTY);
    td_property *properties = td_build_alloc(&onnx->builder, count, sizeof *properties);
    metadata->properties = properties;
    for (td_proto entry; properties && metadata->property_count < count &&
                         td_proto_next(&model, MODEL_PROPERTY, &entry);)
        properties[metadata->property_count++] =
            (td_property){td_onnx_keep(onnx, td_proto_string(entry, PROPERTY_KEY)),
                          td_onnx_keep(onnx, td_proto_string(entry, PROPERTY_VALUE))};
}

td_status td_read_onnx(td_graph *graph, const td_model_file *source, td_error *error) {
    td_onnx onnx = {{graph, .limit = source->limit, .error = error}, .source = source};
    td_proto model = {{source->data, source->size}, &onnx.is_broken};
    graph->format = "onnx";
    error->status = TD_OK;
    td_proto main_graph = td_proto_message(model, MODEL_GRAPH);
    if (!main_graph.bytes.data || !td_proto_count(model, MODEL_OPSET))
        onnx.is_broken = true;
    read_properties(&onnx, model, &graph->metadata);
    td_onnx_read_opsets(&onnx, model);
    td_onnx_take_inventory(&onnx, model);

    td_onnx_body body = {0};
    td_onnx_read_main(&onnx, main_graph, &body);
    td_onnx_finish(&onnx, &body);
    adopt_subgraphs(&onnx, graph);

    td_onnx_table_clear(&onnx.opsets);
    td_onnx_table_clear(&onnx.functions);
    td_onnx_table_clear(&onnx.uses);
    td_buffer_free(&onnx.subgraphs);
    if (onnx.is_broken)
        return td_fail(error, TD_INVALID, "the ONNX file is damaged or cut short");
    return error->status;
}
