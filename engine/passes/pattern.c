#include "engine/passes/pattern.h"

#include <math.h>

#include "base/half.h"

typedef struct search {
    td_rewrite *self;
    const td_node *root;
    td_type type;
    td_match *result;
} search;

/* What remains to be matched. Each choice is tried with all that follows it. */
typedef struct goal {
    const td_term *term;
    int value;
    const struct goal *next;
} goal;

static bool solve(const search *at, const goal *first, td_match found);

static bool is_number(const search *at, int value, double expected) {
    double given = td_number(at->self, value, TD_MAX_RANK);
    double slack = (float)expected == expected ? 0 : 1e-5 * fabs(expected);
    return fabs(given - expected) <= slack ||
           given == td_half_to_float(td_float_to_half((float)expected));
}

static bool solve_node(const search *at, const goal *first, const td_match *found) {
    const td_term *term = first->term;
    bool is_root = first->value == td_result_of(at->root);
    const td_node *node = is_root ? at->root : td_producer(at->self, first->value);
    if (!td_is_op(node, term->op) || node->input_count > TD_TERM_PARTS ||
        (!is_root && td_has_activation(node)) || (term->holds && !term->holds(at->self, node)))
        return false;
    for (int swap = 0; swap <= td_has_trait(node, TD_OP_COMMUTATIVE); swap++) {
        goal goals[TD_TERM_PARTS];
        for (int i = 0; i < TD_TERM_PARTS; i++)
            goals[i] = (goal){term->parts[i], td_node_input(node, i <= TD_RIGHT ? i ^ swap : i),
                              i + 1 < TD_TERM_PARTS ? &goals[i + 1] : first->next};
        if (solve(at, goals, *found))
            return true;
    }
    return false;
}

static bool capture(const td_term *term, int value, td_match *found) {
    int *slot = &found->values[term->capture];
    if (term->capture && *slot == TD_NO_VALUE)
        *slot = value;
    return !term->capture || *slot == value;
}

static bool solve(const search *at, const goal *first, td_match found) {
    if (!first) {
        *at->result = found;
        return true;
    }
    const td_term *term = first->term;
    if (!term || first->value == TD_NO_VALUE)
        return !term && first->value == TD_NO_VALUE && solve(at, first->next, found);
    const td_builder *builder = &at->self->builder;
    if (!capture(term, first->value, &found) ||
        (term->kind != TD_TERM_CHOICE && !td_type_in(td_type_of(builder, first->value),
                                                     term->types ? term->types : 1u << at->type)))
        return false;
    switch (term->kind) {
    case TD_TERM_ANY:
        return solve(at, first->next, found);
    case TD_TERM_NODE:
        return solve_node(at, first, &found);
    case TD_TERM_NUMBER:
        found.number_rank = TD_MAX(found.number_rank, td_rank_of(builder, first->value));
        return is_number(at, first->value, term->number) && solve(at, first->next, found);
    case TD_TERM_CHOICE:
        for (int i = 0; i < TD_TERM_PARTS && term->parts[i]; i++)
            if (solve(at, &(goal){term->parts[i], first->value, first->next}, found))
                return true;
    }
    return false;
}

bool td_matches(td_rewrite *self, const td_node *root, const td_term *pattern, td_match *match) {
    if (!root || !root->output_count || (pattern->op && !td_is_op(root, pattern->op)))
        return false;
    td_match nothing = {0};
    for (int i = 0; i < TD_MATCH_CAPTURES; i++)
        nothing.values[i] = TD_NO_VALUE;
    search at = {self, root, td_type_of(&self->builder, td_result_of(root)), match};
    return solve(&at, &(goal){pattern, td_result_of(root), NULL}, nothing);
}
