/* Trees of operators to look for, written as static data:
 *
 *     enum { X = 1 };
 *     static const td_term *const swish =
 *         TD_NODE("MUL", TD_NODE("LOGISTIC", TD_ANY(X)), TD_ANY(X));
 *
 * A commutative operator matches either way round. No node but the root may have a fused
 * activation, and every value has the type of the root's output unless its term says otherwise. */
#ifndef TD_ENGINE_PASSES_PATTERN_H
#define TD_ENGINE_PASSES_PATTERN_H

#include "engine/passes/rewrite.h"

enum { TD_TERM_PARTS = 3, TD_MATCH_CAPTURES = 12 };

typedef enum td_term_kind {
    TD_TERM_ANY,
    TD_TERM_NODE,   /* An output of `op`, whose inputs are the `parts`. */
    TD_TERM_CHOICE, /* Any of the `parts`. */
    /* A constant of one element. It must be `number`; if a float cannot hold that, it may be what
     * printing or FP16 leaves of it. */
    TD_TERM_NUMBER,
} td_term_kind;

/* Describes a value. */
typedef struct td_term {
    td_term_kind kind;
    const char *op;
    const struct td_term *parts[TD_TERM_PARTS];
    double number;
    int capture;    /* From 1. Terms with the same one stand for the same value. */
    uint32_t types; /* If not 0. */
    bool (*holds)(td_rewrite *self, const td_node *node); /* If set, a further test of the node. */
} td_term;

#define TD_TERM(...) (&(const td_term){__VA_ARGS__})
#define TD_ANY(slot) TD_TERM(TD_TERM_ANY, .capture = (slot))
#define TD_NUMBER(value) TD_TERM(TD_TERM_NUMBER, .number = (value))
#define TD_NODE(name, ...) TD_TERM(TD_TERM_NODE, name, .parts = {__VA_ARGS__})
#define TD_CHOICE(...) TD_TERM(TD_TERM_CHOICE, .parts = {__VA_ARGS__})

typedef struct td_match {
    int values[TD_MATCH_CAPTURES]; /* TD_NO_VALUE where nothing was captured. */
    int number_rank;               /* The most axes among the numbers, which broadcast. */
} td_match;

/* Whether `root`, which may be NULL, makes a value that the pattern describes. */
bool td_matches(td_rewrite *self, const td_node *root, const td_term *pattern, td_match *match);

#endif
