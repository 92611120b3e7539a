#include "kernels/winograd_integer.h"

enum { PANEL = 8, SIDE = TD_INTEGER_SIDE, SPAN = TD_INTEGER_SPAN, POINTS = TD_INTEGER_POINTS };

static void spread(const td_tile_input *tile, int16_t *points, size_t point_stride) {
    static const int8_t factors[SPAN][SPAN] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0},
                                               {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0},
                                               {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
    for (size_t point = 0; point < POINTS; point++) {
        for (size_t channel = 0; channel < tile->channels; channel++) {
            int32_t sum = 0;
            for (size_t y = 0; y < SPAN; y++)
                for (size_t x = 0; x < SPAN; x++)
                    sum += factors[point / SPAN][y] * factors[point % SPAN][x] *
                           ((tile->pixels[y][x][channel] ^ tile->flip) - tile->zero);
            points[point * point_stride + channel] = (int16_t)sum;
        }
    }
}

static void multiply(const td_point_products *job) {
    int32_t *y = job->y;
    for (size_t tile = 0; tile < job->tiles; tile++) {
        for (size_t point = 0; point < POINTS; point++) {
            const int16_t *x = job->x + tile * job->x_tile_stride + point * job->x_point_stride;
            const int16_t *weights = job->weights + point * job->words * PANEL * 2;
            for (size_t n = 0; n < PANEL; n++) {
                uint32_t sum = 0;
                for (size_t k = 0; k < 2 * job->words; k++)
                    sum += (uint32_t)(x[k] * weights[(k / 2 * PANEL + n) * 2 + k % 2]);
                *y++ = (int32_t)sum;
            }
        }
    }
}

static void gather(const td_tile_output *tile, const int32_t *points) {
    static const int8_t factors[SIDE][SPAN] = {
        {1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 4}};
    for (size_t y = 0; y < tile->rows; y++) {
        for (size_t x = 0; x < tile->columns; x++) {
            for (size_t n = 0; n < tile->channels; n++) {
                uint32_t sum = 0;
                for (size_t point = 0; point < POINTS; point++)
                    sum += (uint32_t)(factors[y][point / SPAN] * factors[x][point % SPAN]) *
                           (uint32_t)points[point * PANEL + n];
                sum = (uint32_t)((int32_t)(sum * TD_INVERSE_OF_9) >> 6) + (uint32_t)tile->bias[n];
                tile->y[y * tile->row_stride + x * tile->pixel_stride + n] =
                    td_requantise(tile->requantiser, (int32_t)sum, n);
            }
        }
    }
}

const td_winograd_integer_kernels td_winograd_integer_c = {PANEL, spread, multiply, gather};
