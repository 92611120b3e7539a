/* td_graph_check: the one place where a reader's indices, order and declarations are verified. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/graph/op.h"
#include "engine/ops/registry.h"

/* What the model needs and we lack, without repeats, as ", A, B". */
typedef struct missing_list {
    char text[TD_MESSAGE_BYTES - 128];
    bool is_cut;
} missing_list;

TD_PRINTF(2, 3) static void note_missing(missing_list *list, const char *format, ...) {
    char entry[128] = ", ";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(entry + 2, sizeof entry - 2, format, arguments);
    va_end(arguments);
    size_t length = strlen(entry), used = strlen(list->text);
    for (const char *at = list->text; (at = strstr(at, entry)); at++)
        if (at[length] == ',' || at[length] == '\0')
            return;
    if (used + length < sizeof list->text)
        memcpy(list->text + used, entry, length + 1);
    else
        list->is_cut = true;
}

static td_status check_quant(const td_tensor *tensor, td_error *error) {
    const td_quant *quant = &tensor->quant;
    const td_type_traits *traits = &td_types[tensor->type];
    for (size_t i = 0; i < quant->count; i++) {
        int32_t zero = quant->zero_points[i];
        if (!isfinite(quant->scales[i]) || quant->scales[i] < 0)
            return td_fail(error, TD_INVALID, "its scale is %g", (double)quant->scales[i]);
        if (traits->is_integer &&
            (zero < traits->min || (zero > 0 && (uint64_t)zero > traits->max)))
            return td_fail(error, TD_INVALID, "its zero point, %d, is outside %s", zero,
                           traits->name);
    }
    if (quant->count <= 1)
        return TD_OK;
    /* Other tensors get their shapes later, so operators that take such scales check them. */
    if (!tensor->data)
        return quant->axis >= 0 && quant->axis < TD_MAX_RANK
                   ? TD_OK
                   : td_fail(error, TD_INVALID, "its scales are on axis %d", quant->axis);
    bool fits = quant->block ? td_divide_up(td_tensor_count(tensor), quant->block) == quant->count
                             : quant->axis >= 0 && quant->axis < tensor->shape.rank &&
                                   (size_t)tensor->shape.dims[quant->axis] == quant->count;
    if (!fits)
        return td_fail(error, TD_INVALID, "its %zu scales on axis %d do not fit its shape, %s",
                       quant->count, quant->axis, td_shape_text(&tensor->shape).text);
    return TD_OK;
}

static td_status check_value(td_value *value, td_error *error) {
    td_tensor *tensor = &value->tensor;
    if (!tensor->name)
        tensor->name = "";
    /* Converters leave scales on floats, and old ones put those of a bias on its weights' axis. */
    if (td_types[tensor->type].is_float)
        tensor->quant = (td_quant){0};
    if (tensor->shape.rank == 1)
        tensor->quant.axis = 0;
    td_status status = td_shape_check(&tensor->shape, error);
    if (status == TD_OK && !value->foreign_type)
        status = check_quant(tensor, error);
    if (status != TD_OK)
        td_error_prefix(error, "tensor '%s'", tensor->name);
    return status;
}

static td_status check_indices(const td_subgraph *subgraph, const int *indices, int count,
                               bool optional, missing_list *missing, td_error *error) {
    for (int i = 0; i < count; i++) {
        if (optional && indices[i] == TD_NO_VALUE)
            continue;
        if (indices[i] < 0 || indices[i] >= subgraph->value_count)
            return td_fail(error, TD_INVALID, "it refers to tensor %d, and there are %d",
                           indices[i], subgraph->value_count);
        if (subgraph->values[indices[i]].foreign_type)
            note_missing(missing, "type %s", subgraph->values[indices[i]].foreign_type);
    }
    return TD_OK;
}

static td_status check_operand_counts(const td_node *node, td_error *error) {
    const td_op *op = node->op;
    int min_outputs = op->max_outputs ? op->min_outputs : 1;
    int max_outputs = op->max_outputs ? TD_MAX(op->max_outputs, 0) : 1;
    if (node->input_count < op->min_inputs || node->input_count > op->max_inputs ||
        node->output_count < min_outputs || node->output_count > max_outputs)
        return td_fail(error, TD_INVALID, "it has %d inputs and %d outputs; expected %s",
                       node->input_count, node->output_count, op->operands);
    /* An operator that takes any number of inputs has no optional ones. */
    int required = op->max_inputs == TD_MANY ? node->input_count : op->min_inputs;
    for (int i = 0; i < required; i++)
        if (node->inputs[i] == TD_NO_VALUE)
            return td_fail(error, TD_INVALID, "input %d is left out; expected %s", i, op->operands);
    return TD_OK;
}

static td_status find_operator(const td_subgraph *subgraph, td_node *node, missing_list *missing,
                               td_error *error) {
    const td_op *op = node->op = td_op_find(node->op_name);
    if (!op) {
        note_missing(missing, "operator %s", node->op_name);
        return TD_OK;
    }
    TD_TRY(check_operand_counts(node, error));
    if (op->typed_input < node->input_count && node->inputs[op->typed_input] != TD_NO_VALUE) {
        td_type type = subgraph->values[node->inputs[op->typed_input]].tensor.type;
        if (type != TD_UNTYPED && !td_op_takes(op, type))
            note_missing(missing, "%s on %s", op->name, td_types[type].name);
    }
    return TD_OK;
}

static td_status check_node(const td_subgraph *subgraph, td_node *node, bool *is_set,
                            missing_list *missing, td_error *error) {
    TD_TRY(check_indices(subgraph, node->inputs, node->input_count, true, missing, error));
    TD_TRY(check_indices(subgraph, node->outputs, node->output_count, false, missing, error));
    TD_TRY(check_indices(subgraph, node->intermediates, node->intermediate_count, false,
                         &(missing_list){0}, error));
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] != TD_NO_VALUE && !is_set[node->inputs[i]] &&
            !subgraph->values[node->inputs[i]].foreign_type)
            return td_fail(error, TD_INVALID, "it reads tensor '%s', which nothing before it sets",
                           subgraph->values[node->inputs[i]].tensor.name);
    for (int i = 0; i < node->output_count; i++) {
        if (is_set[node->outputs[i]])
            return td_fail(error, TD_INVALID, "it writes tensor '%s', which is already set",
                           subgraph->values[node->outputs[i]].tensor.name);
        is_set[node->outputs[i]] = true;
    }
    return find_operator(subgraph, node, missing, error);
}

static td_status mark_sources(td_subgraph *subgraph, bool *is_set, td_error *error) {
    for (int i = 0; i < subgraph->input_count; i++) {
        td_value *input = &subgraph->values[subgraph->inputs[i]];
        if (is_set[subgraph->inputs[i]])
            return td_fail(error, TD_INVALID, "tensor '%s' is an input twice", input->tensor.name);
        is_set[subgraph->inputs[i]] = true;
        input->tensor.data = NULL;
        input->is_variable = false;
    }
    bool *is_written = is_set + subgraph->value_count;
    for (int n = 0; n < subgraph->node_count; n++)
        for (int i = 0; i < subgraph->nodes[n].output_count; i++)
            if ((unsigned)subgraph->nodes[n].outputs[i] < (unsigned)subgraph->value_count)
                is_written[subgraph->nodes[n].outputs[i]] = true;
    for (int i = 0; i < subgraph->value_count; i++) {
        td_value *value = &subgraph->values[i];
        td_tensor *tensor = &value->tensor;
        if (value->is_variable && !td_types[tensor->type].is_float &&
            !td_types[tensor->type].is_integer && !value->foreign_type)
            return td_fail(error, TD_INVALID, "variable '%s' is not numeric", tensor->name);
        /* Files cannot tell an empty constant from a tensor with no data. */
        static _Alignas(TD_ALIGNMENT) char no_bytes[TD_SLACK];
        if (!is_set[i] && !is_written[i] && tensor->type != TD_UNTYPED && !td_tensor_count(tensor))
            tensor->data = no_bytes;
        is_set[i] |= tensor->data || value->is_variable;
    }
    return TD_OK;
}

static td_status check_flow(td_subgraph *subgraph, bool *is_set, missing_list *missing,
                            td_error *error) {
    TD_TRY(mark_sources(subgraph, is_set, error));
    for (int n = 0; n < subgraph->node_count; n++) {
        if (check_node(subgraph, &subgraph->nodes[n], is_set, missing, error) != TD_OK) {
            td_error_prefix(error, "node %d (%s)", n, subgraph->nodes[n].op_name);
            return error->status;
        }
    }
    for (int i = 0; i < subgraph->output_count; i++)
        if (!is_set[subgraph->outputs[i]])
            return td_fail(error, TD_INVALID, "nothing sets output '%s'",
                           subgraph->values[subgraph->outputs[i]].tensor.name);
    return TD_OK;
}

static td_status check_subgraph(td_subgraph *subgraph, missing_list *missing, td_error *error) {
    for (int i = 0; i < subgraph->value_count; i++)
        TD_TRY(check_value(&subgraph->values[i], error));
    TD_TRY(check_indices(subgraph, subgraph->inputs, subgraph->input_count, false, missing, error));
    TD_TRY(
        check_indices(subgraph, subgraph->outputs, subgraph->output_count, false, missing, error));
    bool *flags = calloc(2 * (size_t)subgraph->value_count + 1, sizeof *flags);
    td_status status = flags ? check_flow(subgraph, flags, missing, error) : td_fail_memory(error);
    free(flags);
    return status;
}

td_status td_graph_check(td_graph *graph, td_error *error) {
    if (graph->subgraph_count < 1)
        return td_fail(error, TD_INVALID, "the model has no graph");
    for (int i = 0; i < graph->signature_count; i++)
        if (graph->signatures[i].subgraph < 0 ||
            graph->signatures[i].subgraph >= graph->subgraph_count)
            return td_fail(error, TD_INVALID, "a signature refers to subgraph %d, and there are %d",
                           graph->signatures[i].subgraph, graph->subgraph_count);
    missing_list missing = {0};
    for (int i = 0; i < graph->subgraph_count; i++) {
        if (check_subgraph(&graph->subgraphs[i], &missing, error) != TD_OK) {
            if (graph->subgraph_count > 1)
                td_error_prefix(error, "subgraph %d", i);
            return error->status;
        }
    }
    if (missing.text[0])
        return td_fail(error, TD_UNSUPPORTED, TD_LACKS "%s%s", missing.text + 2,
                       missing.is_cut ? ", and more" : "");
    return TD_OK;
}
