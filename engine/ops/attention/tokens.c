/* Where the tokens of packed texts come from, and where each stands in its text. */
#include <inttypes.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/common.h"

/* ---- TOKEN_POSITIONS ---- */

typedef struct positions_params {
    int64_t limit, padding_id;
} positions_params;

static td_status run_positions(td_run *run) {
    const positions_params *params = run->params;
    const int32_t *texts = run->inputs[0]->data;
    const td_tensor *ids = run->input_count > 1 ? run->inputs[1] : NULL;
    int32_t *positions = run->outputs[0]->data;
    size_t count = td_tensor_count(run->inputs[0]);
    for (size_t start = 0, end; start < count; start = end) {
        int64_t next = ids ? params->padding_id + 1 : 0;
        for (end = start; end < count && texts[end] == texts[start]; end++) {
            bool is_padding = ids && td_tensor_int(ids, end) == params->padding_id;
            positions[end] = (int32_t)(is_padding ? params->padding_id : next++);
        }
        if (end - start > (size_t)params->limit)
            return td_run_fail(run, "a text has %zu tokens; the model's limit is %" PRId64,
                               end - start, params->limit);
    }
    return TD_OK;
}

static td_status prepare_positions(td_prep *prep) {
    const td_tensor *texts = prep->inputs[0], *ids = td_prep_input(prep, 1);
    TD_TRY(td_expect_rank(prep, texts, 1, 1));
    if (ids) {
        TD_TRY(td_expect_type(prep, ids, TD_TYPES_INDEX));
        TD_TRY(td_expect_shape(prep, ids, &texts->shape));
    }
    TD_PARAMS(prep, positions_params, params);
    params->limit = td_attr_int(prep, "limit", INT32_MAX / 2, 1, INT32_MAX / 2);
    params->padding_id = td_attr_int(prep, "padding_id", 1, 0, INT32_MAX / 2);
    prep->action.run = run_positions;
    prep->action.kernel = "positions";
    return td_prep_output(prep, 0, TD_INT32, &texts->shape);
}

/* ---- UNPAD_TOKENS ---- */

enum { TEXTS, FIRSTS, TOKENS, PLACES, PACKED };

static td_status count_tokens(td_run *run, int64_t *count) {
    const td_tensor *mask = run->inputs[0];
    int64_t length = mask->shape.dims[1];
    const int64_t *row = mask->data;
    *count = 0;
    for (int64_t text = 0; text < mask->shape.dims[0]; text++, row += length) {
        int64_t ones = 0, end = length;
        while (ones < length && row[ones] == 1)
            ones++;
        while (end > ones && row[end - 1] == 0)
            end--;
        if (!ones || end > ones)
            return td_run_fail(run,
                               "row %" PRId64 " of '%s' is not one or more ones followed by zeros",
                               text, mask->name);
        *count += ones;
    }
    return TD_OK;
}

static td_status run_unpad(td_run *run) {
    const td_shape *padded = &run->inputs[0]->shape;
    int64_t count;
    TD_TRY(count_tokens(run, &count));
    for (int i = 0; i < run->output_count; i++)
        TD_TRY(
            td_run_output(run, i, i < PACKED ? TD_INT32 : TD_INT64,
                          i == PLACES ? padded : &TD_SHAPE(i == FIRSTS ? padded->dims[0] : count)));
    const int64_t *mask = run->inputs[0]->data;
    int32_t *texts = run->outputs[TEXTS]->data, *firsts = run->outputs[FIRSTS]->data;
    int32_t *tokens = run->outputs[TOKENS]->data, *places = run->outputs[PLACES]->data;
    size_t length = (size_t)padded->dims[1], cells = td_shape_count(padded);
    int32_t token = 0;
    for (size_t at = 0; at < cells; at++) {
        places[at] = mask[at] ? token : (int32_t)count;
        if (!mask[at])
            continue;
        if (at % length == 0)
            firsts[at / length] = token;
        for (int i = 1; i < run->input_count; i++)
            ((int64_t *)run->outputs[PACKED + i - 1]->data)[token] =
                ((const int64_t *)run->inputs[i]->data)[at];
        texts[token] = (int32_t)(at / length);
        tokens[token] = token;
        token++;
    }
    return TD_OK;
}

static td_status prepare_unpad(td_prep *prep) {
    TD_REQUIRE(prep, prep->output_count == PACKED + prep->input_count - 1,
               "it has %d inputs and %d outputs; expected %s", prep->input_count,
               prep->output_count, prep->op->operands);
    TD_TRY(td_expect_rank(prep, prep->inputs[0], 2, 2));
    for (int i = 1; i < prep->input_count; i++) {
        TD_TRY(td_expect_type(prep, prep->inputs[i], TD_TYPE(INT64)));
        TD_TRY(td_expect_shape(prep, prep->inputs[i], &prep->inputs[0]->shape));
    }
    prep->action.run = run_unpad;
    prep->action.kernel = "unpad";
    return TD_OK;
}

static void infer_unpad(td_inference *inference) {
    for (int i = 0; i < inference->node->output_count; i++)
        td_infer_output(inference, i, i < PACKED ? TD_INT32 : TD_INT64,
                        td_shape_of_rank(i == PLACES ? 2 : 1));
}

const td_op td_token_ops[] = {
    {
        .name = "TOKEN_POSITIONS",
        .prepare = prepare_positions,
        .min_inputs = 1,
        .max_inputs = 2,
        .infer = td_infer_same_shape,
        .types = TD_TYPE(INT32),
        .attributes = "limit padding_id",
        .operands = "texts, ids? -> positions",
        .note =
            "Counts from 0 in each run of equal numbers, and fails for one longer than `limit`. "
            "With `ids` it counts from `padding_id` + 1, and that id gets itself, as in RoBERTa.",
    },
    {
        .name = "UNPAD_TOKENS",
        .prepare = prepare_unpad,
        .min_inputs = 1,
        .max_inputs = TD_MANY,
        .min_outputs = PACKED,
        .max_outputs = TD_MANY,
        .infer = infer_unpad,
        .types = TD_TYPE(INT64),
        .flags = TD_OP_SHAPES_AT_RUN,
        .operands = "mask, x... -> texts, firsts, tokens, places, packed...",
        .note =
            "Keeps the cells of each [batch, length] `x` where the mask, ones and then zeros, is "
            "1. `texts` has the row of each, `firsts` where each row starts, `tokens` their "
            "indices, and `places` the index of each cell, or their count for padding.",
    },
    {0},
};
