/* ONNX files. Any thread. */
#ifndef TD_ENGINE_FORMATS_ONNX_ONNX_H
#define TD_ENGINE_FORMATS_ONNX_ONNX_H

#include "engine/formats/formats.h"

/* ONNX has no magic number, so ask this after the formats that have one. */
bool td_is_onnx(const td_model_file *source);

/* Overwrites the source: weights are aligned and reordered where they lie. */
td_status td_read_onnx(td_graph *graph, const td_model_file *source, td_error *error);

#endif
