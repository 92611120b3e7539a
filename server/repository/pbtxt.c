#include "server/repository/pbtxt.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/text.h"

enum { MAX_DEPTH = 32 };

typedef struct parser {
    const char *at, *end;
    size_t line;
    td_pool *pool;
    td_error *error;
} parser;

/* The next character that matters, or -1 at the end. */
static int peek(parser *self) {
    bool in_comment = false;
    for (; self->at < self->end; self->at++) {
        char c = *self->at;
        bool ends_line =
            c == '\n' || (c == '\r' && (self->at + 1 == self->end || self->at[1] != '\n'));
        self->line += ends_line;
        in_comment = !ends_line && (in_comment || c == '#');
        if (!in_comment && !isspace((unsigned char)c))
            return (unsigned char)c;
    }
    return -1;
}

static bool accept(parser *self, char wanted) {
    bool is_next = peek(self) == wanted;
    self->at += is_next;
    return is_next;
}

static td_status unexpected(parser *self, const char *expected) {
    int found = peek(self);
    if (found < 0)
        return td_fail(self->error, TD_INVALID, "line %zu: expected %s, but the file ends",
                       self->line, expected);
    if (found < ' ' || found > '~')
        return td_fail(self->error, TD_INVALID,
                       "line %zu: expected %s, but found byte 0x%02x; outside strings, use plain "
                       "ASCII quotes and spaces, and save the file as UTF-8",
                       self->line, expected, found);
    return td_fail(self->error, TD_INVALID, "line %zu: expected %s, but found '%c'", self->line,
                   expected, found);
}

static td_status read_word(parser *self, const char *expected, const char **word) {
    peek(self);
    const char *start = self->at;
    while (self->at < self->end && *self->at &&
           (isalnum((unsigned char)*self->at) || strchr("_.+-", *self->at)))
        self->at++;
    if (self->at == start)
        return unexpected(self, expected);
    *word = td_pool_string(self->pool, start, (size_t)(self->at - start));
    return *word ? TD_OK : td_fail_memory(self->error);
}

static char read_digits(parser *self, int base, int most) {
    int value = 0;
    for (; most-- && self->at < self->end && isxdigit((unsigned char)*self->at); self->at++) {
        int digit = td_is_digit(*self->at) ? *self->at - '0' : (*self->at | 0x20) - 'a' + 10;
        if (digit >= base)
            break;
        value = value * base + digit;
    }
    return (char)value;
}

/* After a backslash, with at least one character left. */
static char read_escape(parser *self) {
    static const char letters[] = "abfnrtv", meanings[] = "\a\b\f\n\r\t\v";
    if (*self->at >= '0' && *self->at <= '7')
        return read_digits(self, 8, 3);
    char c = *self->at++;
    if (c == 'x')
        return read_digits(self, 16, 2);
    const char *letter = c ? strchr(letters, c) : NULL;
    return letter ? meanings[letter - letters] : c;
}

/* Strings side by side are one. */
static td_status read_string(parser *self, const char **value) {
    td_buffer text = {0};
    td_status status = TD_OK;
    for (int quote; status == TD_OK && ((quote = peek(self)) == '"' || quote == '\'');) {
        for (self->at++; self->at < self->end && *self->at != quote && *self->at != '\n';) {
            char c = *self->at++;
            if (c == '\\' && self->at < self->end)
                c = read_escape(self);
            td_buffer_append(&text, &c, 1);
        }
        if (self->at < self->end && *self->at == quote)
            self->at++;
        else
            status = td_fail(self->error, TD_INVALID, "line %zu: a string has no closing quote",
                             self->line);
    }
    *value = td_pool_string(self->pool, text.data ? text.data : "", text.size);
    if (status == TD_OK && (text.failed || !*value))
        status = td_fail_memory(self->error);
    td_buffer_free(&text);
    return status;
}

static td_status read_fields(parser *self, int closer, int depth, const td_pbtxt **tail);

/* Appends a field at `**tail`, and moves `*tail` on. */
static td_status read_value(parser *self, const char *name, int depth, const td_pbtxt ***tail) {
    td_pbtxt *field = TD_POOL_NEW(self->pool, td_pbtxt, 1);
    if (!field)
        return td_fail_memory(self->error);
    int first = peek(self);
    *field =
        (td_pbtxt){.name = name, .line = self->line, .is_quoted = first == '"' || first == '\''};
    **tail = field;
    *tail = &field->next;
    if (field->is_quoted)
        return read_string(self, &field->value);
    if (first != '{' && first != '<')
        return read_word(self, "a value", &field->value);
    if (depth == MAX_DEPTH)
        return td_fail(self->error, TD_OVER_LIMIT, "line %zu: messages nest more than %d deep",
                       self->line, MAX_DEPTH);
    self->at++;
    TD_TRY(read_fields(self, first == '{' ? '}' : '>', depth + 1, &field->members));
    self->at++;
    return TD_OK;
}

/* Stops before `closer`. */
static td_status read_fields(parser *self, int closer, int depth, const td_pbtxt **tail) {
    while (peek(self) != closer) {
        const char *name = NULL;
        TD_TRY(read_word(self, depth ? "a field or a closing brace" : "a field", &name));
        int next = peek(self);
        if (!accept(self, ':') && next != '{' && next != '<' && next != '[')
            return unexpected(self, "':' or '{'");
        if (!accept(self, '['))
            TD_TRY(read_value(self, name, depth, &tail));
        else
            while (!accept(self, ']')) {
                TD_TRY(read_value(self, name, depth, &tail));
                if (!accept(self, ',') && peek(self) != ']')
                    return unexpected(self, "',' or ']'");
            }
        if (!accept(self, ','))
            accept(self, ';');
    }
    return TD_OK;
}

td_status td_pbtxt_parse(td_string text, td_pool *pool, const td_pbtxt **fields, td_error *error) {
    text = td_text_without_bom(text);
    parser self = {text.data, text.data + text.size, 1, pool, error};
    *fields = NULL;
    return read_fields(&self, -1, 0, fields);
}

bool td_pbtxt_unsigned(const td_pbtxt *field, uint64_t *value) {
    if (!field->value || !td_is_digit(*field->value))
        return false;
    char *end;
    errno = 0;
    *value = strtoull(field->value, &end, 0);
    /* With an 8 or a 9 in it, a number that starts with 0 can only be decimal. */
    return (!*end && !errno) || td_text_to_unsigned(td_text(field->value), value);
}

const td_pbtxt *td_pbtxt_find(const td_pbtxt *field, const char *name) {
    while (field && strcmp(field->name, name) != 0)
        field = field->next;
    return field;
}

const td_pbtxt *td_pbtxt_member(const td_pbtxt *message, const char *name) {
    return message ? td_pbtxt_find(message->members, name) : NULL;
}

const char *td_pbtxt_value(const td_pbtxt *message, const char *name) {
    const td_pbtxt *field = td_pbtxt_member(message, name);
    return field ? field->value : NULL;
}

size_t td_pbtxt_count(const td_pbtxt *message, const char *name) {
    size_t count = 0;
    TD_PBTXT_EACH (item, message, name)
        count++;
    return count;
}

bool td_pbtxt_is_true(const td_pbtxt *field) {
    td_string text = td_text(field ? field->value : NULL);
    return td_text_is_like(text, "true") || td_text_is(text, "t") || td_text_is(text, "1");
}

uint64_t td_pbtxt_number_or(const td_pbtxt *field, uint64_t fallback) {
    uint64_t value;
    return field && td_pbtxt_unsigned(field, &value) ? value : fallback;
}
