/* The planner's part in the proof of engine/graph/rows.h. Private to the engine. */
#ifndef TD_ENGINE_PLAN_ROWS_H
#define TD_ENGINE_PLAN_ROWS_H

#include "engine/plan/step.h"

/* Sets a slot's mark, or makes it mixed if the mark cannot hold for its tensor. */
void td_slot_mark_rows(td_slot *slot, td_rows rows);

/* After prepare: keeps the operator's marks only if it has accounted for every input. */
void td_step_settle_rows(const struct td_prep_context *context);

/* After folding a step: if it moves counts about, as in taking a shape apart or putting one
 * together, their marks go with them. */
td_status td_step_follow_counts(const td_step *step, td_error *error);

#endif
