/* Unigram: of all the ways to spell a word in tokens, the one whose scores have the largest sum. */
#include "media/text/tokeniser/model.h"

enum { UNKNOWN_PENALTY = 10 };

typedef struct unigram {
    td_vocabulary *vocabulary;
    double *scores;
    double least_score;
    const int32_t *byte_ids;
} unigram;

/* The best spelling of the word up to some byte. */
typedef struct path {
    double score;
    int32_t id;    /* Of its last token. */
    uint32_t size; /* Likewise, or 0 while there is no path. */
} path;

static td_status add_token(void *context, const td_setting *item, td_error *error) {
    unigram *self = context;
    int32_t id = (int32_t)self->vocabulary->size;
    if (item->kind != TD_SETTING_ARRAY || item->count != 2 ||
        item->first->kind != TD_SETTING_STRING || item->first->next->kind != TD_SETTING_NUMBER)
        return td_fail(error, TD_INVALID, "item %d of 'vocab' is not a token and its score", id);
    double score = self->scores[id] = item->first->next->number;
    self->least_score = id ? TD_MIN(self->least_score, score) : score;
    return td_vocabulary_add(self->vocabulary, item->first->text, id, error);
}

static td_status load(td_token_model *model, const td_setting *settings, td_pool *pool,
                      td_error *error) {
    const td_setting *vocab;
    TD_TRY(td_setting_require(settings, "vocab", TD_SETTING_ARRAY, &vocab, error));
    TD_TRY(td_setting_index(settings, "unk_id", &model->unknown, error));
    if (model->unknown != TD_NO_TOKEN && (size_t)model->unknown >= vocab->count)
        return td_fail(error, TD_INVALID, "'unk_id' is not in the vocabulary");
    TD_TRY(td_vocabulary_init(&model->vocabulary, vocab->count, error));
    unigram *self = TD_POOL_NEW(pool, unigram, 1);
    if (!self || !(self->scores = TD_POOL_NEW(pool, double, vocab->count)))
        return td_fail_memory(error);
    self->vocabulary = &model->vocabulary;
    model->state = self;
    model->token_count = vocab->count;
    TD_TRY(td_setting_each(vocab, add_token, self, error));
    return td_token_model_load_bytes(model, settings, pool, &self->byte_ids, error);
}

/* Whether the token made the best path so far to its end. Of equals, the first stays. */
static inline bool extend(path *from, int32_t id, size_t size, double score) {
    path candidate = {from->score + score, id, (uint32_t)size};
    bool is_better = !from[size].size || candidate.score > from[size].score;
    if (is_better)
        from[size] = candidate;
    return is_better;
}

static td_status find_paths(const td_token_model *model, td_string word, path *paths,
                            td_error *error) {
    const unigram *self = model->state;
    memset(paths, 0, (word.size + 1) * sizeof *paths);
    for (size_t at = 0, size; at < word.size; at += size) {
        size = td_utf8_size(word.data[at]);
        bool is_known = false;
        td_token_search search =
            td_token_search_start(self->vocabulary, td_text(""), td_text_after(word, at));
        for (td_token_match match; (match = td_token_search_next(&search)).id != TD_NO_TOKEN;) {
            extend(&paths[at], match.id, match.size, self->scores[match.id]);
            is_known |= match.size == size;
        }
        if (!is_known &&
            extend(&paths[at], model->unknown, size, self->least_score - UNKNOWN_PENALTY) &&
            model->unknown == TD_NO_TOKEN)
            return td_fail_without_unknown(error);
    }
    return TD_OK;
}

/* Neighbouring unknowns are one token, or else one for each of their bytes. */
static td_status add_unknown(const td_token_model *model, const td_piece *word, size_t start,
                             size_t end, td_token_job *job) {
    const unigram *self = model->state;
    td_string text = {word->text.data + start, end - start};
    int32_t id = td_vocabulary_find(self->vocabulary, text);
    if (id != TD_NO_TOKEN || !td_has_byte_tokens(self->byte_ids, text))
        return td_token_job_add(job, id == TD_NO_TOKEN ? model->unknown : id, word, start, end,
                                text);
    for (size_t i = 0; i < text.size; i++)
        TD_TRY(td_token_model_add(model, self->byte_ids[(uint8_t)text.data[i]], word, start, end,
                                  job));
    return TD_OK;
}

static td_status encode(const td_token_model *model, const td_piece *word, td_token_job *job) {
    size_t size = word->text.size;
    path *paths = td_scratch_array(&job->scratch[0], size + 1, sizeof *paths);
    if (!paths)
        return td_fail_memory(job->error);
    TD_TRY(find_paths(model, word->text, paths, job->error));
    /* Walking back, move each token of the best path from its end to its start. */
    path moved = paths[size];
    for (size_t at = size; at;) {
        at -= moved.size;
        path before = paths[at];
        paths[at] = moved;
        moved = before;
    }
    for (size_t start = 0, end; start < size; start = end) {
        end = start + paths[start].size;
        if (paths[start].id != model->unknown) {
            TD_TRY(td_token_model_add(model, paths[start].id, word, start, end, job));
            continue;
        }
        while (end < size && paths[end].id == model->unknown)
            end += paths[end].size;
        TD_TRY(add_unknown(model, word, start, end, job));
    }
    return TD_OK;
}

const td_token_model_kind td_unigram = {load, encode};
