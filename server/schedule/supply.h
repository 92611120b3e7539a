/* The inputs that the server gives a model where a request has not: the state that a sequence
 * carries, its flags and its id, and the defaults of optional inputs. Constant; any thread. */
#ifndef TD_SERVER_SCHEDULE_SUPPLY_H
#define TD_SERVER_SCHEDULE_SUPPLY_H

#include "base/memory.h"
#include "server/schedule/task.h"

typedef enum td_supply_kind {
    TD_SUPPLY_NONE,
    TD_SUPPLY_CONSTANT, /* `value`. */
    TD_SUPPLY_STATE,    /* `value` at the start, and then the last step's `output`. */
    TD_SUPPLY_START,    /* `value` if the step starts its sequence, and else `otherwise`. */
    TD_SUPPLY_END,      /* The same, if it ends it. */
    TD_SUPPLY_ID,       /* The sequence's id, in the type and shape of `value`. */
} td_supply_kind;

/* For one input. */
typedef struct td_supply {
    td_supply_kind kind;
    td_tensor value;
    void *otherwise;
    int output;
} td_supply;

/* The task's inputs, with none left out. What is new of them lies in `pool`. */
td_status td_supply_inputs(const td_supply *supplies, td_task *task, td_pool *pool,
                           const td_tensor **inputs);

/* After a good run, hands the outputs that are state to the task's sequence. Only one that the
 * client wants too is copied. */
td_status td_supply_keep_state(const td_supply *supplies, td_task *task);

#endif
