#include "engine/ops/attention/masks.h"

#include <string.h>

#include "kernels/binary.h"
#include "kernels/move.h"

/* Exporters remove a key with -10,000 or less. */
#define REMOVING_TERM (-1000.0f)

static void fill_row(td_tier tier, float *row, size_t count, float value) {
    td_pattern pattern;
    memcpy(&pattern, (float[]){value, value, value, value}, sizeof pattern);
    td_move_for(tier)->fill((char *)row, 0, &pattern, 1, count * sizeof *row);
}

static size_t index_of(const td_mask *mask, size_t query, size_t key) {
    return query * mask->query_stride + key * mask->key_stride;
}

/* `scores` are those of keys `first` up to `end`. */
static void apply(const td_masks *masks, const td_mask *mask, size_t query, td_query_block block,
                  float *scores) {
    const td_binary_kernels *kernels = td_binary_for(masks->tier);
    size_t count = block.end - block.first, at = index_of(mask, query, block.first);
    float *spare = masks->room;
    if (mask->is_condition) {
        const uint8_t *kept = (const uint8_t *)mask->data + at;
        if (!mask->key_stride && *kept)
            return;
        fill_row(masks->tier, mask->key_stride ? spare : scores, count, masks->fill);
        if (mask->key_stride)
            kernels->select(kept, scores, spare, scores, count, sizeof(float));
        return;
    }
    /* Even one term for a whole row matters: a large one swallows the scores. */
    const float *terms = (const float *)mask->data + at;
    if (!mask->key_stride) {
        fill_row(masks->tier, spare, count, *terms);
        terms = spare;
    }
    kernels->real[TD_BINARY_ADD](scores, terms, scores, count, -INFINITY, INFINITY);
}

bool td_masks_are_by_key(const td_masks *masks) {
    for (int i = 0; i < masks->count; i++)
        if (masks->list[i].query_stride)
            return false;
    return true;
}

static bool removes(const td_masks *masks, size_t query, size_t key) {
    for (const td_mask *mask = masks->list; mask < masks->list + masks->count; mask++) {
        size_t at = index_of(mask, query, key);
        if (mask->is_condition ? !((const uint8_t *)mask->data)[at] && masks->fill < REMOVING_TERM
                               : ((const float *)mask->data)[at] < REMOVING_TERM)
            return true;
    }
    return false;
}

static bool looks_removed(const td_masks *masks, size_t query, size_t rows, size_t key) {
    return removes(masks, query, key) && removes(masks, query + rows - 1, key);
}

td_query_block td_masks_guess(const td_masks *masks, size_t query, size_t rows) {
    td_query_block block = {rows, .end = masks->keys};
    for (size_t step = TD_SCORE_UNIT; step; step /= TD_SCORE_UNIT)
        while (block.end > step && looks_removed(masks, query, rows, block.end - step) &&
               looks_removed(masks, query, rows, block.end - 1))
            block.end -= step;
    while (block.first + TD_SCORE_UNIT < block.end &&
           looks_removed(masks, query, rows, block.first + TD_SCORE_UNIT - 1))
        block.first += TD_SCORE_UNIT;
    return block;
}

/* The largest that the masks make of keys `first` up to `end`, if all their scores are `score`.
 * Each mask keeps the order of numbers, so this bounds what they make of other scores. */
static float largest_masked(const td_masks *masks, size_t query, size_t first, size_t end,
                            float score) {
    if (first == end)
        return -INFINITY;
    float *row = masks->room + masks->keys;
    fill_row(masks->tier, row, end - first, score);
    for (int i = 0; i < masks->count; i++)
        apply(masks, &masks->list[i], query, (td_query_block){1, first, end}, row);
    return td_attention_for(masks->tier)->largest(row, end - first);
}

bool td_masks_prove(const td_masks *masks, size_t query, td_query_block block, float bound,
                    float factor) {
    for (size_t end = query + block.rows; query < end; query++) {
        float limit =
            largest_masked(masks, query, block.first, block.end, -bound) - TD_WEIGHT_REACH / factor;
        if (!(largest_masked(masks, query, 0, block.first, bound) < limit &&
              largest_masked(masks, query, block.end, masks->keys, bound) < limit))
            return false;
    }
    return true;
}

static bool is_idle(const td_mask *mask, td_query_block block) {
    bool changes = false;
    for (size_t key = block.first; !changes && key < block.end; key++)
        changes = mask->is_condition ? !((const uint8_t *)mask->data)[index_of(mask, 0, key)]
                                     : ((const float *)mask->data)[index_of(mask, 0, key)] != 0;
    return !changes;
}

void td_masks_drop_idle(td_masks *masks, td_query_block block) {
    int kept = 0;
    for (int i = 0; i < masks->count; i++)
        if (!is_idle(&masks->list[i], block))
            masks->list[kept++] = masks->list[i];
    masks->count = kept;
}

void td_masks_weigh(const td_masks *masks, size_t query, td_query_block block, td_head *head,
                    float scale, float factor) {
    /* The softmax takes the scale and one last row of terms in its stride. */
    int apart = masks->count;
    td_head_rows terms = {0};
    const td_mask *last = &masks->list[apart ? apart - 1 : 0];
    if (apart && !last->is_condition && last->key_stride) {
        terms.data = (const float *)last->data + index_of(last, query, block.first);
        terms.stride = last->query_stride;
        apart--;
    }
    for (size_t row = 0; apart && row < block.rows; row++) {
        float *scores = head->scores + row * head->stride;
        td_attention_for(masks->tier)->scale_rows(scores, 0, 1, block.end - block.first, &scale);
        for (int i = 0; i < apart; i++)
            apply(masks, &masks->list[i], query + row, block, scores);
    }
    td_head_weigh(head, block, apart ? 1 : scale, terms, factor);
}
