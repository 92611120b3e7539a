/* Tokens by id and by their text. One thread fills it; after that, any may read it. */
#ifndef TD_MEDIA_TEXT_TOKENISER_VOCABULARY_H
#define TD_MEDIA_TEXT_TOKENISER_VOCABULARY_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"

enum { TD_NO_TOKEN = -1, TD_MAX_TOKEN_BYTES = 4096, TD_MAX_TOKENS = (1 << 24) - 1 };

typedef struct td_vocabulary_entry {
    uint32_t start; /* In `texts`. 0 for an id that has no token. */
    uint32_t size;
} td_vocabulary_entry;

/* A zeroed struct may be freed. */
typedef struct td_vocabulary {
    td_buffer texts;
    td_vocabulary_entry *entries;
    size_t size;     /* One more than the largest id. */
    size_t capacity; /* Of `entries`. */
    size_t distinct; /* Texts. */
    /* Open addressing. A slot has 8 bits of the hash above 24 of the id plus one, or is 0. */
    uint32_t *slots;
    unsigned slot_bits;
    /* A bit for the hash of each string of whole characters that begins a longer token. It ends a
     * search as a trie would, at a fraction of the memory and with nothing to sort. */
    uint8_t *beginnings;
} td_vocabulary;

/* Makes room for `count` calls of td_vocabulary_add. */
td_status td_vocabulary_init(td_vocabulary *vocabulary, size_t count, td_error *error);
/* A text that comes twice is found under its later id. */
td_status td_vocabulary_add(td_vocabulary *vocabulary, td_string text, int32_t id, td_error *error);
/* Gives back spare room. */
void td_vocabulary_finish(td_vocabulary *vocabulary);
void td_vocabulary_free(td_vocabulary *vocabulary);
size_t td_vocabulary_bytes(const td_vocabulary *vocabulary);

/* `data` is NULL for an id that has no token. */
static inline td_string td_vocabulary_text(const td_vocabulary *vocabulary, int32_t id) {
    if ((size_t)id >= vocabulary->size || !vocabulary->entries[id].start)
        return (td_string){0};
    td_vocabulary_entry entry = vocabulary->entries[id];
    return (td_string){vocabulary->texts.data + entry.start, entry.size};
}

/* The id of `prefix` followed by `text`, or TD_NO_TOKEN. */
int32_t td_vocabulary_find_joined(const td_vocabulary *vocabulary, td_string prefix,
                                  td_string text);

static inline int32_t td_vocabulary_find(const td_vocabulary *vocabulary, td_string text) {
    return td_vocabulary_find_joined(vocabulary, (td_string){"", 0}, text);
}

typedef struct td_token_match {
    int32_t id;
    uint32_t size; /* Without the prefix. */
} td_token_match;

/* A search for the tokens that are `prefix` followed by the start of `text`. */
typedef struct td_token_search {
    const td_vocabulary *vocabulary;
    td_string prefix, text;
    uint64_t hash;
    size_t at;
} td_token_search;

td_token_search td_token_search_start(const td_vocabulary *vocabulary, td_string prefix,
                                      td_string text);
/* The next match, shortest first. Its id is TD_NO_TOKEN when there are no more. */
td_token_match td_token_search_next(td_token_search *search);
td_token_match td_vocabulary_longest(const td_vocabulary *vocabulary, td_string prefix,
                                     td_string text);

#endif
