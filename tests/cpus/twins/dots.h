/* The x86 dot products, lane by lane as Intel's manual defines them, for vectors of any width. */
#ifndef TD_TESTS_CPUS_TWINS_DOTS_H
#define TD_TESTS_CPUS_TWINS_DOTS_H

/* Unrolling the kernels' tiles would only slow the build. */
#undef TD_UNROLL
#define TD_UNROLL

#define TWIN static __attribute__((noinline, unused))
#define UP_TO(i, count) for (int i = 0; (i) < (count); (i)++)

/* VPDPBUSD */
TWIN vi vi_dot_quads(vi sum, vi x, vi weights) {
    UP_TO(i, 4)
    sum = (vi)((vu)sum + (vu)((x >> 8 * i & 0xff) * ((vi)((vu)weights << (24 - 8 * i)) >> 24)));
    return sum;
}

TWIN vi vi_dot_quads_at(vi sum, vi x, const void *from) {
    vi weights;
    memcpy(&weights, from, sizeof weights);
    return vi_dot_quads(sum, x, weights);
}

/* VPDPWSSD */
TWIN vi vi_dot_pairs(vi sum, vi x, vi weights) {
    vi low = ((vi)((vu)x << 16) >> 16) * ((vi)((vu)weights << 16) >> 16);
    return (vi)((vu)sum + (vu)low + (vu)((x >> 16) * (weights >> 16)));
}

#endif
