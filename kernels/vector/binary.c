#include "kernels/binary.h"

#include "kernels/vector/dot.h"
#include "kernels/vector/stored.h"

/* ---- Floats and plain integers ---- */

/* The function for float lanes, past the end of td_binary. */
enum { DIVIDE = TD_BINARY_COUNT };

TD_INLINE vi is_nan(vf x) {
    return ~(x <= INFINITY);
}

TD_INLINE vf real_result(int function, vf a, vf b) {
    switch (function) {
    case TD_BINARY_ADD:
        return a + b;
    case TD_BINARY_SUB:
        return a - b;
    case TD_BINARY_MUL:
        return a * b;
    case TD_BINARY_MAXIMUM:
        return vf_select((a > b) | is_nan(a), a, b);
    case TD_BINARY_MINIMUM:
        return vf_select((a < b) | is_nan(a), a, b);
    case TD_BINARY_SQUARED_DIFFERENCE:
        return (a - b) * (a - b);
    case TD_BINARY_PRELU:
        return vf_select(a >= 0.0f, a, a * b);
    default:
        return a / b;
    }
}

TD_INLINE vi int_result(int function, vi a, vi b) {
    vu left = (vu)a, right = (vu)b;
    switch (function) {
    case TD_BINARY_ADD:
        return (vi)(left + right);
    case TD_BINARY_SUB:
        return (vi)(left - right);
    case TD_BINARY_MUL:
        return (vi)(left * right);
    case TD_BINARY_MAXIMUM:
        return vi_max(a, b);
    case TD_BINARY_MINIMUM:
        return vi_min(a, b);
    case TD_BINARY_SQUARED_DIFFERENCE:
        return (vi)((left - right) * (left - right));
    default:
        return vi_select(a >= 0, a, (vi)(left * right));
    }
}

TD_INLINE vi word_result(int function, bool is_real, vi a, vi b, vi min, vi max) {
    if (is_real)
        return (vi)vf_clamp(real_result(function, (vf)a, (vf)b), (vf)min, (vf)max);
    return vi_min(vi_max(int_result(function, a, b), min), max);
}

TD_INLINE void map_words(int function, bool is_real, const char *a, const char *b, char *y,
                         size_t count, vi min, vi max) {
    const size_t step = sizeof(vi), bytes = count * sizeof(int32_t);
    size_t at = 0;
    for (; at + 2 * step <= bytes; at += 2 * step) {
        TD_UNROLL
        for (size_t i = at; i != at + 2 * step; i += step)
            vi_store(y + i,
                     word_result(function, is_real, vi_load(a + i), vi_load(b + i), min, max));
    }
    for (; at < bytes; at += step) {
        vi value = word_result(function, is_real, vi_load(a + at), vi_load(b + at), min, max);
        vb_store_part(y + at, (vb)value, TD_MIN(step, bytes - at));
    }
}

TD_INLINE void map_reals(int function, const void *a, const void *b, void *y, size_t count,
                         float min, float max) {
    map_words(function, true, a, b, y, count, (vi)vf_splat(min), (vi)vf_splat(max));
}

/* ---- Quantised values ---- */

typedef struct operands {
    td_binary function;
    td_storage storage;
    const void *a, *b;
    vi zero_a, zero_b, headroom;
    vf factor_a, factor_b;
    vi_scaler of_a, of_b, result;
} operands;

TD_INLINE vi scaled_result(td_binary function, vf a, vf b, vf factor_a, vf factor_b) {
    if (function == TD_BINARY_MUL)
        return vf_to_int(a * b * factor_a);
    return vf_to_int(real_result(function, a * factor_a, b * factor_b));
}

TD_INLINE vi float_lanes(const void *context, size_t index) {
    const operands *from = context;
    vf a = vf_from_int(vi_load_stored(from->a, index, from->storage) - from->zero_a);
    vf b = vf_from_int(vi_load_stored(from->b, index, from->storage) - from->zero_b);
    return scaled_result(from->function, a, b, from->factor_a, from->factor_b);
}

/* A quarter of the bytes, in the order that packing undoes, each added to the float 2^23. */
TD_INLINE vf lifted_bytes(vb bytes, size_t quarter) {
    vi words = vi_zip_bytes((vi)bytes, (vi){0}, quarter / 2);
    return (vf)vi_zip_words(words, (vi)vs_splat(TD_LIFT >> 16), quarter % 2);
}

/* The float form on bytes, with no shuffle from one block of a vector to another. */
TD_INLINE void map_bytes(td_binary function, const uint8_t *a, const uint8_t *b, uint8_t *y,
                         size_t count, const td_binary_quant *quant) {
    const int32_t lift = quant->storage == TD_STORED_I8 ? 128 : 0;
    const vb_narrower to = {vs_splat((int16_t)(quant->zero_y + lift)),
                            vb_splat((uint8_t)(quant->min + lift)),
                            vb_splat((uint8_t)(quant->max + lift)), vb_splat((uint8_t)lift)};
    const vf zero_a = (vf)vi_splat(TD_LIFT + quant->zero_a + lift);
    const vf zero_b = (vf)vi_splat(TD_LIFT + quant->zero_b + lift);
    const vf factor_a = vf_splat(quant->factor_a), factor_b = vf_splat(quant->factor_b);
    for (size_t at = 0; at < count; at += sizeof(vb)) {
        vb left = vb_load(a + at) ^ to.flip, right = vb_load(b + at) ^ to.flip;
        vi results[4];
        TD_UNROLL
        for (size_t i = 0; i < 4; i++)
            results[i] = scaled_result(function, lifted_bytes(left, i) - zero_a,
                                       lifted_bytes(right, i) - zero_b, factor_a, factor_b);
        vb_store_part(y + at, vb_narrow_as(&to, results, IN_FLOAT), TD_MIN(sizeof(vb), count - at));
    }
}

TD_INLINE vi exact_lanes(const void *context, size_t index) {
    const operands *from = context;
    td_binary function = from->function;
    vi a = vi_load_stored(from->a, index, from->storage) - from->zero_a;
    vi b = vi_load_stored(from->b, index, from->storage) - from->zero_b;
    if (function == TD_BINARY_MAXIMUM || function == TD_BINARY_MINIMUM)
        return int_result(function, a, b);
    if (function != TD_BINARY_MUL && function != TD_BINARY_PRELU) {
        a = vi_scale((vi)((vu)a << (vu)from->headroom), &from->of_a);
        b = vi_scale((vi)((vu)b << (vu)from->headroom), &from->of_b);
    }
    vi_scaler scaler = from->result;
    if (function == TD_BINARY_PRELU) {
        vi keeps = a >= 0;
        scaler = (vi_scaler){vi_select(keeps, from->of_a.mantissa, scaler.mantissa),
                             vi_select(keeps, from->of_a.left, scaler.left),
                             vi_select(keeps, from->of_a.right, scaler.right),
                             vi_select(keeps, from->of_a.half, scaler.half)};
    }
    return vi_limited(vi_scale(int_result(function, a, b), &scaler));
}

TD_INLINE void map_stored(td_binary function, td_storage storage, const void *a, const void *b,
                          void *y, size_t count, const td_binary_quant *quant) {
    operands from = {function,
                     storage,
                     a,
                     b,
                     vi_splat(quant->zero_a),
                     vi_splat(quant->zero_b),
                     vi_splat(quant->headroom),
                     vf_splat(quant->factor_a),
                     vf_splat(quant->factor_b),
                     vi_scaler_of(quant->of_a),
                     vi_scaler_of(quant->of_b),
                     vi_scaler_of(quant->result)};
    if (function <= TD_BINARY_MUL && quant->in_float && storage != TD_STORED_I16)
        map_bytes(function, a, b, y, count, quant);
    else if (function <= TD_BINARY_MUL && quant->in_float)
        td_store_results(float_lanes, &from, y, count, storage, quant->zero_y, quant->min,
                         quant->max);
    else
        td_store_results(exact_lanes, &from, y, count, storage, quant->zero_y, quant->min,
                         quant->max);
}

#define DEFINE(name)                                                                               \
    static void real_##name(const float *a, const float *b, float *y, size_t count, float min,     \
                            float max) {                                                           \
        map_reals(TD_BINARY_##name, a, b, y, count, min, max);                                     \
    }                                                                                              \
    static void integer_##name(const int32_t *a, const int32_t *b, int32_t *y, size_t count,       \
                               int32_t min, int32_t max) {                                         \
        map_words(TD_BINARY_##name, false, (const char *)a, (const char *)b, (char *)y, count,     \
                  vi_splat(min), vi_splat(max));                                                   \
    }                                                                                              \
    static void quantised_##name(const void *a, const void *b, void *y, size_t count,              \
                                 const td_binary_quant *quant) {                                   \
        TD_FOR_STORAGE(quant->storage, storage,                                                    \
                       map_stored(TD_BINARY_##name, storage, a, b, y, count, quant));              \
    }

TD_BINARY_FUNCTIONS(DEFINE)

static void divide(const float *a, const float *b, float *y, size_t count, float min, float max) {
    map_reals(DIVIDE, a, b, y, count, min, max);
}

/* ---- Conditions ---- */

static void compare(const float *a, const float *b, uint8_t *y, size_t count, unsigned orders) {
    /* Each order that is found turns the answer for unordered values into its own. */
    int32_t unordered = (orders & TD_UNORDERED) != 0;
    int32_t less = ((orders & TD_LESS) != 0) ^ unordered;
    int32_t equal = ((orders & TD_EQUAL) != 0) ^ unordered;
    int32_t greater = ((orders & TD_GREATER) != 0) ^ unordered;
    for (size_t at = 0; at < count; at += TD_LANES) {
        vf left = vf_load(a + at), right = vf_load(b + at);
        vi found = ((left < right) & less) | ((left == right) & equal) | ((left > right) & greater);
        vi_store_8_part(y + at, found ^ unordered, TD_MIN(TD_LANES, count - at));
    }
}

static void select_any(const uint8_t *condition, const void *a, const void *b, void *y,
                       size_t count, size_t size) {
    if (size != 1 && size != 4) {
        td_binary_c.select(condition, a, b, y, count, size);
        return;
    }
    for (size_t at = 0, bytes = count * size; at < bytes; at += sizeof(vb)) {
        vi mask =
            size == 1 ? (vi)(vb_load(condition + at) != 0) : vi_load_u8(condition + at / 4) != 0;
        vi chosen = vi_select(mask, vi_load((const char *)a + at), vi_load((const char *)b + at));
        vb_store_part((char *)y + at, (vb)chosen, TD_MIN(sizeof(vb), bytes - at));
    }
}

TD_TIER_KERNELS(binary) = TD_BINARY_TABLE;
