/* Counted loops and scans: a body that carries values from turn to turn, and whose other results
 * are stacked along a new first axis. */
#include <stdlib.h>
#include <string.h>

#include "base/heap.h"
#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"

/* The places of the inputs. */
enum { TURNS, CONDITION, FIRST_CARRIED };

typedef struct loop_params {
    int body, carried, scanned;
    const td_subgraph *declared;
} loop_params;

typedef struct stack {
    td_tensor turn; /* The type and shape of one turn's result; `data` holds them all. */
    size_t capacity;
} stack;

/* Loop's body takes the turn and a condition first, and gives a condition first. */
typedef struct progress {
    td_run *run;
    const loop_params *params;
    td_tensor *arguments, *results;
    stack *stacks;
    int first_argument, first_result; /* Where the carried values start. */
    int64_t turns;
    size_t stacked_bytes;
} progress;

static td_status push(progress *self, stack *onto, const td_tensor *result) {
    td_run *run = self->run;
    if (self->turns == 0)
        onto->turn = (td_tensor){.type = result->type, .shape = result->shape};
    if (result->type != onto->turn.type || !td_shape_equal(&result->shape, &onto->turn.shape))
        return td_run_fail(run, "turn %" PRId64 " gives shape %s; expected %s, as before",
                           self->turns, td_shape_text(&result->shape).text,
                           td_shape_text(&onto->turn.shape).text);
    size_t bytes = td_tensor_bytes(result), used = (size_t)self->turns * bytes;
    if (used + bytes > onto->capacity) {
        size_t capacity = 2 * used + bytes;
        self->stacked_bytes += capacity - onto->capacity;
        TD_TRY(td_run_afford(run, self->stacked_bytes));
        if (!td_heap_reserve_growth(used, capacity - used))
            return td_fail_memory(run->error);
        char *larger = realloc(onto->turn.data, capacity);
        td_heap_commit(larger ? larger + used : NULL);
        if (!larger)
            return td_fail_memory(run->error);
        onto->turn.data = larger;
        onto->capacity = capacity;
    }
    if (onto->turn.data)
        memcpy((char *)onto->turn.data + used, result->data, bytes);
    return TD_OK;
}

static void free_carried(const progress *self) {
    for (int i = 0; self->turns > 0 && i < self->params->carried; i++)
        free(self->arguments[self->first_argument + i].data);
}

static td_status read_flag(td_run *run, const td_tensor *tensor, bool *flag) {
    if (tensor->type != TD_BOOL || td_tensor_count(tensor) != 1)
        return td_run_fail(run, "the condition is %s%s; expected one BOOL",
                           td_types[tensor->type].name, td_shape_text(&tensor->shape).text);
    *flag = td_tensor_int(tensor, 0);
    return TD_OK;
}

static td_status take_turn(progress *self, bool *goes_on) {
    td_run *run = self->run;
    int carried = self->params->carried;
    for (int i = carried; i < carried + self->params->scanned; i++) {
        td_tensor *row = &self->arguments[i];
        row->shape = td_without_axes(&run->inputs[i]->shape, 1);
        row->data = (char *)run->inputs[i]->data + (size_t)self->turns * td_tensor_bytes(row);
    }
    TD_TRY(td_run_count_iteration(run));
    TD_TRY(td_run_subgraph(run, self->params->body, self->arguments, self->results));
    td_status status = TD_OK;
    if (self->first_result) {
        status = read_flag(run, &self->results[0], goes_on);
        free(self->results[0].data);
    }
    td_tensor *results = self->results + self->first_result;
    for (int i = carried; i < run->output_count; i++) {
        if (status == TD_OK)
            status = push(self, &self->stacks[i - carried], &results[i]);
        free(results[i].data);
    }
    free_carried(self);
    memcpy(self->arguments + self->first_argument, results, (size_t)carried * sizeof *results);
    self->turns++;
    return status;
}

static td_status write_output(const progress *self, int index) {
    int carried = self->params->carried;
    td_tensor source = index < carried ? self->arguments[self->first_argument + index]
                                       : self->stacks[index - carried].turn;
    if (index >= carried) {
        const td_subgraph *body = self->params->declared;
        if (self->turns == 0)
            source = body->values[body->outputs[self->first_result + index]].tensor;
        if (source.type == TD_UNTYPED || source.shape.rank == TD_MAX_RANK)
            return td_run_fail(self->run, "output %d has no known type, or too many axes", index);
        memmove(source.shape.dims + 1, source.shape.dims,
                (size_t)source.shape.rank++ * sizeof(int64_t));
        source.shape.dims[0] = self->turns;
    }
    TD_TRY(td_run_output(self->run, index, source.type, &source.shape));
    if (td_tensor_bytes(&source))
        memcpy(self->run->outputs[index]->data, source.data, td_tensor_bytes(&source));
    return TD_OK;
}

static td_status iterate(progress *self) {
    td_run *run = self->run;
    bool is_scan = self->params->scanned, goes_on = true;
    int64_t limit = is_scan ? run->inputs[self->params->carried]->shape.dims[0]
                            : td_tensor_int(run->inputs[TURNS], 0);
    if (!is_scan) {
        TD_TRY(read_flag(run, run->inputs[CONDITION], &goes_on));
        self->arguments[0] = (td_tensor){.name = "", .type = TD_INT64, .data = &self->turns};
    }
    while (goes_on && self->turns < limit)
        TD_TRY(take_turn(self, &goes_on));
    for (int i = 0; i < run->output_count; i++)
        TD_TRY(write_output(self, i));
    return TD_OK;
}

static td_status run_loop(td_run *run) {
    const loop_params *params = run->params;
    progress self = {run, params, run->scratch, .first_argument = params->scanned ? 0 : 2,
                     .first_result = !params->scanned};
    self.results = self.arguments + run->input_count;
    self.stacks =
        memset(self.results + run->output_count + 1, 0, (size_t)run->output_count * sizeof(stack));
    for (int i = 0; i < run->input_count; i++)
        self.arguments[i] = *run->inputs[i];
    td_status status = iterate(&self);
    free_carried(&self);
    for (int i = 0; i < run->output_count; i++)
        free(self.stacks[i].turn.data);
    return status;
}

static td_status prepare(td_prep *prep) {
    TD_PARAMS(prep, loop_params, self);
    self->body = (int)td_attr_int(prep, "body_subgraph_index", -1, 0, INT32_MAX);
    self->carried = (int)td_attr_int(prep, "carried", 0, 0, prep->output_count);
    self->scanned = (int)td_attr_int(prep, "scanned", 0, 0, prep->input_count);
    self->declared = td_prep_subgraph(prep, self->body);
    TD_REQUIRE(prep,
               self->declared && self->declared->input_count == prep->input_count &&
                   self->declared->output_count == prep->output_count + !self->scanned &&
                   self->carried + (self->scanned ? self->scanned : FIRST_CARRIED) <=
                       prep->input_count,
               "the body's inputs and outputs do not match the node's");
    if (!self->scanned)
        TD_TRY(td_expect_scalar(prep, prep->inputs[TURNS], TD_INT64));
    for (int i = self->carried; i < self->carried + self->scanned; i++) {
        TD_TRY(td_expect_rank(prep, prep->inputs[i], 1, TD_MAX_RANK));
        TD_REQUIRE(prep,
                   prep->inputs[i]->shape.dims[0] == prep->inputs[self->carried]->shape.dims[0],
                   "the inputs to scan differ in length");
    }
    prep->action.run = run_loop;
    prep->action.scratch_bytes =
        (size_t)(prep->input_count + prep->output_count + 1) * sizeof(td_tensor) +
        (size_t)prep->output_count * sizeof(stack);
    return TD_OK;
}

const td_op td_loop_ops[] = {
    {"ONNX_LOOP", prepare, TD_OPERANDS(1, TD_MANY), .min_outputs = 1, .max_outputs = TD_MANY,
     .types = TD_TYPE(INT64), .typed_input = TD_MANY, .flags = TD_OP_EFFECTS | TD_OP_SHAPES_AT_RUN,
     .attributes = "body_subgraph_index carried scanned",
     .operands = "turns, condition, carried..., fixed... -> carried..., stacked...",
     .note = "With `scanned`, it is Scan, and takes carried..., scanned..., fixed..."},
    {0},
};
