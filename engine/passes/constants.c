/* Work that need not be done in a run: nodes whose inputs are all constant, as when FP16 weights
 * are widened, and nodes whose results nothing reads. */
#include "engine/passes/rewrite.h"
#include "engine/plan/step.h"

static bool reads_only_constants(const td_step *step) {
    for (int i = 0; i < step->node->input_count; i++)
        if (step->inputs[i] && td_slot_of(step->inputs[i])->storage != TD_CONSTANT)
            return false;
    return true;
}

static td_status fold_node(td_rewrite *rewrite, td_node *node, td_slot *slots, td_pool *pool) {
    td_program *program = rewrite->program;
    td_step step;
    TD_TRY(td_step_bind(&step, node, slots, pool, rewrite->error));
    if (!reads_only_constants(&step) || !td_step_can_fold(&step))
        return TD_OK;
    TD_TRY(
        td_step_prepare(&step, &(td_scope){program, rewrite->subgraph, pool, 0}, rewrite->error));
    TD_TRY(td_step_fold(&step, program, &rewrite->graph->pool, program->limits.model_bytes,
                        rewrite->error));
    for (int i = 0; i < node->output_count; i++) {
        *td_rewrite_output(rewrite, node, i) = *step.outputs[i];
        td_slot_of(step.outputs[i])->storage = TD_CONSTANT;
    }
    td_rewrite_remove(rewrite, node);
    return TD_OK;
}

static td_status fold_all_but(td_rewrite *rewrite, const char *spared) {
    td_pool slot_pool = {0}, node_pool = {0};
    td_slot *slots = td_slots_new(rewrite->subgraph, &slot_pool);
    td_status status = slots ? TD_OK : td_fail_memory(rewrite->error);
    for (int n = 0; status == TD_OK && n < rewrite->subgraph->node_count; n++) {
        if (!td_node_is(&rewrite->subgraph->nodes[n], spared))
            status = fold_node(rewrite, &rewrite->subgraph->nodes[n], slots, &node_pool);
        td_pool_clear(&node_pool);
    }
    td_pool_clear(&slot_pool);
    return status;
}

td_status td_fold_constants(td_rewrite *rewrite) {
    return fold_all_but(rewrite, "");
}

td_status td_fold_constants_but_weights(td_rewrite *rewrite) {
    return fold_all_but(rewrite, "ONNX_DEQUANTIZE_LINEAR");
}

td_status td_remove_dead_code(td_rewrite *rewrite) {
    for (int n = rewrite->subgraph->node_count - 1; n >= 0; n--) {
        td_node *node = &rewrite->subgraph->nodes[n];
        /* What a subgraph does is not known here, so its caller stays. */
        bool is_needed = node->op->flags & (TD_OP_EFFECTS | TD_OP_SHAPES_AT_RUN);
        for (int i = 0; i < node->output_count; i++)
            is_needed |= rewrite->readers[node->outputs[i]] > 0;
        if (!is_needed)
            td_rewrite_remove(rewrite, node);
    }
    return TD_OK;
}
