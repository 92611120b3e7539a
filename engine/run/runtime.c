/* What an operator's run function may ask of the executor. */
#include "engine/graph/runtime.h"

#include "engine/run/execute.h"
#include "engine/run/parallel.h"
#include "engine/run/state.h"

td_status td_run_output(td_run *run, int index, td_type type, const td_shape *shape) {
    td_tensor *output = run->outputs[index];
    bool is_placed = td_slot_of(output)->storage != TD_DYNAMIC;
    if (is_placed && !td_shape_equal(&output->shape, shape))
        return td_run_fail(run, "the value has shape %s; expected %s, as declared",
                           td_shape_text(shape).text, td_shape_text(&output->shape).text);
    TD_TRY(td_tensor_define(output, type, shape, run->error));
    return is_placed ? TD_OK : td_frame_allocate(run->frame, output, run->error);
}

td_status td_run_afford(td_run *run, size_t bytes) {
    return td_frame_afford(run->frame, bytes, run->error);
}

_Thread_local const atomic_bool *td_step_stop_flag;

bool td_run_is_stopped(void) {
    return td_step_stop_flag && atomic_load_explicit(td_step_stop_flag, memory_order_relaxed);
}

void *td_run_alloc(td_run *run, size_t count, size_t size) {
    size_t bytes;
    if (!td_size_mul(count, size, &bytes))
        bytes = SIZE_MAX;
    if (td_frame_afford(run->frame, bytes, run->error) != TD_OK)
        return NULL;
    void *memory = td_pool_alloc(run->frame->strings, count, size);
    if (!memory)
        (void)td_fail_memory(run->error);
    return memory;
}

td_status td_run_subgraph(td_run *run, int index, const td_tensor *inputs, td_tensor *outputs) {
    td_frame *frame = run->frame;
    size_t limit = frame->program->limits.subgraph_depth;
    if (frame->depth >= limit)
        return td_fail(run->error, TD_OVER_LIMIT, "subgraphs nest more than %zu deep", limit);
    /* Without this, subgraphs that each call the next twice would take exponential time. */
    if (++frame->calls / TD_CALLS_PER_ITERATION > frame->program->limits.loop_iterations)
        return td_fail(run->error, TD_OVER_LIMIT, "the run passed its limit of %zu subgraph calls",
                       frame->calls - 1);
    td_step_stop_flag = NULL;
    td_plan *plan;
    TD_TRY(td_plan_cache_get(frame->plans, frame->program, index, inputs, 0, &plan, run->error));
    frame->depth++;
    td_status status = td_execute(frame, plan, inputs, outputs, run->error);
    frame->depth--;
    return status;
}

td_status td_run_count_iteration(td_run *run) {
    size_t limit =
        td_workspace_loop_limit(run->frame->workspace, run->frame->program->limits.loop_iterations);
    if (++run->frame->iterations > limit)
        return td_fail(run->error, TD_OVER_LIMIT, "the run passed its limit of %zu loop iterations",
                       limit);
    return TD_OK;
}

const void *td_run_load(td_run *run, td_string name, size_t *size) {
    return td_state_load(run->frame->state, name, size);
}

void *td_run_store(td_run *run, td_string name, size_t size) {
    if (td_frame_afford(run->frame, size, run->error) != TD_OK)
        return NULL;
    void *memory = td_state_store(run->frame->state, name, size);
    if (!memory)
        (void)td_fail_memory(run->error);
    return memory;
}
