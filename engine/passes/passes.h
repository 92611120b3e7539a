/* Rewrites of a checked graph, and the switches for them and for the planner's own optimisations.
 * None changes an integer result, except that folding QDQ, which sums exactly, may move one by a
 * step. For the loading thread. */
#ifndef TD_ENGINE_PASSES_PASSES_H
#define TD_ENGINE_PASSES_PASSES_H

#include "engine/plan/program.h"

/* The td_pass bits that td_model_options.disabled_passes leaves on. */
td_status td_passes_enabled(const char *disabled, unsigned *passes, td_error *error);

td_status td_passes_run(td_program *program, td_error *error);

#endif
