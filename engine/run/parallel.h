/* The engine's side of a workspace: its arena, and sharing a step among the threads that came to
 * assist. All of it is for the workspace's own thread. */
#ifndef TD_ENGINE_RUN_PARALLEL_H
#define TD_ENGINE_RUN_PARALLEL_H

#include "engine/graph/op.h"
#include "engine/run/workspace.h"

/* At least `bytes` for a plan that `depth` others enclose, with the old contents gone. NULL when
 * memory is short. */
void *td_workspace_arena(td_workspace *workspace, size_t depth, size_t bytes);

/* The flag of td_workspace_watch; never NULL. */
const atomic_bool *td_workspace_stop_flag(const td_workspace *workspace);

/* That flag, while this thread computes a step. It is NULL while a plan is made, whose constants
 * outlast the run. */
extern _Thread_local const atomic_bool *td_step_stop_flag;

/* Asks for assistance if a run of `macs` is worth it. Gives how many threads to allow for. */
int td_parallel_begin(td_workspace *workspace, uint64_t macs);
void td_parallel_end(td_workspace *workspace);

typedef struct td_parallel_work {
    td_part_fn *compute;
    const void *params;
    td_part whole; /* Its scratch has room for each thread, `scratch_stride` apart. */
    size_t scratch_stride;
    int threads;
    bool is_rows; /* Its units are rows of an image, which cost little to divide finely. */
    size_t bands; /* Into at least this many, if it has the units, so that it can be stopped. */
} td_parallel_work;

/* Computes all the units, with whichever threads have come to assist, unless the run is stopped. */
void td_parallel_for(td_workspace *workspace, const td_parallel_work *work);

size_t td_workspace_loop_limit(const td_workspace *workspace, size_t model_limit);

bool td_workspace_is_observed(const td_workspace *workspace);
void td_workspace_report(const td_workspace *workspace, const td_step_report *report);

#endif
