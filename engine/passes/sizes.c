/* Each node that has been rewritten is looked at once, when a rule next asks. A size that cannot be
 * followed gets a new name, and the node's own inference supplies the constant ones. */
#include "engine/passes/sizes.h"

#include "engine/ops/common/infer.h"
#include "engine/ops/movement/walk.h"

enum { MAX_BROADCAST_DEPTH = 6 };

static const td_size no_size = {.factor = TD_NO_SIZE};

/* What the name at the same place stands for, if two other sizes were broadcast to make it. */
typedef struct origin {
    td_size parts[2];
} origin;

typedef struct record {
    bool is_set;
    td_sizes sizes;
} record;

/* ---- Arithmetic ---- */

static bool is_number(td_size size, int32_t number) {
    return td_size_is_constant(size) && size.factor == number;
}

bool td_size_equal(td_size a, td_size b) {
    return a.factor != TD_NO_SIZE && a.factor == b.factor &&
           memcmp(a.names, b.names, sizeof a.names) == 0;
}

bool td_sizes_equal(const td_size *a, const td_size *b, int count) {
    for (int i = 0; i < count; i++)
        if (!td_size_equal(a[i], b[i]))
            return false;
    return true;
}

static int name_at(const td_size *size, int index) {
    return index < TD_SIZE_NAMES ? size->names[index] : 0;
}

td_size td_size_product(td_size a, td_size b) {
    if (a.factor == TD_NO_SIZE || b.factor == TD_NO_SIZE)
        return no_size;
    td_size result = td_size_of((int64_t)a.factor * b.factor);
    int i = 0, j = 0;
    for (int at = 0; at < TD_SIZE_NAMES; at++)
        result.names[at] = name_at(&a, i) > name_at(&b, j) ? name_at(&a, i++) : name_at(&b, j++);
    bool fits = !name_at(&a, i) && !name_at(&b, j) && (result.factor > 0 || !result.names[0]);
    return fits ? result : no_size;
}

/* Only where it is whole. */
static td_size quotient(td_size a, td_size b) {
    if (a.factor == TD_NO_SIZE || b.factor <= 0 || a.factor % b.factor)
        return no_size;
    td_size result = td_size_of(a.factor / b.factor);
    int cancelled = 0;
    for (int i = 0, kept = 0; name_at(&a, i); i++) {
        if (a.names[i] == name_at(&b, cancelled))
            cancelled++;
        else
            result.names[kept++] = a.names[i];
    }
    return name_at(&b, cancelled) ? no_size : result;
}

static td_size new_name(td_rewrite *self, td_size a, td_size b) {
    td_buffer_append(&self->size_names, &(origin){{a, b}}, sizeof(origin));
    if (!td_build_allocated(&self->builder, !self->size_names.failed))
        return no_size;
    return (td_size){1, .names = {(int)(self->size_names.size / sizeof(origin))}};
}

static bool covers(const td_rewrite *self, td_size whole, td_size part, int depth) {
    if (is_number(part, 1) || td_size_equal(whole, part))
        return true;
    if (whole.factor != 1 || !whole.names[0] || whole.names[1] || !depth)
        return false;
    const origin *of = (const origin *)self->size_names.data + whole.names[0] - 1;
    return covers(self, of->parts[0], part, depth - 1) ||
           covers(self, of->parts[1], part, depth - 1);
}

bool td_size_covers(const td_rewrite *self, td_size whole, td_size part) {
    return covers(self, whole, part, MAX_BROADCAST_DEPTH);
}

static td_size broadcast_size(td_rewrite *self, td_size a, td_size b) {
    if (td_size_covers(self, a, b))
        return a;
    if (td_size_covers(self, b, a))
        return b;
    if (td_size_is_constant(a) || td_size_is_constant(b))
        return td_size_is_constant(a) ? a : b;
    return new_name(self, a, b);
}

/* ---- Shapes ---- */

static td_sizes unknown(int rank) {
    td_sizes result = {.rank = rank <= TD_MAX_RANK ? rank : TD_ANY_RANK, .count = -1};
    for (int i = 0; i < TD_MAX_RANK; i++)
        result.dims[i] = result.elements[i] = no_size;
    return result;
}

static td_sizes broadcast(td_rewrite *self, const td_sizes *a, const td_sizes *b) {
    td_sizes result = unknown(a->rank < 0 || b->rank < 0 ? TD_ANY_RANK : TD_MAX(a->rank, b->rank));
    for (int back = 1; back <= result.rank; back++)
        result.dims[result.rank - back] =
            broadcast_size(self, back <= a->rank ? a->dims[a->rank - back] : td_size_of(1),
                           back <= b->rank ? b->dims[b->rank - back] : td_size_of(1));
    return result;
}

static td_size count_of(const td_sizes *sizes, int skipped) {
    td_size count = sizes->rank < 0 ? no_size : td_size_of(1);
    for (int axis = 0; axis < sizes->rank; axis++)
        count = axis == skipped ? count : td_size_product(count, sizes->dims[axis]);
    return count;
}

/* A node and what is known of its first inputs. */
typedef struct subject {
    td_rewrite *self;
    const td_node *node;
    td_sizes in[3];
} subject;

static td_sizes look_up(td_rewrite *self, int value);

static int ints_of(const subject *at, int input, int64_t values[TD_MAX_RANK]) {
    return td_input_ints(&(td_inference){at->self->builder.subgraph, at->node, TD_UNTYPED}, input,
                         values);
}

/* The shape that an input lists. */
static td_sizes listed(const td_sizes *list) {
    td_sizes result = unknown(list->rank == 1 ? list->count : TD_ANY_RANK);
    memcpy(result.dims, list->elements, sizeof result.dims);
    return result;
}

static td_sizes reshaped(const subject *at) {
    const td_sizes *input = &at->in[TD_RESHAPE_INPUT];
    td_sizes result = listed(&at->in[TD_RESHAPE_SHAPE]);
    bool zero_copies = td_int_attr(at->node, "zero_copies_dimension", 0);
    bool is_presumed = at->self->presumes_elements;
    int open = -1;
    for (int axis = 0; axis < result.rank; axis++) {
        td_size *size = &result.dims[axis],
                copied = axis < input->rank ? input->dims[axis] : no_size;
        if (is_number(*size, -1))
            open = axis;
        else if (zero_copies && is_number(*size, 0))
            *size = copied;
        else if (zero_copies && size->names[0] && !is_presumed && !td_size_equal(*size, copied))
            *size = no_size;
    }
    if (open >= 0) {
        /* Unless it is strict, a reshape leaves sizes of 0 out of both counts. */
        td_size rest = quotient(count_of(input, -1), count_of(&result, open));
        bool is_sure = is_presumed || !rest.names[0] || td_int_attr(at->node, "strict", 0);
        result.dims[open] = is_sure ? rest : no_size;
    }
    return result;
}

static td_sizes transposed(const subject *at) {
    int64_t axes[TD_MAX_RANK];
    int rank = ints_of(at, TD_TRANSPOSE_ORDER, axes);
    bool is_valid = rank == at->in[0].rank && td_known_axes(axes, rank, rank, &(unsigned){0});
    td_sizes result = unknown(is_valid ? rank : TD_ANY_RANK);
    for (int i = 0; i < result.rank; i++)
        result.dims[i] = at->in[0].dims[td_known_axis(axes[i], rank)];
    return result;
}

/* For EXPAND_DIMS and SQUEEZE. */
static td_sizes with_other_ones(const subject *at, bool adds) {
    int64_t axes[TD_MAX_RANK];
    int count = ints_of(at, 1, axes), rank = at->in[0].rank, wider = adds ? rank + count : rank;
    unsigned ones;
    if (count < 1 || rank < 0 || wider > TD_MAX_RANK || !td_known_axes(axes, count, wider, &ones) ||
        __builtin_popcount(ones) != count)
        return unknown(TD_ANY_RANK);
    td_sizes result = unknown(adds ? wider : rank - count);
    for (int axis = 0, kept = 0; axis < wider; axis++)
        if (!(ones >> axis & 1))
            result.dims[adds ? axis : kept] = at->in[0].dims[adds ? kept : axis], kept++;
    return result;
}

/* The input's sizes, but along the axes that are listed. */
static td_sizes apart_from(const td_sizes *input, const int64_t *axes, int count) {
    unsigned changed;
    td_sizes result =
        unknown(td_known_axes(axes, count, input->rank, &changed) ? input->rank : TD_ANY_RANK);
    for (int axis = 0; axis < result.rank; axis++)
        result.dims[axis] = changed >> axis & 1 ? no_size : input->dims[axis];
    return result;
}

static td_sizes multiplied(const subject *at) {
    td_sizes a = at->in[TD_MATMUL_A], b = at->in[TD_MATMUL_B];
    if (a.rank < 2 || b.rank < 2)
        return unknown(TD_ANY_RANK);
    td_size rows = a.dims[a.rank - 2 + (td_int_attr(at->node, "adj_x", 0) != 0)];
    td_size columns = b.dims[b.rank - 1 - (td_int_attr(at->node, "adj_y", 0) != 0)];
    a.rank -= 2;
    b.rank -= 2;
    td_sizes result = broadcast(at->self, &a, &b);
    result.dims[result.rank++] = rows;
    result.dims[result.rank++] = columns;
    return result;
}

static td_sizes gathered(const subject *at) {
    const td_sizes *table = &at->in[TD_GATHER_INPUT], *picks = &at->in[TD_GATHER_INDICES];
    int axis = td_known_axis(td_int_attr(at->node, "axis", 0), table->rank);
    bool is_valid = axis >= 0 && picks->rank >= 0 && !td_int_attr(at->node, "batch_dims", 0);
    td_sizes result = unknown(is_valid ? table->rank - 1 + picks->rank : TD_ANY_RANK);
    for (int i = 0; i < result.rank; i++)
        result.dims[i] = i < axis                 ? table->dims[i]
                         : i < axis + picks->rank ? picks->dims[i - axis]
                                                  : table->dims[i - picks->rank + 1];
    return result;
}

static td_sizes follow_dims(const subject *at) {
    const td_node *node = at->node;
    const td_sizes *in = at->in;
    int64_t axes[TD_MAX_RANK] = {-1};
    td_sizes result = unknown(0);
    if (node->op->axes == TD_AXES_ELEMENTWISE) {
        for (int i = 0; i < node->input_count; i++) {
            td_sizes operand = look_up(at->self, node->inputs[i]);
            result = broadcast(at->self, &result, &operand);
        }
        return result;
    }
    if (node->op->typed_input == 0 &&
        (node->op->infer == td_infer_same_shape || node->op->axes == TD_AXES_SCALED))
        return apart_from(&in[0], axes, 0);
    if (td_is_op(node, "FULLY_CONNECTED") && td_int_attr(node, "keep_num_dims", 0))
        return apart_from(&in[0], axes, 1);
    if (node->op->axes == TD_AXES_JOINED)
        return apart_from(&in[0], &(int64_t){td_int_attr(node, "axis", 0)}, 1);
    if (td_is_op(node, "ONNX_SLICE"))
        return apart_from(&in[0], axes, ints_of(at, TD_SLICE_AXES, axes));
    if (td_is_op(node, "SPLIT_V"))
        return apart_from(&in[0], axes, ints_of(at, 2, axes));
    if (td_is_op(node, "EXPAND_DIMS") || td_is_op(node, "SQUEEZE"))
        return with_other_ones(at, td_is_op(node, "EXPAND_DIMS"));
    if (td_is_op(node, "BROADCAST_TO")) {
        result = listed(&in[TD_RESHAPE_SHAPE]);
        return broadcast(at->self, &in[TD_RESHAPE_INPUT], &result);
    }
    if (td_is_op(node, "RANGE") && is_number(in[0].elements[0], 0) &&
        is_number(in[2].elements[0], 1) && in[1].elements[0].names[0]) {
        result = unknown(1);
        result.dims[0] = in[1].elements[0];
        return result;
    }
    return td_is_op(node, "FILL")           ? listed(&in[0])
           : td_is_op(node, "GATHER")       ? gathered(at)
           : td_is_op(node, "RESHAPE")      ? reshaped(at)
           : td_is_op(node, "TRANSPOSE")    ? transposed(at)
           : td_is_op(node, "BATCH_MATMUL") ? multiplied(at)
                                            : unknown(TD_ANY_RANK);
}

/* ---- Elements ---- */

static td_size element_of(const td_sizes *sizes, int64_t index) {
    return index >= 0 && index < sizes->count ? sizes->elements[index] : no_size;
}

/* A size is never negative, as PyTorch's exporter asks when it looks for -1. */
static td_size compared(td_size a, td_size b) {
    if (td_size_is_constant(a) && td_size_is_constant(b))
        return td_size_of(a.factor == b.factor);
    bool differ = a.names[0] && td_size_is_constant(b) && b.factor < 0;
    return differ ? td_size_of(0) : no_size;
}

static td_size computed(const subject *at, int index) {
    td_size x[TD_COUNT_OF(at->in)];
    for (size_t i = 0; i < TD_COUNT_OF(x); i++)
        x[i] = element_of(&at->in[i], at->in[i].count == 1 ? 0 : index);
    const td_node *node = at->node;
    if (td_is_op(node, "SELECT_V2") && td_size_is_constant(x[0]))
        return x[x[0].factor ? 1 : 2];
    if (td_is_op(node, "CAST"))
        return td_type_of(&at->self->builder, td_result_of(node)) == TD_BOOL ? no_size : x[0];
    return td_has_activation(node)   ? no_size
           : td_is_op(node, "MUL")   ? td_size_product(x[0], x[1])
           : td_is_op(node, "DIV")   ? quotient(x[0], x[1])
           : td_is_op(node, "EQUAL") ? compared(x[0], x[1])
                                     : no_size;
}

static td_size joined(const subject *at, int index) {
    for (int i = 0; i < TD_MIN(at->node->input_count, TD_MAX_RANK); i++) {
        td_sizes part = look_up(at->self, at->node->inputs[i]);
        if (part.count < 0 || index < part.count)
            return element_of(&part, index);
        index -= part.count;
    }
    return no_size;
}

static td_size sliced(const subject *at, int index) {
    int64_t starts[TD_MAX_RANK], steps[TD_MAX_RANK] = {1};
    if (ints_of(at, TD_SLICE_STARTS, starts) != 1 ||
        (td_node_input(at->node, TD_SLICE_STEPS) != TD_NO_VALUE &&
         ints_of(at, TD_SLICE_STEPS, steps) != 1) ||
        steps[0] != 1 || at->in[0].count < 0)
        return no_size;
    return element_of(&at->in[0],
                      td_clamped_range(starts[0], INT64_MAX, 1, at->in[0].count).start + index);
}

static td_size follow_element(const subject *at, int index) {
    const td_node *node = at->node;
    const td_sizes *in = at->in;
    if (node->op->axes == TD_AXES_ELEMENTWISE)
        return computed(at, index);
    if (td_is_op(node, "SHAPE") && in[0].rank >= 0) {
        int64_t start = td_int_attr(node, "start", 0);
        int64_t axis = td_clamped_range(start, INT64_MAX, 1, in[0].rank).start + index;
        return axis < in[0].rank ? in[0].dims[axis] : no_size;
    }
    if (td_is_op(node, "GATHER")) {
        td_size place = element_of(&in[TD_GATHER_INDICES], index);
        if (!td_size_is_constant(place))
            return no_size;
        return element_of(&in[0], place.factor + (place.factor < 0 ? in[0].count : 0));
    }
    if (td_is_op(node, "RESHAPE") || td_is_op(node, "EXPAND_DIMS") || td_is_op(node, "SQUEEZE"))
        return element_of(&in[0], index);
    return td_is_op(node, "FILL")             ? element_of(&in[1], 0)
           : node->op->axes == TD_AXES_JOINED ? joined(at, index)
           : td_is_op(node, "ONNX_SLICE")     ? sliced(at, index)
                                              : no_size;
}

/* ---- The table ---- */

/* NULL when memory is short. Stale once another is asked for. */
static record *record_of(td_rewrite *self, int value) {
    while (self->sizes.size <= (size_t)value * sizeof(record) && !self->sizes.failed)
        td_buffer_append(&self->sizes, &(record){0}, sizeof(record));
    return td_build_allocated(&self->builder, !self->sizes.failed)
               ? (record *)self->sizes.data + value
               : NULL;
}

/* Has what is known of the value and what has been found complete each other. */
static td_sizes complete(td_rewrite *self, int value, td_sizes found) {
    td_shape shape = td_shape_of_rank(found.rank);
    for (int axis = 0; axis < found.rank; axis++)
        if (td_size_is_constant(found.dims[axis]) && !self->presumes_elements)
            shape.dims[axis] = found.dims[axis].factor;
    td_value_learn_shape(&self->builder.subgraph->values[value], &shape);
    shape = td_shape_of(&self->builder, value);
    td_sizes result = found.rank == shape.rank ? found : unknown(shape.rank);
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] >= 0)
            result.dims[axis] = td_size_of(shape.dims[axis]);
        else if (result.dims[axis].factor < 0)
            result.dims[axis] = new_name(self, no_size, no_size);
    }
    int64_t count = td_known_count(&shape);
    bool is_list = shape.rank <= 1 && count <= TD_MAX_RANK && !td_quant_of(self, value)->count &&
                   td_type_in(td_type_of(&self->builder, value), TD_TYPES_INDEX | TD_TYPE(BOOL));
    result.count = is_list ? (int)count : -1;
    return result;
}

static td_sizes keep(td_rewrite *self, int value, td_sizes sizes) {
    record *kept = record_of(self, value);
    if (kept)
        *kept = (record){true, sizes};
    return sizes;
}

static td_sizes look_up(td_rewrite *self, int value) {
    const record *kept = value == TD_NO_VALUE ? NULL : record_of(self, value);
    const td_tensor *constant = td_constant(self, value, ~0u);
    if (!kept || (kept->is_set && !constant))
        return kept ? kept->sizes : unknown(TD_ANY_RANK);
    td_sizes sizes = complete(self, value, unknown(TD_ANY_RANK));
    for (int i = 0; constant && i < sizes.count; i++)
        sizes.elements[i] = td_size_of(td_tensor_int(constant, (size_t)i));
    return keep(self, value, sizes);
}

static void follow(td_rewrite *self, const td_node *node) {
    const record *first = node->output_count ? record_of(self, td_result_of(node)) : NULL;
    if (!first || first->is_set)
        return;
    td_node_infer(self->builder.subgraph, node, TD_UNTYPED);
    subject at = {self, .node = node};
    for (size_t i = 0; i < TD_COUNT_OF(at.in); i++)
        at.in[i] = look_up(self, td_node_input(node, (int)i));
    td_sizes dims = follow_dims(&at);
    for (int o = 0; o < (td_is_op(node, "SPLIT_V") ? node->output_count : 1); o++) {
        td_sizes result = complete(self, node->outputs[o], dims);
        for (int i = 0; i < result.count; i++)
            result.elements[i] = follow_element(&at, i);
        keep(self, node->outputs[o], result);
    }
}

static void catch_up(td_rewrite *self) {
    const td_subgraph *subgraph = self->builder.subgraph;
    for (; self->sized_nodes < subgraph->node_count; self->sized_nodes++)
        if (subgraph->nodes[self->sized_nodes].op)
            follow(self, &subgraph->nodes[self->sized_nodes]);
}

td_sizes td_sizes_of(td_rewrite *self, int value) {
    catch_up(self);
    return look_up(self, value);
}

td_sizes td_sizes_of_result(td_rewrite *self, const td_node *node) {
    catch_up(self);
    follow(self, node);
    return look_up(self, node->output_count ? td_result_of(node) : TD_NO_VALUE);
}

void td_sizes_assign(td_rewrite *self, int value, td_sizes sizes) {
    if (value != TD_NO_VALUE)
        keep(self, value, sizes);
}
