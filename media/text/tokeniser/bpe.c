/* Byte-pair encoding: a word starts as characters, and the neighbours whose merge comes first in
 * the list are joined until none can be. A heap finds them, so a long word takes n log n. */
#include "media/text/tokeniser/byte_level.h"
#include "media/text/tokeniser/model.h"

enum { NONE = -1 };
/* Vocabularies list their commonest tokens first. */
enum { COMMON_TOKENS = 1 << 15 };

typedef struct merge {
    int32_t left, right, result;
} merge;

typedef struct bpe {
    const td_vocabulary *vocabulary;
    merge *merges; /* By rank. */
    uint32_t merge_count;
    uint32_t *slots; /* Open addressing: a rank plus one, or 0. */
    unsigned slot_bits;
    td_string prefix, suffix;
    bool has_unknown, fuses_unknown, ignores_merges;
    const int32_t *byte_ids;
    int32_t character_ids[TD_BYTE_ALPHABET_END];
    /* A bit for each common token whose own text merges into just that token. */
    uint8_t whole_words[COMMON_TOKENS / 8];
} bpe;

typedef struct symbol {
    int32_t id; /* TD_NO_TOKEN once it is merged into the one before. */
    int32_t previous, next;
    uint32_t size;
} symbol;

static inline uint32_t *slot_of(const bpe *self, int32_t left, int32_t right) {
    uint64_t hash = ((uint64_t)left << 32 | (uint32_t)right) * UINT64_C(0x9e3779b97f4a7c15);
    size_t mask = ((size_t)1 << self->slot_bits) - 1;
    for (size_t i = hash >> (64 - self->slot_bits);; i = (i + 1) & mask) {
        uint32_t *slot = &self->slots[i];
        if (!*slot ||
            (self->merges[*slot - 1].left == left && self->merges[*slot - 1].right == right))
            return slot;
    }
}

/* A merge is written "left right" or ["left", "right"]. */
static bool read_pair(const td_setting *item, td_string *left, td_string *right) {
    if (item->kind == TD_SETTING_STRING) {
        const char *space = memchr(item->text.data, ' ', item->text.size);
        if (space) {
            *left = td_text_between(item->text.data, space);
            *right = td_text_after(item->text, left->size + 1);
        }
        return space;
    }
    if (item->kind != TD_SETTING_ARRAY || item->count != 2)
        return false;
    *left = item->first->text;
    *right = item->first->next->text;
    return item->first->kind == TD_SETTING_STRING && item->first->next->kind == TD_SETTING_STRING;
}

static td_status add_merge(void *context, const td_setting *item, td_error *error) {
    bpe *self = context;
    td_string left, right;
    if (item->kind == TD_SETTING_STRING && td_text_starts(item->text, "#version"))
        return TD_OK;
    if (!read_pair(item, &left, &right) || right.size < self->prefix.size)
        return td_fail(error, TD_INVALID, "merge %u is not two tokens", self->merge_count);
    merge next = {
        td_vocabulary_find(self->vocabulary, left), td_vocabulary_find(self->vocabulary, right),
        td_vocabulary_find_joined(self->vocabulary, left, td_text_after(right, self->prefix.size))};
    if (next.left == TD_NO_TOKEN || next.right == TD_NO_TOKEN || next.result == TD_NO_TOKEN)
        return td_fail(error, TD_INVALID, "the merge of '%.*s' and '%.*s' is not in the vocabulary",
                       TD_QUOTE(left), TD_QUOTE(right));
    self->merges[self->merge_count++] = next;
    *slot_of(self, next.left, next.right) = self->merge_count;
    return TD_OK;
}

static td_status load_merges(bpe *self, const td_setting *settings, td_pool *pool,
                             td_error *error) {
    const td_setting *merges;
    TD_TRY(td_setting_require(settings, "merges", TD_SETTING_ARRAY, &merges, error));
    if (merges->count > TD_MAX_TOKENS)
        return td_fail(error, TD_OVER_LIMIT, "there are over %d merges", TD_MAX_TOKENS);
    for (self->slot_bits = 4; (size_t)1 << self->slot_bits < 2 * merges->count;)
        self->slot_bits++;
    self->merges = TD_POOL_NEW(pool, merge, merges->count);
    self->slots = TD_POOL_NEW(pool, uint32_t, (size_t)1 << self->slot_bits);
    if (!self->merges || !self->slots)
        return td_fail_memory(error);
    return td_setting_each(merges, add_merge, self, error);
}

static td_status find_whole_words(const td_token_model *model, bpe *self, td_error *error);

static td_status load(td_token_model *model, const td_setting *settings, td_pool *pool,
                      td_error *error) {
    const td_setting *dropout = td_setting_member(settings, "dropout");
    if (dropout && dropout->number != 0)
        return td_fail(error, TD_UNSUPPORTED, "BPE's 'dropout' is not supported: it is random");
    bpe *self = TD_POOL_NEW(pool, bpe, 1);
    if (!self)
        return td_fail_memory(error);
    model->state = self;
    self->vocabulary = &model->vocabulary;
    self->has_unknown = td_setting_member(settings, "unk_token");
    TD_TRY(td_setting_flag(settings, "fuse_unk", &self->fuses_unknown, error));
    TD_TRY(td_setting_flag(settings, "ignore_merges", &self->ignores_merges, error));
    TD_TRY(td_token_model_load_affix(settings, "continuing_subword_prefix", pool, &self->prefix,
                                     error));
    TD_TRY(td_token_model_load_affix(settings, "end_of_word_suffix", pool, &self->suffix, error));
    TD_TRY(td_token_model_load_ids(model, settings, error));
    TD_TRY(td_token_model_load_bytes(model, settings, pool, &self->byte_ids, error));
    for (int32_t code = 0; code < TD_BYTE_ALPHABET_END; code++) {
        char bytes[TD_UTF8_MAX_BYTES];
        self->character_ids[code] =
            td_vocabulary_find(self->vocabulary, (td_string){bytes, td_utf8_write(code, bytes)});
    }
    TD_TRY(load_merges(self, settings, pool, error));
    return self->ignores_merges ? TD_OK : find_whole_words(model, self, error);
}

static inline td_status add_symbol(td_token_job *job, int32_t id, size_t size) {
    if (id == TD_NO_TOKEN)
        return td_fail_without_unknown(job->error);
    size_t index = job->scratch[0].size / sizeof(symbol);
    symbol *next = index < INT32_MAX ? td_scratch_extend(&job->scratch[0], sizeof *next) : NULL;
    if (!next)
        return td_fail_memory(job->error);
    *next = (symbol){id, (int32_t)index - 1, (int32_t)index + 1, (uint32_t)size};
    return TD_OK;
}

/* The character from `start` to `end`, with the affixes that its place calls for. */
static td_string with_affixes(const bpe *self, td_string word, size_t start, size_t end,
                              char *room) {
    char *out = mempcpy(room, self->prefix.data, start ? self->prefix.size : 0);
    out = mempcpy(out, word.data + start, end - start);
    out = mempcpy(out, self->suffix.data, end == word.size ? self->suffix.size : 0);
    return td_text_between(room, out);
}

/* Leaves the symbols in the job's first scratch buffer. As in `tokenizers`, an unknown token waits
 * for the next known character, and where there is no such token, what is unknown is left out. */
static td_status split_characters(const td_token_model *model, td_string word, td_token_job *job) {
    const bpe *self = model->state;
    bool has_affixes = self->prefix.size || self->suffix.size;
    size_t unknown_size = 0;
    job->scratch[0].size = 0;
    for (size_t start = 0, end = 0; start < word.size; start = end) {
        int32_t code = td_utf8_next(word.data, &end);
        char room[2 * TD_MAX_AFFIX_BYTES + TD_UTF8_MAX_BYTES];
        td_string text = has_affixes ? with_affixes(self, word, start, end, room)
                                     : (td_string){word.data + start, end - start};
        int32_t id = !has_affixes && code < TD_BYTE_ALPHABET_END
                         ? self->character_ids[code]
                         : td_vocabulary_find(self->vocabulary, text);
        if (id == TD_NO_TOKEN && td_has_byte_tokens(self->byte_ids, text)) {
            for (size_t i = 0; i < text.size; i++)
                TD_TRY(add_symbol(job, self->byte_ids[(uint8_t)text.data[i]], 1));
            continue;
        }
        if (unknown_size && (id != TD_NO_TOKEN || !self->fuses_unknown)) {
            TD_TRY(add_symbol(job, model->unknown, unknown_size));
            unknown_size = 0;
        }
        if (id != TD_NO_TOKEN)
            TD_TRY(add_symbol(job, id, end - start));
        else if (self->has_unknown)
            unknown_size += end - start;
    }
    return unknown_size ? add_symbol(job, model->unknown, unknown_size) : TD_OK;
}

/* Each key is a rank above the index of the left symbol, and the least is first. */
typedef struct heap {
    uint64_t *keys;
    size_t count;
} heap;

static inline void push(heap *self, uint64_t key) {
    size_t at = self->count++;
    for (; at && key < self->keys[(at - 1) / 2]; at = (at - 1) / 2)
        self->keys[at] = self->keys[(at - 1) / 2];
    self->keys[at] = key;
}

static inline uint64_t pop(heap *self) {
    uint64_t least = self->keys[0], key = self->keys[--self->count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < self->count; at = child) {
        child += self->keys[child + 1] < self->keys[child]; /* One past the end is still `key`. */
        if (key <= self->keys[child])
            break;
        self->keys[at] = self->keys[child];
    }
    self->keys[at] = key;
    return least;
}

/* The rank, plus one, of the merge of this symbol with the next; or 0. */
static inline uint32_t merge_at(const bpe *self, const symbol *symbols, int32_t left) {
    if (left == NONE || symbols[left].next == NONE || symbols[left].id == TD_NO_TOKEN)
        return 0;
    return *slot_of(self, symbols[left].id, symbols[symbols[left].next].id);
}

static inline void queue_merge(const bpe *self, const symbol *symbols, int32_t left, heap *queue) {
    uint32_t found = merge_at(self, symbols, left);
    if (found)
        push(queue, (uint64_t)(found - 1) << 32 | (uint32_t)left);
}

/* `queue` has room for two keys a symbol: a merge takes one out and puts at most two in. */
static void merge_all(const bpe *self, symbol *symbols, int32_t count, heap *queue) {
    symbols[count - 1].next = NONE;
    for (int32_t i = 0; i < count; i++)
        queue_merge(self, symbols, i, queue);
    while (queue->count) {
        uint64_t key = pop(queue);
        int32_t index = (int32_t)(uint32_t)key, result = self->merges[key >> 32].result;
        uint32_t current = merge_at(self, symbols, index);
        if (!current || self->merges[current - 1].result != result)
            continue; /* One of the two has changed since. */
        symbol *left = &symbols[index], *right = &symbols[left->next];
        *left = (symbol){result, left->previous, right->next, left->size + right->size};
        right->id = TD_NO_TOKEN;
        if (left->next != NONE)
            symbols[left->next].previous = index;
        queue_merge(self, symbols, left->previous, queue);
        queue_merge(self, symbols, index, queue);
    }
}

/* `*symbols` is the first of a list in the job's scratch memory, or NULL if there are none. */
static td_status merge_word(const td_token_model *model, td_string word, const symbol **symbols,
                            td_token_job *job) {
    *symbols = NULL;
    TD_TRY(split_characters(model, word, job));
    size_t count = job->scratch[0].size / sizeof(symbol);
    if (!count)
        return TD_OK;
    heap queue = {td_scratch_array(&job->scratch[1], 2 * count, sizeof *queue.keys), 0};
    if (!queue.keys)
        return td_fail_memory(job->error);
    merge_all(model->state, (symbol *)job->scratch[0].data, (int32_t)count, &queue);
    *symbols = (const symbol *)job->scratch[0].data;
    return TD_OK;
}

/* Merges the text of each common token, so that most words need only be looked up. */
static td_status find_whole_words(const td_token_model *model, bpe *self, td_error *error) {
    td_token_job job;
    td_token_job_init(&job, 0, error);
    td_status status = TD_OK;
    for (int32_t id = 0; id < COMMON_TOKENS && status != TD_NO_MEMORY; id++) {
        td_string text = td_vocabulary_text(self->vocabulary, id);
        const symbol *first = NULL;
        if (text.size)
            status = merge_word(model, text, &first, &job);
        if (first && first->id == id && first->size == text.size && first->next == NONE)
            self->whole_words[id / 8] |= 1 << id % 8;
    }
    td_token_job_free(&job);
    return status == TD_NO_MEMORY ? status : TD_OK;
}

static bool is_whole_word(const bpe *self, int32_t id) {
    return self->ignores_merges || (id < COMMON_TOKENS && self->whole_words[id / 8] >> id % 8 & 1);
}

static td_status encode(const td_token_model *model, const td_piece *word, td_token_job *job) {
    int32_t whole = td_vocabulary_find(&model->vocabulary, word->text);
    if (whole != TD_NO_TOKEN && is_whole_word(model->state, whole))
        return td_token_model_add(model, whole, word, 0, word->text.size, job);
    const symbol *symbols;
    TD_TRY(merge_word(model, word->text, &symbols, job));
    size_t at = 0;
    for (int32_t i = 0; symbols && i != NONE; at += symbols[i].size, i = symbols[i].next)
        TD_TRY(td_token_model_add(model, symbols[i].id, word, at, at + symbols[i].size, job));
    return TD_OK;
}

const td_token_model_kind td_bpe = {load, encode};
