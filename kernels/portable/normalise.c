#include "kernels/normalise.h"

static void normalise_line(const td_norm *norm, td_lines lines, size_t line, const float *x,
                           float *y) {
    size_t step = lines.inner, end = lines.length * step;
    double sum = 0, squares = 0;
    for (size_t i = 0; norm->centre && i < end; i += step)
        sum += x[i];
    double mean = sum / (double)lines.length;
    for (size_t i = 0; i < end; i += step)
        squares += (x[i] - mean) * (x[i] - mean);
    double size = sqrt(norm->weight * squares + norm->epsilon);
    double inverse = 1 / TD_MAX(norm->floor, size);
    for (size_t i = 0; i < end; i += step) {
        size_t feature = step == 1 ? i : line;
        float scale = norm->scales ? norm->scales[feature] : norm->gain;
        float bias = norm->biases ? norm->biases[feature] : norm->offset;
        float value = (float)((x[i] - mean) * inverse) * scale + bias;
        y[i] = TD_CLAMP(value, norm->min, norm->max);
    }
}

static void normalise(const td_norm *norm, td_lines lines, const float *x, float *y) {
    size_t block = lines.length * lines.inner;
    for (size_t first = 0; first < lines.outer * block; first += block)
        for (size_t line = 0; line < lines.inner; line++)
            normalise_line(norm, lines, line, x + first + line, y + first + line);
}

const td_normalise_kernels td_normalise_c = {normalise};
