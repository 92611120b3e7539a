/* Attention of one head over one sequence, a block of queries at a time, so that the scores stay in
 * cache. It lives in one thread's scratch. Strides are in floats. */
#ifndef TD_ENGINE_OPS_ATTENTION_HEAD_H
#define TD_ENGINE_OPS_ATTENTION_HEAD_H

#include "kernels/tier.h"

enum { TD_QUERY_BLOCK = 24 };

typedef struct td_head_rows {
    const float *data;
    size_t stride; /* 0 repeats one row. */
} td_head_rows;

typedef struct td_head {
    td_tier tier;
    size_t length; /* How many keys and values there are. */
    size_t key_size, value_size;

    /* Set by td_head_load. */
    float *keys; /* Transposed. */
    size_t key_stride;
    td_head_rows values;
    float *scores; /* For each query of the block, a dense row over the keys that it sees. */
} td_head;

/* Up to TD_QUERY_BLOCK queries, which see keys `first` up to `end`. */
typedef struct td_query_block {
    size_t rows, first, end;
} td_query_block;

/* A multiple of TD_ALIGNMENT, which also serves any shorter length. SIZE_MAX on overflow. */
size_t td_head_scratch_bytes(const td_head *head);

/* Lays the keys and values out for `queries` queries in all. */
void td_head_load(td_head *head, td_head_rows keys, td_head_rows values, size_t queries,
                  void *scratch);

/* scores = q k' */
void td_head_score(const td_head *head, td_query_block block, td_head_rows queries);
/* scores = softmax(factor * scores), for a factor above zero. */
void td_head_weigh(const td_head *head, td_query_block block, float factor);
/* y = scores v */
void td_head_mix(const td_head *head, td_query_block block, float *y, size_t y_stride);

#endif
