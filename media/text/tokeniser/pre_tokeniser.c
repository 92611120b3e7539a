#include "media/text/tokeniser/pre_tokeniser.h"

#include "media/text/tokeniser/byte_level.h"
#include "media/text/tokeniser/pattern.h"

typedef struct td_pre_tokeniser_step step;

/* What becomes of the matches at which a piece is split. */
typedef enum behaviour { REMOVED, ISOLATED, WITH_PREVIOUS, WITH_NEXT, CONTIGUOUS } behaviour;
typedef enum prepending { NEVER, FIRST, ALWAYS } prepending;

typedef struct loader {
    td_pre_tokeniser *pre_tokeniser;
    const td_tokeniser_options *options;
    td_pool *pool;
} loader;

/* The steps that a piece has still to pass, and where its words then go. */
typedef struct route {
    const step *step, *end;
    td_rewriter *rewriter; /* The first step's. */
    const td_token_model *model;
    td_token_job *job;
} route;

typedef struct pre_tokeniser_kind {
    const char *name;
    td_status (*load)(step *self, const td_setting *settings, const loader *from, td_error *error);
    td_status (*split)(const step *self, const td_piece *piece, const route *next);
    bool splits_at_spaces;
    unsigned classes; /* Of the characters that it splits at, or that its words are made of. */
    behaviour behaviour;
} pre_tokeniser_kind;

struct td_pre_tokeniser_step {
    pre_tokeniser_kind kind; /* A copy, which `load` may adjust. */
    prepending prepends;
    td_string space; /* What stands for one. */
    td_pattern pattern;
    bool inverts;
};

static inline td_status send(const route *self, const td_piece *piece) {
    if (self->step == self->end) {
        TD_TRY(self->model->kind->encode(self->model, piece, self->job));
        self->job->word++;
        return TD_OK;
    }
    route next = {self->step + 1, self->end, self->rewriter + 1, self->model, self->job};
    return self->step->kind.split(self->step, piece, &next);
}

static inline td_status send_part(const route *next, const td_piece *piece, size_t start,
                                  size_t end) {
    if (start == end)
        return TD_OK;
    td_piece part = td_piece_slice(piece, start, end);
    return send(next, &part);
}

/* The rewriter of the step that comes before `next`. */
static td_rewriter *start_rewrite(const route *next, const td_piece *piece) {
    td_rewrite_start(next->rewriter - 1, piece, next->job->max_bytes);
    return next->rewriter - 1;
}

/* Takes a piece as a run of matches and of gaps between them, and groups those by a behaviour. */
typedef struct splitter {
    const td_piece *piece;
    const route *next;
    behaviour behaviour;
    size_t start, end; /* Of the group that is not yet sent. */
    bool was_match;
} splitter;

static td_status take_until(splitter *self, size_t end, bool is_match) {
    bool joins = (self->behaviour == WITH_PREVIOUS && is_match && !self->was_match) ||
                 (self->behaviour == WITH_NEXT && !is_match && self->was_match) ||
                 (self->behaviour == CONTIGUOUS && is_match == self->was_match);
    if (!joins) {
        TD_TRY(send_part(self->next, self->piece, self->start, self->end));
        self->start = self->behaviour == REMOVED && is_match ? end : self->end;
    }
    self->end = end;
    self->was_match = is_match;
    return TD_OK;
}

/* Takes the gap before `start`, if there is one. */
static td_status take_gap(splitter *self, size_t start, bool inverts) {
    return start > self->end ? take_until(self, start, inverts) : TD_OK;
}

static td_status finish(splitter *self, bool inverts) {
    if (td_token_job_is_done(self->next->job))
        return TD_OK;
    TD_TRY(take_gap(self, self->piece->text.size, inverts));
    return send_part(self->next, self->piece, self->start, self->end);
}

static td_status split_pattern(const step *self, const td_piece *piece, const route *next) {
    splitter parts = {piece, next, self->kind.behaviour, 0, 0, false};
    for (td_pattern_match match = {0}; !td_token_job_is_done(next->job);) {
        TD_TRY(td_pattern_next(&self->pattern, piece->text, &match, next->job));
        if (!match.is_found)
            break;
        TD_TRY(take_gap(&parts, match.start, self->inverts));
        TD_TRY(take_until(&parts, match.end, !self->inverts));
    }
    return finish(&parts, self->inverts);
}

static td_status split_characters(const step *self, const td_piece *piece, const route *next) {
    splitter parts = {piece, next, self->kind.behaviour, 0, 0, false};
    td_string text = piece->text;
    for (size_t at = 0, end = 0; at < text.size && !td_token_job_is_done(next->job); at = end) {
        if (td_char_classes(td_utf8_next(text.data, &end)) & self->kind.classes) {
            TD_TRY(take_gap(&parts, at, false));
            TD_TRY(take_until(&parts, end, true));
        }
    }
    return finish(&parts, false);
}

/* Drops white space. Words are the runs of characters in `classes` and the runs of other ones,
 * except that each character in `classes` stands alone if the behaviour is ISOLATED. */
static td_status split_words(const step *self, const td_piece *piece, const route *next) {
    td_string text = piece->text;
    unsigned mask = self->kind.classes | TD_CHAR_SPACE;
    for (size_t at = 0, end = 0; at < text.size && !td_token_job_is_done(next->job); at = end) {
        unsigned kind = td_char_classes(td_utf8_next(text.data, &end)) & mask;
        if (kind & TD_CHAR_SPACE)
            continue;
        if (!kind || self->kind.behaviour != ISOLATED)
            for (size_t after = end; end < text.size; end = after)
                if ((td_char_classes(td_utf8_next(text.data, &after)) & mask) != kind)
                    break;
        TD_TRY(send_part(next, piece, at, end));
    }
    return TD_OK;
}

static td_status load_behaviour(step *self, const td_setting *settings, const loader *from,
                                td_error *error) {
    static const char *const names[] = {[REMOVED] = "Removed",
                                        [ISOLATED] = "Isolated",
                                        [WITH_PREVIOUS] = "MergedWithPrevious",
                                        [WITH_NEXT] = "MergedWithNext",
                                        [CONTIGUOUS] = "Contiguous"};
    (void)from;
    td_string name = td_text(names[ISOLATED]);
    TD_TRY(td_setting_text(settings, "behavior", &name, error));
    const char *const *row = TD_SETTING_ROW(name, "behavior", names, error);
    if (!row)
        return TD_UNSUPPORTED;
    self->kind.behaviour = (behaviour)(row - names);
    return TD_OK;
}

static td_status load_split(step *self, const td_setting *settings, const loader *from,
                            td_error *error) {
    TD_TRY(load_behaviour(self, settings, from, error));
    TD_TRY(td_setting_flag(settings, "invert", &self->inverts, error));
    return td_pattern_load(&self->pattern, settings, from->pool, error);
}

static td_status load_digits(step *self, const td_setting *settings, const loader *from,
                             td_error *error) {
    (void)from;
    bool is_individual = false;
    TD_TRY(td_setting_flag(settings, "individual_digits", &is_individual, error));
    self->kind.behaviour = is_individual ? ISOLATED : CONTIGUOUS;
    return TD_OK;
}

static td_status load_metaspace(step *self, const td_setting *settings, const loader *from,
                                td_error *error) {
    static const char *const schemes[] = {
        [NEVER] = "never", [FIRST] = "first", [ALWAYS] = "always"};
    const td_setting *replacement;
    TD_TRY(td_setting_require(settings, "replacement", TD_SETTING_STRING, &replacement, error));
    td_string space = replacement->text;
    if (!space.size || space.size != td_utf8_size(space.data[0]))
        return td_fail(error, TD_INVALID, "'replacement' must be one character");
    self->space = (td_string){td_pool_string(from->pool, space.data, space.size), space.size};
    if (!self->space.data)
        return td_fail_memory(error);
    bool adds_space = true;
    td_string scheme = td_text(schemes[ALWAYS]);
    TD_TRY(td_setting_flag(settings, "add_prefix_space", &adds_space, error));
    TD_TRY(td_setting_text(settings, "prepend_scheme", &scheme, error));
    const char *const *row = TD_SETTING_ROW(scheme, "prepend_scheme", schemes, error);
    if (!row)
        return TD_UNSUPPORTED;
    self->prepends = adds_space ? (prepending)(row - schemes) : NEVER;
    return td_setting_flag(settings, "split", &self->kind.splits_at_spaces, error);
}

/* The size of the space, or of what stands for one, at `at`; or 0. */
static inline size_t space_at(const step *self, td_string text, size_t at) {
    if (text.data[at] == ' ')
        return 1;
    bool is_space = text.data[at] == self->space.data[0] &&
                    memcmp(text.data + at, self->space.data, self->space.size) == 0;
    return is_space ? self->space.size : 0;
}

static td_status split_metaspace(const step *self, const td_piece *piece, const route *next) {
    td_string text = piece->text;
    bool prepends = self->prepends == ALWAYS || (self->prepends == FIRST && piece->origin == 0);
    for (size_t at = 0; at < text.size && !td_token_job_is_done(next->job);) {
        td_rewriter *out = start_rewrite(next, piece);
        do {
            size_t start = at + space_at(self, text, at), end = start;
            if (start > at || prepends)
                td_rewrite_text(out, self->space, td_piece_span(piece, at));
            while (end < text.size && !space_at(self, text, end))
                end++;
            td_rewrite_copy(out, start, end);
            at = end;
        } while (at < text.size && !self->kind.splits_at_spaces);
        td_piece word;
        TD_TRY(td_rewrite_finish(out, &word, next->job->error));
        TD_TRY(self->kind.splits_at_spaces ? send_part(next, &word, 0, word.text.size)
                                           : send(next, &word));
    }
    return TD_OK;
}

static td_status load_byte_level(step *self, const td_setting *settings, const loader *from,
                                 td_error *error) {
    bool adds_space = true;
    TD_TRY(td_setting_flag(settings, "add_prefix_space", &adds_space, error));
    self->prepends = td_overridden(adds_space, from->options->adds_prefix_space) ? ALWAYS : NEVER;
    return td_setting_flag(settings, "use_regex", &self->kind.splits_at_spaces, error);
}

/* Sends part of a piece in the alphabet of bytes, after a space if `adds_space`. */
static td_status send_bytes(const td_piece *piece, size_t start, size_t end, bool adds_space,
                            const route *next) {
    td_piece part = td_piece_slice(piece, start, TD_MAX(end, start + 1)), word;
    td_rewriter *out = start_rewrite(next, &part);
    if (adds_space)
        td_rewrite_char(out, td_byte_character(' '), td_piece_span(piece, 0));
    for (size_t at = 0, size = end - start; at < size;) {
        size_t plain = at;
        while (plain < size && part.text.data[plain] > ' ' && part.text.data[plain] <= '~')
            plain++;
        if (plain > at) {
            td_rewrite_copy(out, at, plain);
            at = plain;
        } else {
            td_rewrite_char(out, td_byte_character((uint8_t)part.text.data[at]),
                            td_piece_span(&part, at));
            at++;
        }
    }
    TD_TRY(td_rewrite_finish(out, &word, next->job->error));
    return send(next, &word);
}

static td_status split_byte_level(const step *self, const td_piece *piece, const route *next) {
    td_string text = piece->text;
    bool adds_space = self->prepends == ALWAYS && text.data[0] != ' ';
    for (size_t at = 0, end; at < text.size && !td_token_job_is_done(next->job); at = end) {
        end = !self->kind.splits_at_spaces ? text.size
              : adds_space                 ? td_byte_level_end_after_space(text, at)
                                           : td_byte_level_word_end(text, at);
        TD_TRY(send_bytes(piece, at, end, adds_space, next));
        adds_space = false;
    }
    return TD_OK;
}

static const pre_tokeniser_kind kinds[] = {
    {"BertPreTokenizer", NULL, split_words, true, TD_CHAR_PUNCTUATION, ISOLATED},
    {"ByteLevel", load_byte_level, split_byte_level, .splits_at_spaces = true},
    {"Digits", load_digits, split_characters, .classes = TD_CHAR_DIGIT},
    {"Metaspace", load_metaspace, split_metaspace, .splits_at_spaces = true},
    {"Punctuation", load_behaviour, split_characters, .classes = TD_CHAR_PUNCTUATION},
    {"Split", load_split, split_pattern, .splits_at_spaces = false},
    {"Whitespace", NULL, split_words, true, TD_CHAR_WORD, CONTIGUOUS},
    {"WhitespaceSplit", NULL, split_words, .splits_at_spaces = true},
};

static td_status add_step(void *context, td_string type, const td_setting *settings,
                          td_error *error) {
    const loader *from = context;
    const pre_tokeniser_kind *kind = TD_SETTING_ROW(type, "pre-tokenizer", kinds, error);
    if (!kind)
        return TD_UNSUPPORTED;
    if (from->pre_tokeniser->count == TD_MAX_STEPS)
        return td_fail(error, TD_OVER_LIMIT, "there are over %d steps", TD_MAX_STEPS);
    step *self = &from->pre_tokeniser->steps[from->pre_tokeniser->count++];
    self->kind = *kind;
    return kind->load ? kind->load(self, settings, from, error) : TD_OK;
}

td_status td_pre_tokeniser_load(td_pre_tokeniser *self, const td_setting *settings,
                                const td_tokeniser_options *options, td_pool *pool,
                                td_error *error) {
    if (!(self->steps = TD_POOL_NEW(pool, step, TD_MAX_STEPS)))
        return td_fail_memory(error);
    loader from = {self, options, pool};
    TD_TRY(td_setting_components(settings, "pretokenizers", add_step, &from, error));
    self->works_in_parts = self->count && self->steps[0].kind.splits_at_spaces;
    for (size_t i = 0; i < self->count; i++)
        self->needs_offsets |= self->steps[i].prepends == FIRST;
    return TD_OK;
}

void td_pre_tokeniser_free(td_pre_tokeniser *self) {
    for (size_t i = 0; i < self->count; i++)
        td_pattern_free(&self->steps[i].pattern);
}

size_t td_pre_tokeniser_bytes(const td_pre_tokeniser *self) {
    size_t bytes = 0;
    for (size_t i = 0; i < self->count; i++)
        bytes += td_pattern_bytes(&self->steps[i].pattern);
    return bytes;
}

td_status td_pre_tokenise(const td_pre_tokeniser *self, const td_token_model *model,
                          const td_piece *piece, td_token_job *job) {
    route all = {self->steps, self->steps + self->count, job->pre_tokenised, model, job};
    return send(&all, piece);
}
