#include "engine/ops/linear/excess.h"

#include <string.h>

#include "engine/ops/linear/integer_product.h"

/* The four weights of a word of a column, as bytes and what is left over. */
typedef struct split_word {
    int8_t bytes[4], excess[4];
    int32_t sum;
    bool has_excess, fits;
} split_word;

static split_word split(const td_dense *dense, size_t column, size_t word) {
    const td_dense_shape *shape = &dense->shape;
    size_t per_segment = dense->words / shape->segments, at = 4 * (word % per_segment);
    size_t depth = word / per_segment * shape->segment_length + at;
    split_word result = {.fits = true};
    for (size_t i = 0; i < TD_MIN(4, shape->segment_length - at); i++) {
        size_t index = td_dense_locate(shape, column, depth + i);
        if (index == SIZE_MAX)
            continue;
        int32_t weight = td_layer_weight(&dense->layer, index, column % dense->layer.channels);
        result.bytes[i] = (int8_t)TD_CLAMP(weight, INT8_MIN, INT8_MAX);
        result.excess[i] = (int8_t)(weight - result.bytes[i]);
        result.sum += weight;
        result.has_excess |= weight != result.bytes[i];
        result.fits &= weight <= 2 * INT8_MAX;
    }
    return result;
}

/* Where a word is in a panel's list, to which it is added if need be. TD_EXCESS_WORDS if the list
 * is full. */
static size_t list_word(td_excess *list, size_t word) {
    size_t at = 0;
    while (at < list->count && list->words[at] != word)
        at++;
    if (at == list->count && at < TD_EXCESS_WORDS)
        list->words[list->count++] = (uint8_t)word;
    return at;
}

static void find_whether_little(void *memory, const void *context) {
    const td_dense *dense = context;
    td_excess list = {0};
    for (size_t column = 0; column < dense->shape.columns; column++) {
        if (column % dense->kernels->panel == 0)
            list.count = 0;
        for (size_t word = 0; word < dense->words; word++) {
            split_word weights = split(dense, column, word);
            if (!weights.fits || (weights.has_excess && list_word(&list, word) == TD_EXCESS_WORDS))
                return;
        }
    }
    *(bool *)memory = true;
}

bool td_has_little_excess(const td_dense *dense, td_format_query *query) {
    if (!td_integer_product_is_shallow(dense) || dense->shape.groups > 1 ||
        !dense->layer.packs_once)
        return false;
    const bool *is_little = td_format_finding(query, sizeof *is_little, find_whether_little, dense);
    return is_little && *is_little;
}

size_t td_excess_column_bytes(const td_dense *dense) {
    return 4 * (dense->words + TD_EXCESS_WORDS + 1);
}

int64_t td_pack_with_excess(const td_dense *dense, void *group_weights, size_t n, size_t column) {
    size_t words = td_excess_column_bytes(dense) / 4;
    td_packed_column place = td_gemm_column(dense->kernels, n, dense->shape.columns, words);
    int8_t(*packed)[4] = group_weights;
    td_excess *list = (void *)packed[td_packed_word(place, words - 1) - n % dense->kernels->panel];
    int64_t sum = 0;
    for (size_t word = 0; word < dense->words; word++) {
        split_word weights = split(dense, column, word);
        memcpy(packed[td_packed_word(place, word)], weights.bytes, 4);
        if (weights.has_excess)
            memcpy(packed[td_packed_word(place, dense->words + list_word(list, word))],
                   weights.excess, 4);
        sum += weights.sum;
    }
    return sum;
}

void td_multiply_with_excess(const td_dense *dense, const td_operand *x, td_gemm *gemm,
                             size_t start, void *scratch) {
    gemm->has_excess = true;
    td_integer_product(dense, x, gemm, start, scratch);
}
