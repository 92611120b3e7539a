/* Where a run's time goes, step by step. Main thread. */
#ifndef TD_SERVER_CLI_PROFILE_H
#define TD_SERVER_CLI_PROFILE_H

#include "server/cli/loaded_model.h"

/* A zeroed struct is empty. */
typedef struct td_profile {
    size_t run, run_count;
    td_buffer subgraphs; /* For each, a td_buffer of its steps. */
    int entry;           /* The subgraph whose steps make up the whole run. */
    uint64_t total_ns;
    bool failed;
    td_pool pool;
} td_profile;

/* Takes each step's median over `runs` runs. */
td_status td_profile_take(td_profile *profile, td_loaded_model *loaded, const td_tensor *inputs,
                          size_t runs, td_error *error);
/* A table of the steps, and one of their totals by operator. */
td_status td_profile_print(const td_profile *profile, td_error *error);
/* A JSON list of the steps. */
void td_profile_write(const td_profile *profile, td_buffer *out);
void td_profile_free(td_profile *profile);

/* Sorts times into rising order. */
void td_sort_times(uint64_t *ns, size_t count);

#endif
