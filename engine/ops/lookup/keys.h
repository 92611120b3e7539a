/* Finding equal elements, of any type, by sorting. Unlike hashing, no choice of keys makes it slow.
 */
#ifndef TD_ENGINE_OPS_LOOKUP_KEYS_H
#define TD_ENGINE_OPS_LOOKUP_KEYS_H

#include "engine/graph/tensor.h"

typedef struct td_key {
    td_string bytes; /* A view of the element, or of its text. */
    size_t position;
} td_key;

/* Fills `keys` with one for each element. Equal ones end up together, by position. */
void td_sort_keys(const td_tensor *tensor, td_key *keys);

bool td_keys_equal(const td_key *a, const td_key *b);

/* The first of the sorted `keys` that equals element `at` of `queries`, or NULL. */
const td_key *td_find_key(const td_key *keys, size_t count, const td_tensor *queries, size_t at);

#endif
