/* Turning indices that a request may have sent into positions that are safe to use. */
#ifndef TD_ENGINE_OPS_INDEXING_INDICES_H
#define TD_ENGINE_OPS_INDEXING_INDICES_H

#include "engine/ops/common/operands.h"

/* Each run of `depth` indices names one cell in a grid of `sizes`. */
typedef struct td_index_space {
    int depth;
    size_t skipped; /* Indices after each run that name nothing. */
    int64_t sizes[TD_MAX_RANK];
    bool from_end; /* Negative indices count back from the end. */
    size_t count;  /* Of runs. */
} td_index_space;

/* For indices into axes `first` up to `first + depth` of `shape`. Checks their type, and asks for
 * scratch space for `count` positions. */
td_status td_prepare_indices(td_prep *prep, const td_tensor *indices, size_t count,
                             const td_shape *shape, int first, int depth, td_index_space *space);

/* Leaves each cell's row-major position in the scratch space, as a uint32_t, or fails. */
td_status td_locate_indices(td_run *run, const td_index_space *space, const td_tensor *indices);

/* For operators whose indices have the rank of their data, and each give one element's place along
 * the attribute "axis"; along the others it is the index's own. */
typedef struct td_element_indices {
    td_index_space space;
    int axis;
} td_element_indices;

/* As the two above, for the operands of td_gather_operand. The positions count elements. */
td_status td_prepare_element_indices(td_prep *prep, td_element_indices *self);
td_status td_locate_elements(td_run *run, const td_element_indices *self);

#endif
