#include "engine/ops/lookup/keys.h"

#include <stdlib.h>
#include <string.h>

static td_string key_bytes(const td_tensor *tensor, size_t at) {
    static const char positive_zero[sizeof(double)];
    size_t size = td_types[tensor->type].size;
    if (tensor->type == TD_STRING)
        return ((const td_string *)tensor->data)[at];
    if (td_types[tensor->type].is_float && td_tensor_real(tensor, at) == 0)
        return (td_string){positive_zero, size};
    return (td_string){(const char *)tensor->data + at * size, size};
}

static int compare_bytes(td_string a, td_string b) {
    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return a.size ? memcmp(a.data, b.data, a.size) : 0;
}

static int compare_keys(const void *left, const void *right) {
    const td_key *a = left, *b = right;
    int order = compare_bytes(a->bytes, b->bytes);
    return order ? order : (a->position > b->position) - (a->position < b->position);
}

void td_sort_keys(const td_tensor *tensor, td_key *keys) {
    size_t count = td_tensor_count(tensor);
    for (size_t i = 0; i < count; i++)
        keys[i] = (td_key){key_bytes(tensor, i), i};
    if (count)
        qsort(keys, count, sizeof *keys, compare_keys);
}

bool td_keys_equal(const td_key *a, const td_key *b) {
    return compare_bytes(a->bytes, b->bytes) == 0;
}

const td_key *td_find_key(const td_key *keys, size_t count, const td_tensor *queries, size_t at) {
    td_string wanted = key_bytes(queries, at);
    size_t first = 0;
    for (size_t end = count; first < end;) {
        size_t middle = (first + end) / 2;
        if (compare_bytes(keys[middle].bytes, wanted) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    return first < count && compare_bytes(keys[first].bytes, wanted) == 0 ? &keys[first] : NULL;
}
