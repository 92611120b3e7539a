/* The output is computed in blocks that fit the first-level cache. An input that repeats within a
 * block is written out in scratch, and stays there for as long as later blocks need the same
 * values. So a scalar or a short channel vector is expanded once, and kernels need no broadcasting
 * forms. */
#include "engine/ops/elementwise/map.h"

#include <string.h>

#include "base/memory.h"
#include "engine/graph/runtime.h"
#include "kernels/move.h"

enum { BLOCK_BYTES = 4096, UNIT_ELEMENTS = 256 };
/* The most that is computed between two looks at whether the run is stopped. */
enum { STRETCH_ELEMENTS = 1 << 20 };

typedef struct operand {
    size_t size;
    size_t strides[TD_MAX_RANK]; /* In bytes; 0 where it repeats. */
    bool is_expanded;
} operand;

/* A block is up to `steps` neighbouring indices of `axis`, with all of the axes after it. */
typedef struct walk {
    td_span_fn *span;
    const void *params;
    const td_move_kernels *move;
    operand inputs[TD_MAP_INPUTS];
    int input_count;
    size_t output_size;

    int rank, axis; /* After joining the axes that every input treats alike. */
    size_t dims[TD_MAX_RANK];
    size_t tile; /* Elements in one step. */
    size_t steps, total_steps, steps_per_unit;
} walk;

static inline void spread_sized(char *to, const char *from, size_t count, size_t repeats,
                                size_t size) {
    for (size_t i = 0; i < count; i++)
        for (size_t k = 0; k < repeats; k++, to += size)
            memcpy(to, from + i * size, size);
}

/* Writes each of `count` elements `repeats` times. */
static void spread(const walk *self, char *to, const char *from, size_t count, size_t repeats,
                   size_t size) {
    if (repeats < 16 && size == 4) {
        spread_sized(to, from, count, repeats, 4);
    } else if (size == 1) {
        spread_sized(to, from, count, repeats, 1);
    } else {
        for (size_t i = 0; i < count; i++) {
            td_pattern pattern;
            if (size == 4)
                spread_sized((char *)&pattern, from + i * 4, 1, sizeof pattern / 4, 4);
            else
                spread_sized((char *)&pattern, from + i * size, 1, sizeof pattern / size, size);
            self->move->fill(to + i * repeats * size, 0, &pattern, 1, repeats * size);
        }
    }
}

/* Writes out `count` indices of `axis`, each of `tile` elements. */
static void expand(const walk *self, const operand *input, char *to, const char *from, int axis,
                   size_t count, size_t tile) {
    size_t stride = input->strides[axis], bytes = tile * input->size;
    if (stride == bytes) {
        memcpy(to, from, count * bytes);
    } else if (stride == input->size && input->strides[self->rank - 1] == 0 &&
               axis + 2 == self->rank) {
        spread(self, to, from, count, tile, input->size);
    } else if (axis + 1 == self->rank) {
        spread(self, to, from, 1, count, input->size);
    } else {
        size_t inner = self->dims[axis + 1];
        for (size_t i = 0; i < (stride ? count : 1); i++)
            expand(self, input, to + i * bytes, from + i * stride, axis + 1, inner, tile / inner);
        if (!stride)
            self->move->copy(to + bytes, (ptrdiff_t)bytes, to, 0, count - 1, bytes);
    }
}

static void compute_part(const void *params, const td_part *part) {
    const walk *self = params;
    size_t at = part->begin * self->steps_per_unit;
    size_t end = TD_MIN(part->end * self->steps_per_unit, self->total_steps);
    size_t index[TD_MAX_RANK] = {at};
    for (int axis = self->axis; axis > 0; axis--) {
        index[axis] = index[0] % self->dims[axis];
        index[0] /= self->dims[axis];
    }
    const char *held[TD_MAP_INPUTS] = {0};
    size_t held_steps[TD_MAP_INPUTS] = {0};
    while (at < end) {
        size_t steps = TD_MIN(self->dims[self->axis] - index[self->axis], end - at);
        steps = TD_MIN(steps, self->steps);
        const void *x[TD_MAP_INPUTS] = {0};
        for (int i = 0; i < self->input_count; i++) {
            const operand *input = &self->inputs[i];
            const char *from = part->inputs[i];
            for (int axis = 0; axis <= self->axis; axis++)
                from += index[axis] * input->strides[axis];
            x[i] = from;
            if (!input->is_expanded)
                continue;
            char *block = (char *)part->scratch + i * (size_t)BLOCK_BYTES;
            if (held_steps[i] < steps || held[i] != from) {
                expand(self, input, block, from, self->axis, steps, self->tile);
                held[i] = from;
                held_steps[i] = steps;
            }
            x[i] = block;
        }
        self->span(self->params, x, (char *)part->output + at * self->tile * self->output_size,
                   steps * self->tile);
        at += steps;
        index[self->axis] += steps;
        for (int axis = self->axis; axis > 0 && index[axis] == self->dims[axis]; axis--) {
            index[axis] = 0;
            index[axis - 1]++;
        }
    }
}

/* Drops the axes of size 1, and joins neighbours that no input tells apart. */
static void join_axes(walk *self, const td_shape *const *shapes, const td_shape *result) {
    size_t strides[TD_MAP_INPUTS][TD_MAX_RANK];
    for (int i = 0; i < self->input_count; i++)
        td_broadcast_strides(shapes[i], result, strides[i]);
    for (int axis = 0; axis < result->rank; axis++) {
        size_t size = (size_t)result->dims[axis];
        if (size == 1)
            continue;
        bool joins = self->rank > 0;
        for (int i = 0; joins && i < self->input_count; i++)
            joins = !self->inputs[i].strides[self->rank - 1] == !strides[i][axis];
        if (joins)
            self->dims[self->rank - 1] *= size;
        else
            self->dims[self->rank++] = size;
        for (int i = 0; i < self->input_count; i++)
            self->inputs[i].strides[self->rank - 1] = strides[i][axis] * self->inputs[i].size;
    }
    for (int i = 0; self->rank == 0 && i < self->input_count; i++)
        self->inputs[i].strides[0] = self->inputs[i].size;
    if (self->rank == 0)
        self->dims[self->rank++] = 1;
}

/* Gives whether any input has to be expanded. */
static bool choose_blocks(walk *self, bool is_short) {
    size_t block = is_short ? TD_SHORT_SPAN : BLOCK_BYTES;
    for (int i = 0; i < self->input_count; i++)
        block = TD_MIN(block, BLOCK_BYTES / self->inputs[i].size);
    self->tile = 1;
    for (self->axis = self->rank - 1; self->axis > 0; self->axis--) {
        /* A row that fills half a block is long enough to be read where it lies. */
        if (self->tile * self->dims[self->axis] > block / 2)
            break;
        self->tile *= self->dims[self->axis];
    }
    bool expands = false;
    for (int i = 0; i < self->input_count; i++) {
        for (int axis = self->axis; axis < self->rank; axis++)
            self->inputs[i].is_expanded |= self->inputs[i].strides[axis] == 0;
        expands |= self->inputs[i].is_expanded;
    }
    self->steps = expands || is_short ? block / self->tile : SIZE_MAX;
    return expands;
}

td_status td_prepare_map(td_prep *prep, const td_map *map) {
    const void *params = prep->action.params;
    TD_PARAMS(prep, walk, self);
    *self = (walk){.span = map->span,
                   .params = params,
                   .move = td_move_for(prep->tier),
                   .input_count = prep->input_count,
                   .output_size = td_types[map->type].size};
    const td_shape *shapes[TD_MAP_INPUTS] = {0};
    td_shape result = {0};
    for (int i = 0; i < self->input_count; i++) {
        shapes[i] = i == 0 && map->first_shape ? map->first_shape : &prep->inputs[i]->shape;
        self->inputs[i].size = td_types[prep->inputs[i]->type].size;
        TD_TRY(td_broadcast_shapes(prep, &result, shapes[i], &result));
    }
    TD_TRY(td_prep_output(prep, 0, map->type, &result));
    td_action *action = &prep->action;
    action->part = compute_part;
    action->kernel = map->kernel;
    action->in_place = true;
    if (!map->first_shape)
        td_rows_broadcast(prep, 0);
    size_t count = td_shape_count(&result);
    if (count == 0)
        return TD_OK;

    join_axes(self, shapes, &result);
    if (choose_blocks(self, map->is_short))
        action->scratch_bytes = (size_t)self->input_count * BLOCK_BYTES + TD_SLACK;
    self->total_steps = count / self->tile;
    self->steps_per_unit = td_divide_up(UNIT_ELEMENTS, self->tile);
    if (result.rank == 4 && td_shape_equal(&prep->inputs[0]->shape, &result)) {
        size_t row = td_shape_span(&result, 2, 4);
        if (row >= UNIT_ELEMENTS / 4 && row <= STRETCH_ELEMENTS && row % self->tile == 0) {
            self->steps_per_unit = row / self->tile;
            action->band = TD_BAND_POINTWISE;
        }
    }
    action->units = td_divide_up(self->total_steps, self->steps_per_unit);
    return TD_OK;
}

static td_status run_unless_zero(td_run *run) {
    const td_tensor *divisor = run->inputs[TD_RIGHT];
    for (size_t i = 0, count = td_tensor_count(divisor); i < count; i++) {
        if (td_run_is_stopped_at(i))
            return TD_OK;
        if (td_tensor_int(divisor, i) == 0)
            return td_run_fail(run, "division by zero: element %zu of '%s' is 0", i, divisor->name);
    }
    const walk *self = run->params;
    size_t units = td_divide_up(self->total_steps, self->steps_per_unit);
    size_t stretch = td_divide_up(STRETCH_ELEMENTS, self->steps_per_unit * self->tile);
    td_part part = {.inputs = {run->inputs[0]->data, divisor->data},
                    .output = run->outputs[0]->data,
                    .scratch = run->scratch};
    for (; part.begin < units && !td_run_is_stopped(); part.begin = part.end) {
        part.end = TD_MIN(part.begin + stretch, units);
        compute_part(self, &part);
    }
    return TD_OK;
}

void td_map_refuses_zero(td_prep *prep) {
    prep->action.run = run_unless_zero;
    prep->action.part = NULL;
    prep->action.band = (td_band){0};
}

td_status td_expect_one_type(td_prep *prep, int first) {
    for (int i = first + 1; i < prep->input_count; i++) {
        TD_REQUIRE(prep, prep->inputs[i], "input %d is left out", i);
        TD_TRY(td_expect_type(prep, prep->inputs[i], 1u << prep->inputs[first]->type));
    }
    return TD_OK;
}

td_status td_expect_all_quantised(td_prep *prep, td_type type) {
    for (int i = 0; i < prep->input_count; i++)
        TD_TRY(td_expect_quantised(prep, prep->inputs[i]));
    TD_TRY(td_prep_output(prep, 0, type, &prep->inputs[0]->shape));
    td_tensor *output = prep->outputs[0];
    TD_TRY(td_expect_quantised(prep, output));
    /* An output of no declared type has not had this checked at load. */
    int32_t zero = td_tensor_zero_point(output);
    TD_REQUIRE(prep, zero >= td_types[type].min && zero <= (int64_t)td_types[type].max,
               "tensor '%s' has zero point %d, which is outside %s", output->name, zero,
               td_types[type].name);
    return TD_OK;
}

void td_inherit_quant(td_prep *prep, const td_tensor *source) {
    if (!prep->outputs[0]->quant.count && source->quant.count == 1)
        prep->outputs[0]->quant = source->quant;
}
