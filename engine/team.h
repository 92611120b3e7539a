/* The engine's side of a workspace: its arena, and sharing a step among the threads that came to
 * assist. All of it is for the workspace's own thread. */
#ifndef TD_ENGINE_TEAM_H
#define TD_ENGINE_TEAM_H

#include "engine/ops/op.h"
#include "engine/workspace.h"

/* At least `bytes`, with the old contents gone. NULL when memory is short. */
void *td_workspace_arena(td_workspace *workspace, size_t bytes);

/* Asks for assistance if a run of `macs` is worth it. Gives how many threads to allow for. */
int td_team_open(td_workspace *workspace, uint64_t macs);
void td_team_close(td_workspace *workspace);

/* Computes all the units of `whole` on up to `threads` threads, and returns when they are done.
 * `whole->scratch` has `scratch_stride` bytes for each. */
void td_team_compute(td_workspace *workspace, int threads, td_part_fn *compute, const void *params,
                     const td_part *whole, size_t scratch_stride);

size_t td_workspace_loop_limit(const td_workspace *workspace, size_t model_limit);

bool td_workspace_is_observed(const td_workspace *workspace);
void td_workspace_report(const td_workspace *workspace, const td_step_report *report);

#endif
