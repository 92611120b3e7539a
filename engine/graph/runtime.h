/* What the executor offers a td_run_fn beyond its tensors: outputs whose shape is found late,
 * subgraphs and state. Only on the running thread. Failures set run->error. */
#ifndef TD_ENGINE_GRAPH_RUNTIME_H
#define TD_ENGINE_GRAPH_RUNTIME_H

#include "engine/graph/op.h"

/* For TD_OP_SHAPES_AT_RUN: sets an output and gives it uninitialised data, which the executor
 * owns. Once for each output. */
td_status td_run_output(td_run *run, int index, td_type type, const td_shape *shape);

/* In prepare: the shape that the file declares for an output, or NULL if it leaves any of it open,
 * which is all that it can mean by rank 0. */
const td_shape *td_prep_declared_shape(const td_prep *prep, int index);

/* Fails if `bytes` more, which the operator holds itself, would pass the run's limit. */
td_status td_run_afford(td_run *run, size_t bytes);

/* Whatever computes a step, in either form and on any thread, asks this every few milliseconds if
 * it may take long. Once it is true, it may return as if done: the executor fails the run. */
bool td_run_is_stopped(void);

/* The same for a loop over elements, which asks only now and then. */
static inline bool td_run_is_stopped_at(size_t turn) {
    enum { TURNS_BETWEEN_LOOKS = 4096 };
    return turn % TURNS_BETWEEN_LOOKS == 0 && td_run_is_stopped();
}

/* For what cannot return as if done, since its caller would use the result. */
#define td_run_fail_stopped(run) td_fail((run)->error, TD_CANCELLED, "the run was stopped")

/* Zeroed memory that lasts until the whole run ends, as for the bytes of new strings. */
void *td_run_alloc(td_run *run, size_t count, size_t size);

/* The declaration of a subgraph, for checking in prepare; NULL if there is no such index. An
 * attribute that holds one has a name that ends in "subgraph_index". */
const td_subgraph *td_prep_subgraph(const td_prep *prep, int64_t index);

/* Runs a subgraph on one tensor per input and fills one per output. On success the caller frees
 * each output's data with free(); strings are views, not copies. */
td_status td_run_subgraph(td_run *run, int index, const td_tensor *inputs, td_tensor *outputs);

/* Counts one turn of a loop against the run's limit. */
td_status td_run_count_iteration(td_run *run);

/* State is a set of named blocks. The model's initial state is what its CALL_ONCE subgraphs stored
 * when it was loaded; a request or sequence sees that until it stores a block of its own.
 *
 * td_run_load gives NULL if there is no such block. td_run_store gives uninitialised memory that
 * replaces the block, whose old contents are gone; NULL when memory is short. */
const void *td_run_load(td_run *run, td_string name, size_t *size);
void *td_run_store(td_run *run, td_string name, size_t size);

#endif
