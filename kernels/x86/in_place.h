/* Sums of floats that stay in their registers, and in the order written. A tile that needs every
 * register is otherwise shuffled and spilled by the compiler. It follows kernels/vector/simd.h. */
#ifndef TD_KERNELS_X86_IN_PLACE_H
#define TD_KERNELS_X86_IN_PLACE_H

/* sum + a * b */
TD_INLINE vf vf_add_product(vf sum, vf a, vf b) {
    __asm__ volatile("vfmadd231ps %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

/* sum + (a + b) * (c + d) */
TD_INLINE vf vf_add_product_of_sums(vf sum, vf a, vf b, vf c, vf d) {
    vf left, right;
    __asm__ volatile("vaddps %3, %4, %1\n\t"
                     "vaddps %5, %6, %2\n\t"
                     "vfmadd231ps %1, %2, %0"
                     : "+v"(sum), "=&v"(left), "=&v"(right)
                     : "v"(a), "v"(b), "v"(c), "v"(d));
    return sum;
}

#endif
