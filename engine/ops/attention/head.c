#include "engine/ops/attention/head.h"

#include <string.h>

#include "base/memory.h"
#include "kernels/gemm.h"
#include "kernels/move.h"
#include "kernels/softmax.h"

enum { LINE_FLOATS = TD_ALIGNMENT / sizeof(float) };

/* An odd number of cache lines, so that the rows spread over all sets of the cache. */
static size_t key_stride(const td_head *head) {
    return (td_divide_up(head->length, LINE_FLOATS) | 1) * LINE_FLOATS;
}

size_t td_head_scratch_bytes(const td_head *head) {
    size_t rows = head->key_size + head->value_size + TD_QUERY_BLOCK, bytes;
    return td_size_mul(rows * sizeof(float), key_stride(head), &bytes) ? bytes : SIZE_MAX;
}

void td_head_load(td_head *head, td_head_rows keys, td_head_rows values, size_t queries,
                  void *scratch) {
    const td_move_kernels *move = td_move_for(head->tier);
    head->key_stride = key_stride(head);
    head->keys = scratch;
    head->values = values;
    float *copy = head->keys + head->key_size * head->key_stride;
    head->scores = copy + head->value_size * head->key_stride;
    if (head->key_size)
        move->transpose((char *)head->keys, (ptrdiff_t)(head->key_stride * sizeof(float)),
                        (const char *)keys.data, (ptrdiff_t)(keys.stride * sizeof(float)),
                        head->key_size, head->length, sizeof(float));
    /* Where they lie, among those of the other heads, the values fall into a few sets. */
    if (queries > TD_QUERY_BLOCK && values.stride > head->value_size) {
        size_t bytes = head->value_size * sizeof(float);
        move->copy((char *)copy, (ptrdiff_t)bytes, (const char *)values.data,
                   (ptrdiff_t)(values.stride * sizeof(float)), head->length, bytes);
        head->values = (td_head_rows){copy, head->value_size};
    }
}

void td_head_score(const td_head *head, td_query_block block, td_head_rows queries) {
    if (!head->key_size) {
        memset(head->scores, 0, block.rows * (block.end - block.first) * sizeof(float));
        return;
    }
    td_gemm product = td_gemm_of_matrices(queries.data, head->keys + block.first, head->scores,
                                          block.rows, head->key_size, block.end - block.first);
    product.x_stride = queries.stride * sizeof(float);
    product.weight_stride = head->key_stride * sizeof(float);
    td_gemm_for(head->tier)->real(&product);
}

void td_head_weigh(const td_head *head, td_query_block block, float factor) {
    td_lines lines = {block.rows, block.end - block.first, 1};
    td_softmax_for(head->tier)->real(lines, factor, false, head->scores, head->scores);
}

void td_head_mix(const td_head *head, td_query_block block, float *y, size_t y_stride) {
    size_t seen = block.end - block.first;
    td_gemm product =
        td_gemm_of_matrices(head->scores, head->values.data + block.first * head->values.stride, y,
                            block.rows, seen, head->value_size);
    product.weight_stride = head->values.stride * sizeof(float);
    product.y_stride = y_stride * sizeof(float);
    td_gemm_for(head->tier)->real(&product);
}
