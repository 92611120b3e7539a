/* Rewrites of a checked graph, and the switches for them and for the planner's own optimisations.
 * None changes an integer result, except that folding QDQ may move one by a step. For the loading
 * thread. */
#ifndef TD_ENGINE_PASSES_PASSES_H
#define TD_ENGINE_PASSES_PASSES_H

#include "engine/plan/program.h"

typedef enum td_pass {
    TD_PASS_CONSTANTS = 1 << 0,
    TD_PASS_PADS = 1 << 1,
    TD_PASS_ACTIVATIONS = 1 << 2,
    TD_PASS_REQUANTISATION = 1 << 3,
    TD_PASS_DEAD_CODE = 1 << 5,
    TD_PASS_VIEWS = 1 << 6,
    TD_PASS_IN_PLACE = 1 << 7,
    TD_PASS_CHAINS = 1 << 8,
    TD_PASS_COMPOSITES = 1 << 9,
    TD_PASS_FORMULAS = 1 << 16,
    TD_PASS_ATTENTION = 1 << 17,
    TD_PASS_LAYOUT = 1 << 18,
    TD_PASS_SCALES = 1 << 19,
    TD_PASS_QDQ = 1 << 20,
} td_pass;

/* The td_pass bits that td_model_options.disabled_passes leaves on. */
td_status td_passes_enabled(const char *disabled, unsigned *passes, td_error *error);

td_status td_passes_run(td_program *program, td_error *error);

#endif
