/* softmax(scale * q k' + mask) v for each head, a block of queries at a time, so that the scores
 * stay in cache and the heads are never copied apart. Infinities and rows that are masked whole
 * give what the separate operators would. */
#include <math.h>
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/attention/masks.h"
#include "engine/ops/attention/rounded.h"
#include "engine/ops/common/common.h"
#include "engine/ops/common/rows.h"
#include "engine/ops/operands.h"

enum { MAX_INPUTS = TD_ATTENTION_MASK + TD_MAX_MASKS };
_Static_assert((int)MAX_INPUTS <= TD_PART_INPUTS, "a part must hold every mask");

/* The axes of the scores. */
enum { BATCH, HEAD, QUERY, KEY, SCORE_AXES };

typedef struct operand {
    size_t batch, length, heads, size;
    size_t first, stride; /* In floats: to its first head, and from one token to the next. */
} operand;

typedef struct mask {
    int input;
    bool is_condition;
    size_t strides[SCORE_AXES];
} mask;

typedef struct attention {
    operand q, k, v, y; /* The scores have the length of y, and that of v for each. */
    float scale, beta, fill;
    bool nan_to_zero;
    mask masks[TD_MAX_MASKS];
    int mask_count;
    td_head head;
    const td_rounded *rounded; /* If not NULL, it does the work. */
} attention;

/* One head's work. */
typedef struct head {
    const void *const *inputs;
    size_t batch, index;
    td_head_rows queries, keys, values;
    td_masks masks;
    float bound; /* See score_bound; negative until it is needed. */
} head;

/* A mask may have more queries or keys than there are, and a single one then stands for all. */
static td_head_rows rows_of(const attention *self, const head *at, const operand *of, int input) {
    const float *start = (const float *)at->inputs[input] + of->first +
                         at->batch % of->batch * of->length * of->stride +
                         at->index / (self->y.heads / of->heads) * of->size;
    return (td_head_rows){start, of->length > 1 ? of->stride : 0};
}

static td_masks masks_of(const attention *self, const head *at, float *room) {
    td_masks masks = {self->head.tier, .count = self->mask_count, .keys = self->v.length,
                      .fill = self->fill, .room = room};
    for (int i = 0; i < self->mask_count; i++) {
        const mask *given = &self->masks[i];
        size_t first = at->batch * given->strides[BATCH] + at->index * given->strides[HEAD];
        masks.list[i] = (td_mask){(const char *)at->inputs[given->input] +
                                      first * (given->is_condition ? 1 : sizeof(float)),
                                  given->is_condition, given->strides[QUERY], given->strides[KEY]};
    }
    return masks;
}

/* No scaled score is larger in size, with room for rounding. NaN unless all operands are finite: a
 * weight of 0 would not hide one that is not. */
static float score_bound(const attention *self, const head *at) {
    const td_attention_kernels *kernels = td_attention_for(self->head.tier);
    size_t keys = self->v.length, size = self->q.size;
    float sums = kernels->magnitude(at->queries.data, at->queries.stride, self->y.length, size) *
                 kernels->magnitude(at->keys.data, at->keys.stride, keys, size) * (float)size *
                 1.25f;
    float values = kernels->magnitude(at->values.data, at->values.stride, keys, self->v.size);
    return isfinite(sums) && values < 0x1p127f ? sums * fabsf(self->scale) : NAN;
}

/* The keys that some of `rows` queries give a weight to. */
static td_query_block keys_seen(const attention *self, head *at, size_t query, size_t rows) {
    td_query_block all = {rows, .end = self->v.length};
    td_query_block guess = td_masks_guess(&at->masks, query, rows);
    if (guess.end - guess.first == all.end)
        return all;
    if (at->bound < 0)
        at->bound = score_bound(self, at);
    return isfinite(at->bound) && td_masks_prove(&at->masks, query, guess, at->bound, self->beta)
               ? guess
               : all;
}

static void attend(const attention *self, head *at, float *output, float *scratch) {
    const operand *y = &self->y;
    td_head core = self->head;
    at->queries = rows_of(self, at, &self->q, TD_ATTENTION_QUERY);
    at->keys = rows_of(self, at, &self->k, TD_ATTENTION_KEY);
    at->values = rows_of(self, at, &self->v, TD_ATTENTION_VALUE);
    if (self->rounded) {
        at->masks = masks_of(self, at, NULL);
        output += (at->batch * y->length * y->heads + at->index) * y->size;
        td_rounded_attend(self->rounded,
                          &(td_rounded_head){at->queries, at->keys, at->values, y->length,
                                             &at->masks, output, y->heads * y->size},
                          scratch);
        return;
    }
    at->masks = masks_of(self, at, scratch + td_head_scratch_bytes(&core) / sizeof(float));
    at->bound = -1;
    /* For a few queries, the proof would cost more than the keys that it leaves out. */
    bool narrows = y->length >= TD_QUERY_BLOCK, is_by_key = td_masks_are_by_key(&at->masks);
    td_query_block block = {.end = core.length};
    if (narrows && is_by_key) {
        block = keys_seen(self, at, 0, 1);
        td_masks_drop_idle(&at->masks, block);
        core.length = block.end;
    }
    td_head_load(&core, at->keys, at->values, y->length, scratch);

    for (size_t query = 0; query < y->length && !td_run_is_stopped(); query += TD_QUERY_BLOCK) {
        block.rows = TD_MIN(TD_QUERY_BLOCK, y->length - query);
        if (narrows && !is_by_key)
            block = keys_seen(self, at, query, block.rows);
        td_head_score(
            &core, block,
            (td_head_rows){at->queries.data + query * at->queries.stride, at->queries.stride});
        td_masks_weigh(&at->masks, query, block, &core, self->scale, self->beta);
        if (self->nan_to_zero)
            td_head_clear_nan(&core, block);
        td_head_mix(&core, block,
                    output + ((at->batch * y->length + query) * y->heads + at->index) * y->size,
                    y->heads * y->size);
    }
}

static void compute(const void *params, const td_part *part) {
    const attention *self = params;
    for (size_t unit = part->begin; unit < part->end; unit++)
        attend(self, &(head){part->inputs, unit / self->y.heads, .index = unit % self->y.heads},
               part->output, part->scratch);
}

static td_status sum_no_values(td_run *run) {
    memset(run->outputs[0]->data, 0, td_tensor_bytes(run->outputs[0]));
    return TD_OK;
}

/* ---- Preparing ---- */

static td_status choose_heads(td_prep *prep, int input, operand *of) {
    int64_t ranges[2 * TD_ATTENTION_MASK] = {0}, *own = ranges + 2 * (size_t)input;
    td_attr_ints(prep, "head_ranges", ranges, TD_COUNT_OF(ranges));
    TD_REQUIRE(prep, 0 <= own[0] && own[0] <= own[1] && (size_t)own[1] <= of->heads,
               "head_ranges asks for heads %lld up to %lld of tensor '%s', which has %zu",
               (long long)own[0], (long long)own[1], prep->inputs[input]->name, of->heads);
    of->first = (size_t)own[0] * of->size;
    of->heads = own[1] ? (size_t)(own[1] - own[0]) : of->heads;
    return TD_OK;
}

static td_status read_operand(td_prep *prep, int input, operand *result) {
    const td_tensor *tensor = prep->inputs[input];
    TD_TRY(td_expect_type(prep, tensor, TD_TYPE(FP32)));
    TD_TRY(td_expect_rank(prep, tensor, 3, 4));
    const int64_t *dims = tensor->shape.dims;
    *result = (operand){(size_t)dims[0], (size_t)dims[1], (size_t)dims[2], (size_t)dims[3],
                        .stride = td_shape_span(&tensor->shape, 2, tensor->shape.rank)};
    if (tensor->shape.rank == 4)
        return choose_heads(prep, input, result);
    int64_t heads = td_attr_int(prep, "heads", 1, 1, INT32_MAX);
    TD_REQUIRE(prep, dims[2] % heads == 0,
               "tensor '%s' has shape %s, which does not divide into %lld heads", tensor->name,
               td_shape_text(&tensor->shape).text, (long long)heads);
    result->heads = (size_t)heads;
    result->size = (size_t)(dims[2] / heads);
    return TD_OK;
}

/* The scores never exist whole, so they may have more elements than a tensor. */
static td_status broadcast_scores(td_prep *prep, const td_shape *other, td_shape *scores) {
    for (int back = 1; back <= other->rank; back++) {
        int64_t *size = &scores->dims[SCORE_AXES - back], given = other->dims[other->rank - back];
        TD_REQUIRE(prep, *size == given || *size == 1 || given == 1,
                   "shape %s does not broadcast with the scores, %s", td_shape_text(other).text,
                   td_shape_text(scores).text);
        *size = given == 1 ? *size : given;
    }
    return TD_OK;
}

/* Broadcasts the scores with the batch and heads of the keys or the values. */
static td_status join_heads(td_prep *prep, const attention *self, const operand *shared,
                            td_shape *scores) {
    bool serves_groups = td_attr_flag(prep, "grouped", true) && shared->heads && self->q.heads &&
                         self->q.heads % shared->heads == 0;
    td_shape own =
        TD_SHAPE((int64_t)shared->batch, serves_groups ? 1 : (int64_t)shared->heads, 1, 1);
    return broadcast_scores(prep, &own, scores);
}

static td_status find_scores_shape(td_prep *prep, const attention *self, td_shape *scores) {
    const operand *q = &self->q, *k = &self->k;
    *scores =
        TD_SHAPE((int64_t)q->batch, (int64_t)q->heads, (int64_t)q->length, (int64_t)k->length);
    td_shape unmasked = *scores;
    TD_TRY(join_heads(prep, self, k, scores));
    TD_TRY(join_heads(prep, self, &self->v, scores));
    for (int i = TD_ATTENTION_MASK; i < prep->input_count; i++) {
        if (!prep->inputs[i])
            continue;
        TD_TRY(td_expect_type(prep, prep->inputs[i], TD_TYPE(FP32) | TD_TYPE(BOOL)));
        TD_TRY(td_expect_rank(prep, prep->inputs[i], 0, SCORE_AXES));
        TD_TRY(broadcast_scores(prep, &prep->inputs[i]->shape, scores));
    }
    bool is_exact =
        k->batch == q->batch && self->v.batch == q->batch && td_shape_equal(scores, &unmasked);
    TD_REQUIRE(prep,
               k->size == q->size && (size_t)scores->dims[KEY] == self->v.length &&
                   (is_exact || !td_attr_flag(prep, "strict", false)),
               "queries %s, keys %s and values %s do not match",
               td_shape_text(&prep->inputs[TD_ATTENTION_QUERY]->shape).text,
               td_shape_text(&prep->inputs[TD_ATTENTION_KEY]->shape).text,
               td_shape_text(&prep->inputs[TD_ATTENTION_VALUE]->shape).text);
    return TD_OK;
}

static void list_masks(const td_prep *prep, attention *self, const td_shape *scores) {
    for (int i = TD_ATTENTION_MASK; i < prep->input_count; i++) {
        if (!prep->inputs[i])
            continue;
        mask *added = &self->masks[self->mask_count++];
        *added = (mask){i, .is_condition = prep->inputs[i]->type == TD_BOOL};
        td_broadcast_strides(&prep->inputs[i]->shape, scores, added->strides);
    }
}

/* The axis of an input that stands for the batch, which is negative if it has none. */
static int batch_axis(const td_prep *prep, int input) {
    return input < TD_ATTENTION_MASK ? 0 : prep->inputs[input]->shape.rank - SCORE_AXES;
}

static void follow_rows(td_prep *prep) {
    int leader = 0;
    while (leader < prep->input_count && td_rows_axis(prep, leader) < 0)
        leader++;
    if (leader == prep->input_count)
        return;
    for (int i = 0; i < prep->input_count; i++)
        if (prep->inputs[i] && !td_rows_broadcast_with(prep, i, batch_axis(prep, i), leader))
            return;
    td_rows_move(prep, leader, 0);
}

static td_status prepare(td_prep *prep) {
    TD_PARAMS(prep, attention, self);
    operand *y = &self->y;
    TD_TRY(read_operand(prep, TD_ATTENTION_QUERY, &self->q));
    TD_TRY(read_operand(prep, TD_ATTENTION_KEY, &self->k));
    TD_TRY(read_operand(prep, TD_ATTENTION_VALUE, &self->v));
    td_shape scores;
    TD_TRY(find_scores_shape(prep, self, &scores));
    list_masks(prep, self, &scores);
    const int64_t *dims = scores.dims, size = (int64_t)self->v.size;
    *y = (operand){(size_t)dims[BATCH], (size_t)dims[QUERY], (size_t)dims[HEAD],
                   .size = (size_t)size};
    TD_TRY(td_prep_output(prep, 0, TD_FP32,
                          prep->inputs[TD_ATTENTION_QUERY]->shape.rank == 3
                              ? &TD_SHAPE(dims[BATCH], dims[QUERY], dims[HEAD] * size)
                              : &TD_SHAPE(dims[BATCH], dims[QUERY], dims[HEAD], size)));
    follow_rows(prep);

    self->scale = (float)td_attr_real(prep, "scale", 1 / sqrt((double)TD_MAX(self->q.size, 1)));
    self->beta = (float)td_attr_real(prep, "beta", 1);
    self->fill = (float)td_attr_real(prep, "fill", -INFINITY);
    self->nan_to_zero = td_attr_flag(prep, "nan_to_zero", false);
    TD_REQUIRE(prep, self->beta > 0, "beta is %g; expected more than 0", (double)self->beta);
    self->head = td_head_of(prep, self->v.length, self->k.size, self->v.size);

    td_action *action = &prep->action;
    action->kernel = td_head_kernel_name(&self->head);
    if (!self->v.length || !td_tensor_count(prep->outputs[0])) {
        action->run = sum_no_values;
        return TD_OK;
    }
    action->part = compute;
    action->units = y->batch * y->heads;
    if (!td_size_add(td_head_scratch_bytes(&self->head), td_masks_room_bytes(self->v.length),
                     &action->scratch_bytes))
        action->scratch_bytes = SIZE_MAX;
    TD_TRY(td_rounded_prepare(prep, &self->head, self->mask_count, &self->rounded));
    if (self->rounded) {
        action->kernel = "attention-8";
        action->scratch_bytes = td_rounded_scratch_bytes(self->rounded);
    }
    action->macs = (uint64_t)action->units * y->length * self->v.length * (self->q.size + y->size);
    return TD_OK;
}

static void infer(td_inference *inference) {
    td_shape queries = td_input_shape(inference, TD_ATTENTION_QUERY);
    td_shape values = td_input_shape(inference, TD_ATTENTION_VALUE);
    td_shape result = td_shape_of_rank(queries.rank);
    /* A size of 1 may be broadcast to any other. */
    for (int axis = 0; queries.rank > 2 && axis < queries.rank - 1; axis++)
        if (queries.dims[axis] != 1)
            result.dims[axis] = queries.dims[axis];
    if (td_node_attr(inference->node, "head_ranges") && queries.rank == 4)
        result.dims[2] = TD_ANY_SIZE;
    if (queries.rank == 4 && values.rank == 4)
        result.dims[3] = values.dims[3];
    td_infer_shape(inference, result);
}

const td_op td_attention_ops[] = {
    {
        .name = "ATTENTION",
        .prepare = prepare,
        .min_inputs = TD_ATTENTION_MASK,
        .max_inputs = MAX_INPUTS,
        .infer = infer,
        .types = TD_TYPE(FP32),
        .attributes = "heads head_ranges scale beta fill nan_to_zero grouped strict steps grids",
        .operands = "q, k, v, mask?, mask?, mask? -> y",
        .note = "Operands are [batch, length, heads * size] or [batch, length, heads, size], and "
                "broadcast. `head_ranges` gives, for each of rank 4, the first of its heads to use "
                "and the end, or 0 and 0 for all. Unless `grouped` is 0, a head of k or v may "
                "serve several of q. Each "
                "mask in turn is added to the scores or, if BOOL, sets them to `fill` where false. "
                "`nan_to_zero` gives no weight to a row whose softmax is NaN. With `strict`, "
                "batches must be equal and masks enlarge nothing. "
                "`steps` and `grids` stand for a quantised file's roundings; see "
                "engine/ops/attention/rounded.h.",
    },
    {0},
};
