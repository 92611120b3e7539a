#include <string.h>

#include "base/memory.h"
#include "kernels/winograd_integer.h"
#include "tests/kernels/requantiser.h"

enum { SIDE = TD_INTEGER_SIDE, SPAN = TD_INTEGER_SPAN, POINTS = TD_INTEGER_POINTS };

/* Tiles that do not overlap, for one panel of outputs. */
typedef struct problem {
    size_t tiles, inputs, outputs, rows, columns;
    uint8_t flip, zero;
    uint8_t *x;      /* By tile, row, column and input. */
    int8_t *weights; /* By output, tap and input. */
    const int32_t *bias;
    td_requantiser requantiser;
} problem;

static size_t y_bytes(const problem *p) {
    return p->tiles * p->rows * p->columns * p->outputs;
}

static uint8_t *convolve_directly(const problem *p) {
    uint8_t *y = check_output(y_bytes(p));
    for (size_t at = 0; at < y_bytes(p); at++) {
        size_t n = at % p->outputs, pixel = at / p->outputs, row = pixel / p->columns;
        size_t corner = (row / p->rows * SPAN + row % p->rows) * SPAN + pixel % p->columns;
        int32_t sum = p->bias[n];
        for (size_t tap = 0; tap < 9; tap++) {
            const uint8_t *x = p->x + (corner + tap / 3 * SPAN + tap % 3) * p->inputs;
            for (size_t k = 0; k < p->inputs; k++)
                sum += ((x[k] ^ p->flip) - p->zero) * p->weights[(n * 9 + tap) * p->inputs + k];
        }
        y[at] = td_requantise(&p->requantiser, sum, n);
    }
    return y;
}

static td_point_products lay_out(const problem *p, size_t panel) {
    size_t words = td_divide_up(p->inputs, 2), bytes = POINTS * words * panel * 4;
    int16_t *weights = memset(check_bytes(bytes), 0, bytes);
    for (size_t i = 0; i < p->outputs * 9 * p->inputs; i++) {
        size_t k = i % p->inputs, tap = i / p->inputs % 9, n = i / p->inputs / 9;
        for (size_t point = 0; point < POINTS; point++) {
            int16_t *to = weights + ((point * words + k / 2) * panel + n) * 2 + k % 2;
            *to =
                (int16_t)(*to + p->weights[i] * td_winograd_integer_filter(point / SPAN, tap / 3) *
                                    td_winograd_integer_filter(point % SPAN, tap % 3));
        }
    }
    size_t stride = td_round_up(p->inputs, TD_SLACK / 2);
    return (td_point_products){.tiles = p->tiles,
                               .words = words,
                               .x = check_output(2 * stride * p->tiles * POINTS),
                               .x_tile_stride = stride,
                               .x_point_stride = stride * p->tiles,
                               .weights = weights,
                               .y = check_output(4 * panel * p->tiles * POINTS)};
}

static void spread(const problem *p, const td_winograd_integer_kernels *kernels,
                   const td_point_products *job) {
    td_tile_input tile = {.channels = p->inputs, .flip = p->flip, .zero = p->zero};
    for (size_t t = 0; t < p->tiles; t++) {
        for (size_t i = 0; i < POINTS; i++)
            tile.pixels[i / SPAN][i % SPAN] = p->x + (t * POINTS + i) * p->inputs;
        kernels->spread(&tile, (int16_t *)job->x + t * job->x_tile_stride, job->x_point_stride);
    }
}

static void gather(const problem *p, const td_winograd_integer_kernels *kernels,
                   const td_point_products *job, uint8_t *y) {
    td_tile_output tile = {
        y,       p->columns * p->outputs, p->outputs, p->rows, p->columns, p->outputs,
        p->bias, &p->requantiser};
    for (size_t t = 0; t < p->tiles; t++, tile.y += p->rows * tile.row_stride)
        kernels->gather(&tile, job->y + t * POINTS * kernels->panel);
}

static void draw_values(problem *p) {
    p->flip = (uint8_t)(check_int(0, 1) << 7);
    p->zero = (uint8_t)(check_int(0, 1) ? check_int(0, 255) : check_int(0, 1) * 255);
    p->x = check_bytes(p->tiles * POINTS * p->inputs);
    p->weights = check_bytes(p->outputs * 9 * p->inputs);
    p->requantiser = random_requantiser(p->outputs, check_int(0, 1));
    p->bias = random_bias(&p->requantiser, p->outputs);
}

/* The deepest layer whose sums are all within the limit, with the greatest of them. */
static void make_extreme(problem *p) {
    p->inputs = TD_WINOGRAD_SUM_LIMIT / (9 * 255 * 128);
    p->tiles = 1;
    draw_values(p);
    p->zero = (uint8_t)(check_int(0, 1) * 255);
    memset(p->x, (255 - p->zero) ^ p->flip, POINTS * p->inputs);
    memset(p->weights, INT8_MIN, p->outputs * 9 * p->inputs);
}

static void compare_with_direct(const td_winograd_integer_kernels *kernels, size_t most_tiles) {
    problem p = {check_size(most_tiles),     check_size(40),
                 check_size(kernels->panel), (size_t)check_int(1, SIDE),
                 (size_t)check_int(1, SIDE), .flip = 0};
    (check_int(0, 19) ? draw_values : make_extreme)(&p);
    td_point_products job = lay_out(&p, kernels->panel);
    uint8_t *y = check_output(y_bytes(&p));
    spread(&p, kernels, &job);
    kernels->multiply(&job);
    gather(&p, kernels, &job, y);
    check_same(convolve_directly(&p), y, y_bytes(&p), "%zu tiles, %zu to %zu channels, panel %zu",
               p.tiles, p.inputs, p.outputs, kernels->panel);
}

static void compare(td_tier tier) {
    if (check_int(0, 9))
        compare_with_direct(td_winograd_integer_for(tier), 14);
    else
        compare_with_direct(&td_winograd_integer_c, 2);
}

static void time_kernels(td_tier tier) {
    const td_winograd_integer_kernels *kernels = td_winograd_integer_for(tier);
    problem p = {12, 64, kernels->panel, SIDE, SIDE, .flip = 0};
    draw_values(&p);
    td_point_products job = lay_out(&p, kernels->panel);
    uint8_t *y = check_output(y_bytes(&p));
    CHECK_TIME("spread", p.tiles * POINTS * p.inputs, spread(&p, kernels, &job));
    CHECK_TIME("multiply", 2 * p.tiles * POINTS * p.inputs * p.outputs, kernels->multiply(&job));
    CHECK_TIME("gather", p.tiles * POINTS * p.outputs, gather(&p, kernels, &job, y));
}

CHECK_FAMILY(winograd_integer, compare, time_kernels)
