/* Stands in for the header of this path: AMX as Intel's manual defines it. */
#include <stdlib.h>

enum { TILES = 8, TILE_ROWS = 16 };

static _Thread_local vi tiles[TILES][TILE_ROWS];
static _Thread_local bool has_tiles;

/* The instructions fault unless the tiles are configured. */
static vi *tile_at(int number) {
    if (!has_tiles)
        abort();
    return tiles[number];
}

TWIN void take_registers(void) {
    memset(tiles, 0, sizeof tiles);
    has_tiles = true;
}

TWIN void release_registers(void) {
    has_tiles = false;
}

TWIN void load_tile(vi *rows, const void *from, size_t stride) {
    UP_TO(m, TILE_ROWS) rows[m] = vi_load((const char *)from + (size_t)m * stride);
}

TWIN void unload_tile(const vi *rows, void *to, size_t stride) {
    UP_TO(m, TILE_ROWS) vi_store((char *)to + (size_t)m * stride, rows[m]);
}

/* TDPBUSD */
TWIN void dot_bytes(vi *sums, const vi *x, const vi *weights) {
    UP_TO(m, TILE_ROWS)
    UP_TO(k, TILE_ROWS) sums[m] = vi_dot_quads(sums[m], vi_splat(x[m][k]), weights[k]);
}

/* TDPBF16PS */
TWIN void dot_bfloats(vi *sums, const vi *x, const vi *weights) {
    UP_TO(m, TILE_ROWS) {
        vi even = {0}, odd = {0};
        UP_TO(k, TILE_ROWS) {
            even = add_bfloats(even, vi_splat(x[m][k]), weights[k], false);
            odd = add_bfloats(odd, vi_splat(x[m][k]), weights[k], true);
        }
        sums[m] = flushed((vi)((vf)sums[m] + (vf)flushed((vi)((vf)even + (vf)odd))));
    }
}

#define CLEAR(tile) memset(tile_at(tile), 0, sizeof *tiles)
#define LOAD(tile, from, stride) load_tile(tile_at(tile), from, stride)
#define STREAM LOAD
#define STORE(tile, to, stride) unload_tile(tile_at(tile), to, stride)
#define DOT_BYTES(sums, x, weights) dot_bytes(tile_at(sums), tile_at(x), tile_at(weights))
#define DOT_BFLOATS(sums, x, weights) dot_bfloats(tile_at(sums), tile_at(x), tile_at(weights))
