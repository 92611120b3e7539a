/* softmax(q k' * scale + mask) v, on tensors of [batch, heads, length, size], becomes ATTENTION.
 * That keeps the length before the heads, as the layers around it do, so the transposes that are
 * added here cancel the model's own in the layout pass. */
#include <math.h>

#include "engine/passes/rebuild.h"

enum { MAX_STEPS = 4 };

/* Adding a number this low to a score gives the number itself. */
#define SWALLOWS_SCORES (-1e20)

typedef struct attention {
    const td_node *product;
    double scale;
    /* The ADD and SELECT_V2 nodes after the scaling, and which of their inputs holds the scores. */
    const td_node *masks[MAX_STEPS];
    int scores_at[MAX_STEPS];
    int mask_count;
} attention;

static bool is_mask(const td_rebuild *self, const td_node *node, int scores_at) {
    bool is_added = td_node_is(node, "ADD");
    int rank = td_rank_at(self, node->inputs[is_added ? !scores_at : 0]);
    return rank >= 0 && rank <= 4 &&
           (is_added ||
            (scores_at > 0 && td_number_at(self, node->inputs[3 - scores_at]) <= SWALLOWS_SCORES));
}

/* Follows the scores back to their product, through masks and then factors. */
static bool trace(const td_rebuild *self, int scores, int steps, attention *found) {
    const td_node *node = td_made_only_for_one(self, scores, "BATCH_MATMUL ADD SELECT_V2 MUL DIV");
    if (!node || td_node_is(node, "BATCH_MATMUL"))
        return (found->product = node) != NULL;
    for (int i = 0; steps < MAX_STEPS && i < node->input_count; i++) {
        attention trial = *found;
        if (td_node_is(node, "MUL DIV")) {
            double factor = td_number_at(self, node->inputs[!i]);
            trial.scale *= td_node_is(node, "MUL") ? factor : i == 0 ? 1 / factor : NAN;
        } else if (trial.mask_count == steps && is_mask(self, node, i)) {
            trial.masks[trial.mask_count] = node;
            trial.scores_at[trial.mask_count++] = i;
        } else {
            continue;
        }
        if (isnormal((float)trial.scale) && trace(self, node->inputs[i], steps + 1, &trial)) {
            *found = trial;
            return true;
        }
    }
    return false;
}

static int add_real(td_rebuild *self, int like) {
    const td_tensor *tensor = &td_value_at(self, like)->tensor;
    return td_add_value(self, (td_value){.tensor = {tensor->name, .type = tensor->type}});
}

static int emit_mask(td_rebuild *self, const attention *found) {
    int total = TD_NO_VALUE;
    for (int i = 0; i < found->mask_count; i++) {
        const td_node *node = found->masks[i];
        int mask = node->inputs[!found->scores_at[i]];
        if (td_node_is(node, "SELECT_V2")) {
            int inputs[] = {node->inputs[0], node->inputs[1], node->inputs[2]};
            inputs[found->scores_at[i]] = td_add_constant(self, TD_FP32, (td_shape){0}, NULL);
            td_emit(self, "SELECT_V2", inputs, 3, mask = add_real(self, node->outputs[0]));
        }
        int sum = total == TD_NO_VALUE ? mask : add_real(self, mask);
        if (total != TD_NO_VALUE)
            TD_EMIT(self, sum, "ADD", total, mask);
        total = sum;
    }
    return total;
}

static int emit_transpose(td_rebuild *self, int x, const int64_t *order, int output) {
    TD_EMIT(self, output, "TRANSPOSE", x, td_add_constant(self, TD_INT64, TD_SHAPE(4), order));
    td_emit_int(self, "for_layout", true);
    return output;
}

static bool visit(td_rebuild *self, const td_node *node) {
    if (!td_node_is(node, "BATCH_MATMUL") || node->attr_count ||
        td_value_at(self, node->outputs[0])->tensor.type != TD_FP32)
        return false;
    /* PyTorch zeroes the rows that are masked whole. Their results can be zeroed instead. */
    td_captures guard;
    bool is_guarded = td_matches(self, td_made_only_for_one(self, node->inputs[0], "SELECT_V2"),
                                 "SELECT_V2(IS_NAN(p),z:0,p)", &guard);
    int shares = is_guarded ? TD_CAPTURED(&guard, 'p') : node->inputs[0];
    const td_node *softmax = td_made_by(self, shares, "SOFTMAX");
    attention found = {.scale = 1};
    if (!softmax || td_note_at(self, shares)->readers != 1 + is_guarded ||
        (td_node_int(softmax, "axis", -1) != -1 && td_node_int(softmax, "axis", -1) != 3) ||
        !trace(self, softmax->inputs[0], 0, &found) || td_node_int(found.product, "adj_x", 0))
        return false;
    int inputs[] = {found.product->inputs[0], found.product->inputs[1], node->inputs[1],
                    TD_NO_VALUE};
    for (int i = 0; i < 3; i++)
        if (td_rank_at(self, inputs[i]) != 4 || td_value_at(self, inputs[i])->tensor.data)
            return false;

    static const int64_t swap_heads[] = {0, 2, 1, 3}, from_columns[] = {0, 3, 1, 2};
    for (int i = 0; i < 3; i++) {
        bool has_columns = i == 1 && !td_node_int(found.product, "adj_y", 0);
        inputs[i] = emit_transpose(self, inputs[i], has_columns ? from_columns : swap_heads,
                                   td_add_value_like(self, inputs[i]));
    }
    inputs[3] = emit_mask(self, &found);
    int y = td_add_value_like(self, node->outputs[0]);
    td_emit(self, "ATTENTION", inputs, found.mask_count ? 4 : 3, y);
    td_emit_real(self, "scale", found.scale);
    if (is_guarded) {
        int unguarded = y, is_nan = td_add_value(self, (td_value){.tensor = {"", .type = TD_BOOL}});
        TD_EMIT(self, is_nan, "IS_NAN", unguarded);
        y = td_add_value_like(self, y);
        TD_EMIT(self, y, "SELECT_V2", is_nan, TD_CAPTURED(&guard, 'z'), unguarded);
    }
    emit_transpose(self, y, swap_heads, node->outputs[0]);
    return true;
}

td_status td_fuse_attention(td_rewrite *rewrite) {
    return td_rebuild_with(rewrite, visit);
}
