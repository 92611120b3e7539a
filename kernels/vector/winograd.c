#include "kernels/winograd.h"

#include "kernels/vector/dot.h"

enum { MAX_SPAN = TD_WINOGRAD_MAX_SPAN };

#define A TD_WINOGRAD_NEAR
#define B TD_WINOGRAD_FAR

#define EACH(i, count) TD_UNROLL for (size_t i = 0; (i) < (count); (i)++)

TD_INLINE vf scaled_sum(float factor, vf x, vf y) {
    return vf_fma(vf_splat(factor), x, y);
}

TD_INLINE void spread_line(size_t side, const vf *x, vf *y) {
    if (side == 2) {
        y[0] = x[0] - x[2];
        y[1] = x[1] + x[2];
        y[2] = x[2] - x[1];
        y[3] = x[3] - x[1];
        return;
    }
    vf near_even = scaled_sum(-B * B, x[2], x[4]), near_odd = scaled_sum(-B * B, x[1], x[3]);
    vf far_even = scaled_sum(-A * A, x[2], x[4]), far_odd = scaled_sum(-A * A, x[1], x[3]);
    y[0] = scaled_sum(-A * A, scaled_sum(-B * B, x[0], x[2]), near_even);
    y[1] = scaled_sum(A, near_odd, near_even);
    y[2] = scaled_sum(-A, near_odd, near_even);
    y[3] = scaled_sum(B, far_odd, far_even);
    y[4] = scaled_sum(-B, far_odd, far_even);
    y[5] = scaled_sum(-A * A, near_odd, scaled_sum(-B * B, x[3], x[5]));
}

TD_INLINE void gather_line(size_t side, const vf *x, vf *y) {
    vf near_sum = x[1] + x[2], near_step = x[1] - x[2];
    if (side == 2) {
        y[0] = x[0] + near_sum;
        y[1] = near_step + x[3];
        return;
    }
    vf far_sum = x[3] + x[4], far_step = x[3] - x[4];
    y[0] = x[0] + near_sum + far_sum;
    y[1] = scaled_sum(B, far_step, A * near_step);
    y[2] = scaled_sum(B * B, far_sum, A * A * near_sum);
    y[3] = scaled_sum(B * B * B, far_step, scaled_sum(A * A * A, near_step, x[5]));
}

TD_INLINE void spread_tile(td_winograd tile, const float *image, float *points, size_t side,
                           bool at_edge) {
    const size_t span = side + 2;
    for (size_t c = 0; c < tile.channels; c += TD_LANES) {
        vf across[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], result[MAX_SPAN];
        const float *row = image + c;
        EACH(y, span) {
            bool has_row = !at_edge || (y >= tile.top && y < tile.bottom);
            const float *pixel = row;
            EACH(x, span) {
                line[x] = (vf){0};
                if (has_row && (!at_edge || (x >= tile.left && x < tile.right))) {
                    line[x] = vf_load(pixel);
                    pixel += tile.pixel_stride;
                }
            }
            row += has_row ? tile.row_stride : 0;
            spread_line(side, line, across[y]);
        }
        EACH(x, span) {
            EACH(y, span) line[y] = across[y][x];
            spread_line(side, line, result);
            EACH(y, span) vf_store(points + (y * span + x) * tile.point_stride + c, result[y]);
        }
    }
}

TD_INLINE void gather_tile(td_winograd tile, const float *points, float *image, size_t side) {
    const size_t span = side + 2;
    vf min = vf_splat(tile.min), max = vf_splat(tile.max);
    for (size_t c = 0; c < tile.channels; c += TD_LANES) {
        vf across[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], result[MAX_SPAN];
        const float *point = points + c;
        EACH(y, span) {
            EACH(x, span) {
                line[x] = vf_load(point);
                point += tile.point_stride;
            }
            gather_line(side, line, across[y]);
        }
        vf bias = vf_load(tile.bias + c);
        size_t bytes = sizeof(float) * TD_MIN(TD_LANES, tile.channels - c);
        EACH(x, side) {
            EACH(y, span) line[y] = across[y][x];
            gather_line(side, line, result);
            EACH(y, side) {
                if (y < tile.bottom && x < tile.right)
                    vb_store_piece(image + y * tile.row_stride + x * tile.pixel_stride + c,
                                   (vb)vf_clamp(result[y] + bias, min, max), 0, TD_VECTOR_BYTES,
                                   bytes);
            }
        }
    }
}

static void spread(const td_winograd *tile, const float *image, float *points) {
    if (tile->side == 2)
        spread_tile(*tile, image, points, 2, true);
    else if (tile->bottom - tile->top < MAX_SPAN || tile->right - tile->left < MAX_SPAN)
        spread_tile(*tile, image, points, 4, true);
    else
        spread_tile(*tile, image, points, 4, false);
}

static void gather(const td_winograd *tile, const float *points, float *image) {
    if (tile->side == 2)
        gather_tile(*tile, points, image, 2);
    else
        gather_tile(*tile, points, image, 4);
}

TD_TIER_KERNELS(winograd) = {spread, gather};
