/* NGRAM_COUNTS: how often each run of a vocabulary occurs in each row of tokens. */
#include <stdlib.h>

#include "engine/ops/common/operands.h"
#include "engine/ops/lookup/order.h"

enum { TOKENS, POOL, STARTS, COLUMNS, WEIGHTS };

typedef struct gram {
    size_t first, length, stride; /* In the pool, or in the tokens. */
    size_t index;                 /* Among the pool's grams. */
} gram;

typedef struct counter {
    td_tensor pool;
    const td_tensor *starts, *columns; /* Only while it is prepared. */
    const gram *grams;                 /* Sorted. */
    size_t count, width, shortest, longest, most_skipped;
    bool counts_once;
} counter;

static int compare_grams(const td_tensor *in_a, const gram *a, const td_tensor *in_b,
                         const gram *b) {
    int order = (a->length > b->length) - (a->length < b->length);
    for (size_t i = 0; !order && i < a->length; i++)
        order = td_compare_elements(in_a, a->first + i * a->stride, in_b, b->first + i * b->stride);
    return order;
}

static const gram *find_gram(const counter *self, const td_tensor *pool, const td_tensor *tokens,
                             gram sought) {
    for (size_t low = 0, high = self->count; low < high;) {
        size_t middle = (low + high) / 2;
        int order = compare_grams(tokens, &sought, pool, &self->grams[middle]);
        if (order == 0)
            return &self->grams[middle];
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}

static void count_gram(const td_run *run, size_t index, float *row) {
    const td_tensor *weights = run->input_count > WEIGHTS ? run->inputs[WEIGHTS] : NULL;
    float *total = row + td_tensor_int(run->inputs[COLUMNS], index);
    *total = (((const counter *)run->params)->counts_once ? 0 : *total) +
             (weights ? ((const float *)weights->data)[index] : 1);
}

static td_status count_grams(td_run *run) {
    const counter *self = run->params;
    const td_tensor *tokens = run->inputs[TOKENS];
    size_t length = (size_t)tokens->shape.dims[tokens->shape.rank - 1];
    float *counts = memset(run->outputs[0]->data, 0, td_tensor_bytes(run->outputs[0]));
    for (size_t at = 0; at < td_tensor_count(tokens); at++) {
        size_t after = length - 1 - at % length;
        for (size_t size = self->shortest; size <= TD_MIN(self->longest, after + 1); size++) {
            size_t widest = size == 1 ? 1 : TD_MIN(self->most_skipped + 1, after / (size - 1));
            for (size_t stride = 1; stride <= widest; stride++) {
                const gram *found =
                    find_gram(self, run->inputs[POOL], tokens, (gram){at, size, stride, 0});
                if (found)
                    count_gram(run, found->index, counts + at / length * self->width);
            }
        }
    }
    return TD_OK;
}

/* Where the grams of a length start in the pool; its end for a length that it lacks. */
static int64_t start_of(const counter *self, size_t length) {
    return length <= td_tensor_count(self->starts) ? td_tensor_int(self->starts, length - 1)
                                                   : (int64_t)td_tensor_count(&self->pool);
}

static int by_tokens(const void *a, const void *b, void *pool) {
    return compare_grams(pool, a, pool, b);
}

static void list_grams(void *memory, const void *context) {
    const counter *self = context;
    gram *grams = memory;
    for (size_t length = 1, i = 0; length <= td_tensor_count(self->starts); length++)
        for (size_t at = (size_t)start_of(self, length); at < (size_t)start_of(self, length + 1);
             at += length, i++)
            grams[i] = (gram){at, length, 1, i};
    qsort_r(grams, self->count, sizeof *grams, by_tokens, (void *)&self->pool);
}

static td_status check_vocabulary(td_prep *prep, counter *self) {
    TD_TRY(td_expect_type(prep, &self->pool, 1u << prep->inputs[TOKENS]->type));
    TD_TRY(td_expect_type(prep, self->starts, TD_TYPES_INDEX));
    TD_TRY(td_expect_type(prep, self->columns, TD_TYPES_INDEX));
    for (size_t length = 1; length <= td_tensor_count(self->starts); length++) {
        int64_t start = start_of(self, length), end = start_of(self, length + 1);
        TD_REQUIRE(prep,
                   start >= 0 && start <= end && end <= TD_MAX_ELEMENTS &&
                       (size_t)(end - start) % length == 0,
                   "the pool does not divide into grams of %zu", length);
        self->count += (size_t)(end - start) / length;
    }
    TD_REQUIRE(prep, self->count <= td_tensor_count(self->columns),
               "there are %zu columns for %zu grams", td_tensor_count(self->columns), self->count);
    const td_tensor *weights = td_prep_input(prep, WEIGHTS);
    if (weights) {
        TD_TRY(td_expect_type(prep, weights, TD_TYPE(FP32)));
        TD_TRY(td_expect_shape(prep, weights, &self->columns->shape));
    }
    for (size_t i = 0; i < td_tensor_count(self->columns); i++) {
        int64_t column = td_tensor_int(self->columns, i);
        TD_REQUIRE(prep, column >= 0 && column < TD_MAX_ELEMENTS,
                   "column %" PRId64 " is out of range", column);
        self->width = TD_MAX(self->width, (size_t)column + 1);
    }
    return TD_OK;
}

static td_status prepare(td_prep *prep) {
    td_shape shape = prep->inputs[TOKENS]->shape;
    TD_TRY(td_expect_rank(prep, prep->inputs[TOKENS], 1, 2));
    TD_PARAMS(prep, counter, self);
    *self = (counter){*prep->inputs[POOL],
                      prep->inputs[STARTS],
                      prep->inputs[COLUMNS],
                      .shortest = (size_t)td_attr_int(prep, "min_gram_length", 1, 1, INT32_MAX),
                      .longest = (size_t)td_attr_int(prep, "max_gram_length", 1, 1, INT32_MAX),
                      .most_skipped = (size_t)td_attr_int(prep, "max_skip_count", 0, 0, INT32_MAX),
                      .counts_once = td_attr_flag(prep, "once", false)};
    TD_TRY(check_vocabulary(prep, self));
    self->longest = TD_MIN(self->longest, td_tensor_count(self->starts));
    if (!(self->grams =
              td_prep_shared(prep, 0, (self->count + 1) * sizeof(gram), list_grams, self)))
        return prep->error->status;
    shape.dims[shape.rank - 1] = (int64_t)self->width;
    prep->action.run = count_grams;
    td_rows_keep(prep, TOKENS, TD_AXES_FROM(shape.rank - 1));
    return td_prep_output(prep, 0, TD_FP32, &shape);
}

static void infer(td_inference *inference) {
    td_infer_output(inference, 0, TD_FP32, td_shape_of_rank(td_data_shape(inference).rank));
}

const td_op td_ngram_ops[] = {
    {"NGRAM_COUNTS", prepare, TD_OPERANDS(WEIGHTS, WEIGHTS + 1), .infer = infer,
     .types = TD_TYPE(INT64) | TD_TYPE(STRING),
     .value_inputs = TD_INPUT(POOL) | TD_INPUT(STARTS) | TD_INPUT(COLUMNS),
     .attributes = "min_gram_length max_gram_length max_skip_count once",
     .operands = "tokens, pool, starts, columns, weights? -> counts",
     .note = "The pool has the grams of one token, then those of two, and so on from `starts`. "
             "Each adds its weight to its column, or with `once` sets it."},
    {0},
};
