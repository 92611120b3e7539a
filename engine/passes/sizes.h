/* Sizes that only a request decides, under names that let a rule tell when two are equal; and the
 * integers that exporters compute from them. For the rewrite's thread.
 *
 * What is found holds in every run that succeeds. In ONNX's Reshape a size of 0 stands for another,
 * which hides much; a pass may set `presumes_elements` before it first asks, and what is found then
 * holds only for runs that have no empty tensor. */
#ifndef TD_ENGINE_PASSES_SIZES_H
#define TD_ENGINE_PASSES_SIZES_H

#include "engine/passes/rewrite.h"

enum { TD_SIZE_NAMES = 4, TD_NO_SIZE = INT32_MIN };

/* `factor` times the named sizes, which stand in falling order and end in zeros. */
typedef struct td_size {
    int32_t factor; /* TD_NO_SIZE for an element of which nothing is known. */
    int names[TD_SIZE_NAMES];
} td_size;

typedef struct td_sizes {
    int rank; /* May be TD_ANY_RANK. */
    td_size dims[TD_MAX_RANK];
    int count; /* Of `elements`, for a short vector or a scalar of integers or truths; or -1. */
    td_size elements[TD_MAX_RANK];
} td_sizes;

/* For a value that the rule can look back on, or has built. */
td_sizes td_sizes_of(td_rewrite *self, int value);
/* For the first output of the node that is shown. Unless they are presumed, its sizes that prove
 * constant become known. */
td_sizes td_sizes_of_result(td_rewrite *self, const td_node *node);
/* For a value that a rule has built, and that stands for one of these sizes. */
void td_sizes_assign(td_rewrite *self, int value, td_sizes sizes);

static inline td_size td_size_of(int64_t number) {
    return (td_size){.factor =
                         number > INT32_MIN && number <= INT32_MAX ? (int32_t)number : TD_NO_SIZE};
}

static inline bool td_size_is_constant(td_size size) {
    return size.factor != TD_NO_SIZE && !size.names[0];
}

bool td_size_equal(td_size a, td_size b);
bool td_sizes_equal(const td_size *a, const td_size *b, int count);
td_size td_size_product(td_size a, td_size b);
/* Whether `part` is 1 or `whole`. */
bool td_size_covers(const td_rewrite *self, td_size whole, td_size part);

#endif
