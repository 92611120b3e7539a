/* Stands in for kernels/cpu.c in the programs that are linked with twins, which need only AVX2. */
#include "kernels/cpu.h"

bool td_cpu_has(unsigned features) {
    return !features || (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"));
}
