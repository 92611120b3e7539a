/* The rule of each pass; see rewrite.h. A rule that is not sure of giving the same answer, or the
 * same refusal, for every request does not apply. */
#ifndef TD_ENGINE_PASSES_RULES_H
#define TD_ENGINE_PASSES_RULES_H

#include "engine/passes/rewrite.h"

td_rule td_inline_composite, td_inline_branch;
td_rule td_simplify_shapes;
td_rule td_fuse_formula, td_fuse_attention;
td_rule td_gather_before_widening, td_attach_block_scales;
td_rule td_move_transpose, td_join_projections;
td_rule td_multiply_before_enlarging;
td_rule td_fold_scale, td_fold_qdq;
td_rule td_absorb_pad, td_absorb_clamp, td_absorb_requantisation, td_absorb_epilogue;

/* The BROADCAST_TO that makes `value`, if it follows the rules of elementwise operators. */
const td_node *td_broadcast_behind(td_rewrite *self, int value);
/* `count` sizes of `x` from axis `first` on, read from the input of the dense layer that made it,
 * since a result that is also measured cannot be fused. TD_NO_VALUE if that cannot be done. */
int td_measure_before_layer(td_rewrite *self, int x, int first, int count);

#endif
