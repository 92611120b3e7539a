/* A layer whose residual turns out not to have the shape of its result: the layer, then an ADD that
 * broadcasts. Passes cannot rule that out where sizes are free. */
#include <string.h>

#include "engine/ops/linear/epilogue.h"
#include "engine/ops/registry.h"
#include "engine/plan/step.h"

typedef struct apart {
    td_node layer_node, sum_node;
    td_step layer, sum;
    td_tensor product; /* In scratch, at `offset`. */
    size_t offset;
    td_unary_fn *function; /* Of the sums; may be NULL. */
} apart;

static td_status run_apart(td_run *run) {
    const apart *self = run->params;
    td_tensor product = self->product, *products[] = {&product};
    product.data = (char *)run->scratch + self->offset;
    td_step layer = self->layer, sum = self->sum;
    layer.inputs = (td_tensor **)run->inputs;
    layer.outputs = products;
    sum.inputs = (td_tensor *[]){&product, run->inputs[TD_LAYER_RESIDUAL]};
    sum.outputs = (td_tensor **)run->outputs;
    TD_TRY(td_action_compute(&layer, run->scratch, run->frame, run->error));
    TD_TRY(td_action_compute(&sum, run->scratch, run->frame, run->error));
    float *y = run->outputs[0]->data;
    if (self->function)
        self->function(y, y, td_tensor_count(run->outputs[0]), 1, 1);
    return TD_OK;
}

/* The activation comes last, so a clamp goes to the ADD, and a function after it. */
static td_status divide_node(td_prep *prep, apart *self) {
    const td_node *node = prep->node;
    td_attr *attrs = td_prep_alloc(prep, (size_t)node->attr_count + 1, sizeof *attrs);
    if (!attrs)
        return prep->error->status;
    const td_attr *activation = td_node_attr(node, "fused_activation_function");
    self->function = td_activation_function(prep->tier, td_attr_layer_activation(prep));
    self->layer_node = *node;
    self->layer_node.input_count = TD_LAYER_RESIDUAL;
    self->layer_node.attrs = attrs;
    self->layer_node.attr_count = 0;
    for (int i = 0; i < node->attr_count; i++)
        if (&node->attrs[i] != activation)
            attrs[self->layer_node.attr_count++] = node->attrs[i];
    self->sum_node = (td_node){"ADD",
                               td_op_find("ADD"),
                               .input_count = 2,
                               .output_count = 1,
                               .attrs = (td_attr *)activation,
                               .attr_count = activation && !self->function};
    return TD_OK;
}

static td_status prepare_half(const td_prep *prep, const td_node *node,
                              const td_tensor *const *inputs, td_tensor *output, td_step *step) {
    td_prep inner = *prep;
    inner.op = node->op;
    inner.node = node;
    inner.inputs = inputs;
    inner.input_count = node->input_count;
    inner.outputs = &output;
    inner.action = (td_action){0};
    TD_TRY(node->op->prepare(&inner));
    *step = (td_step){node, .action = inner.action};
    return TD_OK;
}

bool td_residual_broadcasts(const td_prep *prep) {
    const td_tensor *residual =
        prep->op->traits & TD_OP_LAYER ? td_prep_input(prep, TD_LAYER_RESIDUAL) : NULL;
    return residual && residual->type == TD_FP32 &&
           td_node_int(prep->node, "broadcast_residual", 1) && prep->output_count == 1 &&
           prep->outputs[0]->type == TD_FP32 &&
           !td_shape_equal(&residual->shape, &prep->outputs[0]->shape);
}

td_status td_prepare_residual_apart(td_prep *prep) {
    TD_PARAMS(prep, apart, self);
    TD_TRY(divide_node(prep, self));
    self->product = *prep->outputs[0];
    TD_TRY(prepare_half(prep, &self->layer_node, prep->inputs, &self->product, &self->layer));
    TD_TRY(prepare_half(prep, &self->sum_node,
                        (const td_tensor *[]){&self->product, prep->inputs[TD_LAYER_RESIDUAL]},
                        prep->outputs[0], &self->sum));
    /* Each half took the step's operands for its own. */
    td_prep_set_rows(prep, 0, (td_rows){.kind = TD_ROWS_MIXED});
    const td_action *layer = &self->layer.action;
    self->offset =
        td_round_up(TD_MAX(layer->scratch_bytes, self->sum.action.scratch_bytes), TD_ALIGNMENT);
    prep->action = (td_action){
        .run = run_apart,
        .params = self,
        .scratch_bytes = self->offset + td_tensor_bytes(&self->product) + TD_SLACK,
        .kernel = layer->kernel,
        .macs = layer->macs,
    };
    return TD_OK;
}
