/* Arithmetic, logic, casts and functions of one number. */
#include "engine/formats/onnx/lowering.h"

/* Joins all inputs, two at a time, with the rule's operator. */
static int lower_variadic(td_onnx_node *node) {
    int result = td_onnx_input(node, 0);
    for (int i = 1; i < node->input_count; i++)
        result = TD_OP(node->builder, node->rule->op, result, node->inputs[i]);
    return result;
}

static int lower_mean(td_onnx_node *node) {
    return td_build_with_number(node->builder, "DIV", lower_variadic(node), node->input_count);
}

static int lower_mod(td_onnx_node *node) {
    return TD_OP(node->builder, td_onnx_int(node, "fmod", 0) ? "TRUNCATE_MOD" : "FLOOR_MOD",
                 td_onnx_input(node, 0), td_onnx_input(node, 1));
}

static int lower_pow(td_onnx_node *node) {
    td_builder *b = node->builder;
    int base = td_onnx_input(node, 0), exponent = td_onnx_input(node, 1);
    td_type type = td_type_of(b, base);
    td_type common = type == TD_FP32 || type == td_type_of(b, exponent) ? type : TD_FP64;
    int power = TD_OP(b, "POW", td_build_cast(b, base, common), td_build_cast(b, exponent, common));
    return td_build_cast(b, power, type);
}

/* A negative shift moves every bit out, as one that is too long does. */
static int lower_bit_shift(td_onnx_node *node) {
    td_builder *b = node->builder;
    int given = td_onnx_input(node, 1);
    int is_negative = td_build_with_number(b, "LESS", given, 0);
    int amount = TD_OP(b, "SELECT_V2", is_negative, td_build_number_like(b, given, 64), given);
    return TD_OP(b, td_onnx_text_is(node, "direction", "LEFT") ? "LEFT_SHIFT" : "RIGHT_SHIFT",
                 td_onnx_input(node, 0), amount);
}

static int lower_cast(td_onnx_node *node) {
    return td_onnx_cast(node, td_onnx_input(node, 0), td_onnx_type_attr(node, "to", TD_UNTYPED));
}

static int lower_cast_like(td_onnx_node *node) {
    td_type type = td_type_of(node->builder, td_onnx_input(node, 1));
    return type == TD_UNTYPED ? TD_NO_VALUE : td_onnx_cast(node, td_onnx_input(node, 0), type);
}

static int lower_bit_cast(td_onnx_node *node) {
    td_builder *b = node->builder;
    int x = td_onnx_input(node, 0);
    if (td_type_of(b, x) == TD_BOOL)
        x = td_build_cast(b, x, TD_UINT8);
    return td_build_op(b, &(td_call_spec){"BITCAST", TD_INPUTS(x),
                                          .type = td_onnx_type_attr(node, "to", TD_UNTYPED)});
}

const td_onnx_rule td_onnx_elementwise_rules[] = {
    {"Add", .op = "ADD"},
    {"Sub", .op = "SUB"},
    {"Mul", .op = "MUL"},
    {"Div", .op = "DIV"},
    {"Mod", .lower = lower_mod},
    {"Pow", .lower = lower_pow},
    {"Max", .op = "MAXIMUM", .lower = lower_variadic},
    {"Min", .op = "MINIMUM", .lower = lower_variadic},
    {"Sum", .op = "ADD", .lower = lower_variadic},
    {"Mean", .op = "ADD", .lower = lower_mean},

    {"Cast", .lower = lower_cast, .keeps_halves = true},
    {"CastLike", .lower = lower_cast_like, .keeps_halves = true},
    {"BitCast", .lower = lower_bit_cast, .keeps_halves = true},

    {"BitShift", .lower = lower_bit_shift},
    {"BitwiseAnd", .op = "BITWISE_AND"},
    {"BitwiseOr", .op = "BITWISE_OR"},
    {"BitwiseXor", .op = "BITWISE_XOR"},
    {"BitwiseNot", .op = "BITWISE_NOT"},
    {"And", .op = "LOGICAL_AND"},
    {"Or", .op = "LOGICAL_OR"},
    {"Xor", .op = "LOGICAL_XOR"},
    {"Not", .op = "LOGICAL_NOT"},
    {"Equal", .op = "EQUAL"},
    {"Less", .op = "LESS"},
    {"LessOrEqual", .op = "LESS_EQUAL"},
    {"Greater", .op = "GREATER"},
    {"GreaterOrEqual", .op = "GREATER_EQUAL"},
    {"Where", .op = "SELECT_V2", .typed_input = 1},
    {"IsNaN", .op = "IS_NAN"},
    {"IsInf", .op = "IS_INF"},

    {"Abs", .op = "ABS"},
    {"Neg", .op = "NEG"},
    {"Sign", .op = "SIGN"},
    {"Sqrt", .op = "SQRT"},
    {"Reciprocal", .op = "RECIPROCAL"},
    {"Floor", .op = "FLOOR"},
    {"Ceil", .op = "CEIL"},
    {"Round", .op = "ROUND"},
    {"Exp", .op = "EXP"},
    {"Expm1", .op = "EXPM1"},
    {"Log", .op = "LOG"},
    {"Log1p", .op = "LOG1P"},
    {"Erf", .op = "ERF"},
    {"Sin", .op = "SIN"},
    {"Cos", .op = "COS"},
    {"Tan", .op = "TAN"},
    {"Asin", .op = "ASIN"},
    {"Acos", .op = "ACOS"},
    {"Atan", .op = "ATAN"},
    {"Sinh", .op = "SINH"},
    {"Cosh", .op = "COSH"},
    {"Tanh", .op = "TANH"},
    {"Asinh", .op = "ASINH"},
    {"Acosh", .op = "ACOSH"},
    {"Atanh", .op = "ATANH"},
    {0},
};
