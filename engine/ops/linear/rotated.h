/* Float layers in int8, with no calibration. Each row of the input and each column of the weights
 * is rotated (kernels/rotation.h), which leaves their product as it was and leaves no outliers, and
 * then gets a scale of its own. The integer kernels do the rest. Any thread. */
#ifndef TD_ENGINE_OPS_LINEAR_ROTATED_H
#define TD_ENGINE_OPS_LINEAR_ROTATED_H

#include "engine/ops/linear/weight_format.h"

/* While a column is packed, each weight is a float and then a byte. One more byte for each covers
 * what staging may write after them. */
enum { TD_ROTATED_PACKING_BYTES = sizeof(float) + 2 };

td_suits_fn td_suits_rotation;
td_pack_fn td_pack_rotated;
td_stage_fn td_stage_rotated;

/* Rotates a row of the input into `rotated` and fits `staging` to that. Gives the real size of one
 * step, or NaN if the row is not finite. */
float td_rotate_row(const td_dense *dense, const float *x, float *rotated, td_staging *staging);

#endif
