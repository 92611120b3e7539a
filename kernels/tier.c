#include "kernels/tier.h"

#include <strings.h>

#include "kernels/cpu.h"

#define NAME_OF(family, tier) #tier

const char *td_tier_name(td_tier tier) {
    static const char *const names[] = {
        TD_FOR_TIERS(NAME_OF, , avxvnni),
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

static bool can_run(td_tier tier) {
    static const unsigned needs[TD_TIER_COUNT] = {
        [TD_TIER_C] = 0,
#if defined(__x86_64__)
        [TD_TIER_AVX2] = TD_CPU_AVX2,
        [TD_TIER_AVXVNNI] = TD_CPU_AVX_VNNI,
        [TD_TIER_AVX512VNNI] = TD_CPU_AVX512_VNNI,
        [TD_TIER_AMX] = TD_CPU_AMX_INT8,
#elif defined(__aarch64__)
        [TD_TIER_NEONDOT] = TD_CPU_NEON_DOT,
#endif
    };
    return td_cpu_has(needs[tier]);
}

td_tier td_tier_up_to(td_tier cap) {
    while (!can_run(cap))
        cap--;
    return cap;
}

td_tier td_tier_best(void) {
    return td_tier_up_to(TD_TIER_COUNT - 1);
}
