/* Along a row, lanes are channels. A whole vector is stored for the last of a pixel's channels
 * wherever the next pixel will overwrite the excess. */
#include "kernels/resize.h"

#include "kernels/vector/elements.h"

enum { TILE = 4 };

TD_INLINE vf blend(vf first, vf second, float weight) {
    return first + (second - first) * weight;
}

TD_INLINE void blend_stored_columns(td_storage storage, const void *row, const td_blend *columns,
                                    size_t width, size_t channels, float *blended) {
    for (size_t x = 0; x < width; x++, blended += channels) {
        td_blend column = columns[x];
        const void *first = td_element_in(storage, row, column.first * channels);
        const void *second = td_element_in(storage, row, column.second * channels);
        size_t c = 0;
        do {
            vf_store(blended + c, blend(vf_load_elements(storage, first, c),
                                        vf_load_elements(storage, second, c), column.weight));
        } while ((c += TD_LANES) < channels);
    }
}

static void blend_columns(td_storage storage, const void *row, const td_blend *columns,
                          size_t width, size_t channels, float *blended) {
    TD_WITH_STORAGE(storage, blend_stored_columns, row, columns, width, channels, blended);
}

typedef struct row_pair {
    const float *first, *second;
    float weight;
} row_pair;

TD_INLINE vf blend_at(const row_pair *rows, size_t at) {
    return blend(vf_load(rows->first + at), vf_load(rows->second + at), rows->weight);
}

TD_INLINE vi rounded_blend_at(const void *rows, size_t at) {
    return vf_to_int(blend_at(rows, at));
}

TD_INLINE void blend_quantised_rows(td_storage storage, const row_pair *rows, size_t count,
                                    void *row) {
    td_store_results(rounded_blend_at, rows, row, count, storage, 0, td_stored_min(storage),
                     td_stored_max(storage));
}

static void blend_rows(td_storage storage, const float *first, const float *second, float weight,
                       size_t count, void *row) {
    row_pair rows = {first, second, weight};
    if (storage != TD_STORED_F32) {
        TD_WITH_QUANTISED_STORAGE(storage, blend_quantised_rows, &rows, count, row);
        return;
    }
    /* Enlarging is bound by its stores, so those after the first are aligned. */
    vf_store_until(TD_STORED_F32, row, 0, count, blend_at(&rows, 0));
    size_t at = TD_LANES - (uintptr_t)row / sizeof(float) % TD_LANES;
    for (; at + TD_LANES <= count; at += TD_LANES)
        vf_store((float *)row + at, blend_at(&rows, at));
    if (at < count)
        vf_store_part((float *)row + at, blend_at(&rows, at), count - at);
}

/* Corners are top left, bottom left, top right and bottom right. */
TD_INLINE vi weigh_in_float(const vi corners[4], float down, float across) {
    vf sum = {0};
    TD_UNROLL for (int i = 0; i < 4; i++) {
        sum += vf_from_int(corners[i]) * (i % 2 ? down : 1 - down) * (i / 2 ? across : 1 - across);
    }
    return __builtin_convertvector(vf_min(vf_max(sum + 0.5f, vf_splat(0)), vf_splat(UINT8_MAX)),
                                   vi);
}

/* The result has 20 bits of fraction before it is rounded, so INT16 takes them in two halves. */
TD_INLINE vi weigh_in_1024ths(td_storage storage, const vi corners[4], int32_t down,
                              int32_t across) {
    vi left = corners[0] * 1024 + (corners[1] - corners[0]) * down;
    vi rise = corners[2] * 1024 + (corners[3] - corners[2]) * down - left;
    if (storage == TD_STORED_I8) {
        vi value = left * 1024 + rise * across;
        return (value + (value >> 31) + (1 << 19)) >> 20;
    }
    vi high = left + (rise >> 10) * across, low = (rise & 1023) * across;
    vi sign = (high + (low >> 10)) >> 31;
    return (high + ((low + sign) >> 10) + 512) >> 10;
}

TD_INLINE void blend_stored_corners(td_storage storage, const void *top, const void *bottom,
                                    float down, const td_blend *columns, size_t width,
                                    size_t channels, void *row) {
    for (size_t x = 0; x < width; x++) {
        size_t left = columns[x].first * channels, right = columns[x].second * channels;
        float across = columns[x].weight;
        for (size_t c = 0; c < channels; c += TD_LANES) {
            vi corners[4] = {vi_load_stored(top, left + c, storage),
                             vi_load_stored(bottom, left + c, storage),
                             vi_load_stored(top, right + c, storage),
                             vi_load_stored(bottom, right + c, storage)};
            vi value = storage == TD_STORED_U8
                           ? weigh_in_float(corners, down, across)
                           : weigh_in_1024ths(storage, corners, (int32_t)(down * 1024),
                                              (int32_t)(across * 1024));
            vi_store_until(storage, row, x * channels + c, width * channels, value);
        }
    }
}

static void blend_corners(td_storage storage, const void *top, const void *bottom, float down,
                          const td_blend *columns, size_t width, size_t channels, void *row) {
    TD_WITH_QUANTISED_STORAGE(storage, blend_stored_corners, top, bottom, down, columns, width,
                              channels, row);
}

TD_INLINE void filter(td_storage storage, int vectors, const void *data, size_t at, size_t step,
                      td_taps taps, vf *sums) {
    TD_UNROLL for (int v = 0; v < vectors; v++) {
        sums[v] = (vf){0};
    }
    at += taps.first * step;
    for (size_t k = 0; k < taps.count; k++, at += step) {
        TD_UNROLL for (int v = 0; v < vectors; v++) {
            sums[v] += vf_load_elements(storage, data, at + (size_t)v * TD_LANES) * taps.weights[k];
        }
    }
}

TD_INLINE void filter_stored_rows(td_storage storage, const void *image, td_taps rows,
                                  size_t stride, size_t count, float *filtered) {
    vf sums[TILE];
    size_t at = 0;
    for (; at + TILE * TD_LANES <= count; at += TILE * TD_LANES) {
        filter(storage, TILE, image, at, stride, rows, sums);
        TD_UNROLL for (size_t v = 0; v < TILE; v++) {
            vf_store(filtered + at + v * TD_LANES, sums[v]);
        }
    }
    for (; at < count; at += TD_LANES) {
        filter(storage, 1, image, at, stride, rows, sums);
        vf_store(filtered + at, sums[0]);
    }
}

static void filter_rows(td_storage storage, const void *image, td_taps rows, size_t stride,
                        size_t count, float *filtered) {
    TD_WITH_STORAGE(storage, filter_stored_rows, image, rows, stride, count, filtered);
}

TD_INLINE void filter_stored_columns(td_storage storage, const float *filtered,
                                     const td_taps *columns, size_t width, size_t channels,
                                     void *row) {
    for (size_t x = 0; x < width; x++) {
        for (size_t c = 0; c < channels; c += TD_LANES) {
            vf sum;
            filter(TD_STORED_F32, 1, filtered, c, channels, columns[x], &sum);
            if (storage != TD_STORED_F32)
                sum = vf_min(vf_max(sum, vf_splat((float)td_stored_min(storage))),
                             vf_splat((float)td_stored_max(storage)));
            vf_store_until(storage, row, x * channels + c, width * channels, sum);
        }
    }
}

static void filter_columns(td_storage storage, const float *filtered, const td_taps *columns,
                           size_t width, size_t channels, void *row) {
    TD_WITH_STORAGE(storage, filter_stored_columns, filtered, columns, width, channels, row);
}

/* One pixel. A whole vector would cross a cache line at nearly every tap. */
typedef float quad __attribute__((vector_size(16)));

TD_INLINE quad filter_pixel(const float *filtered, td_taps taps, size_t channels) {
    const float *at = filtered + taps.first * channels;
    quad sum = {0}, pixel;
    for (size_t k = 0; k < taps.count; k++, at += channels) {
        memcpy(&pixel, at, sizeof pixel);
        sum += pixel * taps.weights[k];
    }
    return sum;
}

/* Sums are rounded a batch at a time, in whole vectors. */
static void filter_pixels(const float *filtered, const td_taps *columns, size_t width,
                          size_t channels, uint32_t *pixels, ptrdiff_t step) {
    enum { BATCH = 32, PER_VECTOR = TD_LANES / 4 };
    uint32_t used = UINT32_MAX >> (32 - 8 * channels), rounded[BATCH];
    quad sums[BATCH] = {{0}};
    for (size_t first = 0; first < width; first += BATCH) {
        size_t count = width - first < BATCH ? width - first : BATCH;
        for (size_t x = 0; x < count; x++)
            sums[x] = filter_pixel(filtered, columns[first + x], channels);
        for (size_t x = 0; x < BATCH; x += PER_VECTOR) {
            vf sum = vf_min(vf_max(vf_load(sums + x), vf_splat(0)), vf_splat(UINT8_MAX));
            vb bytes = vi_narrow_8(vf_to_int(sum));
            memcpy(rounded + x, &bytes, TD_LANES);
        }
        for (size_t x = 0; x < count; x++)
            pixels[(ptrdiff_t)(first + x) * step] = rounded[x] & used;
    }
}

static void normalise_channel(const uint32_t *pixels, size_t count, int shift, float mean,
                              float std, float *plane) {
    for (size_t at = 0; at < count; at += TD_LANES)
        vf_store_until(TD_STORED_F32, plane, at, count,
                       (vf_from_int(vi_load(pixels + at) >> shift & 255) - mean) / std);
}

TD_TIER_KERNELS(resize) = {blend_columns,  blend_rows,    blend_corners,    filter_rows,
                           filter_columns, filter_pixels, normalise_channel};
