/* From what a text model computes to what people ask for: unit vectors, scores and entities. */
#include <math.h>

#include "media/answers/scores.h"
#include "media/text/text_model.h"

void td_text_normalise(float *values, size_t count) {
    double squares = 0;
    for (size_t i = 0; i < count; i++)
        squares += (double)values[i] * values[i];
    double length = fmax(sqrt(squares), 1e-12); /* As in PyTorch. */
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(values[i] / length);
}

static double sum_of_exponentials(const float *logits, size_t count, double largest) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += exp(logits[i] - largest);
    return sum;
}

void td_text_scores(const td_text_info *info, float *logits) {
    size_t count = info->label_count;
    if (count == 1 || info->is_multi_label) {
        for (size_t i = 0; i < count; i++)
            logits[i] = (float)(1 / (1 + exp(-(double)logits[i])));
        return;
    }
    double largest = logits[td_best_class(logits, count)];
    double sum = sum_of_exponentials(logits, count, largest);
    for (size_t i = 0; i < count; i++)
        logits[i] = (float)(exp(logits[i] - largest) / sum);
}

/* Turns offsets in bytes, which mostly rise, into offsets in code points. */
typedef struct cursor {
    const char *text;
    size_t byte, character;
} cursor;

static size_t character_at(cursor *at, size_t byte) {
    while (at->byte < byte)
        at->character += (at->text[at->byte++] & 0xc0) != 0x80;
    while (at->byte > byte)
        at->character -= (at->text[--at->byte] & 0xc0) != 0x80;
    return at->character;
}

/* Drops those labelled "O", and makes offsets count from after the prompt. */
static size_t keep_named(const td_text_input *input, td_entity *entities, size_t count) {
    cursor at = {.text = input->text.data + input->prompt_bytes};
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        td_entity entity = entities[i];
        if (td_text_is(td_text(entity.label), "O") ||
            (input->prompt_bytes && entity.end <= input->prompt_bytes))
            continue;
        entity.start -= TD_MIN(entity.start, input->prompt_bytes);
        entity.end -= input->prompt_bytes;
        entity.start_character = character_at(&at, entity.start);
        entity.end_character = character_at(&at, entity.end);
        entities[kept++] = entity;
    }
    return kept;
}

td_status td_text_entities(const td_text_info *info, const td_text_input *input,
                           const float *logits, td_pool *pool, td_entity **entities, size_t *count,
                           td_error *error) {
    const td_encoding *tokens = &input->tokens;
    if (!tokens->details)
        return td_fail(error, TD_INVALID, "entities need a text, which token ids do not give");
    td_entity *found = *entities = TD_POOL_NEW(pool, td_entity, tokens->count);
    if (!found)
        return td_fail_memory(error);
    size_t groups = 0, members = 0;
    for (size_t i = 0; i < tokens->count; i++, logits += info->label_count) {
        const td_token_detail *token = &tokens->details[i];
        if (token->sequence != 0)
            continue;
        size_t best = td_best_class(logits, info->label_count);
        td_string label = td_text(info->labels[best]);
        bool begins = td_text_starts(label, "B-");
        label = td_text_after(label, begins || td_text_starts(label, "I-") ? 2 : 0);
        if (begins || !groups || !td_text_is(label, found[groups - 1].label)) {
            found[groups++] = (td_entity){.label = label.data, .start = token->start};
            members = 0;
        }
        td_entity *entity = &found[groups - 1];
        double score = 1 / sum_of_exponentials(logits, info->label_count, logits[best]);
        entity->score += (float)((score - entity->score) / (double)++members);
        entity->end = token->end;
    }
    *count = keep_named(input, found, groups);
    return TD_OK;
}
