/* Lanes are channels, except where there is one channel and the columns are adjacent: then lanes
 * run along the columns and are folded together at the end. Shapes and stages are copied into
 * locals, so that stores through byte pointers do not force them to be read again. */
#include "kernels/fold.h"

#include "kernels/vector/elements.h"

/* Columns are summed in runs: this many bytes fit 16 bits, and floats gather less error. */
enum { RUN = 128, TILE = 4 };

TD_INLINE bool runs_along(const td_fold_shape *shape, size_t least_columns) {
    return shape->channels == 1 && shape->column_stride == 1 && shape->columns >= least_columns;
}

/* ---- Sums ---- */

TD_INLINE vi divide_rounded(vi sum, int32_t divisor) {
    vi sign = sum >> 31;
    vi dividend = (sum ^ sign) - sign + divisor / 2;
    /* The estimate is the quotient or one more. */
    vi estimate = vf_to_int(vf_from_int(dividend) * (1.0f / (float)divisor));
    vi quotient = estimate + (estimate * divisor > dividend);
    return (quotient ^ sign) - sign;
}

TD_INLINE vi finish_ints(const td_fold_stage *stage, vi sum) {
    vi zero_point = vi_splat(stage->zero_point);
    vf low = stage->min - vf_from_int(zero_point), high = stage->max - vf_from_int(zero_point);
    sum += (int32_t)stage->bias;
    if (stage->rounding == TD_FOLD_BY_SCALE)
        return vi_round_clamped(vf_from_int(sum) * stage->scale, zero_point, low, high);
    if (stage->rounding == TD_FOLD_BY_MULTIPLIER)
        sum = vi_scale_exact(sum, vi_splat(stage->multiplier.mantissa),
                             vi_splat(stage->multiplier.shift));
    else
        sum = divide_rounded(sum, stage->divisor);
    return vi_min(vi_max(sum, vf_to_int(low)), vf_to_int(high)) + zero_point;
}

TD_INLINE vf finish_reals(const td_fold_stage *stage, bool squares, vf sum) {
    sum *= stage->scale;
    return vf_clamp(squares ? vf_sqrt(sum) : sum, vf_splat(stage->min), vf_splat(stage->max));
}

TD_INLINE vf add_real(bool squares, vf total, vf x) {
    return squares ? vf_fma(x, x, total) : total + x;
}

/* Each adds `count` columns, of `vectors` vectors of channels, to `totals`. */
TD_INLINE void add_real_run(bool squares, int vectors, const float *at, size_t count, size_t stride,
                            vf *totals) {
    vf even[TILE] = {0}, odd[TILE] = {0};
    for (size_t pair = 0; pair < count / 2; pair++, at += 2 * stride) {
        TD_UNROLL for (int v = 0; v < vectors; v++) {
            even[v] = add_real(squares, even[v], vf_load(at + (size_t)v * TD_LANES));
            odd[v] = add_real(squares, odd[v], vf_load(at + stride + (size_t)v * TD_LANES));
        }
    }
    TD_UNROLL for (int v = 0; v < vectors; v++) {
        if (count % 2)
            even[v] = add_real(squares, even[v], vf_load(at + (size_t)v * TD_LANES));
        totals[v] += even[v] + odd[v];
    }
}

TD_INLINE void add_int_run(td_storage storage, int vectors, const void *first, size_t count,
                           size_t stride, vi *totals) {
    vs narrow[TILE / 2] = {0};
    _Pragma("GCC unroll 2") for (size_t column = 0; column < count; column++) {
        TD_UNROLL for (int v = 0; v < vectors; v++) {
            const void *at = td_element_in(storage, first, column * stride + (size_t)v * TD_LANES);
            if (storage == TD_STORED_I16)
                totals[v] += vi_load_i16(at);
            else if (v % 2 == 0)
                narrow[v / 2] += storage == TD_STORED_I8 ? vs_load_i8(at) : vs_load_u8(at);
        }
    }
    TD_UNROLL for (int v = 0; v < vectors && storage != TD_STORED_I16; v++) {
        vs both = narrow[v / 2];
        totals[v] += vi_load_stored(&both, (size_t)(v % 2) * TD_LANES, TD_STORED_I16);
    }
}

/* Sums the channels from `first` on that `vectors` vectors hold, and returns the next. */
TD_INLINE size_t sum_tile(td_storage storage, bool squares, int vectors, const td_fold_shape *shape,
                          const td_fold_stage *stage, const void *input, size_t first,
                          void *output) {
    vf reals[TILE] = {0};
    vi ints[TILE] = {0};
    size_t stride = shape->column_stride;
    for (size_t row = 0; row < shape->rows; row++) {
        for (size_t column = 0; column < shape->columns; column += RUN) {
            size_t count = TD_MIN(shape->columns - column, RUN);
            const void *at =
                td_element_in(storage, input, first + row * shape->row_stride + column * stride);
            if (storage == TD_STORED_F32)
                add_real_run(squares, vectors, at, count, stride, reals);
            else
                add_int_run(storage, vectors, at, count, stride, ints);
        }
    }
    TD_UNROLL for (int v = 0; v < vectors; v++, first += TD_LANES) {
        if (first < shape->channels)
            vi_store_until(storage, output, first, shape->channels,
                           storage == TD_STORED_F32 ? (vi)finish_reals(stage, squares, reals[v])
                                                    : finish_ints(stage, ints[v]));
    }
    return first;
}

TD_INLINE vi sum_along(td_storage storage, bool squares, const td_fold_shape *shape,
                       const td_fold_stage *stage, const void *input) {
    vf reals = {0};
    vi ints = {0};
    size_t whole = shape->columns / TD_LANES;
    vi tail = vi_lane_numbers() < (int32_t)(shape->columns % TD_LANES);
    for (size_t row = 0; row < shape->rows; row++) {
        const void *at = td_element_in(storage, input, row * shape->row_stride);
        if (storage == TD_STORED_F32) {
            for (size_t v = 0; v < whole; v += RUN)
                add_real_run(squares, 1, td_element_in(storage, at, v * TD_LANES),
                             TD_MIN(whole - v, RUN), TD_LANES, &reals);
            vi last = (vi)vf_load_elements(storage, at, whole * TD_LANES);
            reals = add_real(squares, reals, (vf)(last & tail));
        } else {
            for (size_t v = 0; v < whole; v++)
                ints += vi_load_stored(at, v * TD_LANES, storage);
            ints += vi_load_stored(at, whole * TD_LANES, storage) & tail;
        }
    }
    return storage == TD_STORED_F32 ? (vi)finish_reals(stage, squares, vf_splat(vf_sum(reals)))
                                    : finish_ints(stage, vi_splat(vi_sum(ints)));
}

TD_INLINE void sum_stored(td_storage storage, bool squares, td_fold_shape shape,
                          td_fold_stage stage, const void *input, void *output) {
    for (size_t i = 0; i < shape.outputs; i++) {
        const void *from = td_element_in(storage, input, i * shape.output_stride);
        void *to = td_element_out(storage, output, i * shape.channels);
        if (runs_along(&shape, 4)) {
            vi_store_until(storage, to, 0, 1, sum_along(storage, squares, &shape, &stage, from));
            continue;
        }
        for (size_t c = 0; c < shape.channels;) {
            size_t vectors = td_divide_up(shape.channels - c, TD_LANES);
            if (vectors >= TILE)
                c = sum_tile(storage, squares, TILE, &shape, &stage, from, c, to);
            else if (vectors >= 2 || storage != TD_STORED_F32)
                c = sum_tile(storage, squares, 2, &shape, &stage, from, c, to);
            else
                c = sum_tile(storage, squares, 1, &shape, &stage, from, c, to);
        }
    }
}

static void sum(const td_fold_shape *shape, const td_fold_stage *stage, const void *input,
                void *output) {
    TD_WITH_STORAGE(stage->storage, sum_stored, false, *shape, *stage, input, output);
}

static void root_of_squares(const td_fold_shape *shape, const td_fold_stage *stage,
                            const void *input, void *output) {
    sum_stored(TD_STORED_F32, true, *shape, *stage, input, output);
}

/* ---- Extremes ----
 *
 * Elements are XORed with a key that turns each search into one for the largest unsigned byte,
 * int16 or float. The bounds are keyed too, and the lower one starts the search. */

typedef struct ordering {
    vb key, low, high;
} ordering;

TD_INLINE vb splat_stored(td_storage storage, float value) {
    return storage == TD_STORED_F32   ? (vb)vf_splat(value)
           : storage == TD_STORED_I16 ? (vb)vs_splat((int16_t)value)
                                      : vb_splat((uint8_t)(int)value);
}

TD_INLINE ordering ordering_of(td_storage storage, const td_fold_stage *stage, bool smallest) {
    vb key = vb_splat(stage->storage == TD_STORED_I8 ? 0x80 : 0);
    if (smallest)
        key = storage == TD_STORED_F32 ? (vb)vf_splat(-0.0f) : ~key;
    return (ordering){key, key ^ splat_stored(storage, smallest ? stage->max : stage->min),
                      key ^ splat_stored(storage, smallest ? stage->min : stage->max)};
}

TD_INLINE vb larger(td_storage storage, vb x, vb best) {
    return storage == TD_STORED_F32   ? (vb)vf_max((vf)x, (vf)best)
           : storage == TD_STORED_I16 ? (vb)vs_max((vs)x, (vs)best)
                                      : vb_max(x, best);
}

TD_INLINE vb finish_extreme(td_storage storage, const ordering *order, vb best) {
    return order->key ^ (storage == TD_STORED_F32   ? (vb)vf_min((vf)best, (vf)order->high)
                         : storage == TD_STORED_I16 ? (vb)vs_min((vs)best, (vs)order->high)
                                                    : vb_min(best, order->high));
}

TD_INLINE vb largest_in_window(td_storage storage, const td_fold_shape *shape,
                               const ordering *order, const void *input, vb best) {
    _Pragma("GCC unroll 2") for (size_t row = 0; row < shape->rows; row++) {
        _Pragma("GCC unroll 2") for (size_t column = 0; column < shape->columns; column++) {
            size_t at = row * shape->row_stride + column * shape->column_stride;
            best = larger(storage, vb_load(td_element_in(storage, input, at)) ^ order->key, best);
        }
    }
    return best;
}

/* The result is in the first lane. The last vector of each row overlaps the one before it. */
TD_INLINE vb largest_along(td_storage storage, td_fold_shape shape, const ordering *order,
                           const void *input) {
    size_t size = td_stored_size(storage), lanes = TD_VECTOR_BYTES / size;
    const void *last = td_element_in(storage, input, shape.columns - lanes);
    shape.columns /= lanes;
    shape.column_stride = lanes;
    vb best = largest_in_window(storage, &shape, order, input, order->low);
    shape.columns = 1;
    best = largest_in_window(storage, &shape, order, last, best);
    if (storage == TD_STORED_F32)
        return (vb)vf_splat(vf_largest((vf)best));
    vf wide = vf_load_elements(storage, &best, 0);
    TD_UNROLL for (size_t at = TD_LANES; at < lanes; at += TD_LANES) {
        wide = vf_max(vf_load_elements(storage, &best, at), wide);
    }
    return splat_stored(storage, vf_largest(wide));
}

TD_INLINE void extreme_across(td_storage storage, const td_fold_shape *shape, const ordering *order,
                              const char *input, char *output) {
    size_t size = td_stored_size(storage), bytes = shape->channels * size;
    size_t last = bytes - TD_MIN(bytes, TD_VECTOR_BYTES);
    for (size_t i = 0; i < shape->outputs; i++, output += bytes) {
        const char *from = input + i * shape->output_stride * size;
        for (size_t at = 0; at < last; at += TD_VECTOR_BYTES) {
            vb best = largest_in_window(storage, shape, order, from + at, order->low);
            vb_store(output + at, finish_extreme(storage, order, best));
        }
        vb best = largest_in_window(storage, shape, order, from + last, order->low);
        vb_store_part(output + last, finish_extreme(storage, order, best), bytes - last);
    }
}

TD_INLINE void extreme_stored(td_storage storage, td_fold_shape shape, ordering order,
                              const void *input, void *output) {
    size_t size = td_stored_size(storage);
    if (runs_along(&shape, TD_VECTOR_BYTES / size)) {
        for (size_t i = 0; i < shape.outputs; i++) {
            const void *from = td_element_in(storage, input, i * shape.output_stride);
            vb best = finish_extreme(storage, &order, largest_along(storage, shape, &order, from));
            memcpy(td_element_out(storage, output, i), &best, size);
        }
    } else if (shape.rows == 2 && shape.columns == 2) {
        /* The commonest window, as constants so that its loops unroll. */
        td_fold_shape fixed = shape;
        fixed.rows = fixed.columns = 2;
        extreme_across(storage, &fixed, &order, input, output);
    } else {
        extreme_across(storage, &shape, &order, input, output);
    }
}

static void extreme(const td_fold_shape *shape, const td_fold_stage *stage, bool smallest,
                    const void *input, void *output) {
    if (stage->storage == TD_STORED_F32)
        extreme_stored(TD_STORED_F32, *shape, ordering_of(TD_STORED_F32, stage, smallest), input,
                       output);
    else if (stage->storage == TD_STORED_I16)
        extreme_stored(TD_STORED_I16, *shape, ordering_of(TD_STORED_I16, stage, smallest), input,
                       output);
    else
        extreme_stored(TD_STORED_U8, *shape, ordering_of(TD_STORED_U8, stage, smallest), input,
                       output);
}

static void max(const td_fold_shape *shape, const td_fold_stage *stage, const void *input,
                void *output) {
    extreme(shape, stage, false, input, output);
}

static void min(const td_fold_shape *shape, const td_fold_stage *stage, const void *input,
                void *output) {
    extreme(shape, stage, true, input, output);
}

/* ---- Searches, in floats, which hold every narrower integer ---- */

enum { SHORT_LINE = 12 };

/* Lanes are neighbouring channels, or if `turned` neighbouring lines of one channel. */
TD_INLINE vf load_row(td_storage storage, bool turned, const td_fold_search *search,
                      const void *input, size_t row) {
    return turned ? vf_load_spaced(storage, input, row, search->length)
                  : vf_load_elements(storage, input, row * search->channels);
}

TD_INLINE vi search_across(td_storage storage, bool turned, const td_fold_search *search,
                           float sign, const void *input) {
    vf first = load_row(storage, turned, search, input, 0) * sign;
    vi is_number = first >= -INFINITY, position = {0}, k = {0};
    vf best = vf_select(is_number, first, (vf){0});
    for (size_t row = 1; row < search->length; row++) {
        vf x = load_row(storage, turned, search, input, row) * sign;
        k += 1;
        position = vi_max(position, k & (search->last ? x >= best : x > best));
        best = vf_max(x, best);
    }
    return position & is_number;
}

/* Finds the best value, and then where it is. */
TD_INLINE int32_t search_along(td_storage storage, const td_fold_search *search, float sign,
                               const void *input) {
    if (isnan(td_element_get(storage, input, 0)))
        return 0;
    size_t length = search->length, at = 0;
    vf largest = vf_splat(-INFINITY);
    for (; at < length; at += TD_LANES)
        largest =
            vf_max(vf_until(at, length, vf_load_elements(storage, input, at) * sign, NAN), largest);
    float best = vf_largest(largest) * sign;
    /* Up to 64 elements are compared without a branch that depends on them. */
    for (at = search->last ? (length - 1) / 64 * 64 : 0;; at = search->last ? at - 64 : at + 64) {
        size_t count = TD_MIN(length - at, 64);
        uint64_t found = 0;
        for (size_t i = 0; i < count; i += TD_LANES)
            found |= (uint64_t)vi_mask_bits(vf_load_elements(storage, input, at + i) == best) << i;
        found &= count < 64 ? ((uint64_t)1 << count) - 1 : UINT64_MAX;
        if (found)
            return (int32_t)at +
                   (search->last ? 63 - __builtin_clzll(found) : __builtin_ctzll(found));
    }
}

TD_INLINE void search_stored(td_storage storage, td_fold_search search, const void *input,
                             int32_t *positions) {
    float sign = search.smallest ? -1.0f : 1.0f;
    size_t i = 0;
    if (search.channels == 1 && search.length <= SHORT_LINE)
        for (; i + TD_LANES <= search.outputs; i += TD_LANES, positions += TD_LANES)
            vi_store(positions, search_across(storage, true, &search, sign,
                                              td_element_in(storage, input, i * search.length)));
    for (; i < search.outputs; i++, positions += search.channels) {
        const void *block = td_element_in(storage, input, i * search.length * search.channels);
        if (search.channels == 1) {
            *positions = search_along(storage, &search, sign, block);
            continue;
        }
        for (size_t c = 0; c < search.channels; c += TD_LANES)
            vi_store_part(
                positions + c,
                search_across(storage, false, &search, sign, td_element_in(storage, block, c)),
                TD_MIN(search.channels - c, TD_LANES));
    }
}

static void search(const td_fold_search *search, const void *input, int32_t *positions) {
    TD_WITH_STORAGE(search->storage, search_stored, *search, input, positions);
}

TD_TIER_KERNELS(fold) = {sum, root_of_squares, max, min, search};
