#include "media/text/tokeniser/vocabulary.h"

#include <stdlib.h>

#include "base/memory.h"
#include "media/text/tokeniser/unicode.h"

enum { ID_BITS = 24, ID_MASK = (1 << ID_BITS) - 1 };
/* Ids may have gaps, but not such that a small file takes much memory. */
enum { MAX_UNUSED_IDS = 1 << 18 };
/* The filter has a byte for each slot, which is 2^3 bits. */
enum { FILTER_EXTRA_BITS = 3 };

static const uint64_t empty_hash = 0x2545f4914f6cdd1d;

static inline uint64_t hash_more(uint64_t hash, const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ (uint8_t)bytes[i]) * UINT64_C(0x9e3779b97f4a7c15);
    return hash;
}

static inline uint32_t tag_of(uint64_t hash) {
    return (uint32_t)hash & ~(uint32_t)ID_MASK;
}

static inline size_t filter_bit(const td_vocabulary *self, uint64_t hash) {
    return hash >> (64 - self->slot_bits - FILTER_EXTRA_BITS);
}

/* Tokens are too short for a call of memcmp to pay. */
static inline bool are_equal(const char *a, const char *b, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (a[i] != b[i])
            return false;
    return true;
}

/* The slot that has the token, or else the empty one where it would go. */
static inline uint32_t *probe(const td_vocabulary *self, uint64_t hash, td_string prefix,
                              td_string text) {
    size_t mask = ((size_t)1 << self->slot_bits) - 1;
    for (size_t i = hash >> (64 - self->slot_bits);; i = (i + 1) & mask) {
        uint32_t *slot = &self->slots[i];
        if (!*slot)
            return slot;
        if (tag_of(*slot) != tag_of(hash))
            continue;
        td_vocabulary_entry entry = self->entries[(*slot & ID_MASK) - 1];
        const char *token = self->texts.data + entry.start;
        if (entry.size == prefix.size + text.size && are_equal(token, prefix.data, prefix.size) &&
            are_equal(token + prefix.size, text.data, text.size))
            return slot;
    }
}

td_status td_vocabulary_init(td_vocabulary *self, size_t count, td_error *error) {
    if (count > TD_MAX_TOKENS)
        return td_fail(error, TD_OVER_LIMIT, "there are over %d tokens", TD_MAX_TOKENS);
    *self = (td_vocabulary){.capacity = count + 1, .slot_bits = 4};
    while ((size_t)1 << self->slot_bits < 2 * count)
        self->slot_bits++;
    self->entries = calloc(self->capacity, sizeof *self->entries);
    self->slots = calloc((size_t)1 << self->slot_bits, sizeof *self->slots);
    self->beginnings = calloc((size_t)1 << self->slot_bits, 1);
    td_buffer_append(&self->texts, "", 1); /* So that no token starts at 0. */
    bool has_memory = self->entries && self->slots && self->beginnings && !self->texts.failed;
    return has_memory ? TD_OK : td_fail_memory(error);
}

static td_status make_entry(td_vocabulary *self, size_t id, td_error *error) {
    size_t limit = TD_MIN(((size_t)1 << self->slot_bits) + MAX_UNUSED_IDS, (size_t)TD_MAX_TOKENS);
    if (id >= limit)
        return td_fail(error, TD_OVER_LIMIT, "the id %zu is far beyond the number of tokens", id);
    if (id >= self->capacity) {
        size_t capacity = id + id / 8 + 1;
        td_vocabulary_entry *entries = realloc(self->entries, capacity * sizeof *entries);
        if (!entries)
            return td_fail_memory(error);
        memset(entries + self->capacity, 0, (capacity - self->capacity) * sizeof *entries);
        self->entries = entries;
        self->capacity = capacity;
    }
    if (self->entries[id].start)
        return td_fail(error, TD_INVALID, "two tokens have the id %zu", id);
    self->size = TD_MAX(self->size, id + 1);
    return TD_OK;
}

td_status td_vocabulary_add(td_vocabulary *self, td_string text, int32_t id, td_error *error) {
    if (text.size > TD_MAX_TOKEN_BYTES || self->texts.size > INT32_MAX)
        return td_fail(error, TD_OVER_LIMIT, "token %d has over %d bytes, or all have over 2 GiB",
                       id, TD_MAX_TOKEN_BYTES);
    TD_TRY(make_entry(self, (size_t)id, error));
    self->entries[id] = (td_vocabulary_entry){(uint32_t)self->texts.size, (uint32_t)text.size};
    td_buffer_append(&self->texts, text.data, text.size);
    if (self->texts.failed)
        return td_fail_memory(error);
    uint64_t hash = empty_hash;
    for (size_t at = 0, size; at < text.size; at += size) {
        size_t bit = filter_bit(self, hash);
        self->beginnings[bit / 8] |= 1 << bit % 8;
        size = td_utf8_size(text.data[at]);
        hash = hash_more(hash, text.data + at, size);
    }
    uint32_t *slot = probe(self, hash, td_text(""), text);
    self->distinct += !*slot;
    *slot = tag_of(hash) | (uint32_t)(id + 1);
    return TD_OK;
}

void td_vocabulary_finish(td_vocabulary *self) {
    char *texts = realloc(self->texts.data, self->texts.size + 1 + TD_SLACK);
    if (texts)
        self->texts = (td_buffer){texts, self->texts.size, self->texts.size, false};
}

void td_vocabulary_free(td_vocabulary *self) {
    td_buffer_free(&self->texts);
    free(self->entries);
    free(self->slots);
    free(self->beginnings);
}

size_t td_vocabulary_bytes(const td_vocabulary *self) {
    return self->texts.capacity + self->capacity * sizeof *self->entries +
           ((sizeof *self->slots + 1) << self->slot_bits);
}

int32_t td_vocabulary_find_joined(const td_vocabulary *self, td_string prefix, td_string text) {
    if (text.size > TD_MAX_TOKEN_BYTES)
        return TD_NO_TOKEN;
    uint64_t hash =
        hash_more(hash_more(empty_hash, prefix.data, prefix.size), text.data, text.size);
    return (int32_t)(*probe(self, hash, prefix, text) & ID_MASK) - 1;
}

td_token_search td_token_search_start(const td_vocabulary *self, td_string prefix, td_string text) {
    /* This bounds a search that the filter fails to end. A character may straddle the new end. */
    text.size = TD_MIN(text.size, TD_MAX_TOKEN_BYTES);
    return (td_token_search){self, prefix, text, hash_more(empty_hash, prefix.data, prefix.size),
                             0};
}

td_token_match td_token_search_next(td_token_search *search) {
    const td_vocabulary *self = search->vocabulary;
    const char *text = search->text.data;
    uint64_t hash = search->hash;
    for (size_t at = search->at; at < search->text.size;) {
        size_t bit = filter_bit(self, hash), size = td_utf8_size(text[at]);
        if (!(self->beginnings[bit / 8] >> bit % 8 & 1))
            break;
        hash = hash_more(hash, text + at, size);
        at += size;
        uint32_t slot = *probe(self, hash, search->prefix, (td_string){text, at});
        if (slot) {
            search->hash = hash;
            search->at = at;
            return (td_token_match){(int32_t)(slot & ID_MASK) - 1, (uint32_t)at};
        }
    }
    return (td_token_match){TD_NO_TOKEN, 0};
}

td_token_match td_vocabulary_longest(const td_vocabulary *self, td_string prefix, td_string text) {
    td_token_search search = td_token_search_start(self, prefix, text);
    td_token_match longest = {TD_NO_TOKEN, 0};
    for (td_token_match match; (match = td_token_search_next(&search)).id != TD_NO_TOKEN;)
        longest = match;
    return longest;
}
