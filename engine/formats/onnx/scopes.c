/* The names of a file, and the values that they stand for. */
#include "engine/formats/onnx/reader.h"

const char *td_onnx_keep(td_onnx *onnx, td_string string) {
    char *copy = td_build_alloc(&onnx->builder, string.size + 1, 1);
    return copy ? memcpy(copy, string.data, string.size) : "";
}

td_onnx_entry *td_onnx_add_entry(td_onnx *onnx, td_onnx_table *table, td_onnx_entry added) {
    td_onnx_entry *entry = td_onnx_table_add(table, added);
    td_build_allocated(&onnx->builder, entry);
    return entry;
}

bool td_onnx_descend(td_onnx *onnx) {
    if (++onnx->depth > TD_ONNX_MAX_DEPTH)
        td_onnx_fail(onnx, TD_OVER_LIMIT, "graphs and functions nest more than %d deep",
                     TD_ONNX_MAX_DEPTH);
    return td_onnx_ok(onnx);
}

td_onnx_scope *td_onnx_enter(td_onnx *onnx, td_onnx_scope *scope) {
    td_onnx_scope *before = onnx->scope;
    onnx->scope = scope;
    onnx->builder.subgraph = scope ? &scope->body->subgraph : NULL;
    return before;
}

td_onnx_note *td_onnx_note_of(td_onnx *onnx, int value) {
    static const td_onnx_note blank = {.wide = TD_NO_VALUE, .transposed = TD_NO_VALUE};
    td_buffer *notes = &onnx->scope->body->notes;
    while (!notes->failed && (ptrdiff_t)(notes->size / sizeof(td_onnx_note)) <= value)
        td_buffer_append(notes, &blank, sizeof blank);
    if (td_build_allocated(&onnx->builder, !notes->failed) && value != TD_NO_VALUE)
        return (td_onnx_note *)notes->data + value;
    onnx->spare_note = blank;
    return &onnx->spare_note;
}

void td_onnx_bind(td_onnx *onnx, td_string name, int value) {
    const td_onnx_entry *bound =
        td_onnx_add_entry(onnx, &onnx->scope->values, (td_onnx_entry){name, .number = value});
    if (bound && bound->number != value)
        td_onnx_fail(onnx, TD_INVALID, "'%.*s' is defined twice", TD_SHOWN(name));
    if (value == TD_NO_VALUE || !td_onnx_ok(onnx))
        return;
    const td_onnx_entry *uses = td_onnx_table_find(&onnx->uses, (td_onnx_entry){.name = name});
    td_onnx_note *note = td_onnx_note_of(onnx, value);
    note->is_shared |= (uses && uses->number > 1) || onnx->scope->call;
    onnx->builder.subgraph->values[value].is_private &= !note->is_shared;
}

static int capture(td_onnx *onnx, td_string name) {
    td_onnx_scope *inner = td_onnx_enter(onnx, onnx->scope->outer);
    int outer = td_onnx_look_up(onnx, name);
    td_onnx_note outer_note = *td_onnx_note_of(onnx, outer);
    td_subgraph *enclosing = onnx->builder.subgraph;
    td_onnx_enter(onnx, inner);
    if (outer == TD_NO_VALUE)
        return outer;
    enclosing->values[outer].is_private = false;
    td_value copy = {.tensor = enclosing->values[outer].tensor};
    if (!copy.tensor.data) {
        td_shape shape = td_known_shape(enclosing, outer);
        copy.tensor = (td_tensor){copy.tensor.name, .type = copy.tensor.type};
        td_value_learn_shape(&copy, &shape);
    }
    int value = td_build_value(&onnx->builder, &copy);
    td_onnx_note *note = td_onnx_note_of(onnx, value);
    note->is_shared = true;
    note->is_packed = outer_note.is_packed;
    note->content = outer_note.content;
    if (!copy.tensor.data) {
        td_onnx_body *body = inner->body;
        td_buffer_append(&body->captured, &outer, sizeof outer);
        td_buffer_append(&body->stand_ins, &value, sizeof value);
        td_build_allocated(&onnx->builder, !body->captured.failed && !body->stand_ins.failed);
    }
    td_onnx_bind(onnx, name, value);
    return value;
}

int td_onnx_look_up(td_onnx *onnx, td_string name) {
    const td_onnx_entry *found =
        td_onnx_table_find(&onnx->scope->values, (td_onnx_entry){.name = name});
    if (found)
        return found->number;
    if (onnx->scope->outer)
        return capture(onnx, name);
    return td_onnx_fail(onnx, TD_INVALID, "nothing before it sets '%.*s'", TD_SHOWN(name));
}
