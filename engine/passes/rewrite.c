#include "engine/passes/rewrite.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/ops/registry.h"
#include "engine/passes/constants.h"

/* What the pass keeps about a value. A zeroed one describes a new value. */
typedef struct note {
    int readers;
    int stand_in;    /* What later nodes read in its place, if `is_replaced`. */
    int next_dead;   /* While it is in the list of values that have lost their last reader. */
    int live_output; /* For a node's first output: the last of them that was found to be read. */
    td_memo memo;
    bool is_output, is_replaced;
    bool is_fresh;       /* More may be known of it than when its readers were last inferred. */
    bool may_take_scale; /* From an input of its node, once that is prepared. */
    bool is_opaque;      /* Rules may not see its node. */
} note;

static td_value *value_at(const td_rewrite *self, int value) {
    return &self->builder.subgraph->values[value];
}

/* The first note is a spare, for TD_NO_VALUE and for when memory is short. Stale once a value is
 * added and asked about. */
static note *note_of(td_rewrite *self, int value) {
    size_t index = (size_t)value + 1;
    while (self->notes.size <= index * sizeof(note) && !self->notes.failed)
        td_buffer_append(&self->notes, &(note){0}, sizeof(note));
    return (note *)self->notes.data +
           (td_build_allocated(&self->builder, !self->notes.failed) ? index : 0);
}

/* ---- Nodes ---- */

int64_t td_int_attr(const td_node *node, const char *name, int64_t fallback) {
    return td_node_attr(node, name) ? td_node_int(node, name, TD_BAD_INT) : fallback;
}

double td_real_attr(const td_node *node, const char *name, double fallback) {
    return td_node_attr(node, name) ? td_node_real(node, name, NAN) : fallback;
}

bool td_has_activation(const td_node *node) {
    return td_node_attr(node, TD_ACTIVATION_ATTR) &&
           strcasecmp(td_node_text(node, TD_ACTIVATION_ATTR, ""), "NONE") != 0;
}

const td_op *td_fused_clamp(const td_node *node) {
    const td_op *op =
        td_has_activation(node) ? td_op_find(td_node_text(node, TD_ACTIVATION_ATTR, "")) : NULL;
    return op && (op->traits & TD_OP_CLAMP) ? op : NULL;
}

/* ---- Values ---- */

const td_node *td_producer(td_rewrite *self, int value) {
    return note_of(self, value)->is_opaque ? NULL : td_producer_of(&self->builder, value);
}

const td_node *td_sole_producer(td_rewrite *self, int value) {
    const td_node *node = td_producer(self, value);
    return node && td_result_of(node) == value && td_readers(self, value) == 1 ? node : NULL;
}

const td_node *td_made_by(td_rewrite *self, int value, const char *name) {
    const td_node *node = td_producer(self, value);
    return td_is_op(node, name) ? node : NULL;
}

int td_readers(td_rewrite *self, int value) {
    return value == TD_NO_VALUE ? 0 : note_of(self, value)->readers;
}

bool td_is_needed(td_rewrite *self, const td_node *node) {
    /* What a subgraph does is not known here, so its caller stays. */
    if (node->op->flags & (TD_OP_EFFECTS | TD_OP_SHAPES_AT_RUN))
        return true;
    /* The search goes on from where it last stopped, so that many outputs die in linear time. */
    for (int tried = 0; tried < node->output_count; tried++) {
        int at = note_of(self, td_result_of(node))->live_output % node->output_count;
        if (td_readers(self, node->outputs[at]))
            return true;
        note_of(self, td_result_of(node))->live_output = at + 1;
    }
    return false;
}

double td_number(const td_rewrite *self, int value, int max_rank) {
    const td_tensor *tensor = td_constant(self, value, TD_TYPE(FP32) | TD_TYPE(FP16));
    return tensor && tensor->shape.rank <= max_rank && td_tensor_count(tensor) == 1
               ? td_tensor_real(tensor, 0)
               : NAN;
}

const td_quant *td_quant_of(const td_rewrite *self, int value) {
    static const td_quant none;
    return value == TD_NO_VALUE ? &none : &value_at(self, value)->tensor.quant;
}

bool td_same_encoding(const td_rewrite *self, int a, int b) {
    return td_type_of(&self->builder, a) == td_type_of(&self->builder, b) &&
           td_quant_equal(td_quant_of(self, a), td_quant_of(self, b));
}

td_memo td_recall(td_rewrite *self, int value) {
    return note_of(self, value)->memo;
}

void td_remember(td_rewrite *self, int value, td_memo memo) {
    if (value != TD_NO_VALUE)
        note_of(self, value)->memo = memo;
}

static int current(td_rewrite *self, int value) {
    const note *about = note_of(self, value);
    return about->is_replaced ? about->stand_in : value;
}

int td_surviving(td_rewrite *self, int value) {
    value = current(self, value);
    return td_constant(self, value, ~0u) || td_producer_of(&self->builder, value) ? value
                                                                                  : TD_NO_VALUE;
}

/* ---- Building ---- */

int td_build_value_like(td_rewrite *self, int model) {
    if (model == TD_NO_VALUE)
        return TD_NO_VALUE;
    const td_value *old = value_at(self, model);
    td_value value = {.tensor = {old->tensor.name, old->tensor.type, .quant = old->tensor.quant},
                      .known.type = old->known.type};
    return td_build_value(&self->builder, &value);
}

int td_build_rescaled(td_rewrite *self, int constant, td_quant quant) {
    value_at(self, constant)->is_private = false;
    td_value value = {.tensor = value_at(self, constant)->tensor};
    value.tensor.quant = quant;
    return td_build_value(&self->builder, &value);
}

/* Appends the node with the arrays that it has. NULL after a failure. */
static td_node *append(td_rewrite *self, const td_node *node) {
    td_builder *builder = &self->builder;
    td_subgraph *subgraph = builder->subgraph;
    if (!td_build_afford(builder, 0))
        return NULL;
    td_node *added = subgraph->node_count < subgraph->node_capacity
                         ? &subgraph->nodes[subgraph->node_count++]
                         : td_graph_add_node(builder->graph, subgraph, "", NULL, 0, NULL, 0);
    if (!td_build_allocated(builder, added))
        return NULL;
    *added = *node;
    for (int i = 0; i < node->output_count; i++) {
        value_at(self, node->outputs[i])->producer = subgraph->node_count - 1;
        value_at(self, node->outputs[i])->output = i;
    }
    return added;
}

static void *copy_of(td_rewrite *self, const void *items, int count, size_t size) {
    void *copy = td_build_alloc(&self->builder, (size_t)count, size);
    return copy && count ? memcpy(copy, items, (size_t)count * size) : copy;
}

bool td_build_like(td_rewrite *self, const td_node *model, const td_call_spec *call,
                   const int *outputs) {
    td_builder *builder = &self->builder;
    td_node node = *model;
    node.input_count = call->inputs ? call->input_count : model->input_count;
    node.inputs =
        copy_of(self, call->inputs ? call->inputs : model->inputs, node.input_count, sizeof(int));
    node.outputs =
        copy_of(self, outputs ? outputs : model->outputs, node.output_count, sizeof(int));
    node.attr_capacity = node.attr_count + call->attrs.count;
    node.attrs = td_build_alloc(builder, (size_t)node.attr_capacity, sizeof(td_attr));
    for (int i = 0; node.attrs && i < node.attr_count; i++)
        node.attrs[i] = model->attrs[i];
    for (int i = 0; node.attrs && i < call->attrs.count; i++)
        if (call->attrs.items[i].name)
            td_build_allocated(builder,
                               td_node_set_attr(builder->graph, &node, &call->attrs.items[i]));
    if (append(self, &node))
        td_node_infer(builder->subgraph, &node, TD_UNTYPED);
    return true;
}

/* Has the node that was built last set `output` itself, if it makes `value`. */
static bool redirect(td_rewrite *self, int value, int output) {
    td_subgraph *subgraph = self->builder.subgraph;
    int last = subgraph->node_count - 1;
    td_node *node = td_producer_of(&self->builder, value);
    if (last < self->first_new_node || node != &subgraph->nodes[last] || node->output_count != 1 ||
        td_readers(self, value))
        return false;
    node->outputs[0] = output;
    td_value *target = value_at(self, output);
    target->producer = last;
    target->output = 0;
    if (target->tensor.type == TD_UNTYPED)
        target->tensor.type = value_at(self, value)->tensor.type;
    note *old = note_of(self, value);
    old->is_replaced = true;
    old->stand_in = output;
    return true;
}

bool td_replace_output(td_rewrite *self, int output, int value) {
    if (!td_build_ok(&self->builder))
        return true;
    value = current(self, value);
    td_shape shape = td_shape_of(&self->builder, output);
    td_value_learn_shape(value_at(self, value), &shape);
    /* An output of the subgraph keeps its own value, for its name. */
    bool is_output = note_of(self, output)->is_output;
    if (is_output && redirect(self, value, output))
        return true;
    if (is_output)
        td_build_into(&self->builder, &(td_call_spec){"IDENTITY", TD_INPUTS(value)}, &output, 1);
    int moved = td_readers(self, output) - is_output;
    note *kept = note_of(self, value);
    kept->readers += moved;
    kept->is_fresh = true;
    note *old = note_of(self, output);
    old->readers -= moved;
    old->is_replaced = true;
    old->stand_in = value;
    return true;
}

/* ---- The walk ---- */

static void count_reads(td_rewrite *self, const td_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] != TD_NO_VALUE)
            note_of(self, node->inputs[i])->readers++;
}

/* Takes a node's reads away, and removes every node that only it needed. */
static void release_reads(td_rewrite *self, const td_node *node) {
    for (int dead = TD_NO_VALUE; node;) {
        for (int i = 0; i < node->input_count; i++) {
            note *input = note_of(self, node->inputs[i]);
            if (node->inputs[i] != TD_NO_VALUE && --input->readers == 0) {
                input->next_dead = dead;
                dead = node->inputs[i];
            }
        }
        for (node = NULL; !node && dead != TD_NO_VALUE && td_build_ok(&self->builder);
             dead = note_of(self, dead)->next_dead) {
            td_node *producer = td_producer_of(&self->builder, dead);
            if (producer && !td_is_needed(self, producer)) {
                producer->op = NULL;
                node = producer;
            }
        }
    }
}

/* Says whether rules must leave the node alone, and notes that with its outputs. */
static bool mark_opaque(td_rewrite *self, const td_node *node) {
    bool is_opaque = false, passes_scale = false;
    for (int i = 0; i < node->input_count; i++) {
        int input = node->inputs[i];
        if (input == TD_NO_VALUE)
            continue;
        bool may_take_scale = note_of(self, input)->may_take_scale;
        is_opaque |= may_take_scale || value_at(self, input)->is_variable;
        passes_scale |= may_take_scale || td_quant_of(self, input)->count;
    }
    passes_scale = passes_scale && !td_is_op(node, "RELABEL");
    for (int i = 0; passes_scale && i < node->output_count; i++) {
        int output = node->outputs[i];
        bool may_take_scale =
            !td_quant_of(self, output)->count &&
            td_type_in(td_type_of(&self->builder, output), TD_TYPES_QUANTISED | TD_TYPE(UNTYPED));
        note_of(self, output)->may_take_scale = may_take_scale;
        is_opaque |= may_take_scale;
    }
    for (int i = 0; i < node->output_count; i++)
        note_of(self, node->outputs[i])->is_opaque = is_opaque;
    return is_opaque;
}

static void mark_fresh(td_rewrite *self, const td_node *node) {
    for (int i = 0; i < node->output_count; i++)
        note_of(self, node->outputs[i])->is_fresh = true;
}

/* Brings the node up to date with what has become of its inputs. */
static void refresh(td_rewrite *self, td_node *node) {
    bool is_stale = false;
    for (int i = 0; i < node->input_count; i++) {
        node->inputs[i] = current(self, node->inputs[i]);
        is_stale |= note_of(self, node->inputs[i])->is_fresh;
    }
    if (is_stale) {
        td_node_infer(self->builder.subgraph, node, TD_UNTYPED);
        mark_fresh(self, node);
    }
}

/* With no rule about that could remember a constant, its only reader may take over its bytes. */
static bool fold(td_rewrite *self, const td_node *node, td_constant_folding folding) {
    bool may_take_bytes = !self->has_rule && td_readers(self, td_node_input(node, 0)) == 1;
    if (folding == TD_FOLDS_NOTHING ||
        (folding == TD_FOLDS_ALL_BUT_WEIGHTS && td_is_op(node, "ONNX_DEQUANTIZE_LINEAR")) ||
        !td_fold_node(&self->builder, self->program, node, may_take_bytes))
        return false;
    mark_fresh(self, node);
    return true;
}

/* Takes in the nodes that a rule has built, but for those that nothing reads. */
static void adopt_new_nodes(td_rewrite *self, td_constant_folding folding) {
    td_subgraph *subgraph = self->builder.subgraph;
    for (int n = subgraph->node_count - 1; n >= self->first_new_node; n--) {
        td_node *node = &subgraph->nodes[n];
        if (td_is_needed(self, node))
            count_reads(self, node);
        else
            node->op = NULL;
    }
    for (int n = self->first_new_node; n < subgraph->node_count; n++) {
        td_node *node = &subgraph->nodes[n];
        if (!node->op)
            continue;
        mark_fresh(self, node);
        mark_opaque(self, node);
        if (fold(self, node, folding)) {
            node->op = NULL;
            release_reads(self, node);
        }
    }
}

static void apply_rule(td_rewrite *self, td_node *node, td_rule *rule,
                       td_constant_folding folding) {
    td_builder *builder = &self->builder;
    refresh(self, node);
    builder->name = node->output_count ? value_at(self, td_result_of(node))->tensor.name : NULL;
    self->first_new_node = builder->subgraph->node_count;
    bool is_gone = fold(self, node, folding);
    if (!is_gone && !mark_opaque(self, node) && rule)
        is_gone = rule(self, node);
    if (!td_build_ok(builder))
        return;
    adopt_new_nodes(self, folding);
    if (is_gone)
        release_reads(self, node);
    else
        append(self, node);
}

static void count_all_reads(td_rewrite *self) {
    const td_subgraph *subgraph = self->builder.subgraph;
    for (int i = 0; i < subgraph->output_count; i++)
        *note_of(self, subgraph->outputs[i]) = (note){.readers = 1, .is_output = true};
    for (int n = 0; n < subgraph->node_count; n++)
        count_reads(self, &subgraph->nodes[n]);
}

static void close_gaps(td_subgraph *subgraph) {
    int kept = 0;
    for (int n = 0; n < subgraph->node_count; n++)
        if (subgraph->nodes[n].op)
            subgraph->nodes[kept++] = subgraph->nodes[n];
    subgraph->node_count = kept;
}

td_status td_rewrite_subgraph(td_program *program, td_subgraph *subgraph, td_rule *rule,
                              td_constant_folding folding, td_error *error) {
    int count = subgraph->node_count;
    if (!count)
        return TD_OK;
    error->status = TD_OK;
    td_rewrite self = {{&program->graph, subgraph, program->limits.model_bytes, error, NULL},
                       .program = program,
                       .has_rule = rule != NULL};
    /* The new nodes go where the old ones were, since the graph's pool frees nothing. */
    td_node *nodes = malloc((size_t)count * sizeof *nodes);
    td_buffer_append(&self.notes, &(note){0}, sizeof(note));
    if (td_build_allocated(&self.builder, nodes && !self.notes.failed)) {
        count_all_reads(&self);
        memcpy(nodes, subgraph->nodes, (size_t)count * sizeof *nodes);
        subgraph->node_capacity = TD_MAX(subgraph->node_capacity, count);
        subgraph->node_count = 0;
        for (int n = 0; n < count && td_build_ok(&self.builder); n++)
            apply_rule(&self, &nodes[n], rule, folding);
        close_gaps(subgraph);
    }
    free(nodes);
    td_buffer_free(&self.notes);
    td_buffer_free(&self.sizes);
    td_buffer_free(&self.size_names);
    return error->status;
}
