/* The writer of each route's reply. Private to this folder. */
#ifndef TD_API_TEI_REPLIES_H
#define TD_API_TEI_REPLIES_H

#include "api/core/exchange.h"

/* The `form` of the request's texts. */
typedef struct td_tei_form {
    size_t dimensions, best_labels;
    bool normalises, wants_logits, returns_text;
    bool is_batch; /* Otherwise the one prediction comes in no list. */
} td_tei_form;

td_write_fn td_tei_write_embeddings, td_tei_write_token_embeddings, td_tei_write_similarities,
    td_tei_write_ranks, td_tei_write_predictions, td_tei_write_tokens;

#endif
