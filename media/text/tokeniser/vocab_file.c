/* BERT's vocab.txt, a token on each line, read as the tokenizer.json that it stands for. */
#include "base/buffer.h"
#include "media/text/tokeniser/tokeniser.h"
#include "media/text/tokeniser/unicode.h"

enum { UNKNOWN, CLS, SEP, PAD, MASK, SPECIAL_COUNT };

typedef struct special {
    const char *text;
    size_t id; /* SIZE_MAX until it is found. */
} special;

static void write_string(td_buffer *json, td_string text) {
    td_buffer_text(json, "\"");
    size_t written = 0;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] == '"' || text.data[i] == '\\') {
            td_buffer_append(json, text.data + written, i - written);
            td_buffer_text(json, "\\");
            written = i;
        }
    }
    td_buffer_append(json, text.data + written, text.size - written);
    td_buffer_text(json, "\"");
}

/* Not td_text_take_line, which trims: spaces belong to the token. */
static td_string take_line(td_string *rest) {
    td_string line = {rest->data, 0};
    while (line.size < rest->size && line.data[line.size] != '\n' && line.data[line.size] != '\r')
        line.size++;
    *rest = td_text_after(*rest, line.size);
    td_text_take_line(rest);
    return line;
}

static void write_model(td_buffer *json, td_string lines, special *specials) {
    td_buffer_text(json, "\"model\":{\"type\":\"WordPiece\",\"unk_token\":");
    write_string(json, td_text(specials[UNKNOWN].text));
    td_buffer_text(json, ",\"vocab\":{");
    for (size_t id = 0; lines.size; id++) {
        td_string token = take_line(&lines);
        for (size_t i = 0; i < SPECIAL_COUNT; i++)
            if (td_text_is(token, specials[i].text))
                specials[i].id = id;
        td_buffer_text(json, id ? "," : "");
        write_string(json, token);
        td_buffer_format(json, ":%zu", id);
    }
    td_buffer_text(json, "}}");
}

static td_status write_tokeniser(td_buffer *json, td_string lines, special *specials,
                                 td_error *error) {
    td_buffer_text(json, "{\"normalizer\":{\"type\":\"BertNormalizer\"},"
                         "\"pre_tokenizer\":{\"type\":\"BertPreTokenizer\"},");
    write_model(json, lines, specials);
    td_buffer_text(json, ",\"added_tokens\":[");
    for (size_t i = 0; i < SPECIAL_COUNT; i++) {
        if (specials[i].id == SIZE_MAX && i <= SEP)
            return td_fail(error, TD_INVALID, "the vocabulary has no line '%s'", specials[i].text);
        if (specials[i].id == SIZE_MAX)
            continue;
        td_buffer_format(json, "%s{\"special\":true,\"content\":", i ? "," : "");
        write_string(json, td_text(specials[i].text));
        td_buffer_text(json, "}");
    }
    td_buffer_format(json,
                     "],\"post_processor\":{\"type\":\"BertProcessing\","
                     "\"cls\":[\"\",%zu],\"sep\":[\"\",%zu]}}",
                     specials[CLS].id, specials[SEP].id);
    return json->failed ? td_fail_memory(error) : TD_OK;
}

td_status td_tokeniser_from_vocab(td_string lines, const td_tokeniser_options *options,
                                  td_tokeniser **tokeniser, td_error *error) {
    static const char *const usual[] = {"[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"};
    td_tokeniser_options given = options ? *options : (td_tokeniser_options){0};
    const char *names[] = {given.unk_token, given.cls_token, given.sep_token, given.pad_token,
                           given.mask_token};
    special specials[SPECIAL_COUNT];
    for (size_t i = 0; i < SPECIAL_COUNT; i++)
        specials[i] = (special){names[i] ? names[i] : usual[i], SIZE_MAX};
    *tokeniser = NULL;
    TD_TRY(td_utf8_check(lines, "the vocabulary", error));
    td_buffer json = {0};
    td_status status = write_tokeniser(&json, td_text_without_bom(lines), specials, error);
    if (status == TD_OK)
        status =
            td_tokeniser_from_json((td_string){json.data, json.size}, options, tokeniser, error);
    td_buffer_free(&json);
    return status;
}
