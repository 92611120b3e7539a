/* The reader of graph files, which docs/graph-files.md describes. */
#ifndef TD_ENGINE_FORMATS_JSON_GRAPH_FILE_H
#define TD_ENGINE_FORMATS_JSON_GRAPH_FILE_H

#include "engine/formats/formats.h"

/* Whether the text begins as a JSON object does. */
bool td_graph_file_matches(const td_model_file *source);
td_status td_graph_file_read(td_graph *graph, const td_model_file *source, td_error *error);

#endif
