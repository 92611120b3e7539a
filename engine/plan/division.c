#include "engine/plan/division.h"

#include "engine/plan/chain.h"

/* Work is counted in multiply-adds, and a byte of a tensor as this many. */
enum { MACS_PER_BYTE = 8 };

enum {
    /* Below this, handing half to another core costs more than fetching that core's rows does. */
    SHARED_STEP_WORK = 100000,
    /* A few microseconds. */
    PIECE_WORK = 1000000,
    /* Each piece reads all the weights, so it should use each this often. */
    PIECE_USES_PER_WEIGHT = 96,
    /* Where it reads its own, one that is taken from another thread stages the input again. */
    PIECE_USES_PER_INPUT = 24,
    /* Some ten milliseconds. */
    BAND_MACS = 1 << 29,
    BAND_BYTES = 16 << 20,
    /* A step with no weights and few products loses nothing by short bands, and may spend tens of
     * nanoseconds on an element. */
    LIGHT_BAND_BYTES = 2 << 20,
};

static size_t count_weights(const td_step *step) {
    size_t count = 0;
    for (int i = 0; step->action.macs && i < step->node->input_count; i++)
        if (step->inputs[i] && td_slot_is_known(td_slot_of(step->inputs[i])))
            count += td_tensor_count(step->inputs[i]);
    return count;
}

td_division td_step_divide(const td_step *step, int count) {
    uint64_t macs = 0, weights = 0;
    size_t overlap = 0, bytes = 0;
    if (step->node->input_count && step->inputs[0])
        bytes += td_tensor_bytes(step->inputs[0]);
    for (int i = 0; i < count; i++) {
        macs += step[i].action.macs;
        bytes += step->chain && i < count - 1 ? 0 : td_tensor_bytes(step[i].outputs[0]);
        weights += count_weights(&step[i]);
        overlap += i ? (size_t)step[i].action.band.reach - 1 : 0;
    }
    uint64_t work = macs + MACS_PER_BYTE * (uint64_t)bytes;
    uint64_t least = count == 1 && step->action.resume
                         ? PIECE_USES_PER_INPUT * td_tensor_count(step->inputs[0])
                         : PIECE_USES_PER_WEIGHT * weights;
    uint64_t pieces = work / TD_MAX((uint64_t)PIECE_WORK, least);
    /* A piece of a chain that follows no other computes the rows at its edge again. */
    if (step->chain && overlap)
        pieces = TD_MIN(pieces, td_chain_units(step->chain) / overlap);
    bool is_light = !weights && macs <= MACS_PER_BYTE * (uint64_t)bytes;
    uint64_t bands = TD_MAX(macs / BAND_MACS, bytes / (is_light ? LIGHT_BAND_BYTES : BAND_BYTES));
    return (td_division){.is_worth_sharing = work >= SHARED_STEP_WORK,
                         .most_pieces = TD_MAX(pieces, 1),
                         .bands = TD_MAX(bands, 1)};
}

bool td_plan_may_be_long(const td_plan *plan) {
    return plan->macs > BAND_MACS || plan->arena_bytes > BAND_BYTES || plan->has_long_step;
}
