/* What the operators that cut strings into pieces share. On the running thread. */
#ifndef TD_ENGINE_OPS_TEXT_PIECES_H
#define TD_ENGINE_OPS_TEXT_PIECES_H

#include "engine/graph/runtime.h"

/* Pieces are counted in a first pass, which has no `items`, and stored in a second. */
typedef struct td_pieces {
    td_string *items;
    size_t count;
} td_pieces;

static inline void td_pieces_add(td_pieces *pieces, td_string piece) {
    if (pieces->items)
        pieces->items[pieces->count] = piece;
    pieces->count++;
}

typedef td_status td_cut_fn(td_run *run, const void *context, td_string text, td_pieces *pieces);

/* Cuts each string of input 0. Output 0 gets one more axis, of the pieces, filled up with `filler`;
 * output 1, if there is one, says how many each string has. */
td_status td_cut_strings(td_run *run, td_cut_fn *cut, const void *context, td_string filler);

/* The `infer` of such an operator. */
void td_infer_pieces(struct td_inference *inference);

#endif
