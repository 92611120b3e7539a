/* Computes at load what depends on no input, such as FP16 weights that are widened and arithmetic
 * on shapes. For the loading thread. */
#ifndef TD_ENGINE_PASSES_CONSTANTS_H
#define TD_ENGINE_PASSES_CONSTANTS_H

#include "engine/builder/builder.h"
#include "engine/plan/program.h"

/* Makes the node's outputs constants, if its inputs are. Gives whether it has. */
bool td_fold_node(td_builder *builder, td_program *program, const td_node *node);

#endif
