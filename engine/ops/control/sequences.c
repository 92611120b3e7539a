/* Lists of tensors that may differ in shape. A list is a vector of strings, so it passes through
 * loops, branches and the operators that move data like any other tensor.
 *
 * Each string holds a whole tensor: a header, the elements and, for strings, their sizes and then
 * their bytes. It holds no address, and is checked when it is read, since a request can send any.
 */
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"

enum { LIST, POSITION };
enum { WHOLE, SIZES };

typedef struct header {
    int32_t type, rank, dims[TD_MAX_RANK];
} header;

/* ---- Writing ---- */

/* `count` runs of `length` elements, `stride` elements apart. */
typedef struct runs {
    const char *first;
    size_t count, length, stride;
} runs;

static const td_string *string_at(runs from, size_t index) {
    return (const td_string *)from.first + index / from.length * from.stride + index % from.length;
}

static td_status write_item(td_run *run, td_type type, const td_shape *shape, runs from,
                            td_string *item) {
    size_t count = td_shape_count(shape),
           size = type == TD_STRING ? sizeof(uint64_t) : td_types[type].size;
    size_t bytes = sizeof(header) + count * size;
    for (size_t i = 0; type == TD_STRING && i < count; i++)
        bytes += string_at(from, i)->size;
    char *to = td_run_alloc(run, bytes, 1);
    if (!to)
        return run->error->status;
    *item = (td_string){to, bytes};
    header head = {type, .rank = shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        head.dims[axis] = (int32_t)shape->dims[axis];
    to = mempcpy(to, &head, sizeof head);
    for (size_t i = 0; type != TD_STRING && count && i < from.count; i++)
        to = mempcpy(to, from.first + i * from.stride * size, from.length * size);
    for (size_t i = 0; type == TD_STRING && i < count; i++)
        to = mempcpy(to, &(uint64_t){string_at(from, i)->size}, size);
    for (size_t i = 0; type == TD_STRING && i < count; i++)
        if (string_at(from, i)->size)
            to = mempcpy(to, string_at(from, i)->data, string_at(from, i)->size);
    return TD_OK;
}

static td_status construct(td_run *run) {
    for (int i = 0; i < run->input_count; i++) {
        const td_tensor *x = run->inputs[i];
        runs whole = {x->data, 1, td_tensor_count(x), 0};
        TD_TRY(write_item(run, x->type, &x->shape, whole, (td_string *)run->outputs[0]->data + i));
    }
    return TD_OK;
}

static td_status prepare_construct(td_prep *prep) {
    for (int i = 0; i < prep->input_count; i++) {
        TD_REQUIRE(prep, prep->inputs[i], "input %d is left out", i);
        TD_TRY(td_expect_type(prep, prep->inputs[i], 1u << prep->inputs[0]->type));
    }
    prep->action.run = construct;
    return td_prep_output(prep, 0, TD_STRING, &TD_SHAPE(prep->input_count));
}

typedef struct splitter {
    int axis;
    int64_t each; /* 0 if the sizes are listed. */
    bool drops_axis;
} splitter;

static td_status split(td_run *run) {
    const splitter *self = run->params;
    const td_tensor *x = run->inputs[WHOLE];
    size_t outer = td_shape_span(&x->shape, 0, self->axis),
           inner = td_shape_span(&x->shape, self->axis + 1, x->shape.rank);
    int64_t length = x->shape.dims[self->axis], start = 0;
    for (size_t i = 0; i < td_tensor_count(run->outputs[0]); i++) {
        td_shape shape = x->shape;
        int64_t size =
            self->each ? TD_MIN(self->each, length - start) : td_tensor_int(run->inputs[SIZES], i);
        shape.dims[self->axis] = size;
        shape = td_without_axes(&shape, (unsigned)self->drops_axis << self->axis);
        runs part = {(const char *)x->data +
                         (outer ? (size_t)start * inner * td_element_size(x) : 0),
                     outer, (size_t)size * inner, (size_t)length * inner};
        TD_TRY(write_item(run, x->type, &shape, part, (td_string *)run->outputs[0]->data + i));
        start += size;
    }
    return TD_OK;
}

static td_status check_sizes(td_prep *prep, const td_tensor *sizes, int64_t length) {
    int64_t left = length;
    for (size_t i = 0; left >= 0 && i < td_tensor_count(sizes); i++)
        left = td_tensor_int(sizes, i) < 0 ? -1 : left - td_tensor_int(sizes, i);
    TD_REQUIRE(prep, left == 0, "the sizes in '%s' do not add up to %" PRId64, sizes->name, length);
    return TD_OK;
}

static td_status prepare_split(td_prep *prep) {
    const td_tensor *x = prep->inputs[WHOLE], *sizes = td_prep_input(prep, SIZES);
    TD_PARAMS(prep, splitter, self);
    TD_TRY(td_attr_axis(prep, "axis", 0, x->shape.rank, &self->axis));
    self->drops_axis = !td_attr_flag(prep, "keep_dims", true) && !sizes;
    prep->action.run = split;
    int64_t length = x->shape.dims[self->axis];
    if (sizes)
        TD_TRY(td_expect_type(prep, sizes, TD_TYPES_INDEX));
    if (sizes && sizes->shape.rank) {
        TD_TRY(check_sizes(prep, sizes, length));
        return td_prep_output(prep, 0, TD_STRING, &TD_SHAPE((int64_t)td_tensor_count(sizes)));
    }
    self->each = sizes ? td_tensor_int(sizes, 0) : 1;
    TD_REQUIRE(prep, self->each > 0, "the size of a part is %" PRId64 "; expected at least 1",
               self->each);
    return td_prep_output(prep, 0, TD_STRING,
                          &TD_SHAPE(length / self->each + (length % self->each > 0)));
}

/* ---- Reading ---- */

static uint64_t size_at(const char *sizes, size_t index) {
    uint64_t size;
    memcpy(&size, sizes + index * sizeof size, sizeof size);
    return size;
}

/* Gives a tensor whose data is that of the item: unaligned, and for strings in the item's form. */
static td_tensor view_item(td_string item) {
    header head;
    memcpy(&head, item.data, sizeof head);
    td_tensor view = {
        "", (td_type)head.type, {.rank = head.rank}, .data = (char *)item.data + sizeof head};
    for (int axis = 0; axis < TD_MAX_RANK; axis++)
        view.shape.dims[axis] = head.dims[axis];
    return view;
}

static bool is_item(td_string item) {
    if (item.size < sizeof(header))
        return false;
    td_tensor view = view_item(item);
    if ((unsigned)view.type >= TD_TYPE_COUNT || !td_type_in(view.type, TD_TYPES_ANY) ||
        view.shape.rank < 0 || view.shape.rank > TD_MAX_RANK ||
        td_shape_check(&view.shape, &(td_error){0}) != TD_OK)
        return false;
    size_t left = item.size - sizeof(header), count = td_tensor_count(&view);
    for (size_t i = 0; view.type == TD_BOOL && i < left; i++)
        if (((const uint8_t *)view.data)[i] > 1)
            return false;
    if (view.type != TD_STRING)
        return left == td_tensor_bytes(&view);
    if (__builtin_sub_overflow(left, count * sizeof(uint64_t), &left))
        return false;
    for (size_t i = 0; i < count; i++)
        if (__builtin_sub_overflow(left, size_at(view.data, i), &left))
            return false;
    return left == 0;
}

static td_status check_item(td_prep *prep, size_t index, td_tensor *view) {
    td_string item = ((const td_string *)prep->inputs[LIST]->data)[index];
    TD_REQUIRE(prep, is_item(item), "'%s' is not a sequence of tensors", prep->inputs[LIST]->name);
    *view = view_item(item);
    return TD_OK;
}

/* Copies the elements of an item into runs of `length`, which start `stride` elements apart. */
static void read_item(const td_tensor *view, void *to, size_t length, size_t stride) {
    size_t count = td_tensor_count(view), size = td_element_size(view);
    if (view->type != TD_STRING) {
        for (size_t i = 0; i < count; i += length)
            memcpy((char *)to + i / length * stride * size, (const char *)view->data + i * size,
                   length * size);
        return;
    }
    const char *text = (const char *)view->data + count * sizeof(uint64_t);
    for (size_t i = 0; i < count; text += size_at(view->data, i++))
        ((td_string *)to)[i / length * stride + i % length] =
            (td_string){text, size_at(view->data, i)};
}

static td_status take(td_run *run) {
    td_tensor view =
        view_item(((const td_string *)run->inputs[LIST]->data)[*(const size_t *)run->params]);
    read_item(&view, run->outputs[0]->data, td_tensor_count(&view), 0);
    return TD_OK;
}

static td_status expect_list(td_prep *prep) {
    TD_REQUIRE(prep, prep->inputs[LIST]->shape.rank == 1,
               "'%s' holds nothing, or is not a sequence", prep->inputs[LIST]->name);
    return TD_OK;
}

static td_status prepare_at(td_prep *prep) {
    TD_TRY(expect_list(prep));
    int64_t position, count = prep->inputs[LIST]->shape.dims[0];
    TD_TRY(td_read_int(prep, prep->inputs[POSITION], &position));
    TD_REQUIRE(prep, position >= -count && position < count,
               "position %" PRId64 " is out of range for a sequence of %" PRId64, position, count);
    TD_PARAMS(prep, size_t, index);
    *index = (size_t)(position < 0 ? position + count : position);
    td_tensor view;
    TD_TRY(check_item(prep, *index, &view));
    prep->action.run = take;
    return td_prep_output(prep, 0, view.type, &view.shape);
}

static td_status join(td_run *run) {
    const td_tensor *y = run->outputs[0];
    int axis = *(const int *)run->params;
    size_t stride = td_shape_span(&y->shape, axis, y->shape.rank);
    char *to = y->data;
    for (size_t i = 0; i < td_tensor_count(run->inputs[LIST]); i++) {
        td_tensor view = view_item(((const td_string *)run->inputs[LIST]->data)[i]);
        size_t length = td_shape_span(&view.shape, axis, view.shape.rank);
        read_item(&view, to, length, stride);
        to += length * td_element_size(y);
    }
    return TD_OK;
}

static td_status prepare_join(td_prep *prep) {
    TD_TRY(expect_list(prep));
    size_t count = td_tensor_count(prep->inputs[LIST]);
    TD_REQUIRE(prep, count > 0, "the sequence '%s' is empty", prep->inputs[LIST]->name);
    bool stacks = td_attr_flag(prep, "new_axis", false);
    td_tensor first, item;
    TD_TRY(check_item(prep, 0, &first));
    TD_PARAMS(prep, int, axis);
    TD_TRY(td_attr_axis(prep, "axis", 0, first.shape.rank + stacks, axis));
    td_shape others = td_without_axes(&first.shape, (unsigned)!stacks << *axis), shape;
    int64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        TD_TRY(check_item(prep, i, &item));
        shape = td_without_axes(&item.shape, (unsigned)!stacks << *axis);
        TD_REQUIRE(prep,
                   item.type == first.type && item.shape.rank == first.shape.rank &&
                       td_shape_equal(&shape, &others),
                   "tensor %zu of the sequence is %s%s, which does not join %s%s", i,
                   td_types[item.type].name, td_shape_text(&item.shape).text,
                   td_types[first.type].name, td_shape_text(&first.shape).text);
        total += stacks ? 1 : item.shape.dims[*axis];
    }
    TD_TRY(td_insert_axis(prep, &others, *axis, total, &shape));
    prep->action.run = join;
    return td_prep_output(prep, 0, first.type, &shape);
}

static void infer_construct(td_inference *inference) {
    td_infer_output(inference, 0, TD_STRING, TD_SHAPE(inference->node->input_count));
}

static void infer_split(td_inference *inference) {
    td_infer_output(inference, 0, TD_STRING, td_shape_of_rank(1));
}

const td_op td_sequence_ops[] = {
    {"SEQUENCE_CONSTRUCT", prepare_construct, TD_OPERANDS(1, TD_MANY), .infer = infer_construct,
     .types = TD_TYPES_ANY, .flags = TD_OP_MAKES_STRINGS, .attributes = "",
     .operands = "x... -> sequence",
     .note = "A sequence is a vector of BYTES, each of which holds a tensor."},
    {"SEQUENCE_SPLIT", prepare_split, TD_OPERANDS(1, 2), .infer = infer_split,
     .types = TD_TYPES_ANY, .value_inputs = TD_INPUT(SIZES), .flags = TD_OP_MAKES_STRINGS,
     .attributes = "axis keep_dims", .operands = "x, sizes? -> sequence",
     .note = "`sizes` lists the parts, or is the size of all but the last."},
    {"SEQUENCE_AT", prepare_at, TD_OPERANDS(2, 2), .types = TD_TYPE(STRING),
     .value_inputs = TD_INPUT(LIST) | TD_INPUT(POSITION), .attributes = "",
     .operands = "sequence, position -> y"},
    {"SEQUENCE_JOIN", prepare_join, TD_OPERANDS(1, 1), .types = TD_TYPE(STRING),
     .value_inputs = TD_INPUT(LIST), .attributes = "axis new_axis", .operands = "sequence -> y"},
    {0},
};
