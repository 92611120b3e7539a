#include "engine/ops/reduce/totals.h"

#include "engine/graph/runtime.h"

/* Elements are widened a block at a time, which keeps the choice of type out of the loops. */
enum { BLOCK = 64 };
/* So many are moved between two looks at whether the run is stopped. */
enum { STRETCH = 1 << 16 };

#define FOR_TYPE(type, apply)                                                                      \
    switch (type) {                                                                                \
    case TD_FP32:                                                                                  \
        apply(float, double, real);                                                                \
    case TD_FP64:                                                                                  \
        apply(double, double, real);                                                               \
    case TD_INT8:                                                                                  \
        apply(int8_t, int64_t, whole);                                                             \
    case TD_INT16:                                                                                 \
        apply(int16_t, int64_t, whole);                                                            \
    case TD_UINT16:                                                                                \
        apply(uint16_t, int64_t, whole);                                                           \
    case TD_INT32:                                                                                 \
        apply(int32_t, int64_t, whole);                                                            \
    case TD_UINT32:                                                                                \
        apply(uint32_t, int64_t, whole);                                                           \
    case TD_INT64:                                                                                 \
    case TD_UINT64:                                                                                \
        apply(int64_t, int64_t, whole);                                                            \
    default:                                                                                       \
        apply(uint8_t, int64_t, whole);                                                            \
    }

static void load(const td_tensor *input, size_t first, size_t count, td_total *totals) {
#define LOAD(element, wide, field)                                                                 \
    for (size_t i = 0; i < count; i++)                                                             \
        totals[i].field = (wide)((const element *)input->data)[first + i];                         \
    break
    FOR_TYPE(input->type, LOAD)
}

static void store(const td_total *totals, size_t count, td_tensor *output, size_t first) {
#define STORE(element, wide, field)                                                                \
    for (size_t i = 0; i < count; i++)                                                             \
        ((element *)output->data)[first + i] = (element)totals[i].field;                           \
    break
    FOR_TYPE(output->type, STORE)
}

void td_totals_load(const td_tensor *input, size_t first, size_t count, td_total *totals) {
    for (size_t at = 0; at < count && !(at && td_run_is_stopped()); at += STRETCH)
        load(input, first + at, TD_MIN(count - at, STRETCH), totals + at);
}

void td_totals_store(const td_total *totals, size_t count, td_tensor *output, size_t first) {
    for (size_t at = 0; at < count && !(at && td_run_is_stopped()); at += STRETCH)
        store(totals + at, TD_MIN(count - at, STRETCH), output, first + at);
}

void td_totals_start(td_fold_kind kind, td_type type, td_total *totals, size_t count) {
    const td_type_traits *traits = &td_types[type];
    td_total start;
    if (kind == TD_FOLD_MAX || kind == TD_FOLD_LOG_SUM_EXP)
        start = traits->is_float ? (td_total){.real = -INFINITY} : (td_total){.whole = traits->min};
    else if (kind == TD_FOLD_MIN)
        start = traits->is_float ? (td_total){.real = INFINITY}
                                 : (td_total){.whole = type == TD_BOOL ? 1 : (int64_t)traits->max};
    else
        start = traits->is_float ? (td_total){.real = kind == TD_FOLD_PRODUCT}
                                 : (td_total){.whole = kind == TD_FOLD_PRODUCT};
    for (size_t i = 0; i < count; i++)
        totals[i] = start;
}

static double log_of_summed_exps(double a, double b) {
    /* Equal infinities have no difference. */
    return a == b ? a + log(2) : fmax(a, b) + log1p(exp(-fabs(a - b)));
}

static double fold_real(td_fold_kind kind, double total, double x) {
    switch (kind) {
    case TD_FOLD_MAX:
        return TD_MAX(x, total);
    case TD_FOLD_MIN:
        return TD_MIN(x, total);
    case TD_FOLD_PRODUCT:
        return total * x;
    case TD_FOLD_L1:
        return total + fabs(x);
    case TD_FOLD_SUM_OF_SQUARES:
    case TD_FOLD_L2:
        return total + x * x;
    case TD_FOLD_LOG_SUM_EXP:
        return log_of_summed_exps(total, x);
    default:
        return total + x;
    }
}

/* `sign` is the type's sign bit, if it has one: XOR with it makes an unsigned comparison right. */
static uint64_t fold_whole(td_fold_kind kind, uint64_t sign, uint64_t total, uint64_t x) {
    switch (kind) {
    case TD_FOLD_MAX:
    case TD_FOLD_MIN:
        return ((x ^ sign) > (total ^ sign)) == (kind == TD_FOLD_MAX) ? x : total;
    case TD_FOLD_PRODUCT:
        return total * x;
    case TD_FOLD_L1:
        return x & sign ? total - x : total + x;
    case TD_FOLD_SUM_OF_SQUARES:
        return total + x * x;
    default:
        return total + x;
    }
}

void td_totals_add(td_fold_kind kind, const td_tensor *input, size_t first, size_t count,
                   td_total *totals, size_t step) {
    bool is_float = td_types[input->type].is_float;
    uint64_t sign = input->type == TD_UINT64 ? 0 : (uint64_t)1 << 63;
    td_total block[BLOCK];
    for (size_t done = 0; done < count && !(done && td_run_is_stopped_at(done)); done += BLOCK) {
        size_t length = TD_MIN(count - done, BLOCK);
        load(input, first + done, length, block);
        for (size_t i = 0; i < length; i++, totals += step) {
            if (is_float)
                totals->real = fold_real(kind, totals->real, block[i].real);
            else
                totals->whole = (int64_t)fold_whole(kind, sign, (uint64_t)totals->whole,
                                                    (uint64_t)block[i].whole);
        }
    }
}
