#include "kernels/winograd.h"

#include "kernels/vector/bfloat.h"
#include "kernels/vector/dot.h"

enum {
    MAX_SPAN = TD_WINOGRAD_MAX_SPAN,
    GROUP = TD_WINOGRAD_GROUP,
    MAX_VECTORS = 2,
    MAX_ROWS = TD_VECTOR_REGISTERS == 32 ? 12 : 6,
    LINE_BYTES = 64,
};

/* Other tiers have no product of pairs that is faster than floats. */
#define TAKES_BF16 (TD_VECTOR_BYTES == 64)

#define A TD_WINOGRAD_NEAR
#define B TD_WINOGRAD_FAR

#define EACH(i, count) TD_UNROLL for (size_t i = 0; (i) < (count); (i)++)

TD_INLINE vf scaled_sum(float factor, vf x, vf y) {
    return vf_fma(vf_splat(factor), x, y);
}

/* ---- Inputs ---- */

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

typedef struct spreading {
    size_t side;
    bool at_edge, as_bf16;
} spreading;

/* Gives each column of the tile, once its rows are spread. */
TD_INLINE void spread_rows(const td_winograd_block *block, td_winograd_tile tile, const float *row,
                           spreading how, vf columns[MAX_SPAN][MAX_SPAN]) {
    const size_t span = how.side + 2;
    EACH(y, span) {
        vf line[MAX_SPAN], result[MAX_SPAN];
        bool has_row = !how.at_edge || (y >= tile.top && y < tile.bottom);
        const float *pixel = row;
        EACH(x, span) {
            line[x] = (vf){0};
            if (has_row && (!how.at_edge || (x >= tile.left && x < tile.right))) {
                line[x] = vf_load(pixel);
                pixel += block->pixel_stride;
            }
        }
        row += has_row ? block->row_stride : 0;
        spread_line(how.side, line, result);
        EACH(x, span) columns[x][y] = result[x];
    }
}

TD_INLINE void spread_tile(const td_winograd_block *block, td_winograd_tile tile,
                           const float *image, float *points, spreading how) {
    const size_t span = how.side + 2, halves = 1 + how.as_bf16;
    for (size_t word = 0; word * halves < block->channels; word += TD_LANES) {
        vf columns[2][MAX_SPAN][MAX_SPAN], result[2][MAX_SPAN];
        EACH(half, halves) {
            size_t c = word * halves + half * TD_LANES;
            spread_rows(block, tile, image + tile.offset + (c < block->channels ? c : 0), how,
                        columns[half]);
        }
        float *first = points + word / GROUP * GROUP * block->count + word % GROUP;
        EACH(x, span) {
            EACH(half, halves) spread_line(how.side, columns[half][x], result[half]);
            float *to = first;
            EACH(y, span) {
                vf_store(to,
                         how.as_bf16 ? (vf)vs_bfloats(result[0][y], result[1][y]) : result[0][y]);
                to += span * block->point_stride;
            }
            first += block->point_stride;
        }
    }
}

TD_INLINE void spread_block(td_winograd_block block, const float *image, float *points, size_t side,
                            bool as_bf16) {
    for (size_t t = 0; t < block.count; t++, points += GROUP) {
        td_winograd_tile tile = block.tiles[t];
        if (tile.top || tile.left || tile.bottom < side + 2 || tile.right < side + 2)
            spread_tile(&block, tile, image, points, (spreading){side, true, as_bf16});
        else
            spread_tile(&block, tile, image, points, (spreading){side, false, as_bf16});
    }
}

static void spread(const td_winograd_block *block, const float *image, float *points) {
    if (TAKES_BF16 && block->as_bf16)
        spread_block(*block, image, points, 2, true);
    else if (block->side == 2)
        spread_block(*block, image, points, 2, false);
    else
        spread_block(*block, image, points, 4, false);
}

/* ---- Filters ---- */

typedef struct filter_form {
    size_t side;
    td_taps_type type;
    bool as_bf16;
    bool is_outer; /* The row of points is the first or last row of taps. */
} filter_form;

TD_INLINE vf load_taps(const void *taps, size_t at, size_t half, td_taps_type type) {
    if (type == TD_TAPS_FP16)
        return vf_load_half((const uint16_t *)taps + at);
    vu words = (vu)vi_load((const float *)taps + at);
    return (vf)(type == TD_TAPS_FP32 ? words : half ? words & 0xffff0000 : words << 16);
}

TD_INLINE void filter_line(size_t side, const vf *x, vf *y) {
    y[0] = x[0];
    y[side + 1] = x[2];
    if (side == 2) {
        y[1] = x[0] + x[2] + x[1];
        y[2] = x[0] + x[2] - x[1];
        return;
    }
    vf near = scaled_sum(A * A, x[2], x[0]), far = scaled_sum(B * B, x[2], x[0]);
    y[1] = scaled_sum(A, x[1], near);
    y[2] = scaled_sum(-A, x[1], near);
    y[3] = scaled_sum(B, x[1], far);
    y[4] = scaled_sum(-B, x[1], far);
}

/* Of the filters whose first taps are at `at`. */
TD_INLINE void spread_filter_vector(const td_winograd_filters *filters, size_t at, float place,
                                    filter_form form, float *points) {
    const size_t span = form.side + 2, halves = form.type == TD_TAPS_BF16 ? 2 : 1;
    const size_t rows = form.is_outer ? 1 : 3;
    vf result[2][MAX_SPAN];
    EACH(half, halves) {
        vf line[3], down[3];
        EACH(x, 3) {
            EACH(y, rows)
            down[y] = load_taps(filters->taps, at + (3 * y + x) * filters->width, half, form.type);
            line[x] = form.is_outer
                          ? down[0]
                          : scaled_sum(place, scaled_sum(place, down[2], down[1]), down[0]);
        }
        filter_line(form.side, line, result[half]);
    }
    EACH(x, span) {
        if (form.as_bf16)
            vs_store(points, vs_paired_bfloats(result[0][x], result[1][x]));
        else
            EACH(half, halves) vf_store(points + half * filters->width, result[half][x]);
        points += filters->point_stride;
    }
}

TD_INLINE void spread_filter_panel(td_winograd_filters filters, float *points, filter_form form,
                                   size_t vectors) {
    const size_t halves = form.type == TD_TAPS_BF16 ? 2 : 1;
    filters.width = vectors * TD_LANES; /* As it was, but now a constant. */
    float place = td_winograd_place(form.side, filters.row);
    size_t at = filters.row == form.side + 1 ? 6 * filters.width : 0;
    for (size_t input = 0; input < filters.inputs; input += halves, at += 9 * filters.width) {
        EACH(v, vectors)
        spread_filter_vector(&filters, at + v * TD_LANES, place, form, points + v * TD_LANES);
        points += (form.as_bf16 ? 1 : halves) * filters.width;
    }
}

TD_INLINE void spread_filter_row(td_winograd_filters filters, float *points, filter_form form) {
    if (filters.width == TD_LANES)
        spread_filter_panel(filters, points, form, 1);
    else
        spread_filter_panel(filters, points, form, MAX_VECTORS);
}

TD_INLINE void spread_stored_filters(const td_winograd_filters *job, float *points,
                                     td_taps_type type, bool as_bf16) {
    td_winograd_filters filters = *job;
    bool is_outer = filters.row == 0 || filters.row == filters.side + 1;
    if (as_bf16 || filters.side == 2) {
        if (is_outer)
            spread_filter_row(filters, points, (filter_form){2, type, as_bf16, true});
        else
            spread_filter_row(filters, points, (filter_form){2, type, as_bf16, false});
    } else if (is_outer) {
        spread_filter_row(filters, points, (filter_form){4, type, false, true});
    } else {
        spread_filter_row(filters, points, (filter_form){4, type, false, false});
    }
}

static void spread_filters(const td_winograd_filters *filters, float *points) {
    if (TAKES_BF16 && filters->as_bf16)
        spread_stored_filters(filters, points, TD_TAPS_BF16, true);
    else if (filters->type == TD_TAPS_BF16)
        spread_stored_filters(filters, points, TD_TAPS_BF16, false);
    else if (filters->type == TD_TAPS_FP16)
        spread_stored_filters(filters, points, TD_TAPS_FP16, false);
    else
        spread_stored_filters(filters, points, TD_TAPS_FP32, false);
}

/* ---- Products ---- */

typedef struct product_form {
    size_t rows, vectors;
    bool as_bf16;
} product_form;

TD_INLINE vi add_product(vi sum, vi x, vi filters, bool as_bf16) {
#if TAKES_BF16
    if (as_bf16)
        return vi_dot_bfloats(sum, x, filters);
#endif
    (void)as_bf16;
    return vi_dot_reals(sum, x, filters);
}

TD_INLINE void multiply_rows(const td_winograd_product *product, const float *x,
                             const float *filters, float *to, product_form form) {
    const size_t width = form.vectors * TD_LANES;
    vi sums[MAX_ROWS][MAX_VECTORS];
    if (product->adds) {
        EACH(r, form.rows)
        EACH(v, form.vectors) sums[r][v] = vi_load(to + r * width + v * TD_LANES);
    } else {
        EACH(r, form.rows) EACH(v, form.vectors) sums[r][v] = (vi){0};
    }
    size_t left = product->words;
    do {
        size_t count = TD_MIN(left, GROUP);
        const float *word = x, *end = x + count;
        do {
            vi factors[MAX_VECTORS];
            EACH(v, form.vectors) factors[v] = vi_load(filters + v * TD_LANES);
            filters += width;
            EACH(r, form.rows) {
                int32_t value;
                memcpy(&value, word + r * GROUP, sizeof value);
                vi repeated = vi_splat(value);
                EACH(v, form.vectors)
                sums[r][v] = add_product(sums[r][v], repeated, factors[v], form.as_bf16);
            }
        } while (++word < end);
        x += product->tiles * GROUP;
        left -= count;
    } while (left);
    EACH(r, form.rows)
    EACH(v, form.vectors) vi_store(to + r * width + v * TD_LANES, vi_settled(sums[r][v]));
}

/* The tiles go in runs of nearly equal length, since a short one would wait for its own sums. */
TD_INLINE void multiply_points(td_winograd_product product, size_t vectors, bool as_bf16) {
    size_t runs = td_divide_up(product.tiles, MAX_ROWS),
           longest = td_divide_up(product.tiles, runs);
    size_t long_runs = product.tiles - runs * (longest - 1);
    size_t lines = td_divide_up(product.ahead_bytes, LINE_BYTES * product.points * runs);
    uintptr_t ahead = product.ahead;
    for (size_t point = 0; point < product.points; point++) {
        const float *x = product.x + point * product.x_stride;
        const float *filters = product.filters + point * product.filter_stride;
        float *sums = product.sums + point * product.sum_stride;
        for (size_t run = 0; run < runs; run++) {
            for (size_t i = 0; i < lines; i++, ahead += LINE_BYTES)
                __builtin_prefetch((const void *)ahead, 0, 2); // NOLINT(performance-no-int-to-ptr)
            size_t rows = longest - (run >= long_runs);
            EACH(r, MAX_ROWS) {
                if (rows == r + 1)
                    multiply_rows(&product, x, filters, sums,
                                  (product_form){r + 1, vectors, as_bf16});
            }
            x += rows * GROUP;
            sums += rows * vectors * TD_LANES;
        }
    }
}

static void multiply(const td_winograd_product *product) {
    bool as_bf16 = TAKES_BF16 && product->as_bf16, is_narrow = product->width == TD_LANES;
    if (as_bf16 && is_narrow)
        multiply_points(*product, 1, true);
    else if (as_bf16)
        multiply_points(*product, MAX_VECTORS, true);
    else if (is_narrow)
        multiply_points(*product, 1, false);
    else
        multiply_points(*product, MAX_VECTORS, false);
}

/* ---- Outputs ---- */

TD_INLINE void gather_line(size_t side, const vf *x, vf *y) {
    const float zero = (float)(1 / td_winograd_divisor(side, 0));
    const float near = (float)(1 / td_winograd_divisor(side, 1));
    if (side == 2) {
        y[0] = scaled_sum(near, x[1] + x[2], x[0]);
        y[1] = scaled_sum(near, x[1] - x[2], x[3]);
        return;
    }
    const float far = (float)(1 / td_winograd_divisor(side, 3));
    vf near_sum = near * (x[1] + x[2]), near_step = A * near * (x[1] - x[2]);
    vf far_sum = x[3] + x[4], far_step = x[3] - x[4];
    y[0] = scaled_sum(zero, x[0], scaled_sum(far, far_sum, near_sum));
    y[1] = scaled_sum(B * far, far_step, near_step);
    y[2] = scaled_sum(B * B * far, far_sum, A * A * near_sum);
    y[3] = scaled_sum(B * B * B * far, far_step, scaled_sum(A * A, near_step, x[5]));
}

typedef struct gathering {
    size_t side;
    bool is_plain; /* The tile and the vector are whole, and there is no function. */
} gathering;

/* Channels `c` on, of a tile whose sums are at `point`. */
TD_INLINE void gather_vector(const td_winograd_block *block, td_winograd_tile tile,
                             const float *point, size_t c, float *image, gathering how) {
    const size_t side = how.side, span = side + 2;
    vf across[MAX_SPAN][MAX_SPAN], line[MAX_SPAN], result[MAX_SPAN], values[4 * 4];
    EACH(y, span) {
        EACH(x, span) {
            line[x] = vf_load(point);
            point += block->point_stride;
        }
        gather_line(side, line, across[y]);
    }
    vf bias = vf_load(block->bias + c), min = vf_splat(block->min), max = vf_splat(block->max);
    EACH(x, side) {
        EACH(y, span) line[y] = across[y][x];
        gather_line(side, line, result);
        EACH(y, side) {
            size_t at = tile.offset + y * block->row_stride + x * block->pixel_stride + c;
            vf sum = result[y] + bias;
            if (block->fused.residual && (how.is_plain || (y < tile.bottom && x < tile.right)))
                sum += vf_load(block->fused.residual + at);
            if (how.is_plain)
                vf_store(image + at, vf_clamp(sum, min, max));
            else
                values[y * side + x] = vf_clamp(sum, min, max);
        }
    }
    if (how.is_plain)
        return;
    if (block->fused.function)
        block->fused.function((float *)values, (float *)values, side * side * TD_LANES, 1, 1);
    size_t bytes = sizeof(float) * TD_MIN(TD_LANES, block->channels - c);
    for (size_t y = 0; y < tile.bottom; y++)
        for (size_t x = 0; x < tile.right; x++)
            vb_store_piece(image + tile.offset + y * block->row_stride + x * block->pixel_stride +
                               c,
                           (vb)values[y * side + x], 0, TD_VECTOR_BYTES, bytes);
}

TD_INLINE void gather_block(td_winograd_block block, const float *sums, float *image, size_t side) {
    for (size_t t = 0; t < block.count; t++, sums += block.width) {
        td_winograd_tile tile = block.tiles[t];
        size_t c = 0;
        if (tile.bottom == side && tile.right == side && !block.fused.function)
            for (; c + TD_LANES <= block.channels; c += TD_LANES)
                gather_vector(&block, tile, sums + c, c, image, (gathering){side, true});
        for (; c < block.channels; c += TD_LANES)
            gather_vector(&block, tile, sums + c, c, image, (gathering){side, false});
    }
}

static void gather(const td_winograd_block *block, const float *sums, float *image) {
    if (block->side == 2)
        gather_block(*block, sums, image, 2);
    else
        gather_block(*block, sums, image, 4);
}

TD_TIER_KERNELS(winograd) = {
    .lanes = TD_LANES,
    .panel = (size_t)MAX_VECTORS * TD_LANES,
    .takes_bf16 = TAKES_BF16,
    .spread = spread,
    .spread_filters = spread_filters,
    .multiply = multiply,
    .gather = gather,
};
