#include "kernels/softmax.h"

static void real_line(size_t end, size_t step, float beta, bool logarithm, const float *x,
                      float *y) {
    float largest = -INFINITY;
    for (size_t i = 0; i < end; i += step)
        largest = TD_MAX(x[i], largest);
    double sum = 0;
    for (size_t i = 0; i < end; i += step) {
        float below = (x[i] - largest) * beta, exp = expf(below);
        y[i] = logarithm ? below : exp;
        sum += exp;
    }
    float correction = (float)(logarithm ? log(sum) : 1 / sum);
    for (size_t i = 0; i < end; i += step)
        y[i] = logarithm ? y[i] - correction : y[i] * correction;
}

static void real(td_lines lines, float beta, bool logarithm, const float *x, float *y) {
    size_t block = lines.length * lines.inner;
    for (size_t first = 0; first < lines.outer * block; first += block)
        for (size_t i = first; i < first + lines.inner; i++)
            real_line(block, lines.inner, beta, logarithm, x + i, y + i);
}

TD_STORAGE_BODY void quantised_line(td_storage from, const td_softmax *softmax, td_lines lines,
                                    const void *x, void *y, int32_t *exps) {
    int32_t largest = INT32_MIN;
    for (size_t i = 0; i < lines.length; i++) {
        exps[i] = td_stored_get(x, i * lines.inner, from);
        largest = TD_MAX(exps[i], largest);
    }
    int64_t sum = 0;
    for (size_t i = 0; i < lines.length; i++) {
        exps[i] = td_softmax_exp(softmax, from, largest - exps[i]);
        sum += td_softmax_summand(from, exps[i]);
    }
    td_softmax_share share = td_softmax_share_of(softmax, sum);
    for (size_t i = 0; i < lines.length; i++)
        td_stored_set(y, i * lines.inner, softmax->to, td_softmax_output(softmax, share, exps[i]));
}

TD_STORAGE_BODY void quantised_from(td_storage from, td_softmax softmax, td_lines lines,
                                    const void *x, void *y, int32_t *exps) {
    size_t block = lines.length * lines.inner;
    softmax.from = from;
    for (size_t first = 0; first < lines.outer * block; first += block)
        for (size_t i = first; i < first + lines.inner; i++)
            quantised_line(from, &softmax, lines, td_element_in(from, x, i),
                           td_element_out(softmax.to, y, i), exps);
}

static void quantised(const td_softmax *softmax, td_lines lines, const void *x, void *y,
                      int32_t *exps) {
    TD_WITH_QUANTISED_STORAGE(softmax->from, quantised_from, *softmax, lines, x, y, exps);
}

const td_softmax_kernels td_softmax_c = {real, quantised};
