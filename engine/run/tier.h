/* For the engine's work outside a model. Any thread. */
#ifndef TD_ENGINE_RUN_TIER_H
#define TD_ENGINE_RUN_TIER_H

#include "kernels/tier.h"

/* What td_engine_select_tier chose. */
td_tier td_tier_in_use(void);

#endif
