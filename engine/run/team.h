/* The threads that share the steps of one run: its owner, and helpers that come and go. Private to
 * the engine. A zeroed struct has no run.
 *
 * Each thread has a share of a step's units, the same part of every step, so that the rows it wrote
 * are the rows it reads next. It takes them in pieces from the front. One that has finished takes
 * pieces from the back of the others' shares, so a helper that is late, slow or gone holds nobody
 * up. No result depends on who computes what.
 *
 * A cache line takes up to a quarter of a microsecond to pass between cores, and many steps take
 * only a few. So a helper polls one line, and answers in one of its own. */
#ifndef TD_ENGINE_RUN_TEAM_H
#define TD_ENGINE_RUN_TEAM_H

#include <stdatomic.h>

#include "engine/graph/op.h"
#include "engine/plan/division.h"

enum { TD_MAX_TEAM = 64, TD_LINE_PAIR_BYTES = 2 * TD_ALIGNMENT };

typedef struct td_team_work {
    td_part_fn *compute;
    /* Takes its place for units that follow on from those that the same scratch last served. */
    td_part_fn *resume;
    const void *params;
    td_part whole; /* Its scratch has room for each thread, `scratch_stride` apart. */
    size_t scratch_stride;
} td_team_work;

typedef struct td_team_share {
    /* Each is marked with the step that it is about, and says nothing of any other. */
    _Alignas(TD_ALIGNMENT) _Atomic uint64_t unclaimed, finished;
    atomic_bool has_thread;
    char apart[TD_ALIGNMENT]; /* CPUs fetch lines in pairs. */
} td_team_share;

typedef struct td_team {
    /* The step in progress. Only a thread with a claim that it has not finished may read `work`. */
    _Alignas(TD_ALIGNMENT) td_team_work work;
    _Atomic uint32_t least, most;
    _Atomic uint64_t posted;

    _Alignas(TD_ALIGNMENT) atomic_bool is_open; /* Helpers stay while it is. */
    const atomic_bool *stop;
    td_team_share shares[TD_MAX_TEAM];
} td_team;

/* For the owner. Computes all the units on up to `threads` threads, unless the run is stopped. */
void td_team_compute(td_team *team, const td_team_work *work, td_division division, int threads);

/* For a helper; see td_workspace_assist. */
void td_team_assist(td_team *team, const atomic_int *recalled);

#endif
