#include <string.h>

#include "kernels/depthwise.h"
#include "tests/kernels/requantiser.h"

/* A staged image and its weights, in no tier's layout. */
typedef struct problem {
    size_t rows, width, channels, pixels_per_period;
    size_t down, across, stride;
    const int8_t *x, *weights;
    const int32_t *bias;
    const td_requantiser *requantiser; /* By channel. */
} problem;

static size_t row_length(const problem *p) {
    return (p->width + p->across - 1) * p->channels;
}

static size_t x_count(const problem *p) {
    return ((p->rows - 1) * p->stride + p->down) * row_length(p);
}

/* A table by channel, as one by place. */
static void *placed(const problem *p, const void *table, size_t lanes, size_t values) {
    size_t period = p->pixels_per_period * p->channels;
    size_t bytes = 4 * td_round_up(period, lanes * values);
    uint8_t *result = memset(check_bytes(bytes), 0, bytes);
    for (size_t i = 0; i < period; i++)
        memcpy(result + 4 * td_depthwise_place(i, lanes, values),
               (const uint8_t *)table + 4 * (i % p->channels), 4);
    return result;
}

static void pack(const problem *p, size_t lanes, td_dot dot, size_t row_slots, td_depthwise *job) {
    size_t stretch = lanes * job->values;
    size_t bytes = 4 * td_round_up(job->period, stretch) * job->words;
    uint8_t *packed = memset(check_bytes(bytes), 0, bytes);
    int32_t *bias = placed(p, p->bias, lanes, job->values);
    for (size_t i = 0; i < job->period; i++) {
        size_t place = td_depthwise_place(i, lanes, job->values);
        for (size_t tap = 0; tap < p->down * p->across; tap++) {
            int8_t weight = p->weights[tap * p->channels + i % p->channels];
            size_t slot = tap / p->across * row_slots + tap % p->across;
            void *word =
                packed + 4 * td_depthwise_word(place, slot / job->values, job->words, stretch);
            if (dot == TD_DOT_PAIRS)
                ((int16_t *)word)[slot % 2] = (int16_t)weight;
            else
                ((int8_t *)word)[slot % 4] = weight;
            bias[place] -= dot == TD_DOT_UNSIGNED_QUADS ? 128 * weight : 0;
        }
    }
    job->weights = packed;
    job->bias = bias;
}

static td_depthwise lay_out(const problem *p, size_t lanes, td_dot dot) {
    size_t size = dot == TD_DOT_PAIRS ? 2 : 1, values = 4 / size;
    bool slides = p->down == 3 && p->across == 3 && p->stride <= 2;
    size_t row_slots = slides ? 4 : p->across, words = td_divide_up(p->down * row_slots, values);
    size_t *taps = check_bytes(words * values * sizeof *taps);
    memset(taps, 0, words * values * sizeof *taps);
    for (size_t y = 0; y < p->down; y++)
        for (size_t x = 0; x < p->across; x++)
            taps[y * row_slots + x] = (y * row_length(p) + x * p->channels) * size;
    td_depthwise job = {
        .values = values,
        .x = staged_values(p->x, x_count(p), dot),
        .x_stride = p->stride * row_length(p) * size,
        .taps = taps,
        .words = words,
        .sliding_stride = slides ? p->stride : 0,
        .rows = p->rows,
        .count = p->width * p->channels,
        .period = p->pixels_per_period * p->channels,
        .y = check_output(p->rows * p->width * p->channels * (p->requantiser ? 1 : 4)),
    };
    pack(p, lanes, dot, row_slots, &job);
    if (p->requantiser) {
        td_requantiser *own = memcpy(check_bytes(sizeof *own), p->requantiser, sizeof *own);
        own->scales = placed(p, own->scales, lanes, values);
        own->shifts = placed(p, own->shifts, lanes, values);
        own->mantissas = own->mantissas ? placed(p, own->mantissas, lanes, values) : NULL;
        own->offsets = own->offsets ? placed(p, own->offsets, lanes, values) : NULL;
        job.requantiser = own;
    }
    return job;
}

static void draw_values(problem *p) {
    p->x = check_bytes(x_count(p));
    p->weights = check_bytes(p->down * p->across * p->channels);
    p->bias = random_bias(p->requantiser, p->channels);
}

static void compare(td_tier tier) {
    problem p = {.rows = (size_t)check_int(1, 6), .width = (size_t)check_int(1, 7)};
    p.channels = check_size(80);
    p.pixels_per_period = (size_t)check_int(1, 4);
    bool is_usual = check_int(0, 1);
    p.down = is_usual ? 3 : (size_t)check_int(1, 5);
    p.across = is_usual ? 3 : (size_t)check_int(1, 5);
    p.stride = (size_t)check_int(1, 3);
    int32_t kind = check_int(0, 2);
    td_requantiser requantiser = random_requantiser(p.channels, kind == 2);
    p.requantiser = kind ? &requantiser : NULL;
    draw_values(&p);

    const td_depthwise_kernels *kernels = td_depthwise_for(tier);
    td_dot dot = check_int(0, 1) ? TD_DOT_PAIRS : td_gemm_for(tier)->dot;
    td_depthwise expected = lay_out(&p, td_depthwise_c.lanes, TD_DOT_PAIRS);
    td_depthwise actual = lay_out(&p, kernels->lanes, dot);
    td_depthwise_c.convolve(&expected);
    kernels->convolve(&actual);
    check_same(expected.y, actual.y, p.rows * actual.count * (kind ? 1 : 4),
               "%zux%zu on %zu channels, kind %d, dot %d", p.down, p.across, p.channels, kind, dot);
}

static void time_window(td_tier tier, const char *name, size_t side, td_dot dot) {
    td_requantiser requantiser = random_requantiser(128, false);
    problem p = {14, 14, 128, 1, side, side, 1, .requantiser = &requantiser};
    draw_values(&p);
    const td_depthwise_kernels *kernels = td_depthwise_for(tier);
    td_depthwise job = lay_out(&p, kernels->lanes, dot);
    CHECK_TIME(name, 2 * job.rows * job.count * side * side, kernels->convolve(&job));
}

static void time_kernels(td_tier tier) {
    time_window(tier, "3x3", 3, td_gemm_for(tier)->dot);
    time_window(tier, "3x3, pairs", 3, TD_DOT_PAIRS);
    time_window(tier, "5x5", 5, td_gemm_for(tier)->dot);
}

CHECK_FAMILY(depthwise, compare, time_kernels)
