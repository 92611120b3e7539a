#include "kernels/move.h"
#include "tests/kernels/check.h"

static void compare_rows(const td_move_kernels *kernels, size_t size) {
    size_t rows = check_size(9), bytes = size * check_size(check_int(0, 7) ? 40 : 700);
    size_t stride = bytes + size * (size_t)check_int(0, 3), total = rows * stride;
    const char *from = check_bytes(total);
    char *expected = check_output(total), *actual = check_output(total);

    ptrdiff_t step = (ptrdiff_t)stride * check_int(-1, 1);
    const char *first = step < 0 ? from + total - stride : from;
    td_move_c.copy(expected, (ptrdiff_t)stride, first, step, rows, bytes);
    kernels->copy(actual, (ptrdiff_t)stride, first, step, rows, bytes);
    check_same(expected, actual, total, "copy %zu rows of %zu bytes", rows, bytes);

    td_pattern pattern;
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern.bytes[i] = (uint8_t)from[i % size];
    td_move_c.fill(expected, (ptrdiff_t)stride, &pattern, rows, bytes);
    kernels->fill(actual, (ptrdiff_t)stride, &pattern, rows, bytes);
    check_same(expected, actual, total, "fill %zu rows of %zu bytes", rows, bytes);

    uint32_t *indices = check_bytes(rows * sizeof *indices);
    for (size_t i = 0; i < rows; i++)
        indices[i] %= rows;
    td_move_c.gather(expected, from, indices, rows, bytes);
    kernels->gather(actual, from, indices, rows, bytes);
    check_same(expected, actual, total, "gather %zu rows of %zu bytes", rows, bytes);
}

static void compare_transpose(const td_move_kernels *kernels, size_t size) {
    size_t rows = check_size(70), columns = check_size(check_int(0, 2) ? 70 : 5);
    size_t to_stride = size * (columns + (size_t)check_int(0, 2));
    size_t from_stride = size * (rows + (size_t)check_int(0, 2));
    const char *from = check_bytes(columns * from_stride);
    char *expected = check_output(rows * to_stride), *actual = check_output(rows * to_stride);
    td_move_c.transpose(expected, (ptrdiff_t)to_stride, from, (ptrdiff_t)from_stride, rows, columns,
                        size);
    kernels->transpose(actual, (ptrdiff_t)to_stride, from, (ptrdiff_t)from_stride, rows, columns,
                       size);
    check_same(expected, actual, rows * to_stride, "transpose %zu by %zu of %zu bytes", rows,
               columns, size);
}

static void compare(td_tier tier) {
    compare_rows(td_move_for(tier), (size_t)1 << check_int(0, 4));
    compare_transpose(td_move_for(tier), (size_t)1 << check_int(0, 3));
}

/* An operation is a byte written. */
static void time_kernels(td_tier tier) {
    enum { ROWS = 1024, BYTES = 96, STRIDE = 112, SIDE = 160, AREA = SIDE * SIDE };
    const td_move_kernels *kernels = td_move_for(tier);
    const char *from = check_bytes((size_t)ROWS * STRIDE);
    char *to = check_output((size_t)ROWS * STRIDE);
    uint32_t *indices = check_bytes(ROWS * sizeof *indices);
    for (size_t i = 0; i < ROWS; i++)
        indices[i] %= ROWS;
    td_pattern pattern = {{0}};
    CHECK_TIME("copy 96", ROWS * BYTES, kernels->copy(to, STRIDE, from, BYTES, ROWS, BYTES));
    CHECK_TIME("copy 12", ROWS * 12, kernels->copy(to, 12, from, 24, ROWS, 12));
    CHECK_TIME("fill 16", ROWS * 16, kernels->fill(to, STRIDE, &pattern, ROWS, 16));
    CHECK_TIME("gather 4", ROWS * 4, kernels->gather(to, from, indices, ROWS, 4));
    CHECK_TIME("gather 96", ROWS * BYTES, kernels->gather(to, from, indices, ROWS, BYTES));
    CHECK_TIME("transpose 1", AREA, kernels->transpose(to, SIDE, from, SIDE, SIDE, SIDE, 1));
    CHECK_TIME("transpose 1, 3 columns", AREA * 3,
               kernels->transpose(to, 3, from, AREA, AREA, 3, 1));
    ptrdiff_t stride = (ptrdiff_t)SIDE * 4;
    CHECK_TIME("transpose 4", AREA * 4,
               kernels->transpose(to, stride, from, stride, SIDE, SIDE, 4));
}

CHECK_FAMILY(move, compare, time_kernels)
