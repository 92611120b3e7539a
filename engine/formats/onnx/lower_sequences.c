/* Sequences and optionals. A sequence is a vector of strings (engine/ops/control/sequences.c). An
 * optional sequence is that vector, and an optional tensor a sequence of one; one that holds
 * nothing is a scalar.
 *
 * Where the items of a sequence are known as the file is read, they are used directly. The vector
 * is then dead code, and the model is planned and batched as if it had none. */
#include "engine/formats/onnx/reader.h"

enum { SEQUENCE, MAX_KNOWN_ITEMS = 1024 };

static td_onnx_note note_of(const td_onnx_node *node, int value) {
    return *td_onnx_note_of(node->reader, value);
}

static td_onnx_note sequence_input(const td_onnx_node *node) {
    td_onnx_note note = note_of(node, td_onnx_input(node, SEQUENCE));
    if (note.content.kind != TD_ONNX_SEQUENCE)
        td_build_fail(node->builder, TD_INVALID, "its first input is not a sequence");
    return note;
}

static int holding(const td_onnx_node *node, int value, td_onnx_kind kind, td_type type) {
    td_onnx_note_of(node->reader, value)->content = (td_onnx_content){kind, type};
    return value;
}

/* Gives the room for them, which the caller fills; NULL if there are too many, or after a failure.
 */
static int *list_items(const td_onnx_node *node, int sequence, int64_t count) {
    int *items = count <= MAX_KNOWN_ITEMS
                     ? td_build_alloc(node->builder, (size_t)count + 1, sizeof(int))
                     : NULL;
    td_onnx_note *note = td_onnx_note_of(node->reader, sequence);
    note->items = items;
    note->item_count = items ? (int)count : 0;
    return items;
}

/* A constant position among `count` known items, of which the last allowed is `last`; or else -1.
 */
static int known_position(const td_onnx_node *node, const td_onnx_note *note, int position,
                          int last) {
    double given = td_onnx_number(node, position, last);
    if (!note->items || !(given >= -note->item_count && given <= last))
        return -1;
    return (int)given + (given < 0 && position != TD_NO_VALUE ? note->item_count : 0);
}

/* ---- Making ---- */

static int lower_empty(td_onnx_node *node) {
    int sequence = td_build_constant(node->builder, TD_STRING, TD_SHAPE(0), NULL);
    list_items(node, sequence, 0);
    return holding(node, sequence, TD_ONNX_SEQUENCE, td_onnx_type_attr(node, "dtype", TD_FP32));
}

static int lower_construct(td_onnx_node *node) {
    int sequence = td_onnx_forward(node, "SEQUENCE_CONSTRUCT", TD_NO_ATTRS);
    int *items = list_items(node, sequence, node->input_count);
    if (items)
        memcpy(items, node->inputs, (size_t)node->input_count * sizeof(int));
    return holding(node, sequence, TD_ONNX_SEQUENCE,
                   td_type_of(node->builder, td_onnx_input(node, 0)));
}

/* How many parts there are in every run, or TD_ANY_SIZE. */
static int64_t known_part_count(const td_onnx_node *node, int x, int sizes, int64_t axis) {
    td_shape shape = td_shape_of(node->builder, x), list = td_shape_of(node->builder, sizes);
    if (list.rank == 1)
        return list.dims[0];
    int64_t length = td_known_size(&shape, axis);
    double each = td_onnx_number(node, sizes, 1);
    return length < 0 || !(each >= 1 && each <= INT32_MAX)
               ? TD_ANY_SIZE
               : (length + (int64_t)each - 1) / (int64_t)each;
}

static void split_into_items(td_onnx_node *node, int *items, int count, int64_t axis,
                             bool keeps_axis) {
    td_builder *b = node->builder;
    int x = td_onnx_widen(node, td_onnx_input(node, 0)), sizes = td_onnx_input(node, 1);
    if (td_rank_of(b, sizes) != 1) {
        int each = td_build_int(b, (int64_t)td_onnx_number(node, sizes, 1));
        sizes = TD_JOIN(b, TD_OP(b, "FILL", TD_LIST(b, count - 1), each), TD_LIST(b, -1));
    }
    td_build_node(b, &(td_call_spec){"SPLIT_V", TD_INPUTS(x, sizes, td_build_int(b, axis))}, items,
                  count);
    for (int i = 0; i < count; i++) {
        int part = keeps_axis ? items[i] : TD_OP(b, "SQUEEZE", items[i], TD_LIST(b, axis));
        items[i] = td_onnx_narrow(node, part, td_type_of(b, td_onnx_input(node, 0)));
    }
}

static int lower_split(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0), sizes = td_onnx_input(node, 1);
    int64_t axis = td_onnx_int(node, "axis", 0), count = known_part_count(node, x, sizes, axis);
    bool keeps_axis = td_onnx_int(node, "keepdims", 1) || sizes != TD_NO_VALUE;
    int sequence =
        TD_OP_TRIMMED(b, "SEQUENCE_SPLIT",
                      TD_ATTRS(TD_INT("axis", axis), TD_INT("keep_dims", keeps_axis)), x, sizes);
    int *items = count > 0 ? list_items(node, sequence, count) : NULL;
    if (items)
        split_into_items(node, items, (int)count, axis, keeps_axis);
    return holding(node, sequence, TD_ONNX_SEQUENCE, td_type_of(b, x));
}

/* ---- Changing ---- */

/* `sequence` with `removed` items from a position on replaced by `added`, which may be TD_NO_VALUE.
 */
static int splice(td_onnx_node *node, int position, int removed, int added) {
    td_builder *b = node->builder;
    int sequence = td_onnx_input(node, SEQUENCE), length = td_build_size(b, sequence, 0),
        inserted = added != TD_NO_VALUE;
    td_onnx_note note = sequence_input(node);
    int at = td_build_with_number(b, "SUB", length, removed);
    if (position != TD_NO_VALUE) {
        at = td_build_as_integer(b, position);
        at = TD_OP(b, "SELECT_V2", td_build_with_number(b, "LESS", at, 0),
                   TD_OP(b, "ADD", at, length), at);
    }
    /* A slice would put up with a position that is out of range. */
    at = TD_OP(b, "GATHER", td_build_iota(b, td_build_with_number(b, "ADD", length, inserted)), at);
    int result = td_build_slice(b, sequence, 0, TD_LIST(b, 0), at);
    if (inserted)
        result = td_build_concat(b, 0, result, TD_OP(b, "SEQUENCE_CONSTRUCT", added));
    result = td_build_concat(
        b, 0, result,
        td_build_slice(b, sequence, 0, td_build_with_number(b, "ADD", at, removed), length));

    int place = known_position(node, &note, position, note.item_count - removed);
    int *items = place < 0 ? NULL : list_items(node, result, note.item_count - removed + inserted);
    if (items) {
        memcpy(items, note.items, (size_t)place * sizeof(int));
        items[place] = added;
        memcpy(items + place + inserted, note.items + place + removed,
               (size_t)(note.item_count - place - removed) * sizeof(int));
    }
    return holding(node, result, TD_ONNX_SEQUENCE,
                   inserted ? td_type_of(b, added) : note.content.type);
}

static int lower_insert(td_onnx_node *node) {
    enum { TENSOR = 1, POSITION };
    return node->input_count > TENSOR
               ? splice(node, td_onnx_input(node, POSITION), 0, node->inputs[TENSOR])
               : TD_NO_VALUE;
}

static int lower_erase(td_onnx_node *node) {
    return splice(node, td_onnx_input(node, 1), 1, TD_NO_VALUE);
}

/* ---- Reading ---- */

static int item_at(td_builder *b, int sequence, int position, td_type type) {
    return td_build_op(b,
                       &(td_call_spec){"SEQUENCE_AT", TD_INPUTS(sequence, position), .type = type});
}

static int lower_at(td_onnx_node *node) {
    td_onnx_note note = sequence_input(node);
    int position = td_onnx_input(node, 1),
        place = known_position(node, &note, position, note.item_count - 1);
    return place >= 0
               ? note.items[place]
               : item_at(node->builder, td_onnx_input(node, SEQUENCE), position, note.content.type);
}

static int lower_length(td_onnx_node *node) {
    td_onnx_note note = sequence_input(node);
    return note.items ? td_build_int(node->builder, note.item_count)
                      : td_build_size(node->builder, td_onnx_input(node, SEQUENCE), 0);
}

static int lower_join(td_onnx_node *node) {
    td_builder *b = node->builder;
    td_onnx_note note = sequence_input(node);
    td_attrs attrs = TD_ATTRS(td_onnx_pass(node, "axis"), td_onnx_pass(node, "new_axis"));
    if (!note.item_count)
        return td_build_op(b, &(td_call_spec){"SEQUENCE_JOIN",
                                              TD_INPUTS(td_onnx_input(node, SEQUENCE)), attrs,
                                              note.content.type});
    int parts[MAX_KNOWN_ITEMS];
    for (int i = 0; i < note.item_count; i++)
        parts[i] = td_onnx_widen(node, note.items[i]);
    const char *op = td_onnx_int(node, "new_axis", 0) ? "PACK" : "CONCATENATION";
    int y = td_build_op(b, &(td_call_spec){op, parts, note.item_count, .attrs = {attrs.items, 1}});
    return td_onnx_narrow(node, y, note.content.type);
}

/* ---- SequenceMap: a scan over the sequences, whose body unpacks, calls and packs ---- */

typedef struct mapping {
    const int *places; /* Of each of the callee's inputs among the scan's. */
    const td_subgraph *callee;
    int index;
} mapping;

static void map_items(td_builder *b, const td_onnx_scan *scan, const int *inputs, int *outputs) {
    const mapping *self = scan->context;
    const td_subgraph *callee = self->callee;
    int *arguments = td_build_alloc(b, (size_t)scan->input_count, sizeof(int));
    for (int i = 0; arguments && i < scan->input_count; i++) {
        arguments[i] = inputs[self->places[i]];
        if (self->places[i] < scan->scanned)
            arguments[i] = item_at(b, td_build_as_vector(b, arguments[i]), td_build_int(b, 0),
                                   td_known_type(callee, callee->inputs[i]));
    }
    td_attrs attrs = TD_ATTRS(TD_INT("decomposition_subgraph_index", self->index));
    if (arguments)
        td_build_node(
            b, &(td_call_spec){"STABLEHLO_COMPOSITE", arguments, scan->input_count, .attrs = attrs},
            outputs, scan->output_count);
    for (int i = 0; i < scan->output_count; i++)
        outputs[i] = td_build_as_scalar(b, TD_OP(b, "SEQUENCE_CONSTRUCT", outputs[i]));
}

static int lower_map(td_onnx_node *node) {
    td_builder *b = node->builder;
    int *like = TD_POOL_NEW(&node->pool, int, (size_t)node->input_count), scanned = 0;
    if (!td_build_allocated(b, like) || sequence_input(node).content.kind != TD_ONNX_SEQUENCE)
        return TD_NO_VALUE;
    for (int i = 0; i < node->input_count; i++) {
        td_onnx_content content = note_of(node, node->inputs[i]).content;
        scanned += content.kind == TD_ONNX_SEQUENCE;
        like[i] = content.kind == TD_ONNX_SEQUENCE
                      ? td_build_value(b, &(td_value){.tensor.type = content.type})
                      : node->inputs[i];
    }
    td_onnx_callee callee =
        td_onnx_read_callee(node, like, node->inputs, node->input_count, node->output_count);
    int count = callee.argument_count, output_count = callee.subgraph.output_count;
    int *inputs = TD_POOL_NEW(&node->pool, int, 2 * (size_t)count + (size_t)output_count);
    if (!td_build_allocated(b, inputs) || !td_build_ok(b))
        return TD_NO_VALUE;
    int *places = inputs + count, *outputs = places + count;
    for (int i = 0, next_scanned = 0, next_fixed = scanned; i < count; i++) {
        places[i] =
            i < node->input_count && like[i] != node->inputs[i] ? next_scanned++ : next_fixed++;
        inputs[places[i]] = callee.arguments[i];
    }
    mapping self = {places, &callee.subgraph, callee.index};
    td_onnx_build_scan(
        node, &(td_onnx_scan){inputs, count, 0, scanned, output_count, map_items, &self}, outputs);
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i] = holding(node, outputs[i], TD_ONNX_SEQUENCE,
                                   td_known_type(&callee.subgraph, callee.subgraph.outputs[i]));
    return node->outputs[0];
}

/* ---- Optionals ---- */

static int lower_optional(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    if (note_of(node, x).content.kind == TD_ONNX_SEQUENCE)
        return x;
    if (x != TD_NO_VALUE)
        return holding(node, TD_OP(b, "SEQUENCE_CONSTRUCT", x), TD_ONNX_OPTIONAL, td_type_of(b, x));
    const td_onnx_attr *type = td_onnx_find_attr(node, "type");
    if (!type)
        return TD_NO_VALUE;
    td_onnx_content content = td_onnx_read_content(node->reader, type->type);
    int nothing = td_build_constant(b, TD_STRING, (td_shape){0}, &(td_string){"", 0});
    return holding(node, nothing,
                   content.kind == TD_ONNX_SEQUENCE ? TD_ONNX_SEQUENCE : TD_ONNX_OPTIONAL,
                   content.type);
}

static int lower_has_element(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    if (note_of(node, x).content.kind == TD_ONNX_TENSOR)
        return td_build_number(b, TD_BOOL, x != TD_NO_VALUE);
    return td_build_cast(b, td_build_rank(b, x), TD_BOOL);
}

static int lower_get_element(td_onnx_node *node) {
    int x = td_onnx_input(node, 0);
    td_onnx_content content = note_of(node, x).content;
    return content.kind == TD_ONNX_OPTIONAL
               ? item_at(node->builder, x, td_build_int(node->builder, 0), content.type)
               : x;
}

#define RULE(name, lowering)                                                                       \
    { name, .lower = (lowering), .keeps_halves = true }

const td_onnx_rule td_onnx_sequence_rules[] = {
    RULE("SequenceEmpty", lower_empty),
    RULE("SequenceConstruct", lower_construct),
    RULE("SplitToSequence", lower_split),
    RULE("SequenceInsert", lower_insert),
    RULE("SequenceErase", lower_erase),
    RULE("SequenceAt", lower_at),
    RULE("SequenceLength", lower_length),
    RULE("ConcatFromSequence", lower_join),
    RULE("SequenceMap", lower_map),
    RULE("Optional", lower_optional),
    RULE("OptionalHasElement", lower_has_element),
    RULE("OptionalGetElement", lower_get_element),
    {0},
};
