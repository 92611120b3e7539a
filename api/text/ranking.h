/* What the APIs that rank documents or labels share. Private to api/. */
#ifndef TD_API_TEXT_RANKING_H
#define TD_API_TEXT_RANKING_H

#include "api/text/body.h"

typedef struct td_rank {
    size_t index;
    float score;
} td_rank;

/* Best first; ties go to the lower index, and NaN comes last. NULL when memory is short. */
td_rank *td_rank_scores(const float *scores, size_t count, td_pool *pool);

/* Adds a pair of "query" with each of the list `name`: strings, or objects with a "text". */
td_status td_ranking_read(const td_text_body *body, const char *name);
/* After the run: the request's pairs by their logits, or by the sigmoids of those. */
td_rank *td_ranking_of(td_request *request, bool wants_logits);

#endif
