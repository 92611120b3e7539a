#include "kernels/resize.h"

static float blend(float first, float second, float weight) {
    return first + (second - first) * weight;
}

static void blend_columns(td_storage storage, const void *row, const td_blend *columns,
                          size_t width, size_t channels, float *blended) {
    for (const td_blend *column = columns; column < columns + width; column++)
        for (size_t c = 0; c < channels; c++)
            *blended++ =
                blend(td_element_get(storage, row, column->first * channels + c),
                      td_element_get(storage, row, column->second * channels + c), column->weight);
}

static void blend_rows(td_storage storage, const float *first, const float *second, float weight,
                       size_t count, void *row) {
    for (size_t i = 0; i < count; i++)
        td_element_set(storage, row, i, blend(first[i], second[i], weight));
}

/* UINT8 is weighed in float, and the others exactly. */
static int32_t reference_blend(td_storage storage, const int32_t corners[4], float down,
                               float across) {
    if (storage == TD_STORED_U8) {
        float sum = 0;
        for (int i = 0; i < 4; i++)
            sum += (float)corners[i] * (i % 2 ? down : 1 - down) * (i / 2 ? across : 1 - across);
        return (int32_t)fminf(fmaxf(sum + 0.5f, 0), UINT8_MAX);
    }
    double left = corners[0] + (double)(corners[1] - corners[0]) * down;
    double right = corners[2] + (double)(corners[3] - corners[2]) * down;
    double value = left + (right - left) * across;
    return (int32_t)(value + copysign(0.5, value));
}

static void blend_corners(td_storage storage, const void *top, const void *bottom, float down,
                          const td_blend *columns, size_t width, size_t channels, void *row) {
    for (size_t x = 0; x < width; x++) {
        size_t left = columns[x].first * channels, right = columns[x].second * channels;
        for (size_t c = 0; c < channels; c++) {
            int32_t corners[4] = {
                td_stored_get(top, left + c, storage), td_stored_get(bottom, left + c, storage),
                td_stored_get(top, right + c, storage), td_stored_get(bottom, right + c, storage)};
            td_stored_set(row, x * channels + c, storage,
                          reference_blend(storage, corners, down, columns[x].weight));
        }
    }
}

static float filter(td_storage storage, const void *data, size_t at, size_t step, td_taps taps) {
    float sum = 0;
    for (size_t k = 0; k < taps.count; k++)
        sum += td_element_get(storage, data, at + (taps.first + k) * step) * taps.weights[k];
    return sum;
}

static void filter_rows(td_storage storage, const void *image, td_taps rows, size_t stride,
                        size_t count, float *filtered) {
    for (size_t i = 0; i < count; i++)
        filtered[i] = filter(storage, image, i, stride, rows);
}

static void filter_columns(td_storage storage, const float *filtered, const td_taps *columns,
                           size_t width, size_t channels, void *row) {
    for (size_t x = 0; x < width; x++)
        for (size_t c = 0; c < channels; c++)
            td_element_set(storage, row, x * channels + c,
                           filter(TD_STORED_F32, filtered, c, channels, columns[x]));
}

static void filter_pixels(const float *filtered, const td_taps *columns, size_t width,
                          size_t channels, uint32_t *pixels, ptrdiff_t step) {
    for (size_t x = 0; x < width; x++) {
        uint32_t pixel = 0;
        for (size_t c = 0; c < channels; c++) {
            float sum = filter(TD_STORED_F32, filtered, c, channels, columns[x]);
            pixel |= (uint32_t)td_round_clamped(sum, 0, 0, UINT8_MAX) << 8 * c;
        }
        pixels[(ptrdiff_t)x * step] = pixel;
    }
}

static void normalise_channel(const uint32_t *pixels, size_t count, int shift, float mean,
                              float std, float *plane) {
    for (size_t i = 0; i < count; i++)
        plane[i] = ((float)(pixels[i] >> shift & 255) - mean) / std;
}

const td_resize_kernels td_resize_c = {blend_columns,  blend_rows,    blend_corners,    filter_rows,
                                       filter_columns, filter_pixels, normalise_channel};
