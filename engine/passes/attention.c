/* softmax(q k' * scale + mask) v, on tensors of [batch, heads, length, size] or of [batch, length,
 * size], becomes ATTENTION. That keeps the length before the heads, as the layers around it do, so
 * the transposes that are added here cancel the model's own in the layout pass. */
#include <math.h>

#include "engine/passes/pattern.h"
#include "engine/passes/rules.h"

/* As many masks as the operator takes, and two factors. */
enum { MAX_MASKS = 3, MAX_STEPS = MAX_MASKS + 2 };

typedef struct mask {
    int value;
    bool is_inverted; /* A condition that is true where scores are replaced. */
} mask;

typedef struct attention {
    int rank;
    const td_node *product;
    double scale;
    double fill;           /* NaN until a condition is found. */
    mask masks[MAX_MASKS]; /* The last that applies comes first. */
    int mask_count;
} attention;

static bool is_real(const td_rewrite *self, int value) {
    return td_type_of(&self->builder, value) == TD_FP32;
}

/* The node that makes FP32 scores for one reader, and does nothing more to them. */
static const td_node *step_behind(td_rewrite *self, int scores) {
    const td_node *node = td_sole_producer(self, scores);
    return node && is_real(self, scores) && !td_has_activation(node) ? node : NULL;
}

static bool take_mask(const td_rewrite *self, mask given, td_type type, attention *found) {
    int rank = td_rank_of(&self->builder, given.value);
    if (found->mask_count == MAX_MASKS || rank < 0 || rank > found->rank ||
        td_type_of(&self->builder, given.value) != type)
        return false;
    found->masks[found->mask_count++] = given;
    return true;
}

static double real_number(const td_rewrite *self, int value, const attention *found) {
    return is_real(self, value) ? td_number(self, value, found->rank) : NAN;
}

/* Adds what the node does to the scores in its input `at`, if it masks them. */
static bool take_masking(const td_rewrite *self, const td_node *node, int at, attention *found) {
    if (td_is_op(node, "ADD"))
        return take_mask(self, (mask){.value = node->inputs[!at]}, TD_FP32, found);
    if (!td_is_op(node, "SELECT_V2") || at == TD_SELECT_CONDITION)
        return false;
    double fill = real_number(
        self, node->inputs[at == TD_SELECT_IF_TRUE ? TD_SELECT_IF_FALSE : TD_SELECT_IF_TRUE],
        found);
    if (isnan(fill) || (!isnan(found->fill) && found->fill != fill))
        return false;
    found->fill = fill;
    return take_mask(self, (mask){node->inputs[TD_SELECT_CONDITION], at == TD_SELECT_IF_FALSE},
                     TD_BOOL, found);
}

static bool take_scaling(const td_rewrite *self, const td_node *node, int at, attention *found) {
    if (td_is_op(node, "MUL"))
        found->scale *= real_number(self, node->inputs[!at], found);
    else if (td_is_op(node, "DIV") && at == TD_LEFT)
        found->scale /= real_number(self, node->inputs[TD_RIGHT], found);
    else
        return false;
    return isnormal((float)found->scale);
}

/* Follows the scores back to their product, through masks and then factors. */
static bool trace(td_rewrite *self, int scores, int steps, attention *found) {
    const td_node *node = step_behind(self, scores);
    if (!node)
        return false;
    if (td_is_op(node, "BATCH_MATMUL")) {
        found->product = node;
        return true;
    }
    for (int at = 0; steps < MAX_STEPS && at < node->input_count; at++) {
        attention trial = *found;
        if ((take_scaling(self, node, at, &trial) ||
             (trial.mask_count == steps && take_masking(self, node, at, &trial))) &&
            trace(self, node->inputs[at], steps + 1, &trial)) {
            *found = trial;
            return true;
        }
    }
    return false;
}

/* An input of a product. */
typedef struct operand {
    int value;
    int64_t has_columns; /* Its length comes after its size. */
} operand;

/* A product with a constant is a dense layer, which is packed once. */
static bool suits(const td_rewrite *self, operand given, int rank) {
    return is_real(self, given.value) && td_rank_of(&self->builder, given.value) == rank &&
           !td_constant(self, given.value, ~0u) &&
           (given.has_columns == 0 || given.has_columns == 1);
}

static int build_transpose(td_rewrite *self, int x, int order) {
    return TD_OP_WITH(&self->builder, "TRANSPOSE", TD_ATTRS(TD_INT("for_layout", true)), x, order);
}

static int build_operand(td_rewrite *self, operand given, int rank) {
    td_builder *builder = &self->builder;
    if (rank == 3)
        return given.has_columns ? build_transpose(self, given.value, TD_LIST(builder, 0, 2, 1))
                                 : given.value;
    return build_transpose(self, given.value,
                           given.has_columns ? TD_LIST(builder, 0, 3, 1, 2)
                                             : TD_LIST(builder, 0, 2, 1, 3));
}

static int build_mask(td_rewrite *self, mask given, int rank) {
    td_builder *builder = &self->builder;
    int value = given.is_inverted ? TD_OP(builder, "LOGICAL_NOT", given.value) : given.value;
    bool lacks_heads = rank == 3 && td_rank_of(builder, value) == 3;
    return lacks_heads ? TD_OP(builder, "EXPAND_DIMS", value, TD_LIST(builder, 1)) : value;
}

enum { SHARES = 1 };

/* PyTorch gives no weight to any key in a row that is masked whole. */
static const td_term nan_guard = {
    TD_TERM_NODE, "SELECT_V2",
    .parts = {TD_TERM(TD_TERM_NODE, "IS_NAN", .parts = {TD_ANY(SHARES)}, .types = TD_TYPE(BOOL)),
              TD_NUMBER(0), TD_ANY(SHARES)}};

/* The softmax along the last axis that makes `shares`, for them alone. */
static const td_node *softmax_behind(td_rewrite *self, int shares, int rank, bool *is_guarded) {
    td_match guard;
    const td_node *node = step_behind(self, shares);
    *is_guarded = td_matches(self, node, &nan_guard, &guard);
    if (*is_guarded) {
        bool is_private = td_readers(self, guard.values[SHARES]) == 2 &&
                          td_readers(self, node->inputs[TD_SELECT_CONDITION]) == 1;
        node = is_private && guard.number_rank <= rank ? td_producer(self, guard.values[SHARES])
                                                       : NULL;
    }
    if (!td_is_op(node, "SOFTMAX"))
        return NULL;
    int64_t axis = td_int_attr(node, "axis", -1);
    float beta = (float)td_real_attr(node, "beta", 1);
    return (axis == -1 || axis == rank - 1) && isnormal(beta) && beta > 0 ? node : NULL;
}

bool td_fuse_attention(td_rewrite *self, const td_node *node) {
    td_builder *builder = &self->builder;
    if (!td_is_op(node, "BATCH_MATMUL") || td_int_attr(node, "adj_x", 0) ||
        !is_real(self, td_result_of(node)))
        return false;
    int rank = td_rank_of(builder, node->inputs[TD_MATMUL_B]);
    bool is_guarded;
    const td_node *softmax = softmax_behind(self, node->inputs[TD_MATMUL_A], rank, &is_guarded);
    attention found = {rank, .scale = 1, .fill = NAN};
    if ((rank != 3 && rank != 4) || !softmax || !trace(self, td_data_of(softmax), 0, &found))
        return false;
    const td_node *product = found.product;
    operand operands[] = {
        [TD_ATTENTION_QUERY] = {product->inputs[TD_MATMUL_A], td_int_attr(product, "adj_x", 0)},
        [TD_ATTENTION_KEY] = {product->inputs[TD_MATMUL_B], td_int_attr(product, "adj_y", 0) ^ 1},
        [TD_ATTENTION_VALUE] = {node->inputs[TD_MATMUL_B], td_int_attr(node, "adj_y", 0)},
    };
    for (size_t i = 0; i < TD_COUNT_OF(operands); i++)
        if (!suits(self, operands[i], rank))
            return false;

    int inputs[TD_ATTENTION_MASK + MAX_MASKS], count = 0;
    for (size_t i = 0; i < TD_COUNT_OF(operands); i++)
        inputs[count++] = build_operand(self, operands[i], rank);
    for (int i = found.mask_count - 1; i >= 0; i--)
        inputs[count++] = build_mask(self, found.masks[i], rank);
    td_attrs attrs = TD_ATTRS(TD_REAL_ATTR("scale", found.scale),
                              TD_REAL_ATTR("beta", td_real_attr(softmax, "beta", 1)),
                              TD_REAL_ATTR("fill", isnan(found.fill) ? 0 : found.fill),
                              TD_INT("nan_to_zero", is_guarded), TD_INT("grouped", false));
    int y = td_build_op(builder, &(td_call_spec){"ATTENTION", inputs, count, .attrs = attrs});
    return td_replace(self, node,
                      rank == 3 ? y : build_transpose(self, y, TD_LIST(builder, 0, 2, 1, 3)));
}
