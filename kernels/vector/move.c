#include "kernels/move.h"

#include "base/numeric.h"
#include "kernels/vector/simd.h"

/* ---- Rows ----
 *
 * Rows are mostly short, so a call to memcpy for each would cost more than the move. The size of
 * the widest move that fits is found once per call, and a row ends with one that overlaps. */

enum { LONG_ROW_BYTES = 2048 }; /* From here the C library's copy is as fast. */

typedef enum row_source { STRIDED, INDEXED, REPEATED } row_source;

typedef struct row_set {
    char *to;
    const char *from;
    ptrdiff_t to_stride, from_stride;
    const uint32_t *indices;
    size_t count, bytes;
} row_set;

TD_INLINE void move_word(char *to, const char *from, size_t width) {
    if (width == sizeof(vb))
        vb_store(to, vb_load(from));
    else
        memcpy(to, from, width);
}

/* `width` is at most the row's size; `whole` says that one move is all of it. */
TD_INLINE void move_rows_by(row_set rows, row_source source, size_t width, bool whole) {
    size_t last = rows.bytes - width;
    for (ptrdiff_t row = 0; row < (ptrdiff_t)rows.count; row++) {
        char *to = rows.to + row * rows.to_stride;
        const char *from =
            rows.from + (source == INDEXED ? (ptrdiff_t)rows.indices[row] : row) * rows.from_stride;
        move_word(to, from, width);
        if (whole)
            continue;
        for (size_t at = width; width == sizeof(vb) && at < last; at += width)
            move_word(to + at, source == REPEATED ? from : from + at, width);
        move_word(to + last, source == REPEATED ? from : from + last, width);
    }
}

/* Says whether rows are long enough for moves of `width`. */
TD_INLINE bool moved_by(row_set rows, row_source source, size_t width) {
    if (width > sizeof(vb) || rows.bytes < width)
        return false;
    if (rows.bytes == width)
        move_rows_by(rows, source, width, true);
    else
        move_rows_by(rows, source, width, false);
    return true;
}

/* Spelt out, because a loop would leave the width a variable where it exits. */
TD_INLINE void move_rows(row_set rows, row_source source) {
    (void)(moved_by(rows, source, 64) || moved_by(rows, source, 32) || moved_by(rows, source, 16) ||
           moved_by(rows, source, 8) || moved_by(rows, source, 4) || moved_by(rows, source, 2) ||
           moved_by(rows, source, 1));
}

static void copy(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
                 size_t rows, size_t bytes) {
    if (bytes >= LONG_ROW_BYTES)
        td_move_c.copy(to, to_stride, from, from_stride, rows, bytes);
    else
        move_rows((row_set){to, from, to_stride, from_stride, NULL, rows, bytes}, STRIDED);
}

static void fill(char *to, ptrdiff_t to_stride, const td_pattern *pattern, size_t rows,
                 size_t bytes) {
    char repeated[sizeof(vb)];
    for (size_t at = 0; at < sizeof repeated; at += sizeof *pattern)
        memcpy(repeated + at, pattern, sizeof *pattern);
    move_rows((row_set){to, repeated, to_stride, 0, NULL, rows, bytes}, REPEATED);
}

static void gather(char *to, const char *from, const uint32_t *indices, size_t rows, size_t bytes) {
    ptrdiff_t stride = (ptrdiff_t)bytes;
    if (bytes >= LONG_ROW_BYTES)
        td_move_c.gather(to, from, indices, rows, bytes);
    else
        move_rows((row_set){to, from, stride, stride, indices, rows, bytes}, INDEXED);
}

/* ---- Transposition ----
 *
 * A tile is a square with 16-byte sides, the width at which every tier interleaves two registers
 * in one instruction. Interleaving row i with row i + n/2, log2(n) times over, transposes it. */

enum { SIDE_BYTES = 16, BLOCK_BYTES = 64 };

typedef uint8_t side __attribute__((vector_size(SIDE_BYTES)));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (side){__VA_ARGS__})
#endif

/* Where byte i of the interleaving of the halves that start at byte `half` comes from. */
#define ZIP_BYTE(i, size, half)                                                                    \
    ((half) + (i) / (2 * (size)) * (size) + (i) % (size) + (i) / (size) % 2 * SIDE_BYTES)
#define ZIP_4(i, ...)                                                                              \
    ZIP_BYTE(i, __VA_ARGS__), ZIP_BYTE((i) + 1, __VA_ARGS__), ZIP_BYTE((i) + 2, __VA_ARGS__),      \
        ZIP_BYTE((i) + 3, __VA_ARGS__)
#define ZIP(a, b, ...)                                                                             \
    SHUFFLE(a, b, ZIP_4(0, __VA_ARGS__), ZIP_4(4, __VA_ARGS__), ZIP_4(8, __VA_ARGS__),             \
            ZIP_4(12, __VA_ARGS__))
#define ZIP_SIZED(a, b, size, half)                                                                \
    ((size) == 1   ? ZIP(a, b, 1, half)                                                            \
     : (size) == 2 ? ZIP(a, b, 2, half)                                                            \
     : (size) == 4 ? ZIP(a, b, 4, half)                                                            \
                   : ZIP(a, b, 8, half))

/* Loads a side from each of `columns` rows of the input, repeating the last up to `count`, a power
 * of two. Leaves element 0 of each in the tile, then element 1 of each, and so on. */
TD_INLINE void load_interleaved(side *tile, const char *from, ptrdiff_t from_stride,
                                ptrdiff_t columns, int count, int size) {
    side zipped[SIDE_BYTES];
    TD_UNROLL
    for (ptrdiff_t i = 0; i < count; i++)
        memcpy(&tile[i], from + TD_MIN(i, columns - 1) * from_stride, sizeof(side));
    TD_UNROLL
    for (int round = 0; round < __builtin_ctz((unsigned)count); round++) {
        TD_UNROLL
        for (ptrdiff_t i = 0; i < count / 2; i++) {
            zipped[2 * i] = ZIP_SIZED(tile[i], tile[i + count / 2], size, 0);
            zipped[2 * i + 1] = ZIP_SIZED(tile[i], tile[i + count / 2], size, SIDE_BYTES / 2);
        }
        TD_UNROLL
        for (int i = 0; i < count; i++)
            tile[i] = zipped[i];
    }
}

/* Reads a whole tile and writes the first `rows` of its transpose. */
TD_INLINE void transpose_tile(char *to, ptrdiff_t to_stride, const char *from,
                              ptrdiff_t from_stride, ptrdiff_t rows, int size) {
    const int n = SIDE_BYTES / size;
    side tile[SIDE_BYTES];
    load_interleaved(tile, from, from_stride, n, n, size);
    TD_UNROLL
    for (ptrdiff_t i = 0; i < n; i++)
        if (i < rows)
            memcpy(to + i * to_stride, &tile[i], sizeof(side));
}

/* For a dense output of up to `count` columns, as when planes become pixels. Rows are written
 * `count` wide, and the next covers the excess, so the last is left out. Gives how many it did. */
TD_INLINE ptrdiff_t interleave(char *to, const char *from, ptrdiff_t from_stride, ptrdiff_t rows,
                               ptrdiff_t columns, int count, int size) {
    const ptrdiff_t n = SIDE_BYTES / size, row_bytes = columns * size;
    ptrdiff_t row = 0;
    for (; row + n < rows; row += n, to += n * row_bytes) {
        side tile[SIDE_BYTES];
        load_interleaved(tile, from + row * size, from_stride, columns, count, size);
        if (columns == count) {
            TD_UNROLL
            for (ptrdiff_t i = 0; i < count; i++)
                memcpy(to + i * SIDE_BYTES, &tile[i], sizeof(side));
            continue;
        }
        TD_UNROLL
        for (ptrdiff_t i = 0; i < n; i++)
            memcpy(to + i * row_bytes, (char *)tile + i * count * size, (size_t)(count * size));
    }
    return row;
}

TD_INLINE void transpose_narrow(char *to, ptrdiff_t to_stride, const char *from,
                                ptrdiff_t from_stride, ptrdiff_t rows, ptrdiff_t columns,
                                int size) {
    ptrdiff_t done = 0;
    if (to_stride == columns * size && size <= 4) {
        if (columns == 2)
            done = interleave(to, from, from_stride, rows, 2, 2, size);
        else if (columns == 3 || columns == 4)
            done = interleave(to, from, from_stride, rows, columns, 4, size);
    }
    for (ptrdiff_t column = 0; column < columns; column++)
        for (ptrdiff_t row = done; row < rows; row++)
            memcpy(to + row * to_stride + column * size, from + column * from_stride + row * size,
                   (size_t)size);
}

/* Works down strips of the output that are a cache line wide, so that the lines of the input that
 * a strip reads stay in cache until they are used up. Tiles at the right edge overlap. */
TD_INLINE void transpose_sized(char *to, ptrdiff_t to_stride, const char *from,
                               ptrdiff_t from_stride, ptrdiff_t rows, ptrdiff_t columns, int size) {
    const ptrdiff_t n = SIDE_BYTES / size, strip = BLOCK_BYTES / size;
    if (columns < n) {
        transpose_narrow(to, to_stride, from, from_stride, rows, columns, size);
        return;
    }
    for (ptrdiff_t first = 0; first < columns; first += strip) {
        ptrdiff_t end = TD_MIN(first + strip, columns);
        for (ptrdiff_t row = 0; row < rows; row += n) {
            for (ptrdiff_t next = first; next < end; next += n) {
                ptrdiff_t column = TD_MIN(next, columns - n);
                transpose_tile(to + row * to_stride + column * size, to_stride,
                               from + column * from_stride + row * size, from_stride, rows - row,
                               size);
            }
        }
    }
}

static void transpose(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
                      size_t rows, size_t columns, size_t element_size) {
    ptrdiff_t height = (ptrdiff_t)rows, width = (ptrdiff_t)columns;
    if (element_size == 1)
        transpose_sized(to, to_stride, from, from_stride, height, width, 1);
    else if (element_size == 2)
        transpose_sized(to, to_stride, from, from_stride, height, width, 2);
    else if (element_size == 4)
        transpose_sized(to, to_stride, from, from_stride, height, width, 4);
    else
        transpose_sized(to, to_stride, from, from_stride, height, width, 8);
}

TD_TIER_KERNELS(move) = {copy, fill, gather, transpose};
