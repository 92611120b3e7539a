/* What one thread needs to run models: arenas that grow to the largest plans that it has run, a
 * way to stop a run, and one to share it with idle threads. Only its thread may use it, except as
 * `owner` in td_workspace_assist. */
#ifndef TD_ENGINE_RUN_WORKSPACE_H
#define TD_ENGINE_RUN_WORKSPACE_H

#include <stdatomic.h>

#include "engine/graph/tensor.h"

typedef struct td_workspace td_workspace;

td_workspace *td_workspace_new(void); /* NULL when memory is short. */
/* No other thread may still be assisting it, or be about to. */
void td_workspace_free(td_workspace *workspace);
/* Gives the arenas back to the system, as after a large model is unloaded. */
void td_workspace_trim(td_workspace *workspace);
/* Gives back those of which no run has needed half since the last call. */
void td_workspace_shrink(td_workspace *workspace);
size_t td_workspace_bytes(const td_workspace *workspace);

/* Once `*stop` is true, its runs fail with TD_CANCELLED after the step, or the band of a long step,
 * that is in progress. Any thread may set the flag; none may clear it during a run. NULL: never. */
void td_workspace_watch(td_workspace *workspace, const atomic_bool *stop);

/* Holds its runs to fewer loop iterations than their models allow. */
void td_workspace_limit_loops(td_workspace *workspace, size_t iterations);

/* Called on the running thread when a run starts that is large enough to share. It should ask up
 * to `wanted` idle threads to call td_workspace_assist(owner, ...), without waiting for
 * them, and return how many it asked. The run does not depend on their coming. */
typedef int td_borrow_fn(void *context, td_workspace *owner, int wanted);

/* Lets runs use up to `threads` threads, their own included. */
void td_workspace_set_lender(td_workspace *workspace, int threads, td_borrow_fn *borrow,
                             void *context);

/* Works on the owner's current run, spinning between its steps. Returns when that run ends, at
 * once if there is none, or as soon as `*recalled` is not 0, as when a request is waiting. */
void td_workspace_assist(td_workspace *owner, const atomic_int *recalled);

/* One finished step, for profiles and dumps. Valid only during the call. */
typedef struct td_step_report {
    int subgraph, index;
    const char *op, *kernel;
    td_tensor *const *outputs;
    int output_count;
    uint64_t ns, macs;
    size_t bytes; /* Read and written, weights included. */
} td_step_report;

typedef void td_observer_fn(void *context, const td_step_report *report);

/* NULL stops the reports. To see every tensor of the file, load with all passes off. */
void td_workspace_observe(td_workspace *workspace, td_observer_fn *observer, void *context);

#endif
