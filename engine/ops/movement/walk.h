/* Copying between two strided layouts, which is all that transposing, slicing, reversing, tiling
 * and broadcasting do. Set a walk up while preparing; any thread may then run it. */
#ifndef TD_ENGINE_OPS_MOVEMENT_WALK_H
#define TD_ENGINE_OPS_MOVEMENT_WALK_H

#include "engine/ops/common/operands.h"

typedef struct td_walk_axis {
    int64_t count;
    ptrdiff_t from, to; /* Strides in bytes. */
} td_walk_axis;

typedef enum td_walk_core { TD_WALK_COPY, TD_WALK_FILL, TD_WALK_TRANSPOSE } td_walk_core;

typedef struct td_walk {
    const td_move_kernels *kernels;
    size_t bytes; /* Of an element, and once finished, of what moves as one piece. */
    ptrdiff_t from_offset;
    td_walk_core core;
    int rank;
    td_walk_axis axes[2 * TD_MAX_RANK];
} td_walk;

/* The distance in bytes between neighbours along an axis of a dense tensor. */
static inline ptrdiff_t td_byte_stride(const td_tensor *tensor, int axis) {
    return (ptrdiff_t)(td_shape_span(&tensor->shape, axis + 1, tensor->shape.rank) *
                       td_element_size(tensor));
}

/* A walk with no axes over elements of input 0. */
td_walk td_walk_begin(const td_prep *prep);

/* Adds an axis inside those so far. td_plan_walk ignores `to`. */
static inline void td_walk_add(td_walk *walk, int64_t count, ptrdiff_t from, ptrdiff_t to) {
    walk->axes[walk->rank++] = (td_walk_axis){count, from, to};
}

/* Joins the axes that it can and picks the kernel. */
void td_walk_finish(td_walk *walk);
/* No count may be 0. */
void td_walk_run(const td_walk *walk, char *to, const char *from);

/* Sets output 0, and the action that fills it with what the walk reads from input 0, in order. */
td_status td_plan_walk(td_prep *prep, const td_walk *walk, const td_shape *shape);

/* Positions along one axis, all of them inside it. */
typedef struct td_range {
    int64_t start, count, step;
} td_range;

/* The same, for one range on each axis of input 0. */
td_status td_plan_slice(td_prep *prep, const td_range *ranges, const td_shape *shape);

/* What Python's start:end:step selects from `size` positions. `step` is not 0. */
td_range td_clamped_range(int64_t start, int64_t end, int64_t step, int64_t size);

#endif
