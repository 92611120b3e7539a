/* Where a plan's tensors live.
 *
 * Views and in-place results take the memory of their input, and an output is computed straight
 * into the buffer that the caller will get. The rest are placed in step order, each in the lowest
 * gap among those alive at the time, so that memory still in cache is used again. That is not
 * optimal, but its cost grows only with steps times live tensors. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "engine/plan/chain.h"
#include "engine/plan/division.h"

static void find_lifetimes(td_plan *plan) {
    for (int s = 0; s < plan->step_count; s++) {
        const td_step *step = &plan->steps[s];
        for (int i = 0; i < step->node->input_count; i++) {
            if (step->inputs[i]) {
                td_slot_of(step->inputs[i])->last = s;
                td_slot_of(step->inputs[i])->readers++;
            }
        }
        for (int i = 0; i < step->node->output_count; i++)
            td_slot_of(step->outputs[i])->first = td_slot_of(step->outputs[i])->last = s;
    }
    const td_subgraph *subgraph = plan->scope.subgraph;
    for (int i = 0; i < subgraph->output_count; i++) {
        td_plan_output(plan, i)->last = INT_MAX;
        td_plan_output(plan, i)->readers++;
    }
    for (int i = 0; i < subgraph->value_count; i++) {
        if (plan->slots[i].value->is_variable) {
            plan->slots[i].last = INT_MAX;
            plan->has_variables = true;
        }
    }
}

static bool can_overwrite(const td_step *step, int index, const td_tensor *input) {
    const td_slot *root = td_slot_of(input)->root;
    const td_tensor *output = step->outputs[0];
    if (root->storage != TD_ARENA || root->last != index ||
        td_types[input->type].size != td_types[output->type].size)
        return false;
    /* Under another shape, the same memory would be read after it was overwritten. */
    for (int i = 0; i < step->node->input_count; i++)
        if (step->inputs[i] && td_slot_of(step->inputs[i])->root == root &&
            !td_shape_equal(&step->inputs[i]->shape, &output->shape))
            return false;
    return true;
}

/* The input whose memory the step's output can be, or NULL. */
static td_slot *aliased_input(const td_plan *plan, int index) {
    const td_step *step = &plan->steps[index];
    unsigned passes = plan->scope.program->passes;
    if (step->action.is_view && (passes & TD_PASS_VIEWS)) {
        td_slot *input = td_slot_of(step->inputs[0]);
        return input->storage == TD_ARENA && !input->value->is_variable ? input : NULL;
    }
    if (!step->action.in_place || step->in_chain || !(passes & TD_PASS_IN_PLACE))
        return NULL;
    for (int i = 0; i < step->node->input_count; i++)
        if (step->inputs[i] && can_overwrite(step, index, step->inputs[i]))
            return td_slot_of(step->inputs[i]);
    return NULL;
}

static void share_memory(td_plan *plan) {
    for (int s = 0; s < plan->step_count; s++) {
        td_slot *aliased = aliased_input(plan, s);
        if (!aliased)
            continue;
        td_slot *output = td_slot_of(plan->steps[s].outputs[0]);
        output->root = aliased->root;
        aliased->root->last = TD_MAX(aliased->root->last, output->last);
        plan->steps[s].is_idle = plan->steps[s].action.is_view;
    }
    for (int i = 0; i < plan->scope.subgraph->output_count; i++) {
        td_slot *root = td_plan_output(plan, i)->root;
        if ((root->storage == TD_ARENA || root->storage == TD_DYNAMIC) &&
            !root->value->is_variable && root->output < 0)
            root->output = i;
    }
}

static int by_first_use_then_size(const void *left, const void *right) {
    const td_slot *a = *(td_slot *const *)left, *b = *(td_slot *const *)right;
    if (a->first != b->first)
        return a->first < b->first ? -1 : 1;
    if (td_slot_room(a) != td_slot_room(b))
        return td_slot_room(a) > td_slot_room(b) ? -1 : 1;
    return (a > b) - (a < b);
}

/* `live` is ordered by offset. Gives its new length. */
static int place_slot(td_plan *plan, td_slot *slot, td_slot **live, int live_count) {
    int kept = 0;
    for (int i = 0; i < live_count; i++)
        if (live[i]->last >= slot->first)
            live[kept++] = live[i];
    size_t room = td_slot_room(slot);
    int at = 0;
    for (; at < kept && live[at]->offset < slot->offset + room; at++)
        slot->offset = live[at]->offset + td_slot_room(live[at]);
    memmove(&live[at + 1], &live[at], (size_t)(kept - at) * sizeof(td_slot *));
    live[at] = slot;
    plan->arena_bytes = TD_MAX(plan->arena_bytes, slot->offset + room);
    return kept + 1;
}

td_status td_plan_place(td_plan *plan, td_error *error) {
    find_lifetimes(plan);
    if (plan->scope.program->passes & TD_PASS_CHAINS)
        TD_TRY(td_plan_chain(plan, error));
    share_memory(plan);

    size_t slot_count = (size_t)plan->scope.subgraph->value_count;
    td_slot **live = malloc((slot_count + 1) * sizeof(td_slot *));
    plan->placed = TD_POOL_NEW(&plan->pool, td_slot *, slot_count);
    if (!live || !plan->placed) {
        free(live);
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < slot_count; i++)
        if (plan->slots[i].storage == TD_ARENA)
            plan->placed[plan->placed_count++] = &plan->slots[i];
    qsort(plan->placed, (size_t)plan->placed_count, sizeof(td_slot *), by_first_use_then_size);
    size_t output_bytes = 0;
    for (int i = 0, live_count = 0; i < plan->placed_count; i++) {
        td_slot *slot = plan->placed[i];
        if (slot->output >= 0)
            output_bytes += td_slot_room(slot);
        else if (slot->root == slot && td_slot_room(slot))
            live_count = place_slot(plan, slot, live, live_count);
    }
    free(live);
    if (plan->macs >= 2 * (uint64_t)TD_MACS_PER_THREAD)
        td_plan_lay_lanes(plan);

    plan->scratch_bytes = td_round_up(plan->scratch_bytes + TD_SLACK, TD_ALIGNMENT);
    size_t bytes = plan->arena_bytes + plan->scratch_bytes + output_bytes;
    size_t limit = plan->scope.program->limits.run_bytes;
    if (bytes > limit)
        return td_fail(error, TD_OVER_LIMIT, "a run needs %zu bytes; the limit is %zu", bytes,
                       limit);
    return TD_OK;
}
