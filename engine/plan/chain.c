#include "engine/plan/chain.h"

#include <string.h>

enum {
    /* A tensor smaller than this stays in the second-level cache anyway. */
    LARGE_TENSOR_BYTES = 300 << 10,
    /* What the bands of one chain may take together, and its weights, which each band reads. */
    BAND_BYTES = 256 << 10,
    WEIGHT_BYTES = 192 << 10,
    /* Kernels compute up to this many rows at once. */
    BAND_ROW_UNIT = 4,
};

typedef struct rows {
    int64_t begin, end;
} rows;

/* What a thread holds, at the end of its scratch. */
typedef struct band_state {
    const td_chain *chain;
    char *scratch;
    int64_t image;
    rows held[TD_MAX_LINKS];
} band_state;

bool td_step_has_band(const td_step *step) {
    const td_shape *shape = step->node->output_count ? &step->outputs[0]->shape : NULL;
    return step->action.part && step->action.band.reach > 0 && shape && shape->rank == 4 &&
           step->inputs[0]->shape.rank == 4 && step->inputs[0]->shape.dims[0] == shape->dims[0] &&
           step->action.units == td_shape_span(shape, 0, 2);
}

static size_t weight_bytes(const td_step *step) {
    size_t bytes = 0;
    for (int i = 0; i < step->node->input_count; i++)
        if (step->inputs[i] && td_slot_is_known(td_slot_of(step->inputs[i])))
            bytes +=
                td_tensor_count(step->inputs[i]) * TD_MAX(td_types[step->inputs[i]->type].size, 2);
    return bytes;
}

static bool can_follow(const td_step *before, const td_step *step) {
    const td_tensor *between = before->outputs[0];
    if (!td_step_has_band(step) || td_slot_of(between)->readers != 1 ||
        td_tensor_bytes(between) / (size_t)between->shape.dims[0] < LARGE_TENSOR_BYTES ||
        !td_shape_equal(&between->shape, &step->inputs[0]->shape))
        return false;
    for (int i = 0; i < TD_MIN(step->node->input_count, TD_PART_INPUTS); i++)
        if (step->inputs[i] == between)
            return true;
    return false;
}

/* Lays out the bands for `band_rows` rows of the last output. Gives their size. */
static size_t lay_out_bands(td_chain *chain, int64_t band_rows) {
    size_t bytes = 0;
    int64_t rows = chain->band_rows = band_rows;
    for (int k = chain->count - 2; k >= 0; k--) {
        td_link *link = &chain->links[k];
        td_band band = link[1].step->action.band;
        rows = TD_MIN((rows - 1) * band.stride + band.reach, link->height);
        link->offset = bytes;
        bytes += td_round_up((size_t)rows * link->row_bytes, TD_ALIGNMENT);
    }
    return bytes;
}

static void add_link(td_chain *chain, const td_step *step) {
    const td_tensor *output = step->outputs[0];
    chain->links[chain->count++] = (td_link){
        .step = step,
        .height = output->shape.dims[1],
        .row_bytes = td_shape_span(&output->shape, 2, 4) * td_types[output->type].size,
    };
}

/* The longest chain from `steps` on whose thinnest bands and weights still fit the cache. */
static void extend_chain(td_chain *chain, const td_step *steps, int available) {
    add_link(chain, &steps[0]);
    size_t weights = weight_bytes(&steps[0]);
    while (chain->count < TD_MIN(available, TD_MAX_LINKS)) {
        const td_step *next = &steps[chain->count];
        if (!can_follow(next - 1, next) || (weights += weight_bytes(next)) > WEIGHT_BYTES)
            return;
        add_link(chain, next);
        if (lay_out_bands(chain, 1) > 2 * (size_t)BAND_BYTES) {
            chain->count--;
            return;
        }
    }
}

static void size_bands(td_chain *chain) {
    int64_t rows = 1;
    while (rows < chain->links[chain->count - 1].height &&
           lay_out_bands(chain, rows + 1) <= BAND_BYTES)
        rows++;
    if (rows > BAND_ROW_UNIT && rows < chain->links[chain->count - 1].height)
        rows -= rows % BAND_ROW_UNIT;
    size_t band_bytes = lay_out_bands(chain, rows), step_scratch = 0;
    for (int k = 0; k < chain->count; k++) {
        const td_action *action = &chain->links[k].step->action;
        step_scratch = TD_MAX(step_scratch, td_round_up(action->scratch_bytes, TD_ALIGNMENT));
    }
    for (int k = 0; k < chain->count; k++)
        chain->links[k].offset += step_scratch;
    chain->scratch_bytes = step_scratch + band_bytes + sizeof(band_state);
}

/* All the links run at once, so what any of them reads or writes lives through them all. */
static void install_chain(td_plan *plan, int first, const td_chain *chain) {
    int last = first + chain->count - 1;
    plan->steps[first].chain = chain;
    plan->scratch_bytes = TD_MAX(plan->scratch_bytes, chain->scratch_bytes);
    for (int s = first; s <= last; s++) {
        td_step *step = &plan->steps[s];
        step->in_chain = true;
        for (int i = 0; i < step->node->input_count; i++) {
            td_slot *input = td_slot_of(step->inputs[i]);
            if (input)
                input->last = TD_MAX(input->last, last);
        }
        if (s < last)
            td_slot_of(step->outputs[0])->storage = TD_BANDED;
        else
            td_slot_of(step->outputs[0])->first = first;
    }
}

td_status td_plan_chain(td_plan *plan, td_error *error) {
    for (int s = 0; s < plan->step_count; s++) {
        td_chain found = {0};
        if (td_step_has_band(&plan->steps[s]))
            extend_chain(&found, &plan->steps[s], plan->step_count - s);
        if (found.count < 2)
            continue;
        size_bands(&found);
        found.ops = plan->steps[s].node->op->name;
        for (int k = 1; found.ops && k < found.count; k++)
            found.ops =
                td_pool_format(&plan->pool, "%s+%s", found.ops, plan->steps[s + k].node->op->name);
        const td_chain *chain =
            found.ops ? td_pool_copy(&plan->pool, &found, 1, sizeof found) : NULL;
        if (!chain)
            return td_fail_memory(error);
        install_chain(plan, s, chain);
        s += found.count - 1;
    }
    return TD_OK;
}

/* Where the whole tensor would start, for the band to lie where it does. Steps index from there. */
static void *origin(const band_state *self, int k) {
    const td_link *link = &self->chain->links[k];
    size_t skipped = (size_t)(self->image * link->height + self->held[k].begin) * link->row_bytes;
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    return (void *)((uintptr_t)(self->scratch + link->offset) - skipped);
}

/* Keeps those held rows that are still wanted, at the start of the band. Gives the missing ones. */
static rows slide(band_state *self, int k, rows wanted) {
    const td_link *link = &self->chain->links[k];
    rows held = self->held[k];
    self->held[k] = wanted;
    if (wanted.begin < held.begin || wanted.begin >= held.end)
        return wanted;
    char *band = self->scratch + link->offset;
    int64_t kept_end = TD_MIN(held.end, wanted.end);
    memmove(band, band + (size_t)(wanted.begin - held.begin) * link->row_bytes,
            (size_t)(kept_end - wanted.begin) * link->row_bytes);
    return (rows){kept_end, wanted.end};
}

static void compute_band(band_state *self, rows last_rows) {
    const td_chain *chain = self->chain;
    int last = chain->count - 1, first = last;
    rows missing[TD_MAX_LINKS];
    missing[last] = last_rows;
    for (; first > 0 && missing[first].begin < missing[first].end; first--) {
        td_band band = chain->links[first].step->action.band;
        int64_t height = chain->links[first - 1].height;
        int64_t begin = missing[first].begin * band.stride - band.pad;
        int64_t end = (missing[first].end - 1) * band.stride - band.pad + band.reach;
        missing[first - 1] =
            slide(self, first - 1, (rows){TD_CLAMP(begin, 0, height), TD_CLAMP(end, 0, height)});
    }
    for (int k = first; k <= last; k++) {
        const td_step *step = chain->links[k].step;
        td_part part = td_step_whole_part(step, self->scratch);
        part.begin = (size_t)(self->image * chain->links[k].height + missing[k].begin);
        part.end = (size_t)(self->image * chain->links[k].height + missing[k].end);
        for (int i = 0; k > 0 && i < TD_MIN(step->node->input_count, TD_PART_INPUTS); i++)
            if (step->inputs[i] == step[-1].outputs[0])
                part.inputs[i] = origin(self, k - 1);
        if (k < last)
            part.output = origin(self, k);
        if (part.begin < part.end)
            step->action.part(step->action.params, &part);
    }
}

static band_state *state_in(const td_chain *chain, char *scratch) {
    return (band_state *)(scratch + chain->scratch_bytes) - 1;
}

void td_chain_resume(const void *chain, const td_part *part) {
    const td_chain *self = chain;
    band_state *state = state_in(self, part->scratch);
    int64_t height = self->links[self->count - 1].height;
    for (int64_t unit = (int64_t)part->begin; unit < (int64_t)part->end;) {
        if (state->image != unit / height)
            *state = (band_state){.chain = self, .scratch = part->scratch, .image = unit / height};
        int64_t end = TD_MIN((int64_t)part->end - state->image * height, height);
        for (int64_t y = unit % height; y < end; y += self->band_rows)
            compute_band(state, (rows){y, TD_MIN(y + self->band_rows, end)});
        unit = state->image * height + end;
    }
}

void td_chain_compute(const void *chain, const td_part *part) {
    state_in(chain, part->scratch)->image = -1;
    td_chain_resume(chain, part);
}
