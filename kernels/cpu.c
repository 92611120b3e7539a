#include "kernels/cpu.h"

#include <limits.h>

#if defined(__x86_64__)
#include <cpuid.h>

#include "base/permission.h"

/* Of CPUID's leaf 7: in EDX of its first subleaf, and in EAX of its second. */
enum { AMX_BF16 = 1 << 22, AMX_TILE = 1 << 24, AMX_INT8 = 1 << 25 };
enum { AVX_VNNI = 1 << 4, AVX512_BF16 = 1 << 5 };

/* AMD's from Zen 5 on, given what CPUID's leaf 1 has in EAX. */
static bool has_separate_adders(unsigned signature) {
    enum { ZEN_5 = 0x1a };
    return __builtin_cpu_is("amd") && (signature >> 8 & 0xf) + (signature >> 20 & 0xff) >= ZEN_5;
}

/* The builtin also asks XCR0 whether the operating system saves the wide registers, and Linux
 * permits tiles only if it saves those. */
static unsigned probe(void) {
    unsigned signature, ebx, ecx, edx, last_subleaf, tiles, dots = 0;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__get_cpuid(1, &signature, &ebx, &ecx, &edx) || !(ecx & bit_F16C) ||
        !__get_cpuid_count(7, 0, &last_subleaf, &ebx, &ecx, &tiles))
        return 0;
    if (last_subleaf >= 1)
        __get_cpuid_count(7, 1, &dots, &ebx, &ecx, &edx);
    unsigned found = TD_CPU_AVX2 | (dots & AVX_VNNI ? TD_CPU_AVX_VNNI : 0);
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl") ||
        !__builtin_cpu_supports("avx512vnni"))
        return found;
    found |= TD_CPU_AVX512_VNNI | (dots & AVX512_BF16 ? TD_CPU_AVX512_BF16 : 0);
    found |= has_separate_adders(signature) ? TD_CPU_SEPARATE_ADDERS : 0;
    if (!(tiles & AMX_TILE) || !(tiles & AMX_INT8) || !td_permit_tile_registers())
        return found;
    return found | TD_CPU_AMX_INT8 | (tiles & AMX_BF16 ? TD_CPU_AMX_BF16 : 0);
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

static unsigned probe(void) {
    if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP))
        return 0;
    unsigned long more = getauxval(AT_HWCAP2);
    return TD_CPU_NEON_DOT | (more & HWCAP2_I8MM ? TD_CPU_NEON_I8MM : 0) |
           (more & HWCAP2_BF16 ? TD_CPU_NEON_BF16 : 0);
}
#else
static unsigned probe(void) {
    return 0;
}
#endif

/* Asking the CPU takes tens of microseconds in a virtual machine. */
bool td_cpu_has(unsigned features) {
    static _Atomic unsigned found = UINT_MAX;
    if (found == UINT_MAX)
        found = probe();
    return (found & features) == features;
}
