/* Text to token ids, as Hugging Face's `tokenizers` library does it.
 *
 * A tokeniser never changes once it is loaded, so any number of threads may use one at once. Time
 * and memory grow in step with the text. */
#ifndef TD_MEDIA_TEXT_TOKENISER_TOKENISER_H
#define TD_MEDIA_TEXT_TOKENISER_TOKENISER_H

#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

typedef struct td_tokeniser td_tokeniser;

typedef enum td_override { TD_OVERRIDE_NONE, TD_OVERRIDE_FALSE, TD_OVERRIDE_TRUE } td_override;

static inline bool td_overridden(bool value, td_override override) {
    return override == TD_OVERRIDE_NONE ? value : override == TD_OVERRIDE_TRUE;
}

/* What the files beside tokenizer.json say. A zeroed struct, or NULL, changes nothing. Nothing here
 * is kept after loading. */
typedef struct td_tokeniser_options {
    /* sentence-transformers' do_lower_case: puts a Lowercase first, unless there is one already. */
    bool lowercases_first;
    /* tokenizer_config.json's do_lower_case, strip_accents and tokenize_chinese_chars, which
     * replace those of a BertNormalizer. For a vocab.txt, `lowercase` and `splits_chinese` are true
     * unless given. Accents follow `lowercase` where nothing speaks of them. */
    td_override lowercase, strip_accents, splits_chinese;
    /* tokenizer_config.json's add_prefix_space, which replaces that of a ByteLevel. */
    td_override adds_prefix_space;
    /* For a vocab.txt only. NULL is BERT's own: [UNK], [CLS], [SEP], [PAD] and [MASK]. */
    const char *unk_token, *cls_token, *sep_token, *pad_token, *mask_token;
} td_tokeniser_options;

/* From the contents of a tokenizer.json, which are not kept. Its `truncation` and `padding` are
 * ignored. A component that is not implemented is TD_UNSUPPORTED, and the message names it. */
td_status td_tokeniser_from_json(td_string json, const td_tokeniser_options *options,
                                 td_tokeniser **tokeniser, td_error *error);
/* BERT's tokeniser from the contents of a vocab.txt, which are not kept. */
td_status td_tokeniser_from_vocab(td_string lines, const td_tokeniser_options *options,
                                  td_tokeniser **tokeniser, td_error *error);
/* Either from a file: a name that ends in ".txt" is a vocab.txt. Links are followed. */
td_status td_tokeniser_load(const char *path, const td_tokeniser_options *options,
                            td_tokeniser **tokeniser, td_error *error);
/* Takes NULL too. */
void td_tokeniser_free(td_tokeniser *tokeniser);

/* One more than the largest id that it can give, added tokens included. */
size_t td_tokeniser_vocabulary_size(const td_tokeniser *tokeniser);
/* As the vocabulary spells it, such as "##ing" or "Ġthe". It lives as long as the tokeniser. `data`
 * is NULL for an id that has no token. */
td_string td_tokeniser_token(const td_tokeniser *tokeniser, int32_t id);
/* How many special tokens are put round one text, or round a pair. */
size_t td_tokeniser_special_count(const td_tokeniser *tokeniser, bool is_pair);
/* The memory that it holds. */
size_t td_tokeniser_bytes(const td_tokeniser *tokeniser);

/* A zeroed struct, or NULL, gives all ids and type ids, with special tokens. */
typedef struct td_encode_options {
    size_t max_tokens; /* Special tokens count. 0 is no limit. */
    bool truncates_left;
    bool truncates_only_second; /* Of a pair. Otherwise the longer text is cut first. */
    bool omits_special_tokens;
    bool wants_details;
} td_encode_options;

typedef struct td_token_detail {
    /* Bytes of the text that the token came from, in whole characters. 0 and 0 if `is_special`. */
    uint32_t start, end;
    int32_t word;    /* Counted from 0 in each text. -1 if `is_special`. */
    int8_t sequence; /* 0 for the first text, 1 for the second. -1 if `is_special`. */
    /* Put there by the post-processor. A "[SEP]" that the text itself spells is not special. */
    bool is_special;
    td_string token; /* As td_tokeniser_token gives it. */
} td_token_detail;

typedef struct td_encoding {
    size_t count;
    int32_t *ids, *type_ids;
    td_token_detail *details; /* NULL unless they were wanted. */
    bool is_truncated;
} td_encoding;

/* Encodes `text`, or a pair unless `second` is NULL. The arrays are taken from `pool`. When it cuts
 * from the right, it tokenises little more than what it keeps.
 *
 * TD_INVALID if a text is not UTF-8. TD_OVER_LIMIT if a text has more than 256 MiB, or if no
 * allowed cut reaches `max_tokens`. */
td_status td_tokeniser_encode(const td_tokeniser *tokeniser, td_string text,
                              const td_string *second, const td_encode_options *options,
                              td_pool *pool, td_encoding *encoding, td_error *error);

/* The tokens of `text` alone, such as a prompt, with no special ones round it. */
td_status td_tokeniser_count(const td_tokeniser *tokeniser, td_string text, size_t *count,
                             td_error *error);

#endif
