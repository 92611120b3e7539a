/* The masks of an ATTENTION, as one head sees them. For one thread, in its scratch. */
#ifndef TD_ENGINE_OPS_ATTENTION_MASKS_H
#define TD_ENGINE_OPS_ATTENTION_MASKS_H

#include "engine/ops/attention/head.h"

enum { TD_MAX_MASKS = 3 };

/* FP32 terms to add to the scores, or BOOL conditions that keep them. Strides are in elements, and
 * that of the keys is 0 or 1. */
typedef struct td_mask {
    const void *data;
    bool is_condition;
    size_t query_stride, key_stride;
} td_mask;

typedef struct td_masks {
    td_tier tier;
    td_mask list[TD_MAX_MASKS]; /* In the order in which they apply. */
    int count;
    size_t keys;
    float fill;  /* Stands where a condition is false. */
    float *room; /* td_masks_room_bytes */
} td_masks;

static inline size_t td_masks_room_bytes(size_t keys) {
    return 2 * keys * sizeof(float);
}

/* Whether the masks are the same for all queries. */
bool td_masks_are_by_key(const td_masks *masks);

/* The keys that `rows` queries from `query` on seem to see, from a few reads of the masks. */
td_query_block td_masks_guess(const td_masks *masks, size_t query, size_t rows);

/* Whether all other keys than the block's are sure to get a weight of exactly 0, given that no
 * scaled score is larger than `bound` in size, and the softmax's `factor`. */
bool td_masks_prove(const td_masks *masks, size_t query, td_query_block block, float bound,
                    float factor);

/* For masks by key: forgets those that do nothing to the block's keys. */
void td_masks_drop_idle(td_masks *masks, td_query_block block);

/* td_head_weigh, with the masks applied in turn after the scale. */
void td_masks_weigh(const td_masks *masks, size_t query, td_query_block block, td_head *head,
                    float scale, float factor);

#endif
