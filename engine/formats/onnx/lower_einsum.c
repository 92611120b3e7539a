/* Einsum. Most equations in models are a matrix product between transposes, which is far faster
 * than the general operator. */
#include "engine/formats/onnx/lowering.h"

/* The labels of two operands and their result, where each is a distinct letter. */
typedef struct product {
    char labels[3][TD_MAX_RANK + 1];
} product;

static bool read_product(const char *equation, product *terms) {
    size_t term = 0, length = 0;
    for (const char *at = equation; *at; at++) {
        if ((term == 0 && *at == ',') || (term == 1 && at[0] == '-' && *++at == '>')) {
            term++;
            length = 0;
        } else if (*at != ' ') {
            if ((*at | 0x20) < 'a' || (*at | 0x20) > 'z' || length == TD_MAX_RANK ||
                strchr(terms->labels[term], *at))
                return false;
            terms->labels[term][length++] = *at;
        }
    }
    return term == 2;
}

/* Appends to `picked` the labels that are in exactly the terms whose bits `where` has. */
static size_t pick(const product *terms, unsigned where, char *picked) {
    size_t start = strlen(picked), end = start;
    for (const char *label = terms->labels[where & 1 ? 0 : 1]; *label; label++) {
        unsigned found = 0;
        for (unsigned term = 0; term < 3; term++)
            found |= (unsigned)(strchr(terms->labels[term], *label) != NULL) << term;
        if (found == where)
            picked[end++] = *label;
    }
    return end - start;
}

static int reorder(td_builder *b, int x, const char *from, const char *to) {
    int64_t order[TD_MAX_RANK];
    for (size_t i = 0; to[i]; i++)
        order[i] = strchr(from, to[i]) - from;
    return strcmp(from, to) == 0 ? x
                                 : TD_OP(b, "TRANSPOSE", x, td_build_list(b, order, strlen(to)));
}

/* Keeps the first `batch` axes, and makes one of the next `kept` and one of the rest. */
static int as_matrices(td_builder *b, int x, int64_t batch, int64_t kept) {
    int rows = TD_OP(b, "REDUCE_PROD", td_build_sizes(b, x, batch, batch + kept));
    int depth = TD_OP(b, "REDUCE_PROD", td_build_sizes(b, x, batch + kept, TD_MAX_RANK));
    return TD_OP(b, "RESHAPE", x, TD_JOIN(b, td_build_sizes(b, x, 0, batch), rows, depth));
}

/* Broadcasts the last `summed` axes of `x` with those of `other`, unless it is known to need none.
 */
static int match_summed_axes(td_builder *b, int x, int other, int64_t summed) {
    td_shape own = td_shape_of(b, x), others = td_shape_of(b, other);
    bool is_settled = true;
    for (int64_t back = 1; back <= summed; back++) {
        int64_t size = td_known_size(&own, -back), rival = td_known_size(&others, -back);
        is_settled &= size != TD_ANY_SIZE && (size == rival || (size != 1 && rival <= 1));
    }
    if (is_settled)
        return x;
    return TD_OP_WITH(b, "BROADCAST_TO", TD_ATTRS(TD_INT("both_ways", 1)), x,
                      td_build_sizes(b, other, -summed, TD_MAX_RANK));
}

/* TD_NO_VALUE if the equation is not such a product. */
static int lower_as_product(td_onnx_node *node, const product *terms) {
    enum { LEFT = 1, RIGHT = 2, RESULT = 4, ROOM = 3 * TD_MAX_RANK };
    char left_order[ROOM] = "", right_order[ROOM] = "", result_order[ROOM] = "";
    int64_t batch = (int64_t)pick(terms, LEFT | RIGHT | RESULT, left_order);
    pick(terms, LEFT | RIGHT | RESULT, right_order);
    pick(terms, LEFT | RIGHT | RESULT, result_order);
    int64_t rows = (int64_t)pick(terms, LEFT | RESULT, left_order);
    int64_t columns = (int64_t)pick(terms, RIGHT | RESULT, right_order);
    pick(terms, LEFT | RESULT, result_order);
    pick(terms, RIGHT | RESULT, result_order);
    int64_t summed = (int64_t)pick(terms, LEFT | RIGHT, left_order);
    pick(terms, LEFT | RIGHT, right_order);
    if (strlen(left_order) != strlen(terms->labels[0]) ||
        strlen(right_order) != strlen(terms->labels[1]) ||
        strlen(result_order) != strlen(terms->labels[2]) || batch + 2 > TD_MAX_RANK)
        return TD_NO_VALUE;

    td_builder *b = node->builder;
    int left = reorder(b, td_onnx_input(node, 0), terms->labels[0], left_order);
    int right = reorder(b, td_onnx_input(node, 1), terms->labels[1], right_order);
    left = match_summed_axes(b, left, right, summed);
    right = match_summed_axes(b, right, left, summed);
    int y = TD_OP_WITH(b, "BATCH_MATMUL", TD_ATTRS(TD_INT("adj_y", 1)),
                       as_matrices(b, left, batch, rows), as_matrices(b, right, batch, columns));
    int shape =
        TD_JOIN(b, td_build_sizes(b, y, 0, batch), td_build_sizes(b, left, batch, batch + rows),
                td_build_sizes(b, right, batch, batch + columns));
    return reorder(b, TD_OP(b, "RESHAPE", y, shape), result_order, terms->labels[2]);
}

static int lower_einsum(td_onnx_node *node) {
    product terms = {0};
    int y = TD_NO_VALUE;
    if (node->input_count == 2 && td_type_of(node->builder, node->inputs[0]) == TD_FP32 &&
        read_product(td_onnx_text(node, "equation", ""), &terms))
        y = lower_as_product(node, &terms);
    return y != TD_NO_VALUE ? y : td_onnx_forward(node, "ONNX_EINSUM", TD_NO_ATTRS);
}

const td_onnx_rule td_onnx_einsum_rules[] = {
    {"Einsum", .lower = lower_einsum},
    {0},
};
