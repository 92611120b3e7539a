#include "engine/formats/booster/booster.h"

#include "engine/builder/idioms.h"

static int best_class(td_builder *b, int scores) {
    int index =
        TD_OP_WITH(b, "ARG_MAX", TD_ATTRS(TD_INT("keep_dims", 1)), scores, td_build_int(b, 1));
    return td_build_cast(b, index, TD_FP32);
}

static int exceeds(td_builder *b, int x, double threshold) {
    return td_build_cast(b, td_build_with_number(b, "GREATER", x, threshold), TD_FP32);
}

static int apply_link(td_builder *b, td_link link, int margins) {
    switch (link) {
    case TD_LINK_IDENTITY:
        break;
    case TD_LINK_SIGMOID:
        return TD_OP(b, "LOGISTIC", margins);
    case TD_LINK_SOFTMAX:
        return TD_OP(b, "SOFTMAX", margins);
    case TD_LINK_BEST_CLASS:
        return best_class(b, margins);
    case TD_LINK_STEP:
        return exceeds(b, margins, 0);
    case TD_LINK_EXP:
        return TD_OP(b, "EXP", margins);
    case TD_LINK_SOFTPLUS:
        return TD_OP(b, "SOFTPLUS", margins);
    case TD_LINK_SIGNED_SQUARE:
        return TD_OP(b, "MUL", margins, TD_OP(b, "ABS", margins));
    }
    return margins;
}

static int build_answer(const td_booster *booster, const td_class_output *classes, int margins) {
    td_builder *b = booster->forest.builder;
    if (!classes->is_classifier)
        return apply_link(b, booster->link, margins);
    if (!classes->gives_probabilities && booster->output_count > 1)
        return best_class(b, margins);
    int scores = apply_link(
        b, booster->link == TD_LINK_BEST_CLASS ? TD_LINK_SOFTMAX : booster->link, margins);
    if (!classes->gives_probabilities)
        return exceeds(b, scores, classes->threshold);
    if (booster->output_count > 1 || classes->columns != 2)
        return scores;
    int rest = TD_OP(b, "SUB", td_build_number(b, TD_FP32, 1), scores);
    return TD_OP_WITH(b, "CONCATENATION", TD_ATTRS(TD_INT("axis", 1)), rest, scores);
}

static void build_entry(const td_booster *booster, const td_class_output *classes, td_type type) {
    td_builder *b = booster->forest.builder;
    td_subgraph *subgraph = b->subgraph = &b->graph->subgraphs[b->graph->subgraph_count++];
    subgraph->inputs = td_build_alloc(b, 1, sizeof(int));
    subgraph->outputs = td_build_alloc(b, 1, sizeof(int));
    b->name = "margins";
    int x = td_build_value(
        b, &(td_value){{"input__0", type, .shape = TD_SHAPE(1, (int64_t)booster->feature_count)},
                       .free_axes = 1});
    int margins = td_build_forest(&booster->forest, x, booster->base, booster->output_count,
                                  booster->attrs, TD_FP32);
    b->name = "scores";
    int y = build_answer(booster, classes, margins);
    if (!td_build_ok(b))
        return;
    subgraph->values[y].tensor.name = "output__0";
    subgraph->inputs[subgraph->input_count++] = x;
    subgraph->outputs[subgraph->output_count++] = y;
}

void td_build_booster(const td_booster *booster, const td_class_output *classes) {
    td_builder *b = booster->forest.builder;
    td_graph *graph = b->graph;
    graph->subgraphs = td_build_alloc(b, 2, sizeof *graph->subgraphs);
    graph->signatures = td_build_alloc(b, 1, sizeof *graph->signatures);
    if (!td_build_ok(b))
        return;
    build_entry(booster, classes, TD_FP32);
    if (booster->compares_doubles) {
        graph->signatures[graph->signature_count++] =
            (td_graph_signature){"fp64", .subgraph = graph->subgraph_count};
        build_entry(booster, classes, TD_FP64);
    }
}
