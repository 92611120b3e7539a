/* What a model's outputs are, as far as the operators that make them tell. Private to the engine.
 */
#ifndef TD_ENGINE_RUN_MEANING_H
#define TD_ENGINE_RUN_MEANING_H

#include "engine/graph/graph.h"

/* Sets each subgraph's `meanings`. The graph has been checked, and no pass has yet fused or
 * tabulated those operators. */
td_status td_graph_find_meanings(td_graph *graph, td_error *error);

#endif
