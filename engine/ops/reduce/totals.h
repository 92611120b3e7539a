/* Running sums, products and extremes of any numeric type, for what has no vector kernel. Floats
 * are totalled in double precision. Integers are totalled in 64 bits, and wrap. */
#ifndef TD_ENGINE_OPS_REDUCE_TOTALS_H
#define TD_ENGINE_OPS_REDUCE_TOTALS_H

#include "engine/ops/reduce/folding.h"

typedef union td_total {
    double real;
    int64_t whole;
} td_total;

/* `type` is one of TD_TYPES_NUMBERS or BOOL. A mean is totalled as a sum. */
void td_totals_start(td_fold_kind kind, td_type type, td_total *totals, size_t count);
/* Folds `count` elements of `input`, from `first` on, into totals[0], totals[step] and so on. */
void td_totals_add(td_fold_kind kind, const td_tensor *input, size_t first, size_t count,
                   td_total *totals, size_t step);

void td_totals_load(const td_tensor *input, size_t first, size_t count, td_total *totals);
void td_totals_store(const td_total *totals, size_t count, td_tensor *output, size_t first);

#endif
