/* ModelProto. */
#include "engine/formats/onnx/onnx.h"

#include <inttypes.h>

#include "engine/formats/onnx/reader.h"

enum { MODEL_GRAPH = 7, MODEL_OPSET = 8, OPSET_DOMAIN = 1, OPSET_VERSION = 2 };

/* A later one may change the meaning of an operator. */
enum { NEWEST_OPSET = 29 };

bool td_is_onnx(const td_model_file *source) {
    /* Every writer puts field 1 first: the version of the format, a small number. */
    return source->size > 2 && source->data[0] == 0x08 && source->data[1] > 0 &&
           source->data[1] < 0x40;
}

static void read_opset(td_onnx *onnx, td_proto model) {
    onnx->opset = NEWEST_OPSET;
    for (td_proto opset; td_proto_next(&model, MODEL_OPSET, &opset);) {
        td_string domain = td_proto_string(opset, OPSET_DOMAIN);
        if (!domain.size || td_string_is(domain, "ai.onnx"))
            onnx->opset = td_proto_int(opset, OPSET_VERSION, 0);
    }
    if (onnx->opset < 1 || onnx->opset > NEWEST_OPSET)
        td_onnx_fail(onnx, TD_UNSUPPORTED, "the model has opset %" PRId64 "; expected up to %d",
                     onnx->opset, NEWEST_OPSET);
}

static void adopt_subgraphs(td_onnx *onnx) {
    size_t count = onnx->subgraphs.size / sizeof(td_subgraph);
    td_subgraph *subgraphs = td_onnx_alloc(onnx, count, sizeof *subgraphs);
    if (!subgraphs)
        return;
    const td_subgraph *finished = (const td_subgraph *)onnx->subgraphs.data;
    for (size_t i = 0; i < count; i++)
        subgraphs[(i + 1) % count] = finished[i];
    onnx->graph->subgraphs = subgraphs;
    onnx->graph->subgraph_count = (int)count;
}

td_status td_read_onnx(td_graph *graph, const td_model_file *source, td_error *error) {
    td_onnx onnx = {.graph = graph, .source = source, .error = error};
    td_proto model = {{source->data, source->size}, &onnx.is_broken};
    graph->format = "onnx";
    error->status = TD_OK;
    td_proto main_graph = td_proto_message(model, MODEL_GRAPH);
    if (!main_graph.bytes.data || !td_proto_count(model, MODEL_OPSET))
        onnx.is_broken = true;
    read_opset(&onnx, model);
    td_onnx_survey(&onnx, model);

    td_body body = {0};
    td_onnx_read_main(&onnx, main_graph, &body);
    td_onnx_finish(&onnx, &body);
    adopt_subgraphs(&onnx);

    td_onnx_clear_tree(&onnx.uses);
    td_onnx_clear_tree(&onnx.functions);
    td_buffer_free(&onnx.subgraphs);
    td_pool_clear(&onnx.pool);
    td_pool_clear(&onnx.scratch);
    if (onnx.is_broken)
        return td_fail(error, TD_INVALID, "the ONNX file is damaged or cut short");
    return error->status;
}
