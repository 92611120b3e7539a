/* Short runs of nodes that many graphs need. The rules of engine/builder/builder.h apply. Sizes and
 * axes are INT64 values, and an axis may count from the end. */
#ifndef TD_ENGINE_BUILDER_IDIOMS_H
#define TD_ENGINE_BUILDER_IDIOMS_H

#include "engine/builder/builder.h"

#define TD_NO_ATTRS ((td_attrs){0})

/* Like td_build_op, but optional inputs that are left out at the end are not counted. */
int td_build_trimmed(td_builder *builder, td_call_spec call);
#define TD_OP_TRIMMED(builder, name, attributes, ...)                                              \
    td_build_trimmed(builder, (td_call_spec){name, TD_INPUTS(__VA_ARGS__), .attrs = (attributes)})

/* ---- Arithmetic ---- */

/* A scalar of the type of `like`. */
int td_build_number_like(td_builder *builder, int like, double number);
/* An operator on `x` and such a scalar. */
int td_build_with_number(td_builder *builder, const char *op, int x, double number);
/* `x` with a binary operator applied, unless `optional` is TD_NO_VALUE. */
int td_build_if_given(td_builder *builder, const char *op, int x, int optional);
/* The same where `optional` must broadcast to the shape of `x`, and may not enlarge it. */
int td_build_one_way(td_builder *builder, const char *op, int x, int optional);
/* An operator on both, or the one that is not TD_NO_VALUE, if any. */
int td_build_combine(td_builder *builder, const char *op, int first, int second);
/* `x` itself for a factor of 1. */
int td_build_scaled(td_builder *builder, int x, double factor);
/* A reduction that leaves the axes in place, with size 1. */
int td_build_reduce(td_builder *builder, const char *op, int x, int axes);

/* ---- Sizes ---- */

/* Scalars. */
int td_build_rank(td_builder *builder, int x);
int td_build_size(td_builder *builder, int x, int64_t axis);
/* The sizes of the axes from `start` up to, and without, `end`. */
int td_build_sizes(td_builder *builder, int x, int64_t start, int64_t end);
/* The numbers of the axes from `first` on. */
int td_build_axes_from(td_builder *builder, int x, int64_t first);
/* 0, 1 and so on below a scalar. */
int td_build_iota(td_builder *builder, int count);
/* One vector of all the elements of the parts, which may be scalars. */
int td_build_join(td_builder *builder, int *parts, int count);
#define TD_JOIN(builder, ...)                                                                      \
    td_build_join(builder, (int[]){__VA_ARGS__}, (int)TD_COUNT_OF(((int[]){__VA_ARGS__})))

/* ---- Moving ---- */

/* A 0 in `shape` keeps the size that `x` has there. */
int td_build_reshape(td_builder *builder, int x, int shape);
int td_build_as_scalar(td_builder *builder, int x);
/* An INT64 scalar. */
int td_build_as_integer(td_builder *builder, int x);
int td_build_as_vector(td_builder *builder, int x);
int td_build_unsqueeze(td_builder *builder, int x, int64_t axis);
/* Negative indices count from the end. */
int td_build_gather(td_builder *builder, int x, int indices, int64_t axis);

/* From `start` up to, and without, `end`, which are single numbers and may count from the end. */
int td_build_slice(td_builder *builder, int x, int64_t axis, int start, int end);
int td_build_concat(td_builder *builder, int64_t axis, int first, int second);
/* The other axes keep their order. The rank need not be known. */
int td_build_move_axis(td_builder *builder, int x, int64_t from, int64_t to);

/* Between [N, C, ...] and [N, ..., C], for the layout pass to cancel. */
int td_build_channels_last(td_builder *builder, int x, int rank);
int td_build_channels_first(td_builder *builder, int x, int rank);

#endif
