/* Dividing an action's scratch into regions. */
#ifndef TD_ENGINE_OPS_COMMON_SCRATCH_H
#define TD_ENGINE_OPS_COMMON_SCRATCH_H

#include "engine/graph/op.h"

/* Adds an aligned region with TD_SLACK after it, and gives its offset. One that is too large to
 * count makes the planner refuse the node. */
static inline size_t td_scratch_reserve(td_prep *prep, size_t count, size_t size) {
    const size_t most = SIZE_MAX / 4;
    size_t bytes, offset = td_round_up(TD_MIN(prep->action.scratch_bytes, most), TD_ALIGNMENT);
    if (!td_size_mul(count, size, &bytes) || bytes > most)
        bytes = most;
    prep->action.scratch_bytes = offset + bytes + TD_SLACK;
    return offset;
}

static inline void *td_scratch_at(void *scratch, size_t offset) {
    return (char *)scratch + offset;
}

#endif
