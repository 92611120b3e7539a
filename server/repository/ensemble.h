/* An ensemble, checked against its members. It is bound to the very servables that it was checked
 * against, and is made anew when one of them is replaced. Constant once made; any thread. */
#ifndef TD_SERVER_REPOSITORY_ENSEMBLE_H
#define TD_SERVER_REPOSITORY_ENSEMBLE_H

#include "api/core/presentation.h"
#include "server/repository/model_config.h"

enum { TD_MAX_ENSEMBLE_STEPS = 1024, TD_MAX_ENSEMBLE_DEPTH = 16 };

/* Where one of the ensemble's tensors comes from. */
typedef struct td_ensemble_source {
    int step; /* Or one of these. */
    int port; /* Among that step's outputs, or the ensemble's inputs. */
} td_ensemble_source;
enum { TD_FROM_REQUEST = -1, TD_FROM_NOWHERE = -2 };

typedef struct td_ensemble_step {
    struct td_servable *member;
    int signature;
    td_ensemble_source *inputs; /* By the inputs of that signature. */
} td_ensemble_step;

typedef struct td_ensemble {
    td_signature signature;
    td_ensemble_step *steps; /* As in the configuration. */
    int *order;              /* Of the steps, so that each comes after those that it reads. */
    int step_count;
    int total_steps, depth; /* With the ensembles among its members. */
    td_ensemble_source *outputs;
    bool is_stateful;
    uint64_t sequence_idle_us; /* The longest of its members'. 0: no limit. */
} td_ensemble;

/* The first step of a configuration; td_pbtxt_find gives the next. */
const td_pbtxt *td_ensemble_first_step(const td_model_config *config);
/* Negative for the latest. */
int64_t td_ensemble_step_version(const td_pbtxt *step);

/* `members` has one for each step. The result lies in `pool`, and points into the members. */
td_status td_ensemble_make(const td_model_config *config, struct td_servable *const *members,
                           td_pool *pool, td_ensemble **ensemble, td_error *error);
/* Tells its presentation of optional inputs, and of the members' labels. */
void td_ensemble_present(const td_ensemble *ensemble, const td_model_config *config,
                         td_presentation *presentation);

#endif
