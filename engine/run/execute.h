/* Running a plan. Private to the engine; all on the thread that owns the workspace. */
#ifndef TD_ENGINE_RUN_EXECUTE_H
#define TD_ENGINE_RUN_EXECUTE_H

#include "engine/plan/frame.h"
#include "engine/plan/plan.h"
#include "engine/run/model.h"

/* How many subgraph calls a run may make for each loop iteration that it is allowed. */
enum { TD_CALLS_PER_ITERATION = 8 };

/* On success each output's data is the caller's to free; strings in it are still views. */
td_status td_execute(td_frame *frame, td_plan *plan, const td_tensor *inputs, td_tensor *outputs,
                     td_error *error);

/* Fails if `bytes` more would pass the run's limit. */
td_status td_frame_afford(const td_frame *frame, size_t bytes, td_error *error);

/* Gives a dynamic tensor its memory. */
td_status td_frame_allocate(td_frame *frame, td_tensor *tensor, td_error *error);

/* Of the outputs whose sizes the plan knows, or else of those that its run has found. */
size_t td_plan_output_bytes(const td_plan *plan, bool are_dynamic);

/* Asks the job's caller, if it wants that, for `bytes` more of outputs. NULL will do. */
td_status td_job_reserve(td_job *job, size_t bytes);

void td_free_tensors(td_tensor *tensors, int count);

#endif
