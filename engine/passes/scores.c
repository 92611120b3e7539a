#include "engine/passes/scores.h"

#include <math.h>

static bool is_real(const td_rewrite *self, int value) {
    return td_type_of(&self->builder, value) == TD_FP32;
}

/* For a node that quantises to `stored`, or dequantises it. */
static td_grid grid_of(td_rewrite *self, const td_node *node, int stored) {
    td_type type = td_type_of(&self->builder, stored);
    int zero_point = td_node_input(node, TD_QUANTISE_ZERO_POINT);
    const td_tensor *scale = td_constant(self, node->inputs[TD_QUANTISE_SCALE], TD_TYPE(FP32));
    const td_tensor *zero = td_constant(self, zero_point, 1u << type);
    if (!td_type_in(type, TD_TYPES_8BIT) || !scale || td_tensor_count(scale) != 1 ||
        (zero_point != TD_NO_VALUE && (!zero || td_tensor_count(zero) != 1)) ||
        td_int_attr(node, "block_size", 0) != 0)
        return (td_grid){0};
    double size = td_tensor_real(scale, 0);
    return size > 0 && isnormal((float)size)
               ? (td_grid){size, (zero ? td_tensor_real(zero, 0) : 0) - (double)td_types[type].min}
               : (td_grid){0};
}

td_grid td_grid_behind(td_rewrite *self, int value, int *unrounded) {
    const td_node *dequantise = td_made_by(self, value, "ONNX_DEQUANTIZE_LINEAR");
    *unrounded = TD_NO_VALUE;
    if (!dequantise || !is_real(self, value))
        return (td_grid){0};
    int stored = dequantise->inputs[TD_QUANTISE_INPUT];
    const td_node *quantise = td_made_by(self, stored, "ONNX_QUANTIZE_LINEAR");
    td_grid from = grid_of(self, dequantise, stored);
    if (!quantise)
        return from;
    td_grid to = grid_of(self, quantise, stored);
    if (to.scale && to.scale == from.scale && to.zero == from.zero &&
        is_real(self, quantise->inputs[TD_QUANTISE_INPUT]))
        *unrounded = quantise->inputs[TD_QUANTISE_INPUT];
    return from;
}

/* A quantised file holds even such a number as a byte. */
static double real_number(td_rewrite *self, int value, int rank) {
    td_grid grid = td_grid_behind(self, value, &(int){0});
    if (!grid.scale)
        return is_real(self, value) ? td_number(self, value, rank) : NAN;
    const td_tensor *stored = td_constant(self, td_producer(self, value)->inputs[0], ~0u);
    if (!stored || stored->shape.rank > rank || td_tensor_count(stored) != 1)
        return NAN;
    return (float)((td_tensor_real(stored, 0) - (double)td_types[stored->type].min - grid.zero) *
                   grid.scale);
}

double td_factor_of(td_rewrite *self, const td_node *node, int rank, int *x) {
    bool divides = td_is_op(node, "DIV");
    if ((!divides && !td_is_op(node, "MUL")) || td_has_activation(node))
        return NAN;
    for (int side = TD_LEFT; side <= (divides ? TD_LEFT : TD_RIGHT); side++) {
        double number = real_number(self, node->inputs[!side], rank);
        *x = node->inputs[side];
        if (isnormal((float)number) && is_real(self, *x))
            return divides ? 1 / number : number;
    }
    return NAN;
}

/* ---- Tracing ---- */

static bool trace(td_rewrite *self, int value, int readers, const td_scores *so_far,
                  td_scores *found);

static int count_of(const td_scores *scores, td_score_action action) {
    int count = 0;
    for (int i = 0; i < scores->step_count; i++)
        count += scores->steps[i].action == action;
    return count;
}

static int rank_now(const td_scores *so_far) {
    return so_far->join && !so_far->split ? 4 : so_far->rank;
}

/* Notes a step, and goes on from what it reads. */
static bool take(td_rewrite *self, td_score_step step, int input, td_scores so_far,
                 td_scores *found) {
    if (so_far.step_count == TD_MAX_SCORE_STEPS - 1)
        return false;
    step.has_heads = rank_now(&so_far) != so_far.rank;
    so_far.steps[so_far.step_count++] = step;
    return trace(self, input, step.action == TD_SCORES_CLEAR_NAN ? 2 : 1, &so_far, found);
}

/* For a node that may mask the scores in its input `at`. */
static bool take_mask(td_rewrite *self, const td_node *node, int at, td_scores so_far,
                      td_scores *found) {
    bool selects = td_is_op(node, "SELECT_V2") && at != TD_SELECT_CONDITION;
    if ((!selects && !td_is_op(node, "ADD")) || count_of(&so_far, TD_SCORES_MASK) == TD_MAX_MASKS)
        return false;
    td_score_step step = {TD_SCORES_MASK, .mask = node->inputs[selects ? TD_SELECT_CONDITION : !at],
                          .is_inverted = selects && at == TD_SELECT_IF_FALSE};
    if (selects) {
        int other = node->inputs[step.is_inverted ? TD_SELECT_IF_TRUE : TD_SELECT_IF_FALSE];
        double fill = real_number(self, other, rank_now(&so_far));
        if (isnan(fill) || (!isnan(so_far.fill) && so_far.fill != fill))
            return false;
        so_far.fill = fill;
    }
    int rank = td_rank_of(&self->builder, step.mask);
    return rank >= 0 && rank <= rank_now(&so_far) &&
           td_type_of(&self->builder, step.mask) == (selects ? TD_BOOL : TD_FP32) &&
           take(self, step, node->inputs[at], so_far, found);
}

static bool take_reshape(td_rewrite *self, const td_node *node, td_scores so_far,
                         td_scores *found) {
    int x = td_data_of(node);
    if (so_far.rank != 3 || so_far.split || td_rank_of(&self->builder, x) != (so_far.join ? 3 : 4))
        return false;
    *(so_far.join ? &so_far.split : &so_far.join) = node;
    return trace(self, x, 1, &so_far, found);
}

static bool trace_scores(td_rewrite *self, const td_node *node, const td_scores *so_far,
                         td_scores *found) {
    if (td_is_op(node, "BATCH_MATMUL")) {
        *found = *so_far;
        found->product = node;
        return !found->join == !found->split;
    }
    if (td_is_op(node, "RESHAPE"))
        return take_reshape(self, node, *so_far, found);
    int x;
    double factor = td_factor_of(self, node, rank_now(so_far), &x);
    if (!isnan(factor))
        return take(self, (td_score_step){TD_SCORES_SCALE, .numbers = {factor}}, x, *so_far, found);
    for (int at = 0; at < node->input_count; at++)
        if (take_mask(self, node, at, *so_far, found))
            return true;
    return false;
}

/* PyTorch gives no weight to any key in a row that is masked whole. */
static bool is_nan_guard(td_rewrite *self, const td_node *node, int rank) {
    const td_node *test = td_is_op(node, "SELECT_V2")
                              ? td_sole_producer(self, node->inputs[TD_SELECT_CONDITION])
                              : NULL;
    return test && td_is_op(test, "IS_NAN") &&
           td_data_of(test) == node->inputs[TD_SELECT_IF_FALSE] &&
           real_number(self, node->inputs[TD_SELECT_IF_TRUE], rank) == 0;
}

static bool trace_shares(td_rewrite *self, const td_node *node, const td_scores *so_far,
                         td_scores *found) {
    if (is_nan_guard(self, node, so_far->rank))
        return take(self, (td_score_step){.action = TD_SCORES_CLEAR_NAN},
                    node->inputs[TD_SELECT_IF_FALSE], *so_far, found);
    int64_t axis = td_int_attr(node, "axis", -1);
    float beta = (float)td_real_attr(node, "beta", 1);
    return td_is_op(node, "SOFTMAX") && (axis == -1 || axis == so_far->rank - 1) &&
           isnormal(beta) && beta > 0 &&
           take(self, (td_score_step){TD_SCORES_SOFTMAX, .numbers = {beta}}, td_data_of(node),
                *so_far, found);
}

static bool trace(td_rewrite *self, int value, int readers, const td_scores *so_far,
                  td_scores *found) {
    const td_node *node = td_producer(self, value);
    if (!node || td_result_of(node) != value || td_readers(self, value) != readers ||
        !is_real(self, value) || td_has_activation(node))
        return false;
    int unrounded;
    td_grid grid = td_grid_behind(self, value, &unrounded);
    if (unrounded != TD_NO_VALUE)
        return td_readers(self, node->inputs[TD_QUANTISE_INPUT]) == 1 &&
               (so_far->step_count || td_can_multiply(grid)) &&
               take(self, (td_score_step){TD_SCORES_ROUND, .numbers = grid}, unrounded, *so_far,
                    found);
    return count_of(so_far, TD_SCORES_SOFTMAX) ? trace_scores(self, node, so_far, found)
                                               : trace_shares(self, node, so_far, found);
}

bool td_trace_scores(td_rewrite *self, int shares, int rank, td_scores *found) {
    return trace(self, shares, 1, &(td_scores){rank, .fill = NAN}, found);
}
