#include "media/text/tokeniser/normaliser.h"

#include "media/text/tokeniser/charsmap.h"
#include "media/text/tokeniser/normal_form.h"
#include "media/text/tokeniser/pattern.h"

typedef struct td_normaliser_step step;

typedef struct loader {
    td_normaliser *normaliser;
    const td_tokeniser_options *options;
    td_pool *pool;
} loader;

/* How far a step can work on a text in parts. */
typedef enum locality { NEEDS_WHOLE, SAME_TEXT, SAME_TEXT_AND_OFFSETS } locality;

typedef struct normaliser_kind {
    const char *name;
    td_status (*load)(step *self, const td_setting *settings, const loader *from, td_error *error);
    /* Writes the source of `out`, which is not empty. */
    td_status (*write)(const step *self, td_rewriter *out, td_token_job *job);
    locality locality;
    unsigned form;
    unsigned dropped_classes;
    bool lowercases;
} normaliser_kind;

struct td_normaliser_step {
    normaliser_kind kind; /* A copy, which `load` may adjust. */
    bool cleans, splits_chinese;
    bool lowercases_only_ascii;
    bool strips_left, strips_right;
    td_string text;
    td_pattern pattern;
    td_charsmap *charsmap;
    size_t needless_for_ascii; /* Steps after a normal form that ASCII skips with it. */
};

static bool is_chinese(int32_t code) {
    static const int32_t blocks[][2] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},
                                        {0x20000, 0x2a6df}, {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf},
                                        {0x2f800, 0x2fa1f}};
    for (size_t i = 0; i < TD_COUNT_OF(blocks) && code >= blocks[i][0]; i++)
        if (code <= blocks[i][1])
            return true;
    return false;
}

static void write_character(const step *self, int32_t code, td_span span, td_rewriter *out) {
    enum { REPLACEMENT_CHARACTER = 0xfffd };
    unsigned classes = td_char_classes(code);
    if (classes & self->kind.dropped_classes || (self->cleans && code == REPLACEMENT_CHARACTER))
        return;
    int32_t codes[3] = {self->cleans && classes & TD_CHAR_SPACE ? ' ' : code};
    size_t count = 1;
    if (self->splits_chinese && is_chinese(code)) {
        codes[0] = codes[2] = ' ';
        codes[1] = code;
        count = 3;
    } else if (self->kind.lowercases && !self->lowercases_only_ascii) {
        count = td_char_lowercase(codes[0], codes);
    }
    char bytes[TD_COUNT_OF(codes) * TD_UTF8_MAX_BYTES];
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += td_utf8_write(codes[i], bytes + size);
    td_rewrite_text(out, (td_string){bytes, size}, span);
}

/* All the changes that depend on one character alone. */
static td_status write_characters(const step *self, td_rewriter *out, td_token_job *job) {
    (void)job;
    td_string source = out->source.text;
    for (size_t at = 0; at < source.size;) {
        size_t end = at;
        while (end < source.size && source.data[end] >= ' ' && source.data[end] <= '~')
            end++;
        char *copy = end > at ? td_rewrite_copy(out, at, end) : NULL;
        for (size_t i = 0, size = copy && self->kind.lowercases ? end - at : 0; i < size; i++)
            copy[i] += (uint8_t)(copy[i] - 'A') < 26 ? 'a' - 'A' : 0;
        at = end;
        if (at < source.size)
            write_character(self, td_utf8_next(source.data, &at), td_piece_span(&out->source, end),
                            out);
    }
    return TD_OK;
}

static td_status write_form(const step *self, td_rewriter *out, td_token_job *job) {
    td_write_normal_form(out, self->kind.form, &job->scratch[0]);
    return TD_OK;
}

static td_status load_strip(step *self, const td_setting *settings, const loader *from,
                            td_error *error) {
    (void)from;
    TD_TRY(td_setting_flag(settings, "strip_left", &self->strips_left, error));
    return td_setting_flag(settings, "strip_right", &self->strips_right, error);
}

static td_status write_strip(const step *self, td_rewriter *out, td_token_job *job) {
    (void)job;
    td_string source = out->source.text;
    size_t start = self->strips_left ? td_spaces_end(source, 0) : 0;
    size_t end = self->strips_right ? td_spaces_start(source, start, source.size) : source.size;
    td_rewrite_copy(out, start, end);
    return TD_OK;
}

static td_status load_text(step *self, const td_setting *settings, const char *key, td_pool *pool,
                           td_error *error) {
    const td_setting *member;
    TD_TRY(td_setting_require(settings, key, TD_SETTING_STRING, &member, error));
    td_string text = member->text;
    self->text = (td_string){td_pool_string(pool, text.data, text.size), text.size};
    return self->text.data ? TD_OK : td_fail_memory(error);
}

static td_status load_prepend(step *self, const td_setting *settings, const loader *from,
                              td_error *error) {
    return load_text(self, settings, "prepend", from->pool, error);
}

static td_status write_prepend(const step *self, td_rewriter *out, td_token_job *job) {
    (void)job;
    td_rewrite_text(out, self->text, td_piece_span(&out->source, 0));
    td_rewrite_copy(out, 0, out->source.text.size);
    return TD_OK;
}

static td_status load_replace(step *self, const td_setting *settings, const loader *from,
                              td_error *error) {
    TD_TRY(load_text(self, settings, "content", from->pool, error));
    return td_pattern_load(&self->pattern, settings, from->pool, error);
}

static td_status write_replace(const step *self, td_rewriter *out, td_token_job *job) {
    td_pattern_match match = {0};
    for (size_t at = 0;; at = match.end) {
        TD_TRY(td_pattern_next(&self->pattern, out->source.text, &match, job));
        td_rewrite_copy(out, at, match.is_found ? match.start : out->source.text.size);
        if (!match.is_found)
            return TD_OK;
        td_rewrite_text(out, self->text, td_piece_span_before(&out->source, match.end));
    }
}

static td_status load_precompiled(step *self, const td_setting *settings, const loader *from,
                                  td_error *error) {
    const td_setting *map;
    TD_TRY(td_setting_require(settings, "precompiled_charsmap", TD_SETTING_STRING, &map, error));
    if (!(self->charsmap = TD_POOL_NEW(from->pool, td_charsmap, 1)))
        return td_fail_memory(error);
    TD_TRY(td_charsmap_load(self->charsmap, map->text, from->pool, error));
    if (!self->charsmap->is_plain[' '])
        self->kind.locality = NEEDS_WHOLE;
    return TD_OK;
}

static td_status write_precompiled(const step *self, td_rewriter *out, td_token_job *job) {
    (void)job;
    td_charsmap_write(self->charsmap, out);
    return TD_OK;
}

static td_status add_step(void *context, td_string type, const td_setting *settings,
                          td_error *error);

/* Stripping accents takes two more steps. Lower-casing comes last, but ASCII is the same either way
 * round, so text that is all ASCII needs only the first. */
static td_status load_bert(step *self, const td_setting *settings, const loader *from,
                           td_error *error) {
    bool lowercases = self->cleans = self->splits_chinese = true;
    TD_TRY(td_setting_flag(settings, "clean_text", &self->cleans, error));
    TD_TRY(td_setting_flag(settings, "handle_chinese_chars", &self->splits_chinese, error));
    TD_TRY(td_setting_flag(settings, "lowercase", &lowercases, error));
    self->splits_chinese = td_overridden(self->splits_chinese, from->options->splits_chinese);
    lowercases = td_overridden(lowercases, from->options->lowercase);
    bool strips_accents = lowercases;
    TD_TRY(td_setting_flag(settings, "strip_accents", &strips_accents, error));
    strips_accents = td_overridden(strips_accents, from->options->strip_accents);
    self->kind.dropped_classes = self->cleans ? TD_CHAR_CONTROL : 0;
    self->kind.lowercases = lowercases;
    self->lowercases_only_ascii = strips_accents;
    if (!strips_accents)
        return TD_OK;
    loader next = *from;
    TD_TRY(add_step(&next, td_text("NFD"), NULL, error));
    TD_TRY(add_step(&next, td_text("StripAccents"), NULL, error));
    step *decomposes = self + 1, *strips = self + 2;
    decomposes->needless_for_ascii = 1;
    strips->kind.dropped_classes = TD_CHAR_ACCENT;
    strips->kind.lowercases = lowercases;
    return TD_OK;
}

static const normaliser_kind kinds[] = {
    {"BertNormalizer", load_bert, write_characters, .locality = SAME_TEXT_AND_OFFSETS},
    {"Lowercase", NULL, write_characters, SAME_TEXT_AND_OFFSETS, .lowercases = true},
    {"NFC", NULL, write_form, SAME_TEXT_AND_OFFSETS, .form = TD_FORM_COMPOSED},
    {"NFD", NULL, write_form, SAME_TEXT_AND_OFFSETS, .form = 0},
    {"NFKC", NULL, write_form, SAME_TEXT_AND_OFFSETS,
     .form = TD_FORM_COMPOSED | TD_FORM_COMPATIBLE},
    {"NFKD", NULL, write_form, SAME_TEXT_AND_OFFSETS, .form = TD_FORM_COMPATIBLE},
    {"Precompiled", load_precompiled, write_precompiled, .locality = SAME_TEXT},
    {"Prepend", load_prepend, write_prepend, .locality = NEEDS_WHOLE},
    {"Replace", load_replace, write_replace, .locality = NEEDS_WHOLE},
    {"Strip", load_strip, write_strip, .locality = NEEDS_WHOLE},
    {"StripAccents", NULL, write_characters, SAME_TEXT_AND_OFFSETS,
     .dropped_classes = TD_CHAR_MARK},
};

static td_status add_step(void *context, td_string type, const td_setting *settings,
                          td_error *error) {
    const loader *from = context;
    const normaliser_kind *kind = TD_SETTING_ROW(type, "normalizer", kinds, error);
    if (!kind)
        return TD_UNSUPPORTED;
    if (from->normaliser->count == TD_MAX_STEPS)
        return td_fail(error, TD_OVER_LIMIT, "there are over %d steps", TD_MAX_STEPS);
    step *self = &from->normaliser->steps[from->normaliser->count++];
    self->kind = *kind;
    return kind->load ? kind->load(self, settings, from, error) : TD_OK;
}

static td_status find_lowercase(void *is_found, td_string type, const td_setting *settings,
                                td_error *error) {
    (void)settings, (void)error;
    *(bool *)is_found |= td_text_is(type, "Lowercase");
    return TD_OK;
}

td_status td_normaliser_load(td_normaliser *self, const td_setting *settings,
                             const td_tokeniser_options *options, td_pool *pool, td_error *error) {
    if (!(self->steps = TD_POOL_NEW(pool, step, TD_MAX_STEPS)))
        return td_fail_memory(error);
    loader from = {self, options, pool};
    bool has_lowercase = false;
    TD_TRY(td_setting_components(settings, "normalizers", find_lowercase, &has_lowercase, error));
    if (options->lowercases_first && !has_lowercase)
        TD_TRY(add_step(&from, td_text("Lowercase"), NULL, error));
    return td_setting_components(settings, "normalizers", add_step, &from, error);
}

void td_normaliser_free(td_normaliser *self) {
    for (size_t i = 0; i < self->count; i++)
        td_pattern_free(&self->steps[i].pattern);
}

size_t td_normaliser_bytes(const td_normaliser *self) {
    size_t bytes = 0;
    for (size_t i = 0; i < self->count; i++)
        bytes += td_pattern_bytes(&self->steps[i].pattern);
    return bytes;
}

bool td_normaliser_works_in_parts(const td_normaliser *self, bool with_offsets) {
    for (size_t i = 0; i < self->count; i++) {
        locality locality = self->steps[i].kind.locality;
        /* Graphemes matter to such a step, and one before it may have changed them. */
        if (locality == NEEDS_WHOLE || (locality == SAME_TEXT && (with_offsets || i > 0)))
            return false;
    }
    return true;
}

td_status td_normalise(const td_normaliser *self, td_piece *piece, td_token_job *job) {
    for (size_t i = 0, turn = 0; i < self->count && piece->text.size; i++) {
        const step *next = &self->steps[i];
        if (next->kind.write == write_form && td_ascii_end(piece->text, 0) == piece->text.size) {
            i += next->needless_for_ascii;
            continue;
        }
        td_rewriter *out = &job->normalised[turn++ % 2];
        td_rewrite_start(out, piece, job->max_bytes);
        TD_TRY(next->kind.write(next, out, job));
        TD_TRY(td_rewrite_finish(out, piece, job->error));
    }
    return TD_OK;
}
