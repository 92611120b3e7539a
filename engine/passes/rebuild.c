#include "engine/passes/rebuild.h"

#include "engine/ops/registry.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

int td_rank_at(const td_rebuild *self, int value) {
    return td_known_shape(self->subgraph, value).rank;
}

static const td_node *producer_of(const td_rebuild *self, int value) {
    int index = value == TD_NO_VALUE ? -1 : td_note_at(self, value)->producer;
    return index < 0 ? NULL : &self->subgraph->nodes[index];
}

const td_node *td_made_by(const td_rebuild *self, int value, const char *names) {
    return td_node_is(producer_of(self, value), names) ? producer_of(self, value) : NULL;
}

const td_node *td_made_only_for_one(const td_rebuild *self, int value, const char *names) {
    const td_node *node = td_made_by(self, value, names);
    return node && td_note_at(self, value)->readers == 1 ? node : NULL;
}

const td_tensor *td_constant_at(const td_rebuild *self, int value, uint32_t types) {
    const td_tensor *tensor = value == TD_NO_VALUE ? NULL : &td_value_at(self, value)->tensor;
    return tensor && tensor->data && td_type_in(tensor->type, types) ? tensor : NULL;
}

double td_number_at(const td_rebuild *self, int value) {
    const td_tensor *tensor = td_constant_at(self, value, TD_TYPE(FP32) | TD_TYPE(FP16));
    return tensor && tensor->shape.rank <= 1 && td_tensor_count(tensor) == 1
               ? td_tensor_real(tensor, 0)
               : NAN;
}

static void add_note(td_rebuild *self, int value, int readers) {
    td_value_note note = {-1, readers, value, TD_NO_VALUE};
    td_buffer_append(&self->notes, &note, sizeof note);
    self->has_failed |= self->notes.failed;
}

int td_add_value(td_rebuild *self, td_value value) {
    self->has_failed |= self->graph->pool.bytes > self->limit;
    int index =
        self->has_failed ? TD_NO_VALUE : td_graph_add_value(self->graph, self->subgraph, &value);
    self->has_failed |= index == TD_NO_VALUE;
    add_note(self, index, 1);
    return self->has_failed ? 0 : index;
}

int td_add_value_like(td_rebuild *self, int like) {
    const td_value *old = td_value_at(self, like);
    td_value value = {.tensor = {old->tensor.name, .type = old->tensor.type}};
    td_shape shape = td_shape_of_rank(td_rank_at(self, like));
    td_value_learn_shape(&value, &shape);
    return td_add_value(self, value);
}

int td_add_constant(td_rebuild *self, td_type type, td_shape shape, const void *data) {
    td_tensor tensor = {"", type, .shape = shape};
    size_t bytes = td_tensor_bytes(&tensor);
    tensor.data = data ? td_pool_copy(&self->graph->pool, data, bytes, 1)
                       : td_pool_alloc(&self->graph->pool, bytes, 1);
    self->has_failed |= !tensor.data;
    return td_add_value(self, (td_value){tensor, .is_private = true});
}

/* NULL once memory has run out. */
static td_node *last_node(const td_rebuild *self) {
    return self->has_failed ? NULL : &self->subgraph->nodes[self->subgraph->node_count - 1];
}

static void append(td_rebuild *self, const td_op *op, const int *inputs, int input_count,
                   const int *outputs, int output_count) {
    self->has_failed =
        self->has_failed || !td_graph_add_node(self->graph, self->subgraph, op->name, inputs,
                                               input_count, outputs, output_count);
    if (self->has_failed)
        return;
    last_node(self)->op = op;
    for (int i = 0; i < output_count; i++)
        td_note_at(self, outputs[i])->producer = self->subgraph->node_count - 1;
}

void td_emit(td_rebuild *self, const char *op_name, const int *inputs, int input_count,
             int output) {
    append(self, td_op_find(op_name), inputs, input_count, &output, 1);
}

void td_emit_like(td_rebuild *self, const td_node *model, const int *inputs, int input_count,
                  const int *outputs) {
    td_attr *attrs =
        td_pool_copy(&self->graph->pool, model->attrs, (size_t)model->attr_count, sizeof *attrs);
    self->has_failed |= !attrs;
    append(self, model->op, inputs, input_count, outputs, model->output_count);
    td_node *node = last_node(self);
    if (node) {
        node->attrs = attrs;
        node->attr_count = node->attr_capacity = model->attr_count;
    }
}

void td_emit_ints(td_rebuild *self, const char *name, const int64_t *values, size_t count) {
    self->has_failed =
        !last_node(self) || !td_node_set_ints(self->graph, last_node(self), name, values, count);
}

void td_emit_int(td_rebuild *self, const char *name, int64_t value) {
    td_emit_ints(self, name, &value, 1);
}

void td_emit_real(td_rebuild *self, const char *name, double value) {
    self->has_failed =
        !last_node(self) || !td_node_set_real(self->graph, last_node(self), name, value);
}

void td_emit_text(td_rebuild *self, const char *name, const char *text) {
    self->has_failed =
        !last_node(self) || !td_node_set_text(self->graph, last_node(self), name, text);
}

/* The node is for the outputs of the subgraph, which keep their own values. */
void td_emit_alias(td_rebuild *self, int output, int value) {
    TD_EMIT(self, output, "IDENTITY", value);
    td_note_at(self, output)->stand_in = value;
    td_note_at(self, value)->readers += td_note_at(self, output)->readers - 1;
}

td_status td_rebuild_with(td_rewrite *rewrite, td_visitor *visit) {
    td_subgraph *subgraph = rewrite->subgraph;
    td_rebuild self = {rewrite->graph, .subgraph = subgraph,
                       .limit = rewrite->program->limits.model_bytes};
    if (strcmp(rewrite->graph->format, "onnx") != 0 || !subgraph->node_count)
        return TD_OK;
    for (int i = 0; i < subgraph->value_count; i++)
        add_note(&self, i, rewrite->readers[i]);
    td_node *nodes = subgraph->nodes;
    int count = subgraph->node_count;
    subgraph->node_count = 0;
    subgraph->node_capacity = count + count / 4;
    subgraph->nodes = TD_POOL_NEW(&self.graph->pool, td_node, (size_t)subgraph->node_capacity);
    self.has_failed |= !subgraph->nodes;
    for (td_node *node = nodes; !self.has_failed && node < nodes + count; node++) {
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] != TD_NO_VALUE)
                node->inputs[i] = td_note_at(&self, node->inputs[i])->stand_in;
        if (!visit(&self, node))
            td_emit_like(&self, node, node->inputs, node->input_count, node->outputs);
    }
    td_buffer_free(&self.notes);
    TD_TRY(td_program_afford(rewrite->program, 0, rewrite->error));
    return self.has_failed ? td_fail_memory(rewrite->error) : TD_OK;
}

/* ---- Patterns ---- */

/* The next of the `stops` that is not inside brackets. */
static const char *skip_to(const char *at, const char *stops) {
    for (int depth = 0; *at && (depth || !strchr(stops, *at)); at++)
        depth += (*at == '(') - (*at == ')');
    return at;
}

static bool value_matches(const td_rebuild *self, int value, const char *pattern,
                          td_captures *captures);

static bool call_matches(const td_rebuild *self, const td_node *node, const char *pattern,
                         td_captures *captures) {
    size_t length = node ? strlen(node->op->name) : 0;
    if (!node || strncmp(pattern, node->op->name, length) != 0 || pattern[length] != '(' ||
        td_node_attr(node, "fused_activation_function"))
        return false;
    for (int swap = 0; swap <= td_node_is(node, "ADD MUL"); swap++) {
        td_captures trial = *captures;
        const char *at = pattern + length;
        int i = 0;
        for (; i < node->input_count && *at != ')' &&
               value_matches(self, node->inputs[i ^ swap], at + 1, &trial);
             i++)
            at = skip_to(at + 1, ",)");
        if (i == node->input_count && *at == ')') {
            *captures = trial;
            return true;
        }
    }
    return false;
}

static bool choice_matches(const td_rebuild *self, int value, const char *pattern,
                           td_captures *captures) {
    if (*pattern >= 'A' && *pattern <= 'Z')
        return call_matches(self, producer_of(self, value), pattern, captures);
    if (*pattern < 'a') {
        /* Loose enough for a constant that was rounded to FP16. */
        double expected = strtod(pattern, NULL), slack = 1e-5;
        if (td_constant_at(self, value, TD_TYPE(FP16)))
            slack = 1e-3;
        return fabs(td_number_at(self, value) - expected) <= slack * fabs(expected);
    }
    int known = TD_CAPTURED(captures, *pattern);
    if ((known != TD_NO_VALUE && known != value) ||
        (pattern[1] == ':' && !choice_matches(self, value, pattern + 2, captures)))
        return false;
    TD_CAPTURED(captures, *pattern) = value;
    return true;
}

static bool value_matches(const td_rebuild *self, int value, const char *pattern,
                          td_captures *captures) {
    for (; value != TD_NO_VALUE; pattern++) {
        if (choice_matches(self, value, pattern, captures))
            return true;
        if (*(pattern = skip_to(pattern, "|,)")) != '|')
            break;
    }
    return false;
}

bool td_matches(const td_rebuild *self, const td_node *node, const char *pattern,
                td_captures *captures) {
    for (size_t i = 0; i < TD_COUNT_OF(captures->values); i++)
        captures->values[i] = TD_NO_VALUE;
    return call_matches(self, node, pattern, captures);
}
