#include "media/text/tokeniser/normal_form.h"

#include <stdlib.h>
#include <utf8proc.h>

enum { LONGEST_DECOMPOSITION = 18, FIRST_COMBINING = 0x300 };

typedef struct character {
    int32_t code;
    uint32_t position; /* Makes the sort stable. */
    uint8_t combining_class;
    uint8_t replaces; /* Characters of the source. */
} character;

static bool is_unnormalised(int32_t code) {
    return td_char_classes(code) & TD_CHAR_UNNORMALISED;
}

static bool decompose(int32_t code, unsigned form, td_buffer *characters) {
    int32_t parts[LONGEST_DECOMPOSITION] = {code};
    bool is_passed = code < 0x80 || is_unnormalised(code);
    utf8proc_option_t options =
        UTF8PROC_DECOMPOSE | (form & TD_FORM_COMPATIBLE ? UTF8PROC_COMPAT : 0);
    size_t count = is_passed ? 1
                             : (size_t)utf8proc_decompose_char(code, parts, LONGEST_DECOMPOSITION,
                                                               options, NULL);
    count = TD_MIN(count, LONGEST_DECOMPOSITION);
    uint32_t position = (uint32_t)(characters->size / sizeof(character));
    character *out = td_scratch_extend(characters, count * sizeof *out);
    for (uint32_t i = 0; out && i < count; i++) {
        uint8_t class = is_passed ? 0 : (uint8_t)utf8proc_get_property(parts[i])->combining_class;
        out[i] = (character){parts[i], position + i, class, i == 0};
    }
    return out;
}

static int compare_marks(const void *first, const void *second) {
    const character *a = first, *b = second;
    if (a->combining_class != b->combining_class)
        return a->combining_class - b->combining_class;
    return a->position < b->position ? -1 : 1;
}

static void order_marks(character *text, size_t count) {
    for (size_t start = 0, end; start < count; start = end + 1) {
        bool is_ordered = true;
        for (end = start; end < count && text[end].combining_class; end++)
            is_ordered &=
                end == start || text[end - 1].combining_class <= text[end].combining_class;
        if (!is_ordered)
            qsort(text + start, end - start, sizeof *text, compare_marks);
    }
}

/* The character that the two make, or 0. */
static int32_t composition(int32_t first, int32_t second) {
    enum { BEFORE_HANGUL_FINALS = 0x11a7 }; /* utf8proc 2.8 takes it for one of them. */
    int32_t pair[] = {first, second};
    if (second < FIRST_COMBINING || second == BEFORE_HANGUL_FINALS ||
        utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) != 1)
        return 0;
    return is_unnormalised(pair[0]) ? 0 : pair[0];
}

/* Returns how many characters are left. */
static size_t compose(character *text, size_t count) {
    size_t kept = 0;
    character *starter = NULL;
    for (size_t i = 0; i < count; i++) {
        bool is_in_reach = starter && (starter == &text[kept - 1] ||
                                       text[kept - 1].combining_class < text[i].combining_class);
        int32_t composed = is_in_reach ? composition(starter->code, text[i].code) : 0;
        if (composed) {
            starter->code = composed;
            starter->replaces += text[i].replaces;
            continue;
        }
        if (!text[i].combining_class)
            starter = &text[kept];
        text[kept++] = text[i];
    }
    return kept;
}

void td_write_normal_form(td_rewriter *out, unsigned form, td_buffer *scratch) {
    td_string source = out->source.text;
    for (size_t at = 0; at < source.size;) {
        /* ASCII stays as it is, except that its last character may take the marks after it. */
        size_t end = td_ascii_end(source, at);
        end -= end > at && end < source.size;
        td_rewrite_keep(out, at, end);
        scratch->size = 0;
        for (at = end; at < source.size && (at == end || !td_is_ascii(source.data[at]));) {
            if (!decompose(td_utf8_next(source.data, &at), form, scratch)) {
                out->status = TD_NO_MEMORY;
                return;
            }
        }
        character *text = (character *)scratch->data;
        size_t count = scratch->size / sizeof *text;
        order_marks(text, count);
        if (form & TD_FORM_COMPOSED)
            count = compose(text, count);
        for (size_t i = 0; i < count; i++)
            td_rewrite_replace(out, text[i].code, text[i].replaces);
    }
}
