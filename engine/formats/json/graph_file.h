/* The reader of graph files, which docs/graph-files.md describes. */
#ifndef TD_ENGINE_FORMATS_JSON_GRAPH_FILE_H
#define TD_ENGINE_FORMATS_JSON_GRAPH_FILE_H

#include <stdio.h>

#include "engine/formats/formats.h"

/* Whether the file is meant as a graph file, even a broken one: it has "tensord_graph", or lists of
 * nodes and outputs, or is unfinished and has only a graph's members so far. */
bool td_graph_file_detect(FILE *file);
/* Whether the text begins as a JSON object does. */
bool td_graph_file_matches(const td_model_file *source);
td_status td_graph_file_read(td_graph *graph, const td_model_file *source, td_error *error);

#endif
