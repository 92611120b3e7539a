/* An input is a tokenizer.json or a vocab.txt, then a form feed, then a text to encode. */
#include "media/text/tokeniser/tokeniser.h"
#include "tests/fuzz/fuzz.h"

static bool is_boundary(td_string text, size_t at) {
    return at == text.size || (at < text.size && (text.data[at] & 0xc0) != 0x80);
}

static bool encode(const td_tokeniser *tokeniser, const td_string *texts, size_t count,
                   td_encode_options options, td_pool *pool, td_encoding *out,
                   fuzz_outcome *outcome) {
    td_error error;
    td_status status = td_tokeniser_encode(tokeniser, texts[0], count > 1 ? &texts[1] : NULL,
                                           &options, pool, out, &error);
    if (!fuzz_note_status(outcome, status, &error))
        return false;
    outcome->answers++;
    fuzz_note(outcome, out->ids, out->count * sizeof *out->ids);
    fuzz_note(outcome, out->type_ids, out->count * sizeof *out->type_ids);
    FUZZ_REQUIRE(!options.max_tokens || out->count <= options.max_tokens);
    for (size_t i = 0; i < out->count; i++) {
        FUZZ_REQUIRE((size_t)out->ids[i] < td_tokeniser_vocabulary_size(tokeniser));
        const td_token_detail *detail = out->details ? &out->details[i] : NULL;
        if (!detail || detail->is_special)
            continue;
        td_string text = texts[detail->sequence];
        FUZZ_REQUIRE(detail->start <= detail->end);
        FUZZ_REQUIRE(is_boundary(text, detail->start) && is_boundary(text, detail->end));
        fuzz_note(outcome, &detail->start, sizeof detail->start);
        fuzz_note(outcome, detail->token.data, detail->token.size);
    }
    return true;
}

/* Asking for details, or stopping early, must not change a token. */
static void try_text(const td_tokeniser *tokeniser, td_string text, fuzz_outcome *outcome) {
    td_pool pool = {0};
    td_string texts[] = {text, td_text("The caf\xc3\xa9's  \xe6\x9d\xb1 <mask> 42\n")};
    td_encode_options bare = {.omits_special_tokens = true};
    td_encode_options cut = {.max_tokens = 5, .omits_special_tokens = true, .wants_details = true};
    td_encode_options pair = {.max_tokens = 41,
                              .truncates_left = text.size % 2,
                              .truncates_only_second = text.size % 3 == 0,
                              .wants_details = true};
    td_encoding whole, part;
    if (encode(tokeniser, texts, 1, bare, &pool, &whole, outcome) &&
        encode(tokeniser, texts, 1, cut, &pool, &part, outcome)) {
        FUZZ_REQUIRE(part.count == TD_MIN(whole.count, cut.max_tokens));
        FUZZ_REQUIRE(memcmp(part.ids, whole.ids, part.count * sizeof *part.ids) == 0);
    }
    encode(tokeniser, texts, 2, pair, &pool, &part, outcome);
    encode(tokeniser, texts, 1, (td_encode_options){.wants_details = true}, &pool, &whole, outcome);
    td_pool_clear(&pool);
}

void fuzz_tokeniser(td_string input, unsigned variant, fuzz_outcome *outcome) {
    (void)variant;
    td_string file = td_text_take(&input, '\f');
    td_tokeniser *tokeniser;
    td_error error;
    td_status status = td_text_starts(file, "{")
                           ? td_tokeniser_from_json(file, NULL, &tokeniser, &error)
                           : td_tokeniser_from_vocab(file, NULL, &tokeniser, &error);
    if (fuzz_note_status(outcome, status, &error))
        try_text(tokeniser, input, outcome);
    td_tokeniser_free(tokeniser);
}
