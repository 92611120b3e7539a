#include "engine/ops/attention/head.h"

#include <string.h>

#include "base/memory.h"
#include "kernels/move.h"
#include "kernels/reduced.h"
#include "kernels/staging.h"

enum { LINE_FLOATS = TD_ALIGNMENT / sizeof(float), SLACK_FLOATS = TD_SLACK / sizeof(float) };
/* Below this length, setting the tiles up takes longer than the products. */
enum { AMX_LEAST_LENGTH = 48 };

td_head td_head_of(const td_prep *prep, size_t length, size_t key_size, size_t value_size) {
    const td_gemm_kernels *narrow = td_gemm_bf16_for(prep->tier);
    if (!narrow && prep->precision == TD_PRECISION_BF16)
        narrow = td_gemm_bf16_emulated_for(prep->tier);
    /* Kernels that pair their words take only packed weights. */
    bool in_bfloats = prep->precision != TD_PRECISION_FP32 && narrow && !narrow->pairs_words &&
                      key_size && key_size % 2 == 0;
    return (td_head){.tier = prep->tier,
                     .products = in_bfloats ? narrow : td_gemm_for(prep->tier),
                     .amx =
                         in_bfloats && td_cpu_has(TD_CPU_AMX_BF16) ? td_amx_for(prep->tier) : NULL,
                     .in_bfloats = in_bfloats,
                     .length = length,
                     .key_size = key_size,
                     .value_size = value_size};
}

/* An odd number of cache lines, so that the rows spread over all sets of the cache. */
static size_t stride_of(const td_head *head) {
    return td_round_up(head->length, TD_SCORE_UNIT) + LINE_FLOATS;
}

static size_t words_of(const td_head *head, size_t values) {
    return head->in_bfloats ? td_divide_up(values, 2) : values;
}

static size_t query_floats(const td_head *head) {
    return td_round_up(TD_QUERY_BLOCK * words_of(head, head->key_size), LINE_FLOATS) + SLACK_FLOATS;
}

/* The keys in bf16 wait for their transpose where the values go afterwards. */
static size_t value_rows(const td_head *head) {
    return TD_MAX(head->value_size, head->in_bfloats ? head->key_size / 2 : 0) + 1;
}

/* AMX reads whole tiles of both matrices. */
static size_t key_rows(const td_head *head) {
    return td_round_up(words_of(head, head->key_size), head->amx ? TD_AMX_ROWS : 1);
}

size_t td_head_scratch_bytes(const td_head *head) {
    size_t rows = key_rows(head) + value_rows(head) + TD_QUERY_BLOCK, bytes;
    size_t gathered =
        td_amx_gathered_bytes(TD_QUERY_BLOCK, words_of(head, TD_MAX(head->length, head->key_size)));
    return td_size_mul(rows * sizeof(float), stride_of(head), &bytes) &&
                   td_size_add(bytes,
                               query_floats(head) * sizeof(float) + (head->amx ? gathered : 0),
                               &bytes)
               ? bytes
               : SIZE_MAX;
}

static bool uses_amx(const td_head *head) {
    return head->amx && head->length >= AMX_LEAST_LENGTH;
}

static void multiply(const td_head *head, td_gemm *product) {
    if (!uses_amx(head)) {
        head->products->real(product);
        return;
    }
    head->amx->gather(product, 0, head->gathered);
    product->x = head->gathered;
    head->amx->multiply_bf16(product);
}

/* Gives the rows as the products read them: as they are, or in bf16 at `room`. */
static td_head_rows staged(const td_head *head, td_head_rows rows, size_t count, float *room) {
    if (!head->in_bfloats)
        return rows;
    size_t words = head->key_size / 2;
    td_runs runs = {count, head->key_size, rows.stride * sizeof(float), words * sizeof(float)};
    td_staging_for(head->tier)
        ->stage(&(td_staging){.from = TD_FROM_REALS_AS_BF16}, rows.data, room, &runs);
    return (td_head_rows){room, words};
}

void td_head_load(td_head *head, td_head_rows keys, td_head_rows values, size_t queries,
                  void *scratch) {
    const td_move_kernels *move = td_move_for(head->tier);
    size_t words = words_of(head, head->key_size);
    head->stride = stride_of(head);
    head->queries = scratch;
    head->keys = head->queries + query_floats(head);
    float *copy = head->keys + key_rows(head) * head->stride;
    head->scores = copy + value_rows(head) * head->stride;
    head->gathered = (uint8_t *)(head->scores + TD_QUERY_BLOCK * head->stride);
    keys = staged(head, keys, head->length, copy);
    if (words)
        move->transpose((char *)head->keys, (ptrdiff_t)(head->stride * sizeof(float)),
                        (const char *)keys.data, (ptrdiff_t)(keys.stride * sizeof(float)), words,
                        head->length, sizeof(float));
    head->values = (td_head_rows){copy, head->value_size};
    if (head->in_bfloats) {
        td_attention_for(head->tier)
            ->pair_rows(values.data, values.stride, head->length, head->value_size, (void *)copy);
    } else if (queries > TD_QUERY_BLOCK && values.stride > head->value_size) {
        /* Where they lie, among those of the other heads, the values fall into a few sets. */
        size_t bytes = head->value_size * sizeof(float);
        move->copy((char *)copy, (ptrdiff_t)bytes, (const char *)values.data,
                   (ptrdiff_t)(values.stride * sizeof(float)), head->length, bytes);
    } else {
        head->values = values;
    }
    if (!uses_amx(head))
        return;
    memset(head->keys + words * head->stride, 0,
           (key_rows(head) - words) * head->stride * sizeof(float));
    memset(copy + words_of(head, head->length) * head->value_size, 0,
           TD_AMX_ROWS * head->value_size * sizeof(float));
}

void td_head_score(const td_head *head, td_query_block block, td_head_rows queries) {
    if (!head->key_size) {
        memset(head->scores, 0, block.rows * head->stride * sizeof(float));
        return;
    }
    queries = staged(head, queries, block.rows, head->queries);
    td_gemm product =
        td_gemm_of_matrices(queries.data, head->keys + block.first, head->scores, block.rows,
                            words_of(head, head->key_size), block.end - block.first);
    product.x_stride = queries.stride * sizeof(float);
    product.weight_stride = product.y_stride = head->stride * sizeof(float);
    multiply(head, &product);
}

void td_head_weigh(td_head *head, td_query_block block, float scale, td_head_rows terms,
                   float factor) {
    /* A scale that cannot overflow the scores need not be a step of its own. */
    if (!terms.data && scale > 0 && scale < 1 && scale * factor > 0x1p-100f) {
        factor *= scale;
        scale = 1;
    }
    td_weighing weighing = {.scores = head->scores,
                            .stride = head->stride,
                            .rows = block.rows,
                            .count = block.end - block.first,
                            .scale = scale,
                            .terms = terms.data,
                            .term_stride = terms.stride,
                            .factor = TD_CLAMP(factor, 0x1p-120f, 0x1p120f),
                            .as_bfloats = head->in_bfloats,
                            .inverses = head->inverses};
    td_attention_for(head->tier)->weigh(&weighing);
}

void td_head_clear_nan(td_head *head, td_query_block block) {
    for (size_t row = 0; row < block.rows; row++) {
        if (!isnan(head->inverses[row]))
            continue;
        memset(head->scores + row * head->stride, 0, head->stride * sizeof(float));
        head->inverses[row] = 1;
    }
}

void td_head_mix(const td_head *head, td_query_block block, float *y, size_t y_stride) {
    const float *values = head->values.data + words_of(head, block.first) * head->values.stride;
    td_gemm product =
        td_gemm_of_matrices(head->scores, values, y, block.rows,
                            words_of(head, block.end - block.first), head->value_size);
    product.x_stride = head->stride * sizeof(float);
    product.weight_stride = head->values.stride * sizeof(float);
    product.y_stride = y_stride * sizeof(float);
    multiply(head, &product);
    td_attention_for(head->tier)
        ->scale_rows(y, y_stride, block.rows, head->value_size, head->inverses);
}
