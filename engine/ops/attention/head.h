/* Attention of one head over one sequence, a block of queries at a time, so that the scores stay in
 * cache. It lives in one thread's scratch. Strides are in floats. */
#ifndef TD_ENGINE_OPS_ATTENTION_HEAD_H
#define TD_ENGINE_OPS_ATTENTION_HEAD_H

#include "engine/graph/op.h"
#include "kernels/amx.h"
#include "kernels/attention.h"

enum { TD_QUERY_BLOCK = 24 };

typedef struct td_head_rows {
    const float *data;
    size_t stride; /* 0 repeats one row. */
} td_head_rows;

typedef struct td_head {
    td_tier tier;
    const td_gemm_kernels *products;
    const td_amx_kernels *amx; /* If not NULL, it takes the products of all but short sequences. */
    bool in_bfloats;
    size_t length; /* How many keys and values there are. */
    size_t key_size, value_size;

    /* Set by td_head_load. In bf16, a float here is a word of two values. */
    float *keys; /* Transposed. */
    td_head_rows values;
    float *queries;
    uint8_t *gathered; /* For AMX. */
    float *scores;     /* For each query of the block, a row over the keys that it sees. */
    size_t stride;     /* Of the keys and the scores. */
    float inverses[TD_QUERY_BLOCK];
} td_head;

/* Up to TD_QUERY_BLOCK queries, which see keys `first` up to `end`. `first` is a multiple of
 * TD_SCORE_UNIT, which keeps vectors aligned and bf16's pairs whole. */
typedef struct td_query_block {
    size_t rows, first, end;
} td_query_block;

/* Its products are in bf16 if the model's precision allows that and the CPU gains from it. */
td_head td_head_of(const td_prep *prep, size_t length, size_t key_size, size_t value_size);

static inline const char *td_head_kernel_name(const td_head *head) {
    return head->in_bfloats ? "attention-bf16" : "attention-f32";
}

/* A multiple of TD_ALIGNMENT, which also serves any shorter length. SIZE_MAX on overflow. */
size_t td_head_scratch_bytes(const td_head *head);

/* Lays the keys and values out for `queries` queries in all. */
void td_head_load(td_head *head, td_head_rows keys, td_head_rows values, size_t queries,
                  void *scratch);

/* scores = q k' */
void td_head_score(const td_head *head, td_query_block block, td_head_rows queries);
/* scores = softmax(factor * (scale * scores + terms)), for a factor above zero. The terms' `data`
 * may be NULL, and is otherwise at key `first`. */
void td_head_weigh(td_head *head, td_query_block block, float scale, td_head_rows terms,
                   float factor);
/* Gives no weight to any key in the rows whose softmax is NaN. */
void td_head_clear_nan(td_head *head, td_query_block block);
/* y = scores v */
void td_head_mix(const td_head *head, td_query_block block, float *y, size_t y_stride);

#endif
