/* The engine's side of a workspace: its arena, and sharing a step among the threads that came to
 * assist. All of it is for the workspace's own thread. */
#ifndef TD_ENGINE_RUN_PARALLEL_H
#define TD_ENGINE_RUN_PARALLEL_H

#include "engine/run/team.h"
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
td_team *td_workspace_team(td_workspace *workspace);

size_t td_workspace_loop_limit(const td_workspace *workspace, size_t model_limit);

bool td_workspace_is_observed(const td_workspace *workspace);
void td_workspace_report(const td_workspace *workspace, const td_step_report *report);

#endif
