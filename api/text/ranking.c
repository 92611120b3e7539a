#include "api/text/ranking.h"

#include <math.h>
#include <stdlib.h>

static int best_first(const void *a, const void *b) {
    const td_rank *left = a, *right = b;
    int order = !isnan(right->score) - !isnan(left->score);
    order = order ? order : (left->score < right->score) - (left->score > right->score);
    return order ? order : (left->index > right->index) - (left->index < right->index);
}

td_rank *td_rank_scores(const float *scores, size_t count, td_pool *pool) {
    td_rank *ranks = TD_POOL_NEW(pool, td_rank, count);
    if (!ranks)
        return NULL;
    for (size_t i = 0; i < count; i++)
        ranks[i] = (td_rank){i, scores[i]};
    qsort(ranks, count, sizeof *ranks, best_first);
    return ranks;
}

static td_status add_pair(const td_text_body *body, td_string json, void *query) {
    td_text_item item = {.first = *(const td_string *)query};
    if (*json.data == '{')
        TD_TRY(td_body_member(body, json, "text", &json));
    TD_TRY(td_body_string(body, json, &item.second));
    return td_texts_add(body->request, item, body->error);
}

td_status td_ranking_read(const td_text_body *body, const char *name) {
    td_string query, documents;
    TD_TRY(td_body_require(body, "query", &query));
    TD_TRY(td_body_string(body, query, &query));
    TD_TRY(td_body_require(body, name, &documents));
    return td_body_each(body, documents, add_pair, &query);
}

td_rank *td_ranking_of(td_request *request, bool wants_logits) {
    const td_texts *texts = request->texts;
    /* Sorted before the sigmoid, which rounds large logits to the same score. */
    td_rank *ranks = td_rank_scores(texts->jobs->values, texts->count, &request->pool);
    for (size_t i = 0; ranks && !wants_logits && i < texts->count; i++)
        td_text_scores(td_text_model_describe(request->model->text), &ranks[i].score);
    return ranks;
}
