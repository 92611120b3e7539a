#include "engine/builder/idioms.h"

int td_build_trimmed(td_builder *builder, td_call_spec call) {
    while (call.input_count && call.inputs[call.input_count - 1] == TD_NO_VALUE)
        call.input_count--;
    return td_build_op(builder, &call);
}

int td_build_number_like(td_builder *builder, int like, double number) {
    return td_build_number(builder, td_type_of(builder, like), number);
}

int td_build_with_number(td_builder *builder, const char *op, int x, double number) {
    return TD_OP(builder, op, x, td_build_number_like(builder, x, number));
}

int td_build_if_given(td_builder *builder, const char *op, int x, int optional) {
    return optional == TD_NO_VALUE ? x : TD_OP(builder, op, x, optional);
}

static bool surely_broadcasts(td_shape from, td_shape to) {
    bool does = from.rank != TD_ANY_RANK && from.rank <= TD_MAX(to.rank, 0);
    for (int back = 1; does && back <= from.rank; back++) {
        int64_t size = td_known_size(&from, -back);
        does = size == 1 || (size != TD_ANY_SIZE && size == td_known_size(&to, -back));
    }
    return does;
}

int td_build_one_way(td_builder *builder, const char *op, int x, int optional) {
    int y = td_build_if_given(builder, op, x, optional);
    if (y == x || surely_broadcasts(td_shape_of(builder, optional), td_shape_of(builder, x)))
        return y;
    /* It moves nothing if the shapes are equal, and otherwise fails. */
    return TD_OP(builder, "BROADCAST_TO", y, TD_OP(builder, "SHAPE", x));
}

int td_build_combine(td_builder *builder, const char *op, int first, int second) {
    return first == TD_NO_VALUE ? second : td_build_if_given(builder, op, first, second);
}

int td_build_scaled(td_builder *builder, int x, double factor) {
    return factor == 1 ? x : td_build_with_number(builder, "MUL", x, factor);
}

int td_build_reduce(td_builder *builder, const char *op, int x, int axes) {
    return TD_OP_WITH(builder, op, TD_ATTRS(TD_INT("keep_dims", 1)), x, axes);
}

int td_build_rank(td_builder *builder, int x) {
    int rank = td_rank_of(builder, x);
    return rank == TD_ANY_RANK ? TD_OP(builder, "RANK", x) : td_build_int(builder, rank);
}

int td_build_size(td_builder *builder, int x, int64_t axis) {
    return td_build_gather(builder, TD_OP(builder, "SHAPE", x), td_build_int(builder, axis), 0);
}

int td_build_sizes(td_builder *builder, int x, int64_t start, int64_t end) {
    return TD_OP_WITH(builder, "SHAPE", TD_ATTRS(TD_INT("start", start), TD_INT("end", end)), x);
}

static int build_range(td_builder *builder, int start, int end) {
    return TD_OP_WITH(builder, "RANGE", TD_ATTRS(TD_INT("allow_empty", 1)), start, end,
                      td_build_int(builder, 1));
}

int td_build_axes_from(td_builder *builder, int x, int64_t first) {
    int rank = td_rank_of(builder, x);
    if (rank == TD_ANY_RANK) {
        int start = td_build_int(builder, first), end = td_build_rank(builder, x);
        return build_range(builder, first < 0 ? TD_OP(builder, "ADD", start, end) : start, end);
    }
    int64_t axes[TD_MAX_RANK];
    size_t count = 0;
    for (int64_t axis = first < 0 ? TD_MAX(first + rank, 0) : first; axis < rank; axis++)
        axes[count++] = axis;
    return td_build_list(builder, axes, count);
}

int td_build_iota(td_builder *builder, int count) {
    return build_range(builder, td_build_int(builder, 0), count);
}

int td_build_join(td_builder *builder, int *parts, int count) {
    for (int i = 0; i < count; i++)
        parts[i] = td_build_as_vector(builder, parts[i]);
    return count == 1 ? parts[0]
                      : td_build_op(builder,
                                    &(td_call_spec){"CONCATENATION", parts, .input_count = count});
}

int td_build_reshape(td_builder *builder, int x, int shape) {
    return TD_OP_WITH(builder, "RESHAPE", TD_ATTRS(TD_INT("zero_copies_dimension", 1)), x, shape);
}

int td_build_as_scalar(td_builder *builder, int x) {
    return td_rank_of(builder, x) == 0
               ? x
               : TD_OP(builder, "RESHAPE", x, td_build_list(builder, NULL, 0));
}

int td_build_as_integer(td_builder *builder, int x) {
    return td_build_cast(builder, td_build_as_scalar(builder, x), TD_INT64);
}

int td_build_as_vector(td_builder *builder, int x) {
    return td_rank_of(builder, x) == 1 ? x : TD_OP(builder, "RESHAPE", x, TD_LIST(builder, -1));
}

int td_build_unsqueeze(td_builder *builder, int x, int64_t axis) {
    return TD_OP(builder, "EXPAND_DIMS", x, TD_LIST(builder, axis));
}

int td_build_gather(td_builder *builder, int x, int indices, int64_t axis) {
    return TD_OP_WITH(builder, "GATHER",
                      TD_ATTRS(TD_INT("axis", axis), TD_INT("negative_indices", 1)), x, indices);
}

int td_build_slice(td_builder *builder, int x, int64_t axis, int start, int end) {
    return TD_OP(builder, "ONNX_SLICE", x, td_build_as_vector(builder, start),
                 td_build_as_vector(builder, end), TD_LIST(builder, axis));
}

int td_build_concat(td_builder *builder, int64_t axis, int first, int second) {
    return TD_OP_WITH(builder, "CONCATENATION", TD_ATTRS(TD_INT("axis", axis)), first, second);
}

int td_build_move_axis(td_builder *b, int x, int64_t from, int64_t to) {
    if (from == to)
        return x;
    int all = td_build_axes_from(b, x, 0), first = TD_LIST(b, 0), last = TD_LIST(b, TD_MAX_RANK);
    int moved = td_build_gather(b, all, TD_LIST(b, from), 0),
        next = td_build_with_number(b, "ADD", moved, 1);
    int place = td_build_gather(b, all, TD_LIST(b, to), 0);
    int others =
        TD_JOIN(b, td_build_slice(b, all, 0, first, moved), td_build_slice(b, all, 0, next, last));
    int order = TD_JOIN(b, td_build_slice(b, others, 0, first, place), moved,
                        td_build_slice(b, others, 0, place, last));
    return TD_OP(b, "TRANSPOSE", x, order);
}

static int transpose_for_layout(td_builder *builder, int x, const int64_t *order, int rank) {
    return TD_OP_WITH(builder, "TRANSPOSE", TD_ATTRS(TD_INT("for_layout", 1)), x,
                      td_build_list(builder, order, (size_t)rank));
}

int td_build_channels_last(td_builder *builder, int x, int rank) {
    int64_t order[TD_MAX_RANK] = {0};
    for (int axis = 1; axis < rank; axis++)
        order[axis] = axis == rank - 1 ? 1 : axis + 1;
    return transpose_for_layout(builder, x, order, rank);
}

int td_build_channels_first(td_builder *builder, int x, int rank) {
    int64_t order[TD_MAX_RANK] = {0};
    for (int axis = 1; axis < rank; axis++)
        order[axis] = axis == 1 ? rank - 1 : axis - 1;
    return transpose_for_layout(builder, x, order, rank);
}
