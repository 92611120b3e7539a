#include <string.h>

#include "kernels/winograd.h"
#include "tests/kernels/check.h"

static td_winograd whole_tile(size_t side, size_t channels) {
    return (td_winograd){.side = side,
                         .channels = channels,
                         .row_stride = (side + 2) * channels,
                         .pixel_stride = channels,
                         .bottom = side + 2,
                         .right = side + 2,
                         .point_stride = td_round_up(channels, TD_WINOGRAD_ALIGNED),
                         .bias = check_reals(channels, -1, 1),
                         .min = -9,
                         .max = 12};
}

static void compare(td_tier tier) {
    td_winograd tile = whole_tile(2 * (size_t)check_int(1, 2), check_size(40));
    size_t span = tile.side + 2, count = span * span * tile.point_stride, bytes = 4 * count;
    if (check_int(0, 2)) {
        tile.top = (size_t)check_int(0, 1);
        tile.left = (size_t)check_int(0, 1);
        tile.bottom = (size_t)check_int(1, (int32_t)span);
        tile.right = (size_t)check_int(1, (int32_t)span);
    }
    float *x = check_reals(count, -0.1f, 0.1f);
    float *expected = check_output(bytes), *actual = check_output(bytes);
    td_winograd_c.spread(&tile, x, expected);
    td_winograd_for(tier)->spread(&tile, x, actual);
    for (size_t at = 0; at < count; at += tile.point_stride)
        check_close(expected + at, actual + at, tile.channels, 1e-5f, "spread %zu", tile.side);

    tile.bottom = TD_MIN(tile.bottom, tile.side);
    tile.right = TD_MIN(tile.right, tile.side);
    td_winograd_c.gather(&tile, x, memset(expected, 0, bytes));
    td_winograd_for(tier)->gather(&tile, x, memset(actual, 0, bytes));
    check_close(expected, actual, count, 1e-5f, "gather %zu", tile.side);
}

static void time_kernels(td_tier tier) {
    enum { CHANNELS = 48, COUNT = 36 * CHANNELS };
    td_winograd tile = whole_tile(4, CHANNELS);
    float *x = check_reals(COUNT, -1, 1), *y = check_output(sizeof(float) * COUNT);
    CHECK_TIME("spread", COUNT, td_winograd_for(tier)->spread(&tile, x, y));
    tile.bottom = tile.right = 4;
    CHECK_TIME("gather", COUNT, td_winograd_for(tier)->gather(&tile, x, y));
}

CHECK_FAMILY(winograd, compare, time_kernels)
