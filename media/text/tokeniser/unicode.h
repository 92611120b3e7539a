/* Characters as `tokenizers` sees them: utf8proc, corrected where the two know different versions
 * of Unicode. Any thread. */
#ifndef TD_MEDIA_TEXT_TOKENISER_UNICODE_H
#define TD_MEDIA_TEXT_TOKENISER_UNICODE_H

#include "base/error.h"
#include "base/text.h"

enum { TD_UTF8_MAX_BYTES = 4 };

/* Classes. Some nearly coincide, but `tokenizers` takes them from libraries of different ages. */
enum {
    TD_CHAR_SPACE = 1 << 0,
    TD_CHAR_CONTROL = 1 << 1,      /* What BertNormalizer drops. */
    TD_CHAR_PUNCTUATION = 1 << 2,  /* With all the symbols of ASCII. */
    TD_CHAR_ACCENT = 1 << 3,       /* What BertNormalizer strips. */
    TD_CHAR_MARK = 1 << 4,         /* What StripAccents strips. */
    TD_CHAR_LETTER = 1 << 5,       /* \p{L} */
    TD_CHAR_NUMBER = 1 << 6,       /* \p{N} */
    TD_CHAR_DIGIT = 1 << 7,        /* What Digits splits off. */
    TD_CHAR_WORD = 1 << 8,         /* \w */
    TD_CHAR_UNNORMALISED = 1 << 9, /* Too new for the normal forms, which pass it by. */
    TD_CHAR_EXTENDS = 1 << 10,     /* Continues a grapheme, though utf8proc may not know it. */
};

unsigned td_char_classes_beyond_ascii(int32_t code);
extern const uint16_t td_ascii_classes[128];

static inline unsigned td_char_classes(int32_t code) {
    return code < 0x80 ? td_ascii_classes[code] : td_char_classes_beyond_ascii(code);
}

/* One character's, whatever is round it. Returns how many there are. */
size_t td_char_lowercase(int32_t code, int32_t lower[2]);

/* Fails with a message that starts with `what`. Everything below takes only text that passed. */
td_status td_utf8_check(td_string text, const char *what, td_error *error);

static inline bool td_is_ascii(char byte) {
    return (uint8_t)byte < 0x80;
}

/* The bytes of the character that starts with `lead`. */
static inline size_t td_utf8_size(char lead) {
    return td_is_ascii(lead) ? 1 : 2 + ((uint8_t)lead >= 0xe0) + ((uint8_t)lead >= 0xf0);
}

/* Reads the character at `*at`, and moves past it. */
static inline int32_t td_utf8_next(const char *text, size_t *at) {
    int32_t code = (uint8_t)text[(*at)++];
    if (code < 0x80)
        return code;
    size_t trailing = td_utf8_size((char)code) - 1;
    for (code &= 0x3f >> trailing; trailing; trailing--)
        code = code << 6 | (text[(*at)++] & 0x3f);
    return code;
}

static inline int32_t td_utf8_at(const char *text, size_t at) {
    return td_utf8_next(text, &at);
}

/* Reads the character that ends at `*at`, and moves to its start. */
static inline int32_t td_utf8_previous(const char *text, size_t *at) {
    do
        --*at;
    while ((text[*at] & 0xc0) == 0x80);
    return td_utf8_at(text, *at);
}

static inline int32_t td_utf8_before(const char *text, size_t at) {
    return td_utf8_previous(text, &at);
}

static inline size_t td_utf8_write(int32_t code, char *out) {
    size_t trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    out[0] = (char)((trailing ? 0xff80 >> trailing : 0) | code >> 6 * trailing);
    for (size_t i = 1; i <= trailing; i++)
        out[i] = (char)(0x80 | (code >> 6 * (trailing - i) & 0x3f));
    return trailing + 1;
}

/* The first byte from `at` that is not ASCII, or the text's size. */
size_t td_ascii_end(td_string text, size_t at);
/* Where the white space from `at` ends, and where that before `at` starts, `floor` at the least. */
size_t td_spaces_end(td_string text, size_t at);
size_t td_spaces_start(td_string text, size_t floor, size_t at);
/* The end of the extended grapheme cluster that starts at `at`. */
size_t td_grapheme_end(td_string text, size_t at);

#endif
