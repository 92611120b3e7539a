/* Instruction-set tiers, and how a family of kernels offers a table for each.
 *
 * A family is three files. kernels/NAME.h declares `td_NAME_kernels`, a struct of function
 * pointers, and ends with TD_DECLARE_KERNELS(NAME). kernels/portable/NAME.c is portable C and
 * defines `td_NAME_c`. kernels/vector/NAME.c is written against kernels/vector/simd.h, is compiled
 * once per tier with that tier's flags, and defines TD_TIER_KERNELS(NAME).
 *
 * Kernels allocate nothing, cannot fail and may be called from any thread. They write exactly
 * their output, and may read TD_SLACK bytes past the end of an input. Integer results are the
 * same on every tier. */
#ifndef TD_KERNELS_TIER_H
#define TD_KERNELS_TIER_H

#include "base/error.h"
#include "base/numeric.h"

/* From the slowest up. A CPU need not have every tier below its best. */
#if defined(__x86_64__)
typedef enum td_tier {
    TD_TIER_C,
    TD_TIER_AVX2,
    TD_TIER_AVXVNNI, /* AVX2's tables, but for those of TD_DECLARE_DOT_KERNELS. */
    TD_TIER_AVX512VNNI,
    TD_TIER_AMX, /* The tables of the tier before, and kernels/amx.h. */
    TD_TIER_COUNT
} td_tier;
#define TD_TIER_NAMES "c avx2 avxvnni avx512vnni amx"
#define TD_FOR_TIERS(apply, family, avxvnni)                                                       \
    apply(family, c), apply(family, avx2), apply(family, avxvnni), apply(family, avx512vnni)
#elif defined(__aarch64__)
typedef enum td_tier { TD_TIER_C, TD_TIER_NEON, TD_TIER_NEONDOT, TD_TIER_COUNT } td_tier;
#define TD_TIER_NAMES "c neon neondot"
#define TD_FOR_TIERS(apply, family, avxvnni)                                                       \
    apply(family, c), apply(family, neon), apply(family, neondot)
#else
typedef enum td_tier { TD_TIER_C, TD_TIER_COUNT } td_tier;
#define TD_TIER_NAMES "c"
#define TD_FOR_TIERS(apply, family, avxvnni) apply(family, c)
#endif

const char *td_tier_name(td_tier tier);
/* The highest that this CPU and its operating system can run, and the highest up to `cap`. */
td_tier td_tier_best(void);
td_tier td_tier_up_to(td_tier cap);
/* Ignores letter case. */
td_status td_tier_named(const char *name, td_tier *tier, td_error *error);

#define TD_TABLE_NAME(family, tier) td_##family##_##tier
#define TD_TABLE_ADDRESS(family, tier) (&td_##family##_##tier)

/* Declares the tables, and td_FAMILY_for(tier) to choose among them. */
#define TD_DECLARE_KERNELS(family) TD_DECLARE_TABLES(family, avx2)
/* The same, for a family that is built on integer dot products. */
#define TD_DECLARE_DOT_KERNELS(family) TD_DECLARE_TABLES(family, avxvnni)

#define TD_DECLARE_TABLES(family, avxvnni)                                                         \
    static inline const td_##family##_kernels *td_##family##_for(td_tier tier) {                   \
        extern const td_##family##_kernels TD_FOR_TIERS(TD_TABLE_NAME, family, avxvnni);           \
        static const td_##family##_kernels *const tables[] = {                                     \
            TD_FOR_TIERS(TD_TABLE_ADDRESS, family, avxvnni)};                                      \
        return tables[TD_MIN((size_t)tier, TD_COUNT_OF(tables) - 1)];                              \
    }                                                                                              \
    extern const td_##family##_kernels td_##family##_c

#endif
