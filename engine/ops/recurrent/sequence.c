#include "engine/ops/recurrent/sequence.h"
#include "engine/graph/runtime.h"

#include <string.h>

#include "engine/ops/common/scratch.h"

enum { SUM_SIZE = 4 };

/* ---- Running ---- */

static void load_state(const td_run *run, const td_state_place *place, size_t rows, size_t width,
                       size_t size, char *state) {
    if (place->input == TD_NO_OPERAND) {
        memset(state, 0, rows * width * size);
        return;
    }
    const char *from = run->inputs[place->input]->data;
    for (size_t row = 0; row < rows; row++)
        memcpy(state + row * width * size, from + (place->offset + row * place->row_stride) * size,
               width * size);
}

static void store_state(const td_run *run, const td_state_place *place, size_t rows, size_t width,
                        size_t size, const char *state) {
    char *targets[] = {place->is_variable ? run->inputs[place->input]->data : NULL,
                       place->output != TD_NO_OPERAND ? run->outputs[place->output]->data : NULL};
    for (size_t i = 0; i < TD_COUNT_OF(targets); i++)
        for (size_t row = 0; targets[i] && row < rows; row++)
            memcpy(targets[i] + (place->offset + row * place->row_stride) * size,
                   state + row * width * size, width * size);
}

static void multiply_inputs(const td_run *run, const td_recurrence *self, const td_direction *way) {
    const td_cell *cell = &way->cell;
    size_t rows = self->steps * self->rows;
    void *sums = td_scratch_at(run->scratch, self->at.from_input);
    td_linear_run(cell->from_input, run->inputs[way->input]->data, rows, sums, run->scratch);
    if (cell->from_aux) {
        void *more = td_scratch_at(run->scratch, self->at.from_aux);
        td_linear_run(cell->from_aux, run->inputs[way->aux_input]->data, rows, more, run->scratch);
        cell->kernels->add(sums, more, sums, rows * cell->input_sums);
    }
}

static void run_direction(const td_run *run, const td_recurrence *self, const td_direction *way,
                          const int32_t *lengths) {
    const td_cell *cell = &way->cell;
    char *scratch = run->scratch, *from_state = scratch + self->at.from_state;
    char *hidden = scratch + self->at.hidden, *memory = scratch + self->at.memory;
    char *y = way->output == TD_NO_OPERAND ? NULL : run->outputs[way->output]->data;
    size_t hidden_bytes = cell->outputs * cell->hidden_size;
    load_state(run, &way->hidden, self->rows, cell->outputs, cell->hidden_size, hidden);
    load_state(run, &way->memory, self->rows, cell->units, cell->memory_size, memory);
    if (self->steps)
        multiply_inputs(run, self, way);

    for (size_t step = 0; step < self->steps && !td_run_is_stopped(); step++) {
        if (cell->from_state)
            td_linear_run(cell->from_state, hidden, self->rows, from_state, scratch);
        for (size_t row = 0; row < self->rows; row++) {
            size_t length = lengths ? (size_t)lengths[row] : self->steps;
            if (step >= length)
                continue;
            size_t time = way->reverse ? length - 1 - step : step;
            size_t index = self->time_major ? time * self->rows + row : row * self->steps + time;
            td_cell_row at = {scratch + self->at.from_input + index * cell->input_sums * SUM_SIZE,
                              from_state + row * cell->state_sums * SUM_SIZE,
                              hidden + row * hidden_bytes,
                              memory + row * cell->units * cell->memory_size,
                              scratch + self->at.work,
                              scratch};
            cell->step(cell, &at);
            size_t place = way->offset + time * way->step_stride + row * way->row_stride;
            if (y)
                memcpy(y + place * cell->hidden_size, at.hidden, hidden_bytes);
        }
    }
    store_state(run, &way->hidden, self->rows, cell->outputs, cell->hidden_size, hidden);
    store_state(run, &way->memory, self->rows, cell->units, cell->memory_size, memory);
}

static td_status run_sequence(td_run *run) {
    const td_recurrence *self = run->params;
    const int32_t *lengths = NULL;
    if (self->lengths != TD_NO_OPERAND) {
        lengths = run->inputs[self->lengths]->data;
        for (size_t row = 0; row < self->rows; row++)
            if (lengths[row] < 0 || (size_t)lengths[row] > self->steps)
                return td_run_fail(run, "tensor '%s' holds %d; expected a length from 0 to %zu",
                                   run->inputs[self->lengths]->name, lengths[row], self->steps);
        memset(run->outputs[0]->data, 0, td_tensor_bytes(run->outputs[0]));
    }
    for (int i = 0; i < self->direction_count; i++)
        run_direction(run, self, &self->directions[i], lengths);
    return TD_OK;
}

/* ---- Preparing ---- */

td_status td_sequence_start(td_prep *prep, int rank, bool time_major, int direction_count,
                            td_recurrence **sequence) {
    const td_tensor *x = prep->inputs[TD_SEQUENCE_INPUT];
    TD_TRY(td_expect_rank(prep, x, rank, rank));
    TD_PARAMS(prep, td_recurrence, self);
    self->time_major = time_major && rank == 3;
    self->rows = (size_t)x->shape.dims[self->time_major];
    self->steps = rank == 3 ? (size_t)x->shape.dims[!time_major] : 1;
    self->lengths = TD_NO_OPERAND;
    self->direction_count = direction_count;
    const td_state_place nowhere = {.input = TD_NO_OPERAND, .output = TD_NO_OPERAND};
    for (int i = 0; i < direction_count; i++)
        self->directions[i] = (td_direction){.cell.kernels = td_gates_for(prep->tier),
                                             .cell.hidden_size = td_types[x->type].size,
                                             .reverse = i == 1,
                                             .aux_input = TD_NO_OPERAND,
                                             .output = TD_NO_OPERAND,
                                             .hidden = nowhere,
                                             .memory = nowhere};
    *sequence = self;
    return TD_OK;
}

td_status td_expect_given(td_prep *prep, int index) {
    TD_REQUIRE(prep, td_prep_input(prep, index), "input %d is left out; expected a tensor", index);
    return TD_OK;
}

td_status td_sequence_bind_state(td_prep *prep, const td_recurrence *sequence, int input,
                                 int output, td_type type, size_t width, td_state_place *place) {
    TD_TRY(td_expect_given(prep, input));
    const td_tensor *state = prep->inputs[input];
    td_shape shape = TD_SHAPE((int64_t)sequence->rows, (int64_t)width);
    TD_TRY(td_expect_type(prep, state, 1u << type));
    if (td_tensor_count(state) != sequence->rows * width)
        TD_TRY(td_expect_shape(prep, state, &shape));
    *place = (td_state_place){input, output < prep->output_count ? output : TD_NO_OPERAND,
                              td_prep_is_variable(prep, input), 0, width};
    return place->output == TD_NO_OPERAND ? TD_OK : td_prep_output(prep, output, type, &shape);
}

td_status td_sequence_bind_outputs(td_prep *prep, td_recurrence *sequence, bool merge) {
    const td_tensor *x = prep->inputs[TD_SEQUENCE_INPUT];
    td_direction *ways = sequence->directions;
    int needed = merge ? 1 : 2;
    TD_REQUIRE(prep, sequence->direction_count == 1 || prep->output_count == needed,
               "it has %d outputs; expected %d, given merge_outputs", prep->output_count, needed);
    for (int i = 0; i < sequence->direction_count; i++) {
        size_t width = merge ? ways[0].cell.outputs + ways[1].cell.outputs : ways[i].cell.outputs;
        ways[i].output = merge ? 0 : i;
        ways[i].offset = merge && i ? ways[0].cell.outputs : 0;
        ways[i].step_stride = sequence->time_major ? sequence->rows * width : width;
        ways[i].row_stride = sequence->time_major ? width : sequence->steps * width;
        td_shape shape = x->shape;
        shape.dims[shape.rank - 1] = (int64_t)width;
        TD_TRY(td_prep_output(prep, ways[i].output, x->type, &shape));
    }
    return TD_OK;
}

td_status td_sequence_bind_aux(td_prep *prep, td_recurrence *sequence, int input,
                               bool has_weights) {
    if (!has_weights && !td_prep_input(prep, input))
        return TD_OK;
    TD_TRY(td_expect_given(prep, input));
    const td_tensor *aux = prep->inputs[input];
    TD_TRY(td_expect_type(prep, aux, TD_TYPE(FP32)));
    TD_TRY(td_expect_rank(prep, aux, 3, 3));
    td_shape shape = prep->inputs[TD_SEQUENCE_INPUT]->shape;
    shape.dims[2] = aux->shape.dims[2];
    TD_TRY(td_expect_shape(prep, aux, &shape));
    if (has_weights)
        sequence->directions[0].aux_input = sequence->directions[1].aux_input = input;
    else
        sequence->directions[1].input = input;
    return TD_OK;
}

td_status td_sequence_finish(td_prep *prep, td_recurrence *sequence, const char *kernel) {
    size_t rows = sequence->rows, all_rows = sequence->steps * rows, sums = 0, width = 0;
    for (int i = 0; i < sequence->direction_count; i++) {
        const td_direction *way = &sequence->directions[i];
        const td_cell *cell = &way->cell;
        sums = TD_MAX(sums, cell->input_sums);
        width = TD_MAX(width, TD_MAX(cell->units, cell->outputs));
        size_t depth = td_features(prep->inputs[way->input]) + cell->outputs;
        prep->action.macs += (uint64_t)all_rows * cell->input_sums * depth;
    }
    size_t aux_rows = sequence->directions[0].cell.from_aux ? all_rows : 0;
    sequence->at.from_input = td_scratch_reserve(prep, all_rows, sums * SUM_SIZE);
    sequence->at.from_aux = td_scratch_reserve(prep, aux_rows, sums * SUM_SIZE);
    sequence->at.from_state = td_scratch_reserve(prep, rows, sums * SUM_SIZE);
    sequence->at.work = td_scratch_reserve(prep, TD_MAX(sums, width), SUM_SIZE);
    sequence->at.hidden = td_scratch_reserve(prep, rows, width * sizeof(float));
    sequence->at.memory = td_scratch_reserve(prep, rows, width * sizeof(float));
    prep->action.run = run_sequence;
    prep->action.kernel = kernel;
    return TD_OK;
}
