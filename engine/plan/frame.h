/* What a step may reach while it computes. Private to the engine; on the running thread. */
#ifndef TD_ENGINE_PLAN_FRAME_H
#define TD_ENGINE_PLAN_FRAME_H

#include "engine/plan/program.h"

/* One run, with the subgraphs that it calls. Folding a constant sets only `program` and `strings`.
 */
typedef struct td_frame {
    td_program *program;
    struct td_plan_cache *plans;
    struct td_workspace *workspace;
    struct td_state *state;
    struct td_job *job; /* If not NULL, the run's outputs are this job's. */
    bool keeps_state;   /* Variables are stored in `state` after the run. */
    td_pool *strings;   /* For td_run_alloc. */
    size_t held_bytes;  /* Counted against the run's limit. */
    size_t iterations, calls, depth;
    int threads;
} td_frame;

#endif
