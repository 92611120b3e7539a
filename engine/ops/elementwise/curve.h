/* Functions of one quantised value. Each is defined by LiteRT's arithmetic for it in both modes:
 * for 8 bits that costs nothing, because it is done once, for a table. */
#ifndef TD_ENGINE_OPS_ELEMENTWISE_CURVE_H
#define TD_ENGINE_OPS_ELEMENTWISE_CURVE_H

#include "engine/ops/elementwise/map.h"

typedef enum td_curve_kind {
    TD_CURVE_NONE,    /* Stored values are taken as plain integers. */
    TD_CURVE_SAMPLED, /* The real function, rounded; for 16 bits, interpolated between knots. */
    TD_CURVE_CLAMP,   /* To a..b. */
    TD_CURVE_LEAKY,   /* With slope a. */
    TD_CURVE_ABS,
    TD_CURVE_LOG,
    TD_CURVE_SQRT,
    TD_CURVE_RSQRT,
    TD_CURVE_LOGISTIC,
    TD_CURVE_TANH,
    TD_CURVE_HARD_SWISH,
} td_curve_kind;

typedef struct td_curve {
    td_curve_kind kind;
    /* The real function, for the kinds that sample it. Called only while preparing. */
    float (*real)(const void *context, float x);
    const void *context;
    float a, b;
} td_curve;

td_status td_prepare_curve(td_prep *prep, const td_curve *curve);

#endif
