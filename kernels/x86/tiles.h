/* The instructions of AMX, on eight tiles of 16 rows by 64 bytes. GCC 12's intrinsics do not say
 * which memory they touch, so these are written out. */
#ifndef TD_KERNELS_X86_TILES_H
#define TD_KERNELS_X86_TILES_H

#include <stdint.h>

#define CLEAR(tile) __asm__ volatile("tilezero %%tmm" #tile ::)
#define LOAD_BY(instruction, tile, from, stride)                                                   \
    __asm__ volatile(instruction " (%0,%1), %%tmm" #tile ::"r"(from), "r"(stride) : "memory")
#define LOAD(tile, from, stride) LOAD_BY("tileloadd", tile, from, stride)
/* Leaves the first-level cache to the weights. */
#define STREAM(tile, from, stride) LOAD_BY("tileloaddt1", tile, from, stride)
#define STORE(tile, to, stride)                                                                    \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1)" ::"r"(to), "r"(stride) : "memory")
#define DOT_BYTES(sums, x, weights)                                                                \
    __asm__ volatile("tdpbusd %%tmm" #weights ", %%tmm" #x ", %%tmm" #sums ::)
#define DOT_BFLOATS(sums, x, weights)                                                              \
    __asm__ volatile("tdpbf16ps %%tmm" #weights ", %%tmm" #x ", %%tmm" #sums ::)

static inline void take_registers(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } whole_tiles = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" ::"m"(whole_tiles));
}

/* Or every switch of threads would save and restore their 8 KiB. */
static inline void release_registers(void) {
    __asm__ volatile("tilerelease");
}

#endif
