/* The proof that a model keeps the rows of a request apart, for every number of rows.
 *
 * While a plan for one row is made, each tensor is marked with what it would be if the request had
 * N rows. An operator's prepare function derives its outputs' marks from its inputs', by an
 * argument that holds for every N. It proves nothing by default: outputs that it does not mark are
 * mixed, and so are all of them if it leaves an input unasked that is not shared. */
#ifndef TD_ENGINE_GRAPH_ROWS_H
#define TD_ENGINE_GRAPH_ROWS_H

#include "engine/graph/op.h"

typedef enum td_rows_kind {
    TD_ROWS_MIXED,   /* Nothing is proved. */
    TD_ROWS_SHARED,  /* The same as for one row, whichever that is. */
    TD_ROWS_STACKED, /* The tensors of the N rows, joined along `axis`. */
    TD_ROWS_COUNTED, /* A few numbers, such as a shape, that depend on N and on no row's data. */
} td_rows_kind;

enum { TD_MOST_COUNTS = 32 };

/* How a stacked tensor departs from what each row would give alone, where it comes from counting
 * the rows, as exporters do to index them. Zeroed, it does not. Operators follow the stacking as
 * for any tensor; one that says nothing of the numbering leaves it lost. */
typedef struct td_numbering {
    bool is_lost;    /* Only the shape is that of a stacked tensor. */
    int64_t step;    /* The elements of row n are n times this larger. */
    int64_t limit;   /* For one row they lie from 0 up to, and without, this. */
    uint32_t places; /* If not 0, that holds only at these places of the last axis. */
} td_numbering;

typedef struct td_rows {
    td_rows_kind kind;
    /* If stacked. Each row's axis is cut into `groups` equal parts, and the rows' first parts are
     * joined, then their second parts, and so on: a [T, N] that was flattened has T groups. */
    int axis;
    int64_t groups;
    td_numbering numbering;
    /* If counted, a bit for each element: those that are N times as large, and those that depend on
     * N in any other way. */
    uint32_t scaled, varying;
} td_rows;

/* An input that is left out is shared. */
td_rows td_prep_rows(td_prep *prep, int input);
void td_prep_set_rows(td_prep *prep, int output, td_rows rows);
/* For the only output, which the operator also marks as stacked. */
void td_prep_set_numbering(td_prep *prep, td_numbering numbering);

static inline bool td_is_numbered(td_rows rows) {
    return rows.numbering.is_lost || rows.numbering.step;
}

#endif
