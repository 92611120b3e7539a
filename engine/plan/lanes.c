/* Where a plan's tensors live when threads share its run, and which steps they take together.
 *
 * Threads write their own rows of every tensor, and to write what another core has in its cache is
 * slow. So tensors take turns in a few lanes, each about its lane's middle: of two threads, one
 * then keeps to the lower half of every lane and the other to the upper.
 *
 * Threads wait for each other after a step, which costs as much as a small step does. They need not
 * if the next reads only the rows that they have just written. Such steps form a group, within
 * which no memory is used again, since one thread may be some steps ahead of another. */
#include "engine/plan/chain.h"
#include "engine/plan/division.h"

enum { MAX_LANES = 32, MAX_GROUP_STEPS = 8 };
/* Lanes may take this many times the arena, and no more than caches hold. */
enum { MOST_GROWTH = 3, MOST_LANE_BYTES = 32 << 20 };

static bool divides_by_rows(const td_step *step) {
    return !step->in_chain && !step->is_deferred && td_step_has_band(step);
}

static bool is_pointwise(const td_step *step) {
    td_band band = step->action.band;
    return band.reach == 1 && band.stride == 1 && band.pad == 0;
}

static const td_slot *root_of(const td_tensor *tensor) {
    return tensor ? td_slot_of(tensor)->root : NULL;
}

/* Whether each row of the step's output needs only that row of an input. */
static bool reads_own_row(const td_step *step, const td_tensor *input) {
    return is_pointwise(step) && (td_shape_equal(&input->shape, &step->inputs[0]->shape) ||
                                  td_shape_equal(&input->shape, &step->outputs[0]->shape));
}

/* Whether the reader, if it reads the writer's memory at all, reads only the same rows. */
static bool keeps_to_rows(const td_step *reader, const td_step *writer) {
    const td_tensor *output = writer->outputs[0];
    for (int i = 0; i < reader->node->input_count; i++) {
        const td_tensor *input = reader->inputs[i];
        if (root_of(input) == root_of(output) &&
            !(td_shape_equal(&input->shape, &output->shape) && reads_own_row(reader, input)))
            return false;
    }
    return true;
}

static bool can_join(const td_step *first, const td_step *next) {
    if (!divides_by_rows(next) || !is_pointwise(next) || next->action.units != first->action.units)
        return false;
    for (const td_step *member = first; member < next; member++) {
        const td_tensor *earlier = member->outputs[0], *later = next->outputs[0];
        if (!keeps_to_rows(next, member) || !keeps_to_rows(member, next) ||
            (root_of(earlier) == root_of(later) && !td_shape_equal(&earlier->shape, &later->shape)))
            return false;
    }
    return true;
}

static void find_groups(td_plan *plan) {
    for (int s = 0, count; s < plan->step_count; s += count) {
        td_step *first = &plan->steps[s];
        int most = divides_by_rows(first) ? TD_MIN(plan->step_count - s, MAX_GROUP_STEPS) : 1;
        for (count = 1; count < most && can_join(first, first + count);)
            count++;
        for (int i = 0; i < count; i++)
            first[i].group_rest = count - 1 - i;
    }
}

typedef struct lane {
    size_t bytes, offset;
    int last; /* The step up to which it is taken. */
} lane;

static bool suits_better(const lane *a, const lane *b, size_t bytes) {
    return b->bytes < bytes ? a->bytes > b->bytes : a->bytes >= bytes && a->bytes < b->bytes;
}

/* Of those that are free, the smallest that is large enough, or else the largest; or a new one. */
static int choose_lane(const lane *lanes, int count, const td_slot *slot) {
    int best = count;
    for (int i = 0; i < count; i++)
        if (lanes[i].last < slot->first &&
            (best == count || suits_better(&lanes[i], &lanes[best], td_slot_room(slot))))
            best = i;
    return best;
}

static bool needs_lane(const td_slot *slot) {
    return slot->output < 0 && slot->root == slot;
}

void td_plan_lay_lanes(td_plan *plan) {
    find_groups(plan);
    lane lanes[MAX_LANES];
    int count = 0;
    for (int i = 0; i < plan->placed_count; i++) {
        td_slot *slot = plan->placed[i];
        if (!needs_lane(slot))
            continue;
        int index = choose_lane(lanes, count, slot);
        if (index == MAX_LANES)
            return;
        if (index == count)
            lanes[count++] = (lane){0};
        bool ends_in_step = slot->last >= 0 && slot->last < plan->step_count;
        lanes[index].last = slot->last + (ends_in_step ? plan->steps[slot->last].group_rest : 0);
        lanes[index].bytes = TD_MAX(lanes[index].bytes, td_slot_room(slot));
        slot->lane_offset = (size_t)index;
    }
    size_t bytes = 0;
    for (int i = 0; i < count; bytes += lanes[i++].bytes)
        lanes[i].offset = bytes;
    for (int i = 0; i < plan->placed_count; i++) {
        td_slot *slot = plan->placed[i];
        if (!needs_lane(slot))
            continue;
        const lane *its = &lanes[slot->lane_offset];
        size_t margin = (its->bytes - td_slot_room(slot)) / 2;
        slot->lane_offset = its->offset + margin - margin % TD_ALIGNMENT;
    }
    size_t limit = TD_MIN((size_t)MOST_LANE_BYTES, plan->scope.program->limits.run_bytes / 2);
    plan->lane_bytes = bytes <= limit && bytes / MOST_GROWTH <= plan->arena_bytes ? bytes : 0;
}
