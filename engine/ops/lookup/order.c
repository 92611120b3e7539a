#include "engine/ops/lookup/order.h"

#include <math.h>

#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

int td_compare_elements(const td_tensor *a, size_t in_a, const td_tensor *b, size_t in_b) {
    if (a->type == TD_STRING) {
        td_string x = ((const td_string *)a->data)[in_a], y = ((const td_string *)b->data)[in_b];
        int order = x.size && y.size ? memcmp(x.data, y.data, TD_MIN(x.size, y.size)) : 0;
        return order ? order : ORDER(x.size, y.size);
    }
    if (td_types[a->type].is_float) {
        double x = td_tensor_real(a, in_a), y = td_tensor_real(b, in_b);
        return isnan(x) || isnan(y) ? !isnan(y) - !isnan(x) : ORDER(x, y);
    }
    int64_t x = td_tensor_int(a, in_a), y = td_tensor_int(b, in_b);
    return a->type == TD_UINT64 ? ORDER((uint64_t)x, (uint64_t)y) : ORDER(x, y);
}
