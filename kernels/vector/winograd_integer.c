#include "kernels/winograd_integer.h"

#include "kernels/vector/gemm_tile.h"

enum { SIDE = TD_INTEGER_SIDE, SPAN = TD_INTEGER_SPAN, POINTS = TD_INTEGER_POINTS, TILE_ROWS = 6 };

#define EACH(i, count) TD_UNROLL for (size_t i = 0; (i) < (count); (i)++)

TD_INLINE void spread_line(const vw *d, vw *to) {
    vw near = d[4] - 4 * d[2], near_odd = d[3] - 4 * d[1];
    vw far = d[4] - d[2], far_odd = 2 * (d[3] - d[1]);
    to[0] = 4 * (d[0] - d[2]) + far;
    to[1] = near + near_odd;
    to[2] = near - near_odd;
    to[3] = far + far_odd;
    to[4] = far - far_odd;
    to[5] = d[5] - d[3] - 2 * far_odd;
}

static void spread(const td_tile_input *tile, int16_t *points, size_t point_stride) {
    const vw flip = (vw)vs_splat(tile->flip);
    /* The factors of every other point add up to 0, so the zero point cancels in them. */
    const vw offset = (vw)vs_splat((int16_t)(36 * tile->zero));
    for (size_t channel = 0; channel < tile->channels; channel += 2 * (size_t)TD_LANES) {
        vw across[SPAN][SPAN], line[SPAN], result[SPAN];
        for (size_t y = 0; y < SPAN; y++) {
            EACH(x, SPAN) line[x] = (vw)vs_load_u8(tile->pixels[y][x] + channel) ^ flip;
            spread_line(line, across[y]);
        }
        for (size_t x = 0; x < SPAN; x++) {
            EACH(y, SPAN) line[y] = across[y][x];
            spread_line(line, result);
            if (x == 1)
                result[1] -= offset;
            EACH(y, SPAN) vs_store(points + (y * SPAN + x) * point_stride + channel, (vs)result[y]);
        }
    }
}

/* One point of some tiles. Each word also fetches `pace` bytes of the weights that come next. */
typedef struct pass {
    const int16_t *x;
    size_t x_stride, words;
    const uint8_t *weights;
    int32_t *y;
    uintptr_t ahead;
    size_t pace;
} pass;

TD_INLINE void multiply_tiles(pass *at, size_t rows) {
    const tile shape = {rows, MAX_VECTORS, 2, false};
    const int16_t *x[TILE_ROWS];
    const uint8_t *weights = at->weights;
    tile_sums sums;
    EACH_ROW(r) x[r] = at->x + r * at->x_stride;
    EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = (vi){0};
    size_t k = 0;
    do {
        vi factors[MAX_VECTORS];
        EACH_VECTOR(v) factors[v] = vi_load(weights + v * TD_VECTOR_BYTES);
        weights += (size_t)MAX_VECTORS * TD_VECTOR_BYTES;
        fetch(at->ahead);
        if (WORD_LINES > 1)
            fetch(at->ahead + at->pace / 2);
        at->ahead += at->pace;
        EACH_ROW(r) {
            int32_t word;
            memcpy(&word, x[r] + 2 * k, sizeof word);
            vi repeated = vi_splat(word);
            EACH_VECTOR(v) sums[r][v] = vi_dot_pairs(sums[r][v], repeated, factors[v]);
        }
    } while (++k < at->words);
    EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = vi_settled(sums[r][v]);
    EACH_ROW(r) EACH_VECTOR(v) vi_store(at->y + r * POINTS * PANEL + v * TD_LANES, sums[r][v]);
    at->x += rows * at->x_stride;
    at->y += rows * POINTS * PANEL;
}

/* The tiles are shared out evenly, since a pass over very few waits for its weights. */
static void multiply(const td_point_products *job) {
    const size_t passes = td_divide_up(job->tiles, TILE_ROWS), bytes = job->words * PANEL * 4;
    const size_t least = job->tiles / passes, larger = job->tiles % passes;
    const size_t pace = td_divide_up((size_t)PANEL * 4, passes);
    for (size_t point = 0; point < POINTS; point++) {
        const uint8_t *weights = (const uint8_t *)job->weights + point * bytes;
        pass at = {.x = job->x + point * job->x_point_stride,
                   .x_stride = job->x_tile_stride,
                   .words = job->words,
                   .weights = weights,
                   .y = job->y + point * PANEL,
                   .ahead = (uintptr_t)weights + bytes,
                   .pace = pace};
        for (size_t i = 0; i < passes; i++) {
            size_t rows = least + (i < larger);
            EACH(height, TILE_ROWS) if (rows == height + 1) multiply_tiles(&at, height + 1);
        }
    }
}

TD_INLINE void gather_line(const vu *m, vu *to) {
    vu near = m[1] + m[2], near_odd = m[1] - m[2], far = m[3] + m[4], far_odd = m[3] - m[4];
    to[0] = m[0] + near + far;
    to[1] = near_odd + 2 * far_odd;
    to[2] = near + 4 * far;
    to[3] = near_odd + 4 * (2 * far_odd + m[5]);
}

TD_INLINE void gather_as(td_tile_output tile, const int32_t *points, scaling how) {
    const vb_narrower narrower = vb_narrower_of(tile.requantiser);
    for (size_t channel = 0; channel < tile.channels; channel += TD_LANES) {
        vu down[SIDE][SPAN], line[SPAN], result[SIDE];
        EACH(x, SPAN) {
            EACH(y, SPAN) line[y] = (vu)vi_load(points + (y * SPAN + x) * PANEL + channel);
            gather_line(line, result);
            EACH(y, SIDE) down[y][x] = result[y];
        }
        const vu bias = (vu)vi_load(tile.bias + channel);
        const vi_factors factors = vi_load_factors(tile.requantiser, channel, how);
        const size_t count = TD_MIN(TD_LANES, tile.channels - channel);
        for (size_t y = 0; y < tile.rows; y++) {
            vi scaled[SIDE];
            gather_line(down[y], result);
            EACH(x, SIDE) {
                vi sums = (vi)(result[x] * TD_INVERSE_OF_9) >> 6;
                scaled[x] = vi_apply_factors((vi)((vu)sums + bias), factors, how);
            }
            vb bytes = vb_order_packed(vb_narrow_as(&narrower, scaled, how));
            uint8_t *to = tile.y + y * tile.row_stride + channel;
            EACH(x, SIDE) {
                if (x < tile.columns)
                    vb_store_piece(to + x * tile.pixel_stride, bytes, x, TD_LANES, count);
            }
        }
    }
}

static void gather(const td_tile_output *tile, const int32_t *points) {
    if (tile->requantiser->offsets)
        gather_as(*tile, points, LIFTED);
    else if (!tile->requantiser->mantissas)
        gather_as(*tile, points, IN_FLOAT);
    else
        gather_as(*tile, points, EXACT);
}

TD_TIER_KERNELS(winograd_integer) = {PANEL, spread, multiply, gather};
