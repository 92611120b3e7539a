/* Every number type as one of three wide ones, so that types with no kernel share one body. */
#ifndef TD_ENGINE_OPS_COMMON_WIDE_H
#define TD_ENGINE_OPS_COMMON_WIDE_H

#include "engine/graph/tensor.h"

typedef union td_wide {
    int64_t i;
    uint64_t u;
    double r;
} td_wide;

/* Which member holds a type's values. BOOL is unsigned. */
typedef enum td_domain { TD_SIGNED, TD_UNSIGNED, TD_REAL, TD_DOMAIN_COUNT } td_domain;

static inline td_domain td_domain_of(td_type type) {
    if (td_types[type].is_float || type == TD_COMPLEX64)
        return TD_REAL;
    return td_types[type].min < 0 ? TD_SIGNED : TD_UNSIGNED;
}

/* Reads values into their type's domain. A complex number gives its real part. */
void td_wide_load(td_type type, const void *x, td_wide *values, size_t count);

/* Integers wrap. Reals become integers by truncating and saturating, with NaN as 0. */
void td_wide_store(td_domain domain, const td_wide *values, td_type type, void *y, size_t count);

/* Bounds in a type's domain, brought inside its range. */
typedef struct td_wide_range {
    td_wide min, max;
} td_wide_range;

td_wide_range td_wide_range_of(td_type type, double min, double max);

/* NaN stays NaN, and `max` wins if the bounds cross. */
void td_wide_clamp(td_domain domain, td_wide *values, size_t count, td_wide_range range);

#endif
