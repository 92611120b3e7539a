#include "kernels/depthwise_real.h"
#include "tests/kernels/check.h"

static void draw_values(td_depthwise_row *row) {
    size_t taps = row->window_rows * (size_t)row->window_width;
    row->x_stride = (size_t)row->x_width * row->channels;
    row->weight_stride = row->channels;
    row->x = check_reals(row->window_rows * row->x_stride, -1, 1);
    row->weights = check_reals(taps * row->channels, -1, 1);
    row->bias = check_reals(row->channels, -1, 1);
    row->y = check_output((size_t)row->y_width * row->channels * sizeof(float));
    row->min = -1.5f;
    row->max = 2;
}

static void compare(td_tier tier) {
    td_depthwise_row row = {.window_rows = (size_t)check_int(0, 5), .channels = check_size(50)};
    row.x_width = check_int(1, 40);
    row.window_width = check_int(0, 2) ? 3 + 2 * check_int(0, 2) : check_int(1, 7);
    if (check_int(0, 1))
        row.window_rows = (size_t)row.window_width;
    row.stride = check_int(0, 5) ? check_int(1, 2) : 3;
    row.dilation = check_int(0, 1) ? 1 : check_int(2, 4);
    row.pad = check_int(0, 3) ? row.dilation * check_int(0, 2) : check_int(0, 9);
    row.y_width = row.x_width / row.stride + check_int(1, 3);
    draw_values(&row);
    float *expected = row.y;
    size_t count = (size_t)row.y_width * row.channels;
    td_depthwise_real_c.convolve(&row);
    row.y = check_output(count * sizeof(float));
    td_depthwise_real_for(tier)->convolve(&row);
    check_close(expected, row.y, count, 1e-5f, "width %td, stride %td, dilation %td, pad %td",
                row.window_width, row.stride, row.dilation, row.pad);
}

static void time_kernels(td_tier tier) {
    for (ptrdiff_t side = 3; side <= 5; side += 2) {
        td_depthwise_row row = {
            .window_rows = (size_t)side,
            .channels = 32,
            .x_width = 32,
            .y_width = 32,
            .window_width = side,
            .stride = 1,
            .dilation = 1,
            .pad = side / 2,
        };
        draw_values(&row);
        CHECK_TIME(side == 3 ? "3x3" : "5x5", 2 * side * side * 32 * 32,
                   td_depthwise_real_for(tier)->convolve(&row));
    }
}

CHECK_FAMILY(depthwise_real, compare, time_kernels)
