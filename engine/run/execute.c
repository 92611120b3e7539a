#include "engine/run/execute.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "engine/plan/chain.h"
#include "engine/run/parallel.h"
#include "engine/run/state.h"

void td_free_tensors(td_tensor *tensors, int count) {
    for (int i = 0; i < count; i++) {
        free(tensors[i].data);
        tensors[i].data = NULL;
    }
}

td_status td_frame_afford(const td_frame *frame, size_t bytes, td_error *error) {
    size_t limit = frame->program->limits.run_bytes;
    size_t held = frame->held_bytes + frame->strings->bytes + frame->state->bytes;
    if (held > limit || bytes > limit - held)
        return td_fail(error, TD_OVER_LIMIT, "the run needs more than its limit of %zu bytes",
                       limit);
    return TD_OK;
}

td_status td_frame_allocate(td_frame *frame, td_tensor *tensor, td_error *error) {
    size_t bytes = td_tensor_bytes(tensor);
    TD_TRY(td_frame_afford(frame, bytes, error));
    if (!(tensor->data = td_alloc_padded(bytes)))
        return td_fail_memory(error);
    frame->held_bytes += bytes;
    return TD_OK;
}

/* Frees those of the tensors that are dynamic and not needed after step `index`. */
static void release(td_frame *frame, td_tensor *const *tensors, int count, int index) {
    for (int i = 0; i < count; i++) {
        td_slot *slot = td_slot_of(tensors[i]);
        if (slot && slot->storage == TD_DYNAMIC && slot->last <= index && slot->tensor.data) {
            frame->held_bytes -= td_tensor_bytes(&slot->tensor);
            td_free_tensors(&slot->tensor, 1);
        }
    }
}

/* What the steps of one plan have to work with. */
typedef struct means {
    void *scratch; /* For each of the threads, `scratch_stride` apart. */
    size_t scratch_stride;
    int threads;
    bool may_be_long, joins_groups;
} means;

/* How many steps are computed together, from this one on. */
static int count_together(const td_step *step, const means *with) {
    return step->chain ? step->chain->count : 1 + (with->joins_groups ? step->group_rest : 0);
}

static void compute_group(const void *first, const td_part *rows) {
    for (const td_step *step = first;; step++) {
        td_part part = td_step_whole_part(step, rows->scratch);
        part.begin = rows->begin;
        part.end = rows->end;
        step->action.part(step->action.params, &part);
        if (!step->group_rest)
            return;
    }
}

static td_team_work work_of(const td_step *step, size_t units, const means *with) {
    td_part rows = {.end = units, .scratch = with->scratch};
    size_t stride = with->scratch_stride;
    if (step->chain)
        return (td_team_work){td_chain_compute, td_chain_resume, step->chain, rows, stride};
    if (count_together(step, with) > 1)
        return (td_team_work){compute_group, compute_group, step, rows, stride};
    const td_action *action = &step->action;
    return (td_team_work){action->part, action->resume ? action->resume : action->part,
                          action->params, td_step_whole_part(step, with->scratch), stride};
}

static td_status compute(td_frame *frame, const td_step *step, const means *with, td_error *error) {
    int count = count_together(step, with);
    size_t units = step[count - 1].action.units;
    td_division division = {.most_pieces = 1, .bands = 1};
    if ((with->threads > 1 || with->may_be_long) && step->action.part && units > 1)
        division = td_step_divide(step, count);
    int threads = division.is_worth_sharing ? with->threads : 1;
    td_status status = TD_OK;
    td_step_stop_flag = td_workspace_stop_flag(frame->workspace);
    if (threads > 1 || division.bands > 1) {
        td_team_work work = work_of(step, units, with);
        td_team_compute(td_workspace_team(frame->workspace), &work, division, threads);
    } else if (count > 1) {
        td_team_work work = work_of(step, units, with);
        work.compute(work.params, &work.whole);
    } else if (td_action_compute(step, with->scratch, frame, error) != TD_OK) {
        status = td_step_blame(step, error);
    }
    td_step_stop_flag = NULL;
    return status;
}

/* A run whose cost is found only as it goes asks for help then. */
static int find_threads(td_frame *frame, uint64_t macs) {
    int threads = td_parallel_begin(frame->workspace, macs);
    return frame->threads = TD_MAX(frame->threads, threads);
}

/* A dynamic input that step `index` is the last to read, and whose memory can be its output's. */
static td_tensor *find_reusable(const td_step *step, int index, unsigned passes) {
    const td_action *action = &step->action;
    bool is_view = action->is_view && (passes & TD_PASS_VIEWS);
    bool is_in_place = action->in_place && (passes & TD_PASS_IN_PLACE);
    for (int i = 0; i < (is_view ? 1 : is_in_place ? step->node->input_count : 0); i++) {
        td_tensor *input = step->inputs[i];
        if (input && td_slot_of(input)->storage == TD_DYNAMIC && td_slot_of(input)->last == index &&
            td_tensor_bytes(input) == td_tensor_bytes(step->outputs[0]) &&
            (is_view || td_shape_equal(&input->shape, &step->outputs[0]->shape)))
            return input;
    }
    return NULL;
}

static td_status compute_with_own_scratch(td_frame *frame, const td_step *step, td_error *error) {
    means with = {.scratch_stride =
                      td_round_up(step->action.scratch_bytes + TD_SLACK, TD_ALIGNMENT),
                  .threads = step->action.part ? find_threads(frame, step->action.macs) : 1,
                  .may_be_long = true};
    TD_TRY(td_frame_afford(frame, with.scratch_stride, error));
    with.scratch = td_alloc_padded(with.scratch_stride * (size_t)with.threads);
    td_status status = with.scratch ? compute(frame, step, &with, error) : td_fail_memory(error);
    free(with.scratch);
    return status;
}

static td_status compute_deferred(td_frame *frame, td_step *step, int index, const td_scope *scope,
                                  td_error *error) {
    TD_TRY(td_step_prepare(step, scope, error));
    bool is_sized = !(step->node->op->flags & TD_OP_SHAPES_AT_RUN);
    td_tensor *reused = is_sized ? find_reusable(step, index, frame->program->passes) : NULL;
    for (int i = reused != NULL; is_sized && i < step->node->output_count; i++)
        TD_TRY(td_frame_allocate(frame, step->outputs[i], error));
    if (reused)
        step->outputs[0]->data = reused->data;
    bool is_done = td_step_is_empty(step) || (reused && step->action.is_view);
    td_status status = is_done ? TD_OK : compute_with_own_scratch(frame, step, error);
    if (reused)
        reused->data = NULL;
    return status;
}

static size_t bytes_touched(const td_step *step) {
    size_t bytes = 0;
    for (int i = 0; i < step->node->input_count + step->node->output_count; i++) {
        const td_slot *slot = td_slot_of(step->inputs[i]); /* The outputs follow the inputs. */
        if (slot && slot->storage != TD_BANDED && !step->is_idle)
            bytes += td_tensor_bytes(&slot->tensor);
    }
    return bytes;
}

static void report(const td_frame *frame, const td_plan *plan, int index, uint64_t ns) {
    const td_step *step = &plan->steps[index];
    const td_step *last = step + (step->chain ? step->chain->count - 1 : 0);
    const char *kernel = step->is_idle ? "view" : step->action.kernel;
    td_step_report report = {
        .subgraph = plan->subgraph_index,
        .index = index,
        .op = step->chain ? step->chain->ops : step->node->op->name,
        .kernel = step->chain ? "depth-first"
                  : kernel    ? kernel
                              : "c",
        .outputs = last->outputs,
        .output_count = last->node->output_count,
        .ns = ns,
    };
    for (; step <= last; step++) {
        report.macs += step->action.macs;
        report.bytes += bytes_touched(step);
    }
    td_workspace_report(frame->workspace, &report);
}

static td_status check_stop(const atomic_bool *stop, td_error *error) {
    if (atomic_load_explicit(stop, memory_order_relaxed))
        return td_fail(error, TD_CANCELLED, "the run was stopped");
    return TD_OK;
}

static td_status run_steps(td_frame *frame, td_plan *plan, const means *with, td_error *error) {
    bool is_observed = td_workspace_is_observed(frame->workspace);
    const atomic_bool *stop = td_workspace_stop_flag(frame->workspace);
    TD_TRY(check_stop(stop, error));
    for (int s = 0; s < plan->step_count; s++) {
        td_step *step = &plan->steps[s];
        uint64_t start = is_observed ? td_now_ns() : 0;
        if (step->is_deferred) {
            td_pool pool = {0};
            td_scope scope = plan->scope;
            scope.pool = &pool;
            td_status status = compute_deferred(frame, step, s, &scope, error);
            td_pool_clear(&pool);
            TD_TRY(status);
        } else if (!step->is_idle) {
            TD_TRY(compute(frame, step, with, error));
        }
        TD_TRY(check_stop(stop, error)); /* The step may have left bands out. */
        if (is_observed)
            report(frame, plan, s, td_now_ns() - start);
        if (step->is_deferred)
            release(frame, step->inputs, step->node->input_count + step->node->output_count, s);
        s += count_together(step, with) - 1;
    }
    return TD_OK;
}

/* The leading byte keeps these names apart from those that files give to resources. */
typedef struct variable_name {
    int32_t marker, subgraph, value;
} variable_name;

static void load_variable(const td_frame *frame, td_slot *slot, td_string name) {
    td_tensor *tensor = &slot->tensor;
    size_t bytes = td_tensor_bytes(tensor), stored_bytes;
    const void *stored = td_state_load(frame->state, name, &stored_bytes);
    if (!stored || stored_bytes != bytes)
        stored = slot->value->tensor.data;
    if (stored)
        memcpy(tensor->data, stored, bytes);
    else
        memset(tensor->data, td_types[tensor->type].size == 1 ? td_tensor_zero_point(tensor) : 0,
               bytes);
}

static td_status move_variables(td_frame *frame, const td_plan *plan, bool storing,
                                td_error *error) {
    for (int i = 0; i < plan->placed_count; i++) {
        td_slot *slot = plan->placed[i];
        if (!slot->value->is_variable)
            continue;
        variable_name key = {-1, plan->subgraph_index, (int32_t)(slot - plan->slots)};
        td_string name = {(const char *)&key, sizeof key};
        if (!storing) {
            load_variable(frame, slot, name);
            continue;
        }
        void *block = td_state_store(frame->state, name, td_tensor_bytes(&slot->tensor));
        if (!block)
            return td_fail_memory(error);
        memcpy(block, slot->tensor.data, td_tensor_bytes(&slot->tensor));
    }
    return TD_OK;
}

td_status td_job_reserve(td_job *job, size_t bytes) {
    if (!job || !job->reserve)
        return TD_OK;
    size_t ahead = TD_MIN(bytes, job->reserved_ahead);
    job->reserved_ahead -= ahead;
    return bytes > ahead ? job->reserve(job, bytes - ahead) : TD_OK;
}

size_t td_plan_output_bytes(const td_plan *plan, bool are_dynamic) {
    size_t bytes = 0;
    for (int i = 0; i < plan->scope.subgraph->output_count; i++) {
        const td_slot *slot = td_plan_output(plan, i);
        if ((slot->storage == TD_DYNAMIC) == are_dynamic)
            bytes += td_tensor_bytes(&slot->tensor);
    }
    return bytes;
}

/* Unless the run is stopped meanwhile. */
static void copy_input(const td_frame *frame, char *to, const char *from, size_t bytes) {
    enum { PIECE_BYTES = 8 << 20 };
    for (; bytes > PIECE_BYTES; bytes -= PIECE_BYTES, to += PIECE_BYTES, from += PIECE_BYTES) {
        if (*td_workspace_stop_flag(frame->workspace))
            return;
        memcpy(to, from, PIECE_BYTES);
    }
    memcpy(to, from, bytes);
}

static td_status bind_memory(const td_frame *frame, td_plan *plan, char *arena, bool uses_lanes,
                             const td_tensor *inputs, td_tensor *outputs, td_error *error) {
    const td_subgraph *subgraph = plan->scope.subgraph;
    for (int i = 0; i < subgraph->output_count; i++) {
        const td_slot *slot = td_plan_output(plan, i);
        if (slot->root->output == i && slot->storage != TD_DYNAMIC &&
            !(outputs[i].data = td_alloc_padded(td_tensor_bytes(&slot->tensor))))
            return td_fail_memory(error);
    }
    for (int i = 0; i < plan->placed_count; i++) {
        const td_slot *root = plan->placed[i]->root;
        plan->placed[i]->tensor.data =
            root->output >= 0 ? outputs[root->output].data
                              : arena + (uses_lanes ? root->lane_offset : root->offset);
    }
    for (int i = 0; i < subgraph->input_count; i++) {
        /* A loop's condition is given all of its values, and reads few. */
        const td_slot *input = td_plan_input(plan, i);
        if (input->readers && td_tensor_count(&input->tensor))
            copy_input(frame, input->tensor.data, inputs[i].data, td_tensor_bytes(&input->tensor));
    }
    return TD_OK;
}

/* Backwards, since the first output that names a dynamic tensor takes its memory. */
static td_status collect_outputs(td_frame *frame, const td_plan *plan, td_tensor *outputs,
                                 td_error *error) {
    for (int i = plan->scope.subgraph->output_count - 1; i >= 0; i--) {
        td_slot *slot = td_plan_output(plan, i);
        td_tensor *result = &slot->tensor;
        void *data = outputs[i].data;
        if (slot->storage == TD_DYNAMIC && slot->output == i && result->data) {
            data = result->data;
            result->data = NULL;
            frame->held_bytes -= td_tensor_bytes(result);
        } else if (!data) {
            if (!(data = td_alloc_padded(td_tensor_bytes(result))))
                return td_fail_memory(error);
            memcpy(data, result->data, td_tensor_bytes(result));
        }
        outputs[i] = *result;
        outputs[i].data = data;
    }
    return TD_OK;
}

static td_status run_plan(td_frame *frame, td_plan *plan, const td_tensor *inputs,
                          td_tensor *outputs, td_error *error) {
    TD_TRY(td_frame_afford(frame, 0, error));
    td_job *job = frame->depth ? NULL : frame->job;
    if (job)
        TD_TRY(td_job_reserve(job, td_plan_output_bytes(plan, false)));
    int threads = find_threads(frame, plan->macs);
    bool uses_lanes = threads > 1 && plan->lane_bytes;
    size_t tensor_bytes = uses_lanes ? plan->lane_bytes : plan->arena_bytes;
    char *arena = td_workspace_arena(frame->workspace, frame->depth,
                                     tensor_bytes + plan->scratch_bytes * (size_t)threads);
    if (!arena)
        return td_fail_memory(error);
    TD_TRY(bind_memory(frame, plan, arena, uses_lanes, inputs, outputs, error));
    if (plan->has_variables)
        TD_TRY(move_variables(frame, plan, false, error));
    means with = {arena + tensor_bytes, plan->scratch_bytes, threads, td_plan_may_be_long(plan),
                  uses_lanes && !td_workspace_is_observed(frame->workspace)};
    TD_TRY(run_steps(frame, plan, &with, error));
    if (plan->has_variables && (frame->keeps_state || frame->depth > 0))
        TD_TRY(move_variables(frame, plan, true, error));
    if (job && plan->has_deferred)
        TD_TRY(td_job_reserve(job, td_plan_output_bytes(plan, true)));
    return collect_outputs(frame, plan, outputs, error);
}

td_status td_execute(td_frame *frame, td_plan *plan, const td_tensor *inputs, td_tensor *outputs,
                     td_error *error) {
    int output_count = plan->scope.subgraph->output_count;
    for (int i = 0; i < output_count; i++)
        outputs[i].data = NULL;
    plan->is_running = true;
    frame->held_bytes += plan->arena_bytes;
    td_status status = run_plan(frame, plan, inputs, outputs, error);
    frame->held_bytes -= plan->arena_bytes;
    plan->is_running = false;
    for (int s = 0; plan->has_deferred && s < plan->step_count; s++)
        release(frame, plan->steps[s].outputs, plan->steps[s].node->output_count, INT_MAX);
    if (status != TD_OK)
        td_free_tensors(outputs, output_count);
    return status;
}
