/* Stands in for the header of this path. Its one block is the whole vector. */
#define TD_HAS_QUADS 1
#define TD_THIS_DOT TD_DOT_UNSIGNED_QUADS

#define vi_settled(sum) (sum)
#define vb_order_packed(x) (x)

TWIN vi vi_dot_reals(vi sum, vi x, vi weights) {
    vf y = (vf)sum;
    UP_TO(i, TD_LANES) y[i] = fmaf(((vf)x)[i], ((vf)weights)[i], y[i]);
    return (vi)y;
}

TWIN vi flushed(vi bits) {
    UP_TO(i, TD_LANES) bits[i] &= bits[i] & 0x7f800000 ? -1 : INT32_MIN;
    return bits;
}

/* Adds the products of the odd or the even bf16. What is not normal counts as 0. */
TWIN vi add_bfloats(vi sum, vi x, vi weights, bool odd) {
    vi a = odd ? x & ~0xffff : (vi)((vu)x << 16),
       b = odd ? weights & ~0xffff : (vi)((vu)weights << 16);
    return flushed(vi_dot_reals(flushed(sum), flushed(a), flushed(b)));
}

/* VDPBF16PS */
TWIN vi vi_dot_bfloats(vi sum, vi x, vi weights) {
    return add_bfloats(add_bfloats(sum, x, weights, true), x, weights, false);
}

TWIN vi vi_add_neighbours(vi a, vi b) {
    vu y = {0};
    UP_TO(i, 2 * TD_LANES) y[i / 2] += (uint32_t)(i < TD_LANES ? a : b)[i % TD_LANES];
    return (vi)y;
}

TWIN vs vi_pack_blocks(vi a, vi b) {
    vs y = {0};
    UP_TO(i, 2 * TD_LANES)
    y[i] = (int16_t)TD_CLAMP((i < TD_LANES ? a : b)[i % TD_LANES], INT16_MIN, INT16_MAX);
    return y;
}

TWIN vb vs_pack_blocks(vs a, vs b) {
    vb y = {0};
    UP_TO(i, 4 * TD_LANES)
    y[i] = (uint8_t)TD_CLAMP((i < 2 * TD_LANES ? a : b)[i % (2 * TD_LANES)], 0, UINT8_MAX);
    return y;
}

TWIN void vb_store_piece(void *to, vb x, size_t piece, size_t size, size_t count) {
    memcpy(to, (uint8_t *)&x + piece * size, count);
}
