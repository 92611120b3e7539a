/* Every operator that the engine has. Any thread. */
#ifndef TD_ENGINE_OPS_REGISTRY_H
#define TD_ENGINE_OPS_REGISTRY_H

#include "engine/graph/op.h"

/* A family's table, named td_NAME_ops and listed in families.def, ends with {0}. */

/* NULL if there is no such operator. Ignores letter case. */
const td_op *td_op_find(const char *name);
/* Every operator in turn, from 0, then NULL. */
const td_op *td_op_at(size_t index);

#endif
