/* The names under which clients see a subgraph's inputs and outputs. Private to the engine. */
#ifndef TD_ENGINE_RUN_PORTS_H
#define TD_ENGINE_RUN_PORTS_H

#include "engine/graph/graph.h"
#include "engine/run/model.h"

/* Ports, in the graph's pool, with the declared types and shapes of the values at `indices`.
 * `role` is "input" or "output"; `names`, from the signature, and `metadata` may be NULL. Gives
 * NULL when memory is short. */
td_port *td_ports_new(td_graph *graph, const td_subgraph *subgraph, const int *indices, int count,
                      const char *role, const char *const *names, const td_port_metadata *metadata);

#endif
