/* 16-bit floats are computed in FP32, and rounded only where ONNX Runtime's CPU provider does it.
 *
 * A name whose type is FP16 or BF16 stands for a value of that type: a CAST of what its node
 * computed. Other nodes reach past the CAST, so only the edges of a graph read it, those of nested
 * graphs included, and elsewhere it is dead code. Inputs and constants are widened by a CAST, once.
 */
#include "engine/formats/onnx/reader.h"

int td_onnx_widen(const td_onnx_node *node, int value) {
    td_builder *b = node->builder;
    if (!td_onnx_is_half(td_type_of(b, value)))
        return value;
    td_onnx_note note = *td_onnx_note_of(node->reader, value);
    int wide = note.wide != TD_NO_VALUE ? note.wide : td_build_cast(b, value, TD_FP32);
    if (!td_build_ok(b))
        return TD_NO_VALUE;
    td_onnx_note_of(node->reader, value)->wide = wide;
    td_onnx_note *wide_note = td_onnx_note_of(node->reader, wide);
    wide_note->is_shared |= note.is_shared;
    /* Once it is folded, a widened constant has bytes of its own, which passes may scale. */
    td_value *at = &b->subgraph->values[wide];
    at->is_private |= note.wide == TD_NO_VALUE && td_known_is_constant(b->subgraph, value);
    at->is_private &= !wide_note->is_shared;
    return wide;
}

int td_onnx_narrow(const td_onnx_node *node, int value, td_type type) {
    if (!td_onnx_is_half(type) || td_type_of(node->builder, value) != TD_FP32)
        return value;
    int narrow = td_build_cast(node->builder, value, type);
    td_onnx_note_of(node->reader, narrow)->wide = value;
    return narrow;
}

/* A Cast to 16 bits rounds only a constant, or what the next Cast reads: that pair is how a model
 * asks for the rounding itself. */
int td_onnx_cast(const td_onnx_node *node, int value, td_type type) {
    td_builder *b = node->builder;
    if (td_type_of(b, value) == type)
        return value;
    if (type == TD_STRING)
        return TD_OP(b, "NUMBER_TO_STRING", value);
    if (td_type_of(b, value) == TD_STRING)
        return td_build_op(b, &(td_call_spec){"STRING_TO_NUMBER", TD_INPUTS(value), .type = type});
    if (!td_onnx_note_of(node->reader, value)->is_cast)
        value = td_onnx_widen(node, value);
    if (!td_onnx_is_half(type) || td_known_is_constant(b->subgraph, value))
        return td_build_cast(b, value, type);
    int wide = td_build_cast(b, value, TD_FP32), narrow = td_build_cast(b, value, type);
    td_onnx_note *note = td_onnx_note_of(node->reader, narrow);
    note->is_cast = true;
    note->wide = wide;
    return narrow;
}
