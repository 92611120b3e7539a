/* Matrix products. One with constant weights becomes a dense layer, which packs them. */
#include "engine/formats/onnx/lowering.h"

static bool is_weight_matrix(const td_builder *b, int value) {
    return td_known_is_constant(b->subgraph, value) && td_rank_of(b, value) == 2;
}

static bool is_layer(const td_builder *b, int left, int right) {
    return td_type_of(b, left) == TD_FP32 && is_weight_matrix(b, right);
}

/* `rows` has the weights of one output in each. */
static int dense(td_builder *b, int x, int rows, int bias, td_type type) {
    return td_build_trimmed(b, (td_call_spec){"FULLY_CONNECTED", TD_INPUTS(x, rows, bias),
                                              TD_ATTRS(TD_INT("keep_num_dims", 1)), type});
}

static int multiply_doubles(td_builder *b, int left, int right) {
    static const char *const equations[2][2] = {{"...ij,...jk->...ik", "...ij,j->...i"},
                                                {"j,...jk->...k", "j,j->"}};
    const char *equation = equations[td_rank_of(b, left) == 1][td_rank_of(b, right) == 1];
    return TD_OP_WITH(b, "ONNX_EINSUM", TD_ATTRS(TD_TEXT("equation", equation)), left, right);
}

static int multiply(const td_onnx_node *node, int left, int right) {
    td_builder *b = node->builder;
    if (is_layer(b, left, right))
        return dense(b, left, td_onnx_transpose(node, right), TD_NO_VALUE, TD_UNTYPED);
    if (td_type_of(b, left) == TD_FP64)
        return multiply_doubles(b, left, right);
    if (td_type_of(b, left) == TD_UINT64) /* Signed sums wrap to the same bits. */
        return td_build_cast(b,
                             TD_OP(b, "BATCH_MATMUL", td_build_cast(b, left, TD_INT64),
                                   td_build_cast(b, right, TD_INT64)),
                             TD_UINT64);
    return TD_OP(b, "BATCH_MATMUL", left, right);
}

static int lower_matmul(td_onnx_node *node) {
    return multiply(node, td_onnx_input(node, 0), td_onnx_input(node, 1));
}

static int lower_qlinear_matmul(td_onnx_node *node) {
    enum { LEFT, RIGHT = 3, Y_SCALE = 6 };
    int left = td_onnx_dequantise(node, LEFT, -2), right = td_onnx_dequantise(node, RIGHT, -1);
    return td_onnx_quantise(node, multiply(node, left, right), Y_SCALE);
}

static int lower_matmul_integer(td_onnx_node *node) {
    td_builder *b = node->builder;
    int left = td_onnx_input(node, 0), right = td_onnx_input(node, 1);
    int left_zero = td_onnx_input(node, 2), right_zero = td_onnx_input(node, 3);
    if (is_weight_matrix(b, right) && td_rank_of(b, left_zero) < 1) {
        int rows = td_onnx_transpose(node, right);
        int weights = td_onnx_attach_zero_points(node, rows, right_zero, 0);
        if (weights != TD_NO_VALUE)
            return dense(b, td_onnx_centre(b, left, left_zero, TD_INT16), weights, TD_NO_VALUE,
                         TD_INT32);
        right = TD_OP(b, "TRANSPOSE", rows, TD_LIST(b, 1, 0));
    }
    if (td_rank_of(b, left_zero) == 1) /* One for each row. */
        left_zero = td_build_unsqueeze(b, left_zero, 1);
    left = td_onnx_centre(b, left, left_zero, TD_INT32);
    return multiply(node, left, td_onnx_centre(b, right, right_zero, TD_INT32));
}

/* In the form that ONNX Runtime's quantiser writes, which the formulas pass knows. */
int td_onnx_scaled_product(td_onnx_node *node, td_onnx_quantised left, td_onnx_quantised right) {
    td_builder *b = node->builder;
    int sums = TD_ONNX_APPLY(node, "MatMulInteger", TD_NO_ATTRS, left.stored, right.stored,
                             left.zero_point, right.zero_point);
    return TD_OP(b, "MUL", td_build_cast(b, sums, TD_FP32),
                 TD_OP(b, "MUL", left.scale, right.scale));
}

/* ---- Gemm ---- */

static int swap_last_axes(td_builder *b, int x) {
    int rank = td_rank_of(b, x) == TD_ANY_RANK ? 2 : td_rank_of(b, x);
    if (rank < 2)
        return x;
    int64_t order[TD_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return TD_OP(b, "TRANSPOSE", x, td_build_list(b, order, (size_t)rank));
}

static bool is_bias(const td_builder *b, int addend, int weights, int output_axis) {
    td_shape shape = td_shape_of(b, addend), matrix = td_shape_of(b, weights);
    return td_known_is_constant(b->subgraph, addend) && shape.rank == 1 &&
           shape.dims[0] != TD_ANY_SIZE && shape.dims[0] == td_known_size(&matrix, output_axis);
}

int td_onnx_gemm(const td_onnx_node *node, int left, int right, int addend) {
    td_builder *b = node->builder;
    double alpha = td_onnx_real(node, "alpha", 1), beta = td_onnx_real(node, "beta", 1);
    bool has_rows = td_onnx_int(node, "transB", 0);
    if (td_onnx_int(node, "transA", 0))
        left = swap_last_axes(b, left);
    int y;
    if (is_layer(b, left, right)) {
        bool has_bias = alpha == 1 && beta == 1 && is_bias(b, addend, right, !has_rows);
        int rows = has_rows ? right : td_onnx_transpose(node, right);
        y = dense(b, left, rows, has_bias ? addend : TD_NO_VALUE, TD_UNTYPED);
        if (has_bias)
            return y;
    } else {
        y = multiply(node, left, has_rows ? swap_last_axes(b, right) : right);
    }
    y = td_build_scaled(b, y, alpha);
    return addend == TD_NO_VALUE || beta == 0
               ? y
               : td_build_one_way(b, "ADD", y, td_build_scaled(b, addend, beta));
}

static int lower_gemm(td_onnx_node *node) {
    return td_onnx_gemm(node, td_onnx_input(node, 0), td_onnx_input(node, 1),
                        td_onnx_input(node, 2));
}

const td_onnx_rule td_onnx_product_rules[] = {
    {"MatMul", .lower = lower_matmul},
    {"Gemm", .lower = lower_gemm},
    {"MatMulInteger", .lower = lower_matmul_integer},
    {"QLinearMatMul", .lower = lower_qlinear_matmul},
    {0},
};
