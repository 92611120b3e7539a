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

static float filter(td_storage storage, const void *data, size_t at, size_t step, td_taps taps) {
    float sum = 0;
    for (size_t k = 0; k < taps.count; k++)
        sum += td_element_get(storage, data, at + (taps.first + k) * step) * taps.weights[k];
    return sum;
}

static void filter_rows(td_storage storage, const void *image, td_taps rows, size_t count,
                        float *filtered) {
    for (size_t i = 0; i < count; i++)
        filtered[i] = filter(storage, image, i, count, rows);
}

static void filter_columns(td_storage storage, const float *filtered, const td_taps *columns,
                           size_t width, size_t channels, void *row) {
    for (size_t x = 0; x < width; x++)
        for (size_t c = 0; c < channels; c++)
            td_element_set(storage, row, x * channels + c,
                           filter(TD_STORED_F32, filtered, c, channels, columns[x]));
}

const td_resize_kernels td_resize_c = {blend_columns, blend_rows, filter_rows, filter_columns};
