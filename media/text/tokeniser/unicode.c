#include "media/text/tokeniser/unicode.h"

#include <utf8proc.h>

/* Both tables are sorted. A correction's value is classes to set, or the distance to lower case. */
typedef struct correction {
    int32_t first, last, value;
} correction;

#include "media/text/tokeniser/unicode_corrections.h"

enum {
    LETTER = TD_CHAR_LETTER | TD_CHAR_WORD,
    MARK = TD_CHAR_MARK | TD_CHAR_WORD,
    NUMBER = TD_CHAR_NUMBER | TD_CHAR_DIGIT,
};

__extension__ const uint16_t td_ascii_classes[128] = {
    [0 ... 8] = TD_CHAR_CONTROL,
    ['\t' ... '\n'] = TD_CHAR_SPACE,
    ['\v' ... '\f'] = TD_CHAR_SPACE | TD_CHAR_CONTROL,
    ['\r'] = TD_CHAR_SPACE,
    [14 ... 31] = TD_CHAR_CONTROL,
    [' '] = TD_CHAR_SPACE,
    ['!' ... '/'] = TD_CHAR_PUNCTUATION,
    ['0' ... '9'] = NUMBER | TD_CHAR_WORD,
    [':' ... '@'] = TD_CHAR_PUNCTUATION,
    ['A' ... 'Z'] = LETTER,
    ['[' ... '^'] = TD_CHAR_PUNCTUATION,
    ['_'] = TD_CHAR_PUNCTUATION | TD_CHAR_WORD,
    ['`'] = TD_CHAR_PUNCTUATION,
    ['a' ... 'z'] = LETTER,
    ['{' ... '~'] = TD_CHAR_PUNCTUATION,
    [127] = TD_CHAR_CONTROL,
};

/* tests/tools/unicode_corrections.py has this table too. */
__extension__ static const uint16_t category_classes[] = {
    [UTF8PROC_CATEGORY_LU... UTF8PROC_CATEGORY_LO] = LETTER,
    [UTF8PROC_CATEGORY_MN] = MARK | TD_CHAR_ACCENT,
    [UTF8PROC_CATEGORY_MC... UTF8PROC_CATEGORY_ME] = MARK,
    [UTF8PROC_CATEGORY_ND... UTF8PROC_CATEGORY_NL] = NUMBER | TD_CHAR_WORD,
    [UTF8PROC_CATEGORY_NO] = NUMBER,
    [UTF8PROC_CATEGORY_PC] = TD_CHAR_PUNCTUATION | TD_CHAR_WORD,
    [UTF8PROC_CATEGORY_PD... UTF8PROC_CATEGORY_PO] = TD_CHAR_PUNCTUATION,
    [UTF8PROC_CATEGORY_ZS... UTF8PROC_CATEGORY_ZP] = TD_CHAR_SPACE,
    [UTF8PROC_CATEGORY_CC... UTF8PROC_CATEGORY_CO] = TD_CHAR_CONTROL,
};

static const correction *find_correction(const correction *table, size_t count, int32_t code) {
    while (count > 1) {
        size_t half = count / 2;
        table += table[half].first <= code ? half : 0;
        count -= half;
    }
    return table->first <= code && code <= table->last ? table : NULL;
}

/* Most text lies in blocks that have no corrections, and so is spared the search. */
static bool may_be_corrected(int32_t code) {
    size_t block = (size_t)code / CORRECTED_BLOCK_SIZE;
    return block / 64 >= TD_COUNT_OF(corrected_blocks) ||
           corrected_blocks[block / 64] >> block % 64 & 1;
}

unsigned td_char_classes_beyond_ascii(int32_t code) {
    const correction *found =
        may_be_corrected(code)
            ? find_correction(class_corrections, TD_COUNT_OF(class_corrections), code)
            : NULL;
    return found ? (unsigned)found->value : category_classes[utf8proc_category(code)];
}

size_t td_char_lowercase(int32_t code, int32_t lower[2]) {
    enum { CAPITAL_I_WITH_DOT = 0x130, COMBINING_DOT = 0x307 };
    const correction *found =
        may_be_corrected(code)
            ? find_correction(case_corrections, TD_COUNT_OF(case_corrections), code)
            : NULL;
    lower[0] = found ? code + found->value : utf8proc_tolower(code);
    lower[1] = COMBINING_DOT;
    return code == CAPITAL_I_WITH_DOT ? 2 : 1;
}

size_t td_ascii_end(td_string text, size_t at) {
    for (uint64_t word; text.size - at >= sizeof word; at += sizeof word) {
        memcpy(&word, text.data + at, sizeof word);
        if (word & UINT64_C(0x8080808080808080))
            break;
    }
    while (at < text.size && td_is_ascii(text.data[at]))
        at++;
    return at;
}

td_status td_utf8_check(td_string text, const char *what, td_error *error) {
    for (size_t at = 0; at < text.size;) {
        if (td_is_ascii(text.data[at])) {
            at = td_ascii_end(text, at);
            continue;
        }
        int32_t code;
        utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text.data + at,
                                                 (utf8proc_ssize_t)(text.size - at), &code);
        if (size < 0)
            return td_fail(error, TD_INVALID, "%s is not UTF-8: byte %zu is 0x%02x", what, at,
                           (uint8_t)text.data[at]);
        at += (size_t)size;
    }
    return TD_OK;
}

size_t td_spaces_end(td_string text, size_t at) {
    size_t next = at;
    while (at < text.size && td_char_classes(td_utf8_next(text.data, &next)) & TD_CHAR_SPACE)
        at = next;
    return at;
}

size_t td_spaces_start(td_string text, size_t floor, size_t at) {
    size_t next = at;
    while (at > floor && td_char_classes(td_utf8_previous(text.data, &next)) & TD_CHAR_SPACE)
        at = next;
    return TD_MAX(at, floor);
}

/* A character that utf8proc will treat as `tokenizers` treats this one. */
static int32_t grapheme_stand_in(int32_t code) {
    enum { COMBINING_GRAVE = 0x300 };
    return may_be_corrected(code) && td_char_classes(code) & TD_CHAR_EXTENDS ? COMBINING_GRAVE
                                                                             : code;
}

/* Since Unicode 15.1, a virama joins the consonants round it, in six scripts of India. Their blocks
 * are laid out alike. */
static bool is_in_conjunct_script(int32_t code) {
    int32_t block = code & ~0x7f;
    return block == 0x900 || block == 0x980 || block == 0xa80 || block == 0xb00 || block == 0xc00 ||
           block == 0xd00;
}

static bool is_consonant(int32_t code) {
    int32_t place = code & 0x7f;
    bool is_in_range = (place >= 0x15 && place <= 0x3a) ||
                       (place >= 0x58 && place <= 0x5f && code < 0xc5b) ||
                       (code >= 0x978 && code <= 0x97f) || code == 0x9f0 || code == 0x9f1 ||
                       code == 0xaf9 || code == 0xb71;
    return is_in_conjunct_script(code) && is_in_range &&
           utf8proc_category(code) == UTF8PROC_CATEGORY_LO;
}

static bool continues_conjunct(int32_t code) {
    enum { ZERO_WIDTH_NON_JOINER = 0x200c };
    unsigned kind = utf8proc_get_property(code)->boundclass;
    return code != ZERO_WIDTH_NON_JOINER &&
           (kind == UTF8PROC_BOUNDCLASS_EXTEND || kind == UTF8PROC_BOUNDCLASS_ZWJ);
}

size_t td_grapheme_end(td_string text, size_t at) {
    enum { VIRAMA_PLACE = 0x4d };
    enum { NO_CONJUNCT, AFTER_CONSONANT, AFTER_VIRAMA } conjunct = NO_CONJUNCT;
    int32_t state = 0, code = grapheme_stand_in(td_utf8_next(text.data, &at));
    for (size_t next = at; at < text.size; at = next) {
        if (is_consonant(code))
            conjunct = AFTER_CONSONANT;
        else if (conjunct && is_in_conjunct_script(code) && (code & 0x7f) == VIRAMA_PLACE)
            conjunct = AFTER_VIRAMA;
        else if (conjunct && !continues_conjunct(code))
            conjunct = NO_CONJUNCT;
        int32_t previous = code;
        code = grapheme_stand_in(td_utf8_next(text.data, &next));
        if (utf8proc_grapheme_break_stateful(previous, code, &state) &&
            !(conjunct == AFTER_VIRAMA && is_consonant(code)))
            break;
    }
    return at;
}
