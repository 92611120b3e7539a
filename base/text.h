/* Small helpers for text that is not terminated. Any thread. */
#ifndef TD_BASE_TEXT_H
#define TD_BASE_TEXT_H

#include <string.h>
#include <strings.h>

#include "base/numeric.h"

/* A view of bytes that something else owns. Not terminated. */
typedef struct td_string {
    const char *data;
    size_t size;
} td_string;

/* The arguments of "%.*s" that quote a client's text, cut to a length that suits a message. */
#define TD_QUOTE(string) (int)TD_MIN((string).size, 100), (string).data

static inline td_string td_text(const char *text) {
    return (td_string){text ? text : "", text ? strlen(text) : 0};
}

static inline td_string td_text_between(const char *start, const char *end) {
    return (td_string){start, (size_t)(end - start)};
}

static inline td_string td_text_after(td_string text, size_t bytes) {
    return (td_string){text.data + bytes, text.size - bytes};
}

static inline bool td_text_starts(td_string text, const char *prefix) {
    return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

static inline bool td_text_is(td_string text, const char *other) {
    return text.size == strlen(other) && td_text_starts(text, other);
}

/* The same, ignoring letter case. */
static inline bool td_text_is_like(td_string text, const char *other) {
    return text.size == strlen(other) && strncasecmp(text.data, other, text.size) == 0;
}

static inline bool td_is_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline bool td_is_space(char c) {
    return c <= ' ' && (c == ' ' || c == '\n' || c == '\r' || c == '\t');
}

static inline td_string td_text_trim(td_string text) {
    while (text.size && td_is_space(text.data[0]))
        text = td_text_after(text, 1);
    while (text.size && td_is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

static inline td_string td_text_without_bom(td_string text) {
    return td_text_after(text, td_text_starts(text, "\xef\xbb\xbf") ? 3 : 0);
}

/* Takes the text up to the next `separator`, or all of it, off the front of `rest`. Trimmed. */
static inline td_string td_text_take(td_string *rest, char separator) {
    const char *found = memchr(rest->data, separator, rest->size);
    td_string taken = found ? td_text_between(rest->data, found) : *rest;
    *rest = td_text_after(*rest, taken.size + (found != NULL));
    return td_text_trim(taken);
}

/* The position of `text` among words with bars between, ignoring letter case; or -1. */
static inline int td_text_choice(const char *choices, td_string text) {
    td_string rest = td_text(choices);
    for (int index = 0; rest.size; index++) {
        td_string choice = td_text_take(&rest, '|');
        if (choice.size == text.size && strncasecmp(choice.data, text.data, text.size) == 0)
            return index;
    }
    return -1;
}

/* As td_text_take for a line, which ends with LF, CR or both. */
static inline td_string td_text_take_line(td_string *rest) {
    size_t size = 0;
    while (size < rest->size && rest->data[size] != '\n' && rest->data[size] != '\r')
        size++;
    td_string line = {rest->data, size};
    *rest = td_text_after(*rest, size);
    *rest = td_text_after(*rest, td_text_starts(*rest, "\r\n") ? 2 : rest->size > 0);
    return td_text_trim(line);
}

/* False unless `text` is digits alone, and they fit. */
static inline bool td_text_to_unsigned(td_string text, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < text.size; i++)
        if (!td_is_digit(text.data[i]) || __builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, text.data[i] - '0', value))
            return false;
    return text.size > 0;
}

#endif
