/* The two instructions of AVX-VNNI, for kernels/x86/dot.h. Without the prefix, the assembler
 * would give their AVX-512 encoding. */
#ifndef TD_KERNELS_X86_AVX_VNNI_H
#define TD_KERNELS_X86_AVX_VNNI_H

TD_INLINE vi vi_dot_quads(vi sum, vi x, vi weights) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(weights));
    return sum;
}

TD_INLINE vi vi_dot_quads_at(vi sum, vi x, const void *from) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0"
            : "+x"(sum)
            : "x"(x), "m"(*(const char(*)[sizeof x])from));
    return sum;
}

TD_INLINE vi vi_dot_pairs(vi sum, vi x, vi weights) {
    __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(x), "x"(weights));
    return sum;
}

#endif
