/* The inside of a td_model. Private to the engine. */
#ifndef TD_ENGINE_RUN_LOADED_H
#define TD_ENGINE_RUN_LOADED_H

#include "engine/plan/plan.h"
#include "engine/run/state.h"

/* The plans that one run at a time may use. A model keeps as many as have been needed at once. */
typedef struct td_session {
    struct td_session *next;
    td_plan_cache plans;
} td_session;

struct td_model {
    td_program program;
    td_state initial_state;
    td_model_info info;
    int *entry_subgraphs; /* By signature. */
    bool rows_vouched, no_batch_axis;

    td_session *idle_sessions;
    pthread_mutex_t session_lock;
};

/* Whether every output of a plan for one row is one row, and any number of them keep apart. */
static inline bool td_plan_gives_rows(const td_plan *single) {
    for (int i = 0; single->keeps_rows_apart && i < single->scope.subgraph->output_count; i++)
        if (td_plan_output(single, i)->tensor.shape.dims[0] != 1)
            return false;
    return single->keeps_rows_apart;
}

/* NULL when memory is short. Any thread. */
td_session *td_session_take(td_model *model);
void td_session_return(td_model *model, td_session *session);

/* Fills in the signatures and the figures of model->info, planning each entry point on the way. */
td_status td_model_describe_signatures(td_model *model, td_session *session, td_error *error);

#endif
