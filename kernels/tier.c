#include "kernels/tier.h"

#include <strings.h>

#include "base/permission.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#define NAME_OF(family, tier) #tier

const char *td_tier_name(td_tier tier) {
    static const char *const names[] = {
        TD_FOR_TIERS(NAME_OF, ),
#if defined(__x86_64__)
        "amx",
#endif
    };
    return names[tier];
}

td_status td_tier_named(const char *name, td_tier *tier, td_error *error) {
    for (*tier = TD_TIER_C; *tier < TD_TIER_COUNT; (*tier)++)
        if (strcasecmp(name, td_tier_name(*tier)) == 0)
            return TD_OK;
    return td_fail(error, TD_INVALID, "there is no CPU tier '%s'; this build has: %s", name,
                   TD_TIER_NAMES);
}

static td_tier probe(void) {
#if defined(__x86_64__)
    /* The builtin also asks whether the operating system saves the wide registers. */
    unsigned eax, ebx, ecx, edx;
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_F16C))
        return TD_TIER_C;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl") ||
        !__builtin_cpu_supports("avx512vnni"))
        return TD_TIER_AVX2;
    const unsigned tiles_of_int8 = 3u << 24;
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) ||
        (edx & tiles_of_int8) != tiles_of_int8 || !td_permit_tile_registers())
        return TD_TIER_AVX512VNNI;
    return TD_TIER_AMX;
#elif defined(__aarch64__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? TD_TIER_NEONDOT : TD_TIER_NEON;
#else
    return TD_TIER_C;
#endif
}

/* Asking the CPU takes tens of microseconds in a virtual machine. */
td_tier td_tier_best(void) {
    static _Atomic td_tier best = TD_TIER_COUNT;
    if (best == TD_TIER_COUNT)
        best = probe();
    return best;
}
