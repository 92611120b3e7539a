#include <string.h>

#include "kernels/depthwise_direct.h"
#include "tests/kernels/requantiser.h"

/* A job on signed bytes with its tables by channel, and its weights by tap and channel. */
typedef struct problem {
    td_depthwise_direct job;
    const int32_t *weights;
} problem;

static size_t y_bytes(const td_depthwise_direct *job) {
    return (job->end - job->first) * job->y_width * job->channels;
}

/* The channel that byte `i` of a block's vectors holds; SIZE_MAX if none. */
static size_t channel_at(const td_channel_block *block, size_t i, size_t lanes) {
    size_t within = i % (4 * lanes / block->pieces);
    return within < block->count ? block->first + within : SIZE_MAX;
}

static void *placed(const td_depthwise_direct *job, const void *table, size_t lanes) {
    if (!table)
        return NULL;
    size_t places = job->block_count * 4 * lanes;
    uint32_t *result = memset(check_bytes(4 * places), 0, 4 * places);
    for (size_t i = 0; i < places; i++) {
        size_t channel = channel_at(&job->blocks[i / (4 * lanes)], i % (4 * lanes), lanes);
        if (channel != SIZE_MAX)
            memcpy(result + td_depthwise_place(i, lanes, 4), (const uint32_t *)table + channel, 4);
    }
    return result;
}

static void pack(const problem *p, const td_depthwise_direct_kernels *kernels,
                 td_depthwise_direct *job) {
    size_t lanes = kernels->lanes, side = job->side, term = td_direct_term_bytes(side, lanes);
    size_t bytes = job->block_count * 2 * term;
    int8_t *weights = memset(check_bytes(bytes), 0, bytes);
    int32_t *bias = placed(job, p->job.bias, lanes);
    for (size_t b = 0; b < job->block_count; b++) {
        td_channel_block *block = (td_channel_block *)&job->blocks[b];
        for (size_t i = 0; i < 4 * lanes; i++) {
            size_t channel = channel_at(block, i, lanes), place = td_depthwise_place(i, lanes, 4);
            for (size_t tap = 0; channel != SIZE_MAX && tap < side * side; tap++) {
                int32_t weight = p->weights[tap * job->channels + channel];
                int8_t *terms =
                    weights + td_direct_weight(side, lanes, b, place, tap / side, tap % side);
                terms[0] = (int8_t)TD_CLAMP(weight, INT8_MIN, INT8_MAX);
                terms[term] = (int8_t)(weight - terms[0]);
                block->has_excess |= terms[term] != 0;
                if (kernels->dot == TD_DOT_UNSIGNED_QUADS)
                    bias[b * 4 * lanes + place] -= 128 * weight;
            }
        }
    }
    job->weights = weights;
    job->bias = bias;
}

static td_depthwise_direct lay_out(const problem *p, const td_depthwise_direct_kernels *kernels) {
    td_depthwise_direct job = p->job;
    td_channel_block *blocks = check_bytes(job.channels * sizeof *blocks);
    for (size_t first = 0; first < job.channels; first += blocks[job.block_count++].count)
        blocks[job.block_count] = td_channel_block_at(first, job.channels, kernels->lanes);
    job.blocks = blocks;
    job.flip ^= kernels->dot == TD_DOT_UNSIGNED_QUADS ? 0x80 : 0;
    job.y = check_output(y_bytes(&job));
    pack(p, kernels, &job);
    td_requantiser *own = memcpy(check_bytes(sizeof *own), job.requantiser, sizeof *own);
    own->scales = placed(&job, own->scales, kernels->lanes);
    own->offsets = placed(&job, own->offsets, kernels->lanes);
    own->mantissas = placed(&job, own->mantissas, kernels->lanes);
    own->shifts = placed(&job, own->shifts, kernels->lanes);
    job.requantiser = own;
    return job;
}

static void draw_values(problem *p, const td_requantiser *requantiser, int32_t largest_weight) {
    td_depthwise_direct *job = &p->job;
    size_t row_bytes = job->width * job->channels;
    job->x = check_bytes(job->height * row_bytes);
    job->blank = memset(check_bytes(row_bytes), check_int(0, 255), row_bytes);
    job->flip = (uint8_t)(check_int(0, 1) << 7);
    job->requantiser = requantiser;
    job->bias = random_bias(requantiser, job->channels);
    p->weights =
        random_ints(job->side * job->side * job->channels, -largest_weight - 1, largest_weight);
}

static void compare(td_tier tier) {
    const td_depthwise_direct_kernels *kernels = td_depthwise_direct_for(tier);
    if (!kernels->convolve)
        return;
    problem p = {.job = {.side = check_int(0, 1) ? 3 : 5, .stride = (size_t)check_int(1, 2)}};
    p.job.height = (size_t)check_int(1, 12);
    p.job.width = (size_t)check_int(1, 8);
    p.job.channels = check_size(130);
    p.job.pad_top = (size_t)check_int(0, 5);
    p.job.pad_left = (size_t)check_int(0, 5);
    p.job.y_width = (size_t)check_int(1, 6);
    p.job.first = (size_t)check_int(0, 2);
    p.job.end = p.job.first + (size_t)check_int(1, 7);
    td_requantiser requantiser = random_requantiser(p.job.channels, !check_int(0, 2));
    draw_values(&p, &requantiser, check_int(0, 1) ? INT8_MAX : 2 * INT8_MAX);
    td_depthwise_direct expected = lay_out(&p, &td_depthwise_direct_c);
    td_depthwise_direct actual = lay_out(&p, kernels);
    td_depthwise_direct_c.convolve(&expected);
    kernels->convolve(&actual);
    check_same(expected.y, actual.y, y_bytes(&actual), "side %zu, stride %zu, %zu channels",
               actual.side, actual.stride, actual.channels);
}

static void time_window(const td_depthwise_direct_kernels *kernels, const char *name, size_t side,
                        size_t stride, size_t channels) {
    td_requantiser requantiser = random_requantiser(channels, false);
    lift(&requantiser, channels);
    problem p = {.job = {side, stride, 16 * stride, 16 * stride, channels, side / 2, side / 2, 16,
                         .end = 16}};
    draw_values(&p, &requantiser, INT8_MAX);
    td_depthwise_direct job = lay_out(&p, kernels);
    CHECK_TIME(name, 2 * y_bytes(&job) * side * side, kernels->convolve(&job));
}

static void time_kernels(td_tier tier) {
    const td_depthwise_direct_kernels *kernels = td_depthwise_direct_for(tier);
    if (!kernels->convolve)
        return;
    time_window(kernels, "3x3", 3, 1, 64);
    time_window(kernels, "3x3, 16 channels", 3, 1, 16);
    time_window(kernels, "3x3, stride 2", 3, 2, 64);
    time_window(kernels, "5x5", 5, 1, 64);
}

CHECK_FAMILY(depthwise_direct, compare, time_kernels)
