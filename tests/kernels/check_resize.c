#include "kernels/resize.h"
#include "tests/kernels/elements.h"

enum { SIDE = 12 }; /* Of the input, along the axis that is resized. */

static td_blend *random_blends(size_t count) {
    td_blend *blends = check_bytes(count * sizeof *blends);
    for (size_t i = 0; i < count; i++) {
        uint32_t first = (uint32_t)check_int(0, SIDE - 2);
        int32_t steps = check_int(0, 1) ? check_int(0, 1024) : 256 * check_int(0, 4);
        blends[i] = (td_blend){first, first + (uint32_t)check_int(0, 1), (float)steps / 1024};
    }
    return blends;
}

static td_taps *random_taps(size_t count) {
    td_taps *taps = check_bytes(count * sizeof *taps);
    const float *weights = check_reals(SIDE, -0.2f, 0.6f);
    for (size_t i = 0; i < count; i++) {
        int32_t first = check_int(0, SIDE - 1);
        taps[i] = (td_taps){(uint32_t)first, (uint32_t)check_int(1, SIDE - first), weights + first};
    }
    return taps;
}

static void compare_photo(td_tier tier) {
    size_t channels = check_size(4), width = check_size(70), row = SIDE * channels;
    size_t stride = row + check_size(9), bytes_out = width * sizeof(uint32_t);
    const void *x = check_bytes(SIDE * stride);
    const td_taps *taps = random_taps(width);
    float *filtered = check_reals(row, 0, 0);
    ptrdiff_t step = check_int(0, 1) ? 1 : -1;
    CHECK_ELEMENTS(resize, TD_STORED_U8, bytes_out, 0, {
        kernels->filter_rows(TD_STORED_U8, x, taps[0], stride, row, filtered);
        kernels->filter_pixels(filtered, taps, width, channels,
                               (uint32_t *)y + (step < 0 ? width - 1 : 0), step);
    });
    const uint32_t *pixels = check_bytes(bytes_out);
    int shift = 8 * check_int(0, 3);
    float mean = check_real(0, 255), std = check_real(1, 255);
    CHECK_ELEMENTS(resize, TD_STORED_F32, width, 0,
                   kernels->normalise_channel(pixels, width, shift, mean, std, y));
}

/* Each pair of passes is compared at its end, since the rows between them have spare room. */
static void compare(td_tier tier) {
    td_storage storage = check_storage();
    size_t channels = check_size(check_int(0, 1) ? 4 : 40), width = check_size(20);
    size_t row = SIDE * channels, count = width * channels;
    const void *x = check_elements(storage, SIDE * row);
    const void *below = td_element_in(storage, x, row);
    float *first = check_reals(count + row, 0, 0), *second = check_reals(count, 0, 0);

    const td_blend *blends = random_blends(width);
    CHECK_ELEMENTS(resize, storage, count, 0, {
        kernels->blend_columns(storage, x, blends, width, channels, first);
        kernels->blend_columns(storage, below, blends, width, channels, second);
        kernels->blend_rows(storage, first, second, blends[0].weight, count, y);
    });
    if (storage != TD_STORED_F32)
        CHECK_ELEMENTS(resize, storage, count, 0, {
            kernels->blend_corners(storage, x, below, blends[0].weight, blends, width, channels, y);
        });
    const td_taps *taps = random_taps(width);
    CHECK_ELEMENTS(resize, storage, count, 0, {
        kernels->filter_rows(storage, x, taps[0], row, row, first);
        kernels->filter_columns(storage, first, taps, width, channels, y);
    });
    compare_photo(tier);
}

static void time_all(td_tier tier) {
    enum { WIDTH = 96, CHANNELS = 24, COUNT = WIDTH * CHANNELS };
    const td_resize_kernels *kernels = td_resize_for(tier);
    const void *bytes = check_bytes((size_t)SIDE * COUNT);
    float *first = check_reals(COUNT, 0, 99), *second = check_reals(COUNT, 0, 99);
    void *y = check_reals(COUNT, 0, 0);
    const td_blend *blends = random_blends(WIDTH);
    const td_taps *taps = random_taps(WIDTH), four = {0, 4, first};
    CHECK_TIME("blend_columns, int8", COUNT,
               kernels->blend_columns(TD_STORED_I8, bytes, blends, WIDTH, CHANNELS, y));
    CHECK_TIME("blend_rows, int8", COUNT,
               kernels->blend_rows(TD_STORED_I8, first, second, 0.3f, COUNT, y));
    CHECK_TIME("blend_rows, float", COUNT,
               kernels->blend_rows(TD_STORED_F32, first, second, 0.3f, COUNT, y));
    CHECK_TIME(
        "blend_corners, int8", COUNT,
        kernels->blend_corners(TD_STORED_I8, bytes, bytes, 0.25f, blends, WIDTH, CHANNELS, y));
    CHECK_TIME("filter_rows, uint8", COUNT,
               kernels->filter_rows(TD_STORED_U8, bytes, four, COUNT, COUNT, y));
    CHECK_TIME("filter_columns, RGB", 3 * WIDTH,
               kernels->filter_columns(TD_STORED_U8, first, taps, WIDTH, 3, y));
    CHECK_TIME("filter_pixels, RGB", 3 * WIDTH,
               kernels->filter_pixels(first, taps, WIDTH, 3, y, 1));
    CHECK_TIME("normalise_channel", COUNT, kernels->normalise_channel(bytes, COUNT, 8, 120, 57, y));
}

CHECK_FAMILY(resize, compare, time_all)
