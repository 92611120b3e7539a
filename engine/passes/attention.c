/* softmax(q k' * scale + mask) v, on tensors of [batch, heads, length, size] or of [batch, length,
 * size], becomes ATTENTION. That keeps the length before the heads, as the layers around it do, so
 * the transposes that are added here cancel the model's own in the layout pass. */
#include <math.h>

#include "engine/builder/idioms.h"
#include "engine/passes/rules.h"
#include "engine/passes/scores.h"
#include "engine/passes/sizes.h"

enum { QUERY = TD_ATTENTION_QUERY, KEY = TD_ATTENTION_KEY, VALUE = TD_ATTENTION_VALUE, OPERANDS };
enum { MAX_LOOK_BACK = 4 };

/* An input of a product. */
typedef struct operand {
    int value;
    int64_t has_columns; /* Its length comes after its size. */
    td_grid grid;
} operand;

typedef struct attention {
    td_scores scores;
    operand operands[OPERANDS];
    int rank;      /* Of the operands; more than that of the scores once heads are unfolded. */
    double factor; /* That was taken off the operands. */
    bool is_rounded;
} attention;

/* ---- Operands ---- */

/* A product with a constant is a dense layer, which is packed once. */
static bool suits(const td_rewrite *self, operand given, int rank) {
    return td_type_of(&self->builder, given.value) == TD_FP32 &&
           td_rank_of(&self->builder, given.value) == rank &&
           !td_constant(self, given.value, ~0u) &&
           (given.has_columns == 0 || given.has_columns == 1);
}

/* PyTorch gives the queries and the keys a root of the scale each. */
static void take_factor(td_rewrite *self, operand *given, attention *found) {
    operand before = *given;
    double factor = td_factor_of(self, td_producer(self, given->value), found->rank, &before.value);
    if (fabs(factor) >= 0x1p-16 && fabs(factor) <= 0x1p16 && suits(self, before, found->rank)) {
        found->factor *= factor;
        *given = before;
    }
}

static bool only_moves(const td_node *node) {
    return td_is_op(node, "TRANSPOSE") || td_is_op(node, "RESHAPE");
}

/* A rounding after a layer stays, for the qdq pass. One after a transpose is left to the operator,
 * so that the transpose can cancel. */
static void take_grid(td_rewrite *self, operand *given) {
    int x = given->value, unrounded;
    for (int i = 0; i < MAX_LOOK_BACK && only_moves(td_producer(self, x)); i++)
        x = td_data_of(td_producer(self, x));
    td_grid grid = td_grid_behind(self, x, &unrounded);
    if (!td_can_multiply(grid))
        return;
    given->grid = grid;
    if (x == given->value && only_moves(td_producer(self, unrounded)))
        given->value = unrounded;
}

static bool swaps_last_of_three(td_rewrite *self, const td_node *node) {
    const td_tensor *order = td_is_op(node, "TRANSPOSE")
                                 ? td_constant(self, td_node_input(node, 1), TD_TYPES_INDEX)
                                 : NULL;
    return order && td_tensor_count(order) == 3 && td_tensor_int(order, 0) == 0 &&
           td_tensor_int(order, 1) == 2 && td_tensor_int(order, 2) == 1;
}

/* Looks behind an operand of three axes for one of four, whose first two were folded together. */
static bool unfold(td_rewrite *self, operand *given, td_sizes *sizes) {
    operand before = *given;
    const td_node *node = td_producer(self, before.value);
    if (swaps_last_of_three(self, node)) {
        before.has_columns ^= 1;
        node = td_producer(self, td_data_of(node));
    }
    if (!td_is_op(node, "RESHAPE"))
        return false;
    before.value = td_data_of(node);
    td_sizes folded = td_sizes_of(self, td_result_of(node));
    *sizes = td_sizes_of(self, before.value);
    if (!suits(self, before, 4) || folded.rank != 3 ||
        !td_sizes_equal(folded.dims + 1, sizes->dims + 2, 2) ||
        !td_size_equal(folded.dims[0], td_size_product(sizes->dims[0], sizes->dims[1])))
        return false;
    *given = before;
    return true;
}

/* PyTorch's newer exporter folds the keys to transpose them, and unfolds them again. */
static void skip_folding(td_rewrite *self, operand *given) {
    const td_node *reshape = td_made_by(self, given->value, "RESHAPE");
    operand before = *given;
    before.value = reshape ? td_data_of(reshape) : TD_NO_VALUE;
    td_sizes source;
    if (!reshape || !unfold(self, &before, &source))
        return;
    td_sizes result = td_sizes_of(self, given->value);
    bool is_swapped = before.has_columns != given->has_columns;
    const td_size *dims = source.dims;
    if (td_sizes_equal(result.dims,
                       (td_size[]){dims[0], dims[1], dims[2 + is_swapped], dims[3 - is_swapped]},
                       4))
        *given = before;
}

/* Whether a reshape ends in the sizes `rest`, and starts with what is left or one of `firsts`. */
static bool reshapes_to(td_rewrite *self, const td_node *reshape, const td_size firsts[2],
                        const td_size *rest, int count) {
    td_sizes result = td_sizes_of(self, td_result_of(reshape));
    td_sizes list = td_sizes_of(self, td_node_input(reshape, TD_RESHAPE_SHAPE));
    return result.rank == count + 1 && td_sizes_equal(result.dims + 1, rest, count) &&
           (td_size_equal(list.elements[0], td_size_of(-1)) ||
            td_size_equal(result.dims[0], firsts[0]) || td_size_equal(result.dims[0], firsts[1]));
}

/* A mask could enlarge the scores, and values of a larger batch then take them. Otherwise the
 * folded graph refuses all that the strict operator does. */
static bool masks_by_head(td_rewrite *self, const attention *found, const td_sizes *sizes) {
    const td_scores *scores = &found->scores;
    td_size batches[] = {sizes[QUERY].dims[0], sizes[KEY].dims[0]}, heads = sizes[QUERY].dims[1];
    td_size folded[] = {td_size_product(batches[0], heads), td_size_product(batches[1], heads)};
    td_sizes made = td_sizes_of(self, td_result_of(scores->product));
    td_size rest[] = {heads, made.dims[1], made.dims[2]};
    return reshapes_to(self, scores->split, batches, rest, 3) &&
           reshapes_to(self, scores->join, folded, rest + 1, 2) &&
           (td_size_covers(self, batches[0], sizes[VALUE].dims[0]) ||
            td_size_covers(self, batches[1], sizes[VALUE].dims[0]));
}

/* DETR and BART fold the heads into the batch, and take them out again to add a mask. */
static bool unfold_heads(td_rewrite *self, attention *found) {
    attention trial = *found;
    td_sizes sizes[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
        if (!unfold(self, &trial.operands[i], &sizes[i]))
            return false;
        td_size heads = sizes[i].dims[1];
        if (!td_size_is_constant(heads) || heads.factor < 2 ||
            !td_size_equal(heads, sizes[QUERY].dims[1]))
            return false;
    }
    for (int i = 0; i < found->scores.step_count; i++)
        if (found->scores.steps[i].action == TD_SCORES_MASK && !found->scores.steps[i].has_heads)
            return false;
    if (found->scores.split && !masks_by_head(self, found, sizes))
        return false;
    trial.rank = 4;
    *found = trial;
    return true;
}

static bool find(td_rewrite *self, const td_node *node, attention *found) {
    int rank = td_rank_of(&self->builder, node->inputs[TD_MATMUL_B]);
    *found = (attention){.rank = rank, .factor = 1};
    if ((rank != 3 && rank != 4) ||
        !td_trace_scores(self, node->inputs[TD_MATMUL_A], rank, &found->scores))
        return false;
    for (int i = 0; i < found->scores.step_count; i++)
        found->is_rounded |= found->scores.steps[i].action == TD_SCORES_ROUND;
    const td_node *product = found->scores.product;
    const operand given[] = {
        [QUERY] = {product->inputs[TD_MATMUL_A], .has_columns = td_int_attr(product, "adj_x", 0)},
        [KEY] = {product->inputs[TD_MATMUL_B], .has_columns = td_int_attr(product, "adj_y", 0) ^ 1},
        [VALUE] = {node->inputs[TD_MATMUL_B], .has_columns = td_int_attr(node, "adj_y", 0)},
    };
    for (int i = 0; i < OPERANDS; i++) {
        operand *own = &found->operands[i];
        *own = given[i];
        if (!suits(self, *own, rank))
            return false;
        if (i != VALUE)
            take_factor(self, own, found);
        if (found->is_rounded)
            take_grid(self, own);
        if (rank == 4)
            skip_folding(self, own);
    }
    return rank == 4 || unfold_heads(self, found) || !found->scores.split;
}

/* ---- Building ---- */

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

static int build_query_count(td_rewrite *self, int queries) {
    int count = td_measure_before_layer(self, queries, 1, 1);
    return count != TD_NO_VALUE ? count : td_build_sizes(&self->builder, queries, 1, 2);
}

/* A mask need not be repeated for each query. Whether a shape asks for that is decided as each plan
 * is made. */
static int without_queries(td_rewrite *self, int shape, int queries) {
    td_builder *builder = &self->builder;
    td_shape list = td_shape_of(builder, shape);
    if (list.rank != 1 || list.dims[0] < 2 || td_type_of(builder, shape) != TD_INT64)
        return shape;
    int last = TD_LIST(builder, -1), before = TD_LIST(builder, -2);
    int asked = td_build_slice(builder, shape, 0, before, last);
    int is_all = TD_OP(builder, "EQUAL", asked, build_query_count(self, queries));
    return TD_JOIN(builder, td_build_slice(builder, shape, 0, TD_LIST(builder, 0), before),
                   TD_OP(builder, "SELECT_V2", is_all, TD_LIST(builder, 1), asked),
                   td_build_slice(builder, shape, 0, last, TD_LIST(builder, TD_MAX_RANK)));
}

static int build_small_mask(td_rewrite *self, int mask, bool is_inverted, int queries, int depth) {
    td_builder *builder = &self->builder;
    const td_node *broadcast = depth < MAX_LOOK_BACK ? td_broadcast_behind(self, mask) : NULL;
    if (!broadcast)
        return is_inverted ? TD_OP(builder, "LOGICAL_NOT", mask) : mask;
    int shape = broadcast->inputs[TD_RESHAPE_SHAPE];
    int source = build_small_mask(self, td_data_of(broadcast), is_inverted, queries, depth + 1);
    return TD_OP_WITH(builder, "BROADCAST_TO", TD_ATTRS(TD_INT("both_ways", 1)), source,
                      without_queries(self, shape, queries));
}

static int build_mask(td_rewrite *self, const td_score_step *step, int queries, int rank) {
    td_builder *builder = &self->builder;
    int value = build_small_mask(self, step->mask, step->is_inverted, queries, 0);
    bool lacks_heads = rank == 3 && td_rank_of(builder, step->mask) == 3;
    return lacks_heads ? TD_OP(builder, "EXPAND_DIMS", value, TD_LIST(builder, 1)) : value;
}

/* The operator's own order is a factor, then masks. */
static bool describe_plain(const attention *found, double *scale, double *beta, bool *is_guarded) {
    bool is_masked = false;
    *scale = found->factor;
    for (int i = found->scores.step_count - 1; i >= 0; i--) {
        const td_score_step *step = &found->scores.steps[i];
        if (step->action == TD_SCORES_SCALE && is_masked)
            return false;
        *scale *= step->action == TD_SCORES_SCALE ? step->numbers.scale : 1;
        *beta = step->action == TD_SCORES_SOFTMAX ? step->numbers.scale : *beta;
        *is_guarded |= step->action == TD_SCORES_CLEAR_NAN;
        is_masked |= step->action == TD_SCORES_MASK;
    }
    return isnormal((float)*scale);
}

/* Gives how many numbers the steps take. */
static size_t describe_rounded(const attention *found, double *steps, double *grids) {
    double *to = steps;
    for (int i = found->scores.step_count; i >= 0; i--) {
        td_score_step step = i < found->scores.step_count
                                 ? found->scores.steps[i]
                                 : (td_score_step){TD_SCORES_SCALE, .numbers = {found->factor}};
        *to++ = step.action;
        *to++ = step.numbers.scale;
        *to++ = step.numbers.zero;
    }
    for (int i = 0; i < OPERANDS; i++) {
        *grids++ = found->operands[i].grid.scale;
        *grids++ = found->operands[i].grid.zero;
    }
    return (size_t)(to - steps);
}

static int build_folded(td_builder *builder, int y) {
    int rows =
        TD_OP(builder, "MUL", td_build_sizes(builder, y, 0, 1), td_build_sizes(builder, y, 1, 2));
    return TD_OP(builder, "RESHAPE", y, TD_JOIN(builder, rows, td_build_sizes(builder, y, 2, 4)));
}

/* Of the result, as [batch, heads, length, size]. */
static td_sizes sizes_of_heads(td_rewrite *self, const td_node *node, const attention *found) {
    td_sizes made = td_sizes_of_result(self, node);
    if (found->rank == found->scores.rank)
        return made;
    td_sizes result = td_sizes_of(self, found->operands[QUERY].value);
    result.dims[2] = made.dims[1];
    result.dims[3] = made.dims[2];
    return result;
}

static bool fuse(td_rewrite *self, const td_node *node, const attention *found) {
    td_builder *builder = &self->builder;
    const td_scores *scores = &found->scores;
    double scale = 1, beta = 1, grids[OPERANDS * TD_GRID_NUMBERS];
    double steps[TD_MAX_SCORE_STEPS * TD_STEP_NUMBERS];
    bool is_guarded = false, is_unfolded = found->rank != scores->rank;
    if (!found->is_rounded && !describe_plain(found, &scale, &beta, &is_guarded))
        return false;
    td_attr rounding[2] = {0};
    if (found->is_rounded) {
        size_t count = describe_rounded(found, steps, grids);
        rounding[0] = (td_attr){"steps", TD_ATTR_REALS, count, {.reals = steps}};
        rounding[1] = (td_attr){"grids", TD_ATTR_REALS, TD_COUNT_OF(grids), {.reals = grids}};
    }
    int inputs[OPERANDS + TD_MAX_MASKS], count = 0;
    for (int i = 0; i < OPERANDS; i++)
        inputs[count++] = build_operand(self, found->operands[i], found->rank);
    for (int i = scores->step_count - 1; i >= 0; i--)
        if (scores->steps[i].action == TD_SCORES_MASK)
            inputs[count++] = build_mask(self, &scores->steps[i], inputs[QUERY], found->rank);
    td_attrs attrs = TD_ATTRS(TD_REAL_ATTR("scale", scale), TD_REAL_ATTR("beta", beta),
                              TD_REAL_ATTR("fill", isnan(scores->fill) ? 0 : scores->fill),
                              TD_INT("nan_to_zero", is_guarded), TD_INT("grouped", false),
                              TD_INT("strict", is_unfolded), rounding[0], rounding[1]);
    int y = td_build_op(builder, &(td_call_spec){"ATTENTION", inputs, count, .attrs = attrs});
    if (found->rank == 4) {
        td_sizes sizes = sizes_of_heads(self, node, found);
        y = build_transpose(self, y, TD_LIST(builder, 0, 2, 1, 3));
        td_sizes_assign(self, y, sizes);
    }
    return td_replace(self, node, is_unfolded ? build_folded(builder, y) : y);
}

/* A model that folded the heads takes them out of the result again, and PyTorch's older exporter
 * restates its shape. Either would keep two transposes apart. */
static bool drop_reshape(td_rewrite *self, const td_node *reshape) {
    const td_node *folding = td_made_by(self, td_data_of(reshape), "RESHAPE");
    const td_node *transpose =
        td_made_by(self, td_data_of(folding ? folding : reshape), "TRANSPOSE");
    if (!transpose || !td_made_by(self, td_data_of(transpose), "ATTENTION"))
        return false;
    int y = td_result_of(transpose);
    td_sizes before = td_sizes_of(self, y), after = td_sizes_of_result(self, reshape);
    return before.rank == 4 && after.rank == 4 && td_sizes_equal(before.dims, after.dims, 4) &&
           td_replace(self, reshape, y);
}

bool td_fuse_attention(td_rewrite *self, const td_node *node) {
    self->presumes_elements = true;
    if (td_is_op(node, "RESHAPE"))
        return drop_reshape(self, node);
    attention found;
    return td_is_op(node, "BATCH_MATMUL") && !td_int_attr(node, "adj_x", 0) &&
           td_type_of(&self->builder, td_result_of(node)) == TD_FP32 && find(self, node, &found) &&
           fuse(self, node, &found);
}
