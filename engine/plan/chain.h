/* Depth-first execution. Neighbouring steps that work on rows, each the only reader of the one
 * before, run together band by band, so the large tensors between them never leave the cache.
 * Every value is computed by the same kernel as otherwise, so results do not change. Private to
 * the engine. */
#ifndef TD_ENGINE_PLAN_CHAIN_H
#define TD_ENGINE_PLAN_CHAIN_H

#include "engine/plan/plan.h"

enum { TD_MAX_LINKS = 8 };

typedef struct td_link {
    const td_step *step;
    int64_t height;   /* Of the step's output. */
    size_t row_bytes; /* Likewise. */
    size_t offset;    /* Where its band lies in scratch; the last link writes a whole tensor. */
} td_link;

typedef struct td_chain {
    td_link links[TD_MAX_LINKS];
    int count;
    int64_t band_rows; /* Of the last link's output. */
    size_t scratch_bytes;
    const char *ops; /* "CONV_2D+ADD", for profiles. */
} td_chain;

/* Whether its units are the rows of an image, of which it says which rows they read. */
bool td_step_has_band(const td_step *step);

/* Finds the chains of a plan whose slots know their readers, and stretches lifetimes to match. */
td_status td_plan_chain(td_plan *plan, td_error *error);

static inline size_t td_chain_units(const td_chain *chain) {
    return chain->links[chain->count - 1].step->action.units;
}

/* A td_part_fn over the rows of the last link's output; only the range and scratch are read. */
void td_chain_compute(const void *chain, const td_part *part);
/* The same for rows that follow those of the last call, whose bands are still in the scratch. */
void td_chain_resume(const void *chain, const td_part *part);

#endif
