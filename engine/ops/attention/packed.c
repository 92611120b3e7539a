/* ATTENTION over the tokens of many texts that lie in one matrix. All that is done for a text
 * depends on that text alone, so its bits are the same in any company. A unit is a head. */
#include <math.h>

#include "base/memory.h"
#include "engine/graph/runtime.h"
#include "engine/ops/attention/head.h"
#include "engine/ops/common/common.h"
#include "kernels/binary.h"

enum { QKV, TEXTS, QUERIES, ROTATIONS, DISTANCE_BIAS };

/* The length of a text is not known when the plan is made. This stands in for it in the cost. */
enum { USUAL_LENGTH = 128 };

typedef struct packed {
    td_head head; /* With the length of all tokens. */
    size_t heads, query_count, window;
    float scale;
    const float *distance_bias;
    size_t reach; /* Of the bias, to each side. */
} packed;

/* Consecutive rows of the output whose queries are all in one text. */
typedef struct text {
    size_t start, length;
    size_t row, rows;
} text;

/* A thread's scratch, after that of the head. */
typedef struct room {
    float *queries, *keys, *biases;
} room;

static size_t room_floats(const packed *self) {
    return (TD_QUERY_BLOCK + self->head.length) * self->head.key_size + 2 * self->head.length;
}

static room room_in(const packed *self, void *scratch) {
    room at = {.queries = (float *)scratch + td_head_scratch_bytes(&self->head) / sizeof(float)};
    at.keys = at.queries + TD_QUERY_BLOCK * self->head.key_size;
    at.biases = at.keys + self->head.length * self->head.key_size;
    return at;
}

static size_t token_of(const td_part *part, size_t row) {
    const int32_t *queries = part->inputs[QUERIES];
    return queries ? (size_t)queries[row] : row;
}

/* Copies a head's query or key, and turns it if there are rotations. */
static void take(const packed *self, const td_part *part, const float *column, size_t token,
                 float *restrict y) {
    size_t size = self->head.key_size, half = size / 2;
    const float *x = column + token * 3 * self->heads * size;
    if (!part->inputs[ROTATIONS]) {
        memcpy(y, x, size * sizeof *y);
        return;
    }
    const float *cosines = (const float *)part->inputs[ROTATIONS] + token * size;
    const float *sines = cosines + half;
    for (size_t i = 0; i < half; i++) {
        y[i] = x[i] * cosines[i] - x[half + i] * sines[i];
        y[half + i] = x[half + i] * cosines[i] + x[i] * sines[i];
    }
}

/* For each distance from 1 - length to length - 1. The softmax applies the scale to these too. */
static void spread_biases(const packed *self, size_t head, size_t length, float *biases) {
    int64_t reach = (int64_t)self->reach;
    const float *middle = self->distance_bias + head * (2 * self->reach + 1) + reach;
    float inverse = 1 / self->scale;
    for (int64_t distance = 1 - (int64_t)length; distance < (int64_t)length; distance++)
        *biases++ = middle[TD_CLAMP(distance, -reach, reach)] * inverse;
}

static size_t window_first(const packed *self, size_t position) {
    return position - TD_MIN(position, self->window);
}

static size_t window_end(const packed *self, size_t position, size_t length) {
    return TD_MIN(position + self->window + 1, length);
}

static void bias_and_mask(const packed *self, td_query_block block, size_t position, size_t length,
                          const float *biases, float *scores) {
    if (self->distance_bias)
        td_binary_for(self->head.tier)
            ->real[TD_BINARY_ADD](scores, biases + length - 1 - position + block.first, scores,
                                  block.end - block.first, -INFINITY, INFINITY);
    for (size_t key = block.first; key < window_first(self, position); key++)
        scores[key - block.first] = -INFINITY;
    for (size_t key = window_end(self, position, length); key < block.end; key++)
        scores[key - block.first] = -INFINITY;
}

static void attend(const packed *self, const td_part *part, text at, size_t index) {
    td_head head = self->head;
    room spare = room_in(self, part->scratch);
    size_t size = head.key_size, width = self->heads * size, stride = 3 * width;
    const float *q = (const float *)part->inputs[QKV] + index * size, *k = q + width,
                *v = k + width;
    td_head_rows keys = {k + at.start * stride, stride};
    if (part->inputs[ROTATIONS]) {
        for (size_t i = 0; i < at.length; i++)
            take(self, part, k, at.start + i, spare.keys + i * size);
        keys = (td_head_rows){spare.keys, size};
    }
    head.length = at.length;
    td_head_load(&head, keys, (td_head_rows){v + at.start * stride, stride}, at.rows,
                 part->scratch);
    if (self->distance_bias)
        spread_biases(self, index, at.length, spare.biases);

    bool is_in_place = !part->inputs[QUERIES] && !part->inputs[ROTATIONS];
    for (size_t row = at.row, end = row + at.rows; row < end && !td_run_is_stopped();
         row += TD_QUERY_BLOCK) {
        td_query_block block = {TD_MIN(TD_QUERY_BLOCK, end - row), .first = at.length};
        for (size_t r = 0; r < block.rows; r++) {
            size_t token = token_of(part, row + r);
            if (!is_in_place)
                take(self, part, q, token, spare.queries + r * size);
            block.first = TD_MIN(block.first, window_first(self, token - at.start));
            block.end = TD_MAX(block.end, window_end(self, token - at.start, at.length));
        }
        block.first -= block.first % TD_SCORE_UNIT;
        td_head_rows queries = {spare.queries, size};
        if (is_in_place)
            queries = (td_head_rows){q + row * stride, stride};
        td_head_score(&head, block, queries);
        for (size_t r = 0; r < block.rows; r++)
            bias_and_mask(self, block, token_of(part, row + r) - at.start, at.length, spare.biases,
                          head.scores + r * head.stride);
        td_head_weigh(&head, block, 1, (td_head_rows){0}, self->scale);
        td_head_mix(&head, block, (float *)part->output + row * width + index * size, width);
    }
}

static text text_from(const packed *self, const td_part *part, size_t row) {
    const int32_t *texts = part->inputs[TEXTS];
    size_t token = token_of(part, row);
    text at = {.start = token, .row = row};
    while (at.start && texts[at.start - 1] == texts[token])
        at.start--;
    while (at.start + at.length < self->head.length && texts[at.start + at.length] == texts[token])
        at.length++;
    while (row + at.rows < self->query_count &&
           token_of(part, row + at.rows) - at.start < at.length)
        at.rows++;
    return at;
}

static void compute(const void *params, const td_part *part) {
    const packed *self = params;
    size_t size = self->head.key_size;
    for (size_t row = 0; row < self->query_count;) {
        if (token_of(part, row) >= self->head.length) {
            for (size_t i = part->begin * size; i < part->end * size; i++)
                ((float *)part->output)[row * self->heads * size + i] = NAN;
            row++;
            continue;
        }
        text at = text_from(self, part, row);
        for (size_t head = part->begin; head < part->end; head++)
            attend(self, part, at, head);
        row += at.rows;
    }
}

static td_status read_positions(td_prep *prep, packed *self) {
    const td_tensor *rotations = td_prep_input(prep, ROTATIONS);
    const td_tensor *bias = td_prep_input(prep, DISTANCE_BIAS);
    if (rotations) {
        TD_REQUIRE(prep, self->head.key_size % 2 == 0,
                   "a head has %zu values; rotations need an even number", self->head.key_size);
        TD_TRY(td_expect_type(prep, rotations, TD_TYPE(FP32)));
        TD_TRY(td_expect_shape(
            prep, rotations, &TD_SHAPE((int64_t)self->head.length, (int64_t)self->head.key_size)));
    }
    if (bias) {
        TD_TRY(td_expect_type(prep, bias, TD_TYPE(FP32)));
        TD_TRY(td_expect_rank(prep, bias, 2, 2));
        self->reach = (size_t)bias->shape.dims[1] / 2;
        TD_TRY(td_expect_shape(prep, bias,
                               &TD_SHAPE((int64_t)self->heads, 2 * (int64_t)self->reach + 1)));
        self->distance_bias = bias->data;
    }
    return TD_OK;
}

static td_status prepare(td_prep *prep) {
    TD_PARAMS(prep, packed, self);
    const td_tensor *qkv = prep->inputs[QKV], *queries = td_prep_input(prep, QUERIES);
    TD_TRY(td_expect_rank(prep, qkv, 2, 2));
    int64_t heads = td_attr_int(prep, "heads", 1, 1, INT32_MAX);
    int64_t tokens = qkv->shape.dims[0], size = qkv->shape.dims[1] / (3 * heads);
    TD_REQUIRE(prep, size > 0 && qkv->shape.dims[1] == 3 * heads * size,
               "tensor '%s' has shape %s, which does not divide into 3 times %lld heads", qkv->name,
               td_shape_text(&qkv->shape).text, (long long)heads);
    TD_TRY(td_expect_type(prep, prep->inputs[TEXTS], TD_TYPE(INT32)));
    TD_TRY(td_expect_shape(prep, prep->inputs[TEXTS], &TD_SHAPE(tokens)));
    if (queries) {
        TD_TRY(td_expect_type(prep, queries, TD_TYPE(INT32)));
        TD_TRY(td_expect_rank(prep, queries, 1, 1));
    }
    int64_t rows = queries ? queries->shape.dims[0] : tokens;
    *self = (packed){
        .head = td_head_of(prep, (size_t)tokens, (size_t)size, (size_t)size),
        .heads = (size_t)heads,
        .query_count = (size_t)rows,
        .window = (size_t)td_attr_int(prep, "window", INT32_MAX, 0, INT32_MAX),
        .scale = (float)td_attr_real(prep, "scale", 1 / sqrt((double)size)),
    };
    TD_REQUIRE(prep, isnormal(self->scale) && self->scale > 0,
               "the scale is %g; expected one above zero", (double)self->scale);
    TD_TRY(read_positions(prep, self));

    td_action *action = &prep->action;
    action->part = compute;
    action->units = self->heads;
    action->scratch_bytes =
        td_head_scratch_bytes(&self->head) + room_floats(self) * sizeof(float) + TD_SLACK;
    action->macs = 2 * (uint64_t)(rows * TD_MIN(tokens, USUAL_LENGTH)) * (uint64_t)(heads * size);
    action->kernel = td_head_kernel_name(&self->head);
    return td_prep_output(prep, 0, TD_FP32, &TD_SHAPE(rows, heads * size));
}

const td_op td_packed_attention_ops[] = {
    {
        .name = "PACKED_ATTENTION",
        .prepare = prepare,
        .min_inputs = 2,
        .max_inputs = 5,
        .infer = td_infer_same_rank,
        .types = TD_TYPE(FP32),
        .value_inputs = TD_INPUT(DISTANCE_BIAS),
        .attributes = "heads scale window",
        .operands = "qkv, texts, queries?, rotations?, distance_bias? -> y",
        .note =
            "`qkv` is [tokens, 3 * heads * size]. A token sees those of its text, a run of equal "
            "numbers in `texts`, that are within `window` places. `queries` lists the tokens to "
            "compute; one out of range gives NaN. `rotations` is [tokens, size], cosines and "
            "then sines, and turns the two halves of each query and key. `distance_bias` is "
            "[heads, 2 * reach + 1], by the key's place less the query's.",
    },
    {0},
};
