/* How the units of a step may be divided among threads, and in time. Private to the engine. */
#ifndef TD_ENGINE_PLAN_DIVISION_H
#define TD_ENGINE_PLAN_DIVISION_H

#include "engine/plan/plan.h"

/* Waking a thread takes tens of microseconds, so each must bring several times that. */
enum { TD_MACS_PER_THREAD = 4000000 };

/* Groups the steps of a plan whose slots are placed, and sets its `lane_bytes` if that pays. */
void td_plan_lay_lanes(td_plan *plan);

typedef struct td_division {
    bool is_worth_sharing;
    size_t most_pieces; /* More would cost more than the balance that they bring. At least 1. */
    size_t bands;       /* It needs this many, for its run to stop in time. At least 1. */
} td_division;

/* For `count` steps in the `part` form: one alone, a chain or a group. */
td_division td_step_divide(const td_step *step, int count);

/* False if no step of the plan can need more than one band. */
bool td_plan_may_be_long(const td_plan *plan);

#endif
