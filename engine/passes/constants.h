/* Computes at load what depends on no input, such as FP16 weights that are widened and arithmetic
 * on shapes. For the loading thread. */
#ifndef TD_ENGINE_PASSES_CONSTANTS_H
#define TD_ENGINE_PASSES_CONSTANTS_H

#include "engine/builder/builder.h"
#include "engine/plan/program.h"

/* Makes the node's outputs constants, if its inputs are. Gives whether it has. With
 * `may_take_bytes`, nothing reads its first input again, so a view of that may be private. */
bool td_fold_node(td_builder *builder, td_program *program, const td_node *node,
                  bool may_take_bytes);

#endif
