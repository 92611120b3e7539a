#include "media/text/pooling.h"

#include <math.h>
#include <string.h>

const td_pooling_name td_pooling_names[TD_POOLING_MODE_COUNT] = {
    [TD_POOLING_CLS] = {"cls", "pooling_mode_cls_token"},
    [TD_POOLING_MAX] = {"max", "pooling_mode_max_tokens"},
    [TD_POOLING_MEAN] = {"mean", "pooling_mode_mean_tokens"},
    [TD_POOLING_MEAN_SQRT] = {"mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
    [TD_POOLING_WEIGHTED_MEAN] = {"weightedmean", "pooling_mode_weightedmean_tokens"},
    [TD_POOLING_LAST] = {"lasttoken", "pooling_mode_lasttoken"},
};

static bool picks_one(td_pooling_mode mode) {
    return mode == TD_POOLING_CLS || mode == TD_POOLING_LAST;
}

static size_t picked(td_pooling_mode mode, size_t first, size_t count) {
    return mode == TD_POOLING_CLS ? first : count - 1;
}

bool td_pooling_reads_one(const td_pooling *pooling, size_t first, size_t count, size_t *token) {
    *token = picked(pooling->modes[0], first, count);
    return pooling->count == 1 && picks_one(pooling->modes[0]);
}

static void take_largest(const float *tokens, size_t first, size_t count, size_t width, float *y) {
    memcpy(y, tokens + first * width, width * sizeof *y);
    for (const float *x = tokens + first * width; x < tokens + count * width; x += width)
        for (size_t i = 0; i < width; i++)
            y[i] = x[i] > y[i] || isnan(x[i]) ? x[i] : y[i];
}

static void average(td_pooling_mode mode, const float *tokens, size_t first, size_t count,
                    size_t width, float *y) {
    float total = 0;
    memset(y, 0, width * sizeof *y);
    for (size_t token = first; token < count; token++) {
        float weight = mode == TD_POOLING_WEIGHTED_MEAN ? (float)(token + 1) : 1;
        total += weight;
        for (size_t i = 0; i < width; i++)
            y[i] += weight * tokens[token * width + i];
    }
    float divisor = mode == TD_POOLING_MEAN_SQRT ? sqrtf(total) : total;
    for (size_t i = 0; i < width; i++)
        y[i] /= divisor;
}

void td_pool_tokens(const td_pooling *pooling, const float *tokens, size_t first, size_t count,
                    size_t width, float *pooled) {
    for (int i = 0; i < pooling->count; i++, pooled += width) {
        td_pooling_mode mode = pooling->modes[i];
        if (picks_one(mode))
            memcpy(pooled, tokens + picked(mode, first, count) * width, width * sizeof *pooled);
        else if (mode == TD_POOLING_MAX)
            take_largest(tokens, first, count, width, pooled);
        else
            average(mode, tokens, first, count, width, pooled);
    }
}
