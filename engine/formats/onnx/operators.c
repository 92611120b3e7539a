/* Finds the rule for a node by its domain and that domain's opset, and applies it. */
#include <inttypes.h>

#include "engine/formats/onnx/fields.h"
#include "engine/formats/onnx/lower_ml.h"
#include "engine/formats/onnx/reader.h"
#include "engine/ops/registry.h"

static const td_onnx_rule *const standard_families[] = {
    td_onnx_elementwise_rules, td_onnx_shape_rules,
    td_onnx_moving_rules,      td_onnx_product_rules,
    td_onnx_convolution_rules, td_onnx_quantisation_rules,
    td_onnx_activation_rules,  td_onnx_reduction_rules,
    td_onnx_norm_rules,        td_onnx_pool_rules,
    td_onnx_image_rules,       td_onnx_generator_rules,
    td_onnx_einsum_rules,      td_onnx_sequence_model_rules,
    td_onnx_control_rules,     td_onnx_sequence_rules,
    td_onnx_string_rules,      td_onnx_signal_rules,
    td_onnx_patch_rules,       td_onnx_state_rules,
    td_onnx_retired_rules,     NULL,
};

static const td_onnx_rule *const microsoft_families[] = {
    td_onnx_microsoft_rules,         td_onnx_microsoft_attention_rules,
    td_onnx_microsoft_integer_rules, td_onnx_microsoft_block_rules,
    td_onnx_microsoft_string_rules,  NULL,
};

static const td_onnx_rule *const ml_families[] = {
    td_onnx_ml_feature_rules,
    td_onnx_ml_linear_rules,
    td_onnx_ml_tree_rules,
    td_onnx_ml_map_rules,
    NULL,
};

static const struct domain {
    const char *name;
    int newest_opset; /* A later one may change the meaning of an operator. */
    const td_onnx_rule *const *families;
} domains[] = {
    {"", 29, standard_families},
    {"ai.onnx.ml", 5, ml_families},
    /* ONNX Runtime has never changed a meaning, whatever version files give. */
    {"com.microsoft", INT32_MAX, microsoft_families},
};

static td_string plain_domain(td_string name) {
    return td_text_is(name, "ai.onnx") ? td_text("") : name;
}

/* NULL for one that has no rules. */
static const struct domain *find_domain(td_string name) {
    for (size_t i = 0; i < TD_COUNT_OF(domains); i++)
        if (td_text_is(name, domains[i].name))
            return &domains[i];
    return NULL;
}

static void read_opset(td_onnx *onnx, td_proto message, td_opset *opset) {
    td_string name = plain_domain(td_proto_string(message, OPSET_DOMAIN));
    *opset = (td_opset){td_onnx_keep(onnx, name), td_proto_int(message, OPSET_VERSION, 0)};
    const struct domain *domain = find_domain(name);
    if (!domain)
        return;
    if (opset->version < 1 || opset->version > domain->newest_opset)
        td_onnx_fail(onnx, TD_UNSUPPORTED, "the model has opset %" PRId64 "%s%s; expected up to %d",
                     opset->version, name.size ? " of " : "", domain->name, domain->newest_opset);
    td_onnx_entry *entry = td_onnx_add_entry(onnx, &onnx->opsets, (td_onnx_entry){.name = name});
    if (entry)
        entry->number = (int)opset->version;
}

void td_onnx_read_opsets(td_onnx *onnx, td_proto model) {
    td_graph *graph = onnx->builder.graph;
    graph->opsets =
        td_build_alloc(&onnx->builder, td_proto_count(model, MODEL_OPSET), sizeof *graph->opsets);
    for (td_proto message; graph->opsets && td_proto_next(&model, MODEL_OPSET, &message);)
        read_opset(onnx, message, &graph->opsets[graph->opset_count++]);
}

static const td_onnx_rule *rule_in(const struct domain *domain, td_string type, int64_t opset) {
    for (const td_onnx_rule *const *family = domain->families; *family; family++)
        for (const td_onnx_rule *rule = *family; rule->name; rule++)
            if (rule->name[0] == type.data[0] && td_text_is(type, rule->name) &&
                opset >= rule->since)
                return rule;
    return NULL;
}

const td_onnx_rule *td_onnx_find_rule(const td_onnx *onnx, td_proto node, int64_t *opset) {
    td_string name = plain_domain(td_proto_string(node, NODE_DOMAIN));
    td_string type = td_proto_string(node, NODE_TYPE);
    const struct domain *domain = find_domain(name);
    if (!domain || !type.size)
        return NULL;
    const td_onnx_entry *imported =
        td_onnx_table_find(&onnx->opsets, (td_onnx_entry){.name = name});
    *opset = imported ? imported->number : domain->newest_opset;
    return rule_in(domain, type, *opset);
}

int td_onnx_emit(td_onnx_node *node, const td_call_spec *call) {
    const td_op *op = td_op_find(call->op);
    int count = op && op->max_outputs > 1 ? TD_MAX(node->output_count, op->min_outputs) : 1;
    int *outputs = TD_POOL_NEW(&node->pool, int, (size_t)count);
    if (!td_build_allocated(node->builder, outputs))
        return TD_NO_VALUE;
    td_build_node(node->builder, call, outputs, count);
    for (int i = 0; i < count; i++)
        td_onnx_set_output(node, i, outputs[i]);
    return outputs[0];
}

int td_onnx_forward(td_onnx_node *node, const char *op, td_attrs extra) {
    int count = node->attr_count + extra.count;
    td_attr *attrs = TD_POOL_NEW(&node->pool, td_attr, (size_t)count);
    if (!td_build_allocated(node->builder, attrs))
        return TD_NO_VALUE;
    for (int i = 0; i < node->attr_count; i++) {
        attrs[i] = node->attrs[i].value;
        attrs[i].name = td_onnx_keep(node->reader, td_text(attrs[i].name));
    }
    for (int i = 0; i < extra.count; i++)
        attrs[node->attr_count + i] = extra.items[i];
    return td_onnx_emit(
        node, &(td_call_spec){op, node->inputs, node->input_count, .attrs = {attrs, count}});
}

void td_onnx_lower(td_onnx_node *node) {
    const td_onnx_rule *rule = node->rule;
    if (td_onnx_find_attr(node, "broadcast") && td_onnx_find_attr(node, "axis"))
        td_build_fail(node->builder, TD_UNSUPPORTED,
                      "it broadcasts as before opset 7; convert the model");
    td_type type = td_type_of(node->builder, td_onnx_input(node, rule->typed_input));
    for (int i = 0; !rule->keeps_halves && i < node->input_count; i++)
        node->inputs[i] = td_onnx_widen(node, node->inputs[i]);
    node->outputs[0] =
        rule->lower ? rule->lower(node) : td_onnx_forward(node, rule->op, TD_NO_ATTRS);
    for (int i = 0; !rule->keeps_halves && i < node->output_count; i++)
        node->outputs[i] = td_onnx_narrow(node, node->outputs[i], type);
}

/* `inner` has its attributes and outputs. */
static int lower_inner(td_onnx_node *inner, const td_call_spec *call) {
    const struct domain *standard = find_domain(td_text(""));
    inner->opset = standard->newest_opset;
    inner->rule = rule_in(standard, td_text(call->op), inner->opset);
    inner->input_count = call->input_count;
    while (inner->input_count && call->inputs[inner->input_count - 1] == TD_NO_VALUE)
        inner->input_count--;
    inner->inputs = TD_POOL_NEW(&inner->pool, int, (size_t)inner->input_count + 1);
    if (!inner->rule)
        td_build_fail(inner->builder, TD_UNSUPPORTED, TD_LACKS "operator %.100s", call->op);
    else if (td_build_allocated(inner->builder, inner->inputs) && td_build_ok(inner->builder)) {
        memcpy(inner->inputs, call->inputs, (size_t)inner->input_count * sizeof(int));
        td_onnx_lower(inner);
    }
    td_pool_clear(&inner->pool);
    return td_build_ok(inner->builder) ? inner->outputs[0] : TD_NO_VALUE;
}

int td_onnx_apply(td_onnx_node *node, const td_call_spec *call) {
    td_onnx_node inner = {node->reader, node->builder, .outputs = &(int){TD_NO_VALUE},
                          .output_count = 1};
    inner.attrs = TD_POOL_NEW(&inner.pool, td_onnx_attr, (size_t)call->attrs.count);
    td_build_allocated(node->builder, inner.attrs);
    for (int i = 0; inner.attrs && i < call->attrs.count; i++) {
        const td_attr *attr = &call->attrs.items[i];
        if (attr->name)
            inner.attrs[inner.attr_count++] = (td_onnx_attr){*attr, .is_list = attr->count != 1};
    }
    return lower_inner(&inner, call);
}

int td_onnx_delegate(td_onnx_node *node, const td_call_spec *call) {
    td_onnx_node inner = *node;
    inner.pool = (td_pool){0};
    return lower_inner(&inner, call);
}

int td_onnx_lower_alias(td_onnx_node *node) {
    return td_onnx_delegate(
        node, &(td_call_spec){node->rule->op, node->inputs, .input_count = node->input_count});
}

void td_onnx_refuse_input(const td_onnx_node *node, int index, const char *name) {
    if (td_onnx_input(node, index) != TD_NO_VALUE)
        td_build_fail(node->builder, TD_UNSUPPORTED, "tensord does not support its input '%s'",
                      name);
}

void td_onnx_refuse_flag(const td_onnx_node *node, const char *name) {
    if (td_onnx_int(node, name, 0))
        td_build_fail(node->builder, TD_UNSUPPORTED, "tensord does not support its attribute '%s'",
                      name);
}
