#include "media/text/tokeniser/json.h"

#include <math.h>

#include "base/buffer.h"
#include "media/text/tokeniser/unicode.h"

enum { MAX_DEPTH = 32 };

typedef struct parser {
    const char *start, *at, *end;
    td_pool *pool;
    td_error *error;
} parser;

static td_status expected(const parser *self, const char *what) {
    if (self->at == self->end)
        return td_fail(self->error, TD_INVALID, "the JSON ends where %s should be", what);
    return td_fail(self->error, TD_INVALID, "expected %s at byte %zu of the JSON", what,
                   (size_t)(self->at - self->start));
}

/* The next byte that is not a space, or 0 at the end. */
static inline char peek(parser *self) {
    const char *at = self->at;
    while (at < self->end && td_is_space(*at))
        at++;
    self->at = at;
    return at < self->end ? *at : '\0';
}

static inline bool take(parser *self, char byte) {
    bool is_next = self->at < self->end && *self->at == byte;
    self->at += is_next;
    return is_next;
}

static bool take_word(parser *self, const char *word) {
    bool is_next = td_text_starts(td_text_between(self->at, self->end), word);
    self->at += is_next ? strlen(word) : 0;
    return is_next;
}

/* The four digits after a \u, or -1. */
static int32_t take_unit(parser *self) {
    int32_t unit = 0;
    for (int i = 0; i < 4; i++, self->at++) {
        char digit = self->at < self->end ? *self->at : '\0', letter = digit | 0x20;
        if (!td_is_digit(digit) && (letter < 'a' || letter > 'f'))
            return -1;
        unit = unit * 16 + (td_is_digit(digit) ? digit - '0' : letter - 'a' + 10);
    }
    return unit;
}

/* The character that the escape after a backslash stands for, or -1. */
static int32_t take_escape(parser *self) {
    static const char names[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; names[i]; i++)
        if (take(self, names[i]))
            return meanings[i];
    int32_t high = take(self, 'u') ? take_unit(self) : -1;
    if (high < 0xd800 || high >= 0xe000)
        return high;
    int32_t low = high < 0xdc00 && take_word(self, "\\u") ? take_unit(self) : -1;
    return low >= 0xdc00 && low < 0xe000 ? 0x10000 + (high - 0xd800) * 0x400 + (low - 0xdc00) : -1;
}

static td_status unescape(parser *self, td_string *text) {
    char *start = td_pool_alloc(self->pool, text->size, 1), *out = start;
    if (!start)
        return td_fail_memory(self->error);
    parser inside = {self->start, text->data, text->data + text->size, self->pool, self->error};
    while (inside.at < inside.end) {
        if (!take(&inside, '\\')) {
            *out++ = *inside.at++;
            continue;
        }
        int32_t code = take_escape(&inside);
        if (code < 0)
            return td_fail(self->error, TD_INVALID, "the JSON has a bad escape before byte %zu",
                           (size_t)(inside.at - self->start));
        out += td_utf8_write(code, out);
    }
    *text = td_text_between(start, out);
    return TD_OK;
}

/* With `text` NULL, it only finds the end. */
static td_status parse_string(parser *self, td_string *text) {
    if (peek(self) != '"')
        return expected(self, "a string");
    const char *start = self->at + 1, *at = start;
    bool has_escapes = false;
    for (; at < self->end && *at != '"'; at++)
        if (*at == '\\' && at + 1 < self->end) {
            has_escapes = true;
            at++;
        }
    self->at = at;
    if (!take(self, '"'))
        return expected(self, "a closing quote");
    if (text)
        *text = td_text_between(start, at);
    return text && has_escapes ? unescape(self, text) : TD_OK;
}

/* Appends to `*digits` while they fit, and says how many did and did not. */
static bool take_digits(parser *self, uint64_t *digits, int64_t *kept, int64_t *dropped) {
    const char *at = self->at;
    for (*kept = *dropped = 0; at < self->end && td_is_digit(*at); at++) {
        uint64_t more;
        if (*dropped || __builtin_mul_overflow(*digits, 10, &more) ||
            __builtin_add_overflow(more, *at - '0', &more)) {
            ++*dropped;
        } else {
            *digits = more;
            ++*kept;
        }
    }
    self->at = at;
    return *kept > 0;
}

static double power_of_ten(int64_t exponent) {
    static const double exact[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                   1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                   1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    return exponent < (int64_t)TD_COUNT_OF(exact) ? exact[exponent] : pow(10, (double)exponent);
}

/* Rounds twice, as the JSON reader of `tokenizers` does: the digits, and then their scaling. */
static td_status parse_number(parser *self, double *number) {
    bool is_negative = take(self, '-');
    uint64_t digits = 0, written = 0;
    int64_t exponent, kept, dropped;
    if (!take_digits(self, &digits, &kept, &exponent))
        return expected(self, "a value");
    if (take(self, '.')) {
        if (!take_digits(self, &digits, &kept, &dropped) && !dropped)
            return expected(self, "a digit");
        exponent -= kept;
    }
    if (take(self, 'e') || take(self, 'E')) {
        int64_t sign = !take(self, '+') && take(self, '-') ? -1 : 1;
        if (!take_digits(self, &written, &kept, &dropped))
            return expected(self, "a digit");
        exponent += sign * (int64_t)TD_MIN(written, INT32_MAX);
    }
    double size = exponent < 0 ? (double)digits / power_of_ten(-exponent)
                               : (double)digits * power_of_ten(exponent);
    *number = is_negative ? -size : size;
    return isfinite(size) ? TD_OK : expected(self, "a smaller number");
}

static td_status parse_value(parser *self, td_setting *value, size_t depth, bool is_kept);

static td_status parse_item(parser *self, td_setting_kind container, td_setting *item, size_t depth,
                            bool is_kept) {
    if (container == TD_SETTING_OBJECT) {
        TD_TRY(parse_string(self, is_kept ? &item->key : NULL));
        if (!peek(self) || !take(self, ':'))
            return expected(self, "a colon");
    }
    return parse_value(self, item, depth, is_kept);
}

static td_status parse_container(parser *self, td_setting *value, size_t depth, bool is_kept) {
    if (depth == MAX_DEPTH)
        return td_fail(self->error, TD_OVER_LIMIT, "the JSON nests over %d deep", MAX_DEPTH);
    const char *start = self->at++, closer = *start == '[' ? ']' : '}';
    value->kind = *start == '[' ? TD_SETTING_ARRAY : TD_SETTING_OBJECT;
    is_kept = is_kept && !(depth == 2 &&
                           (td_text_is(value->key, "vocab") || td_text_is(value->key, "merges")));
    for (const td_setting **link = &value->first; peek(self) != closer; value->count++) {
        if (value->count && !take(self, ','))
            return expected(self, "a comma or a closing bracket");
        td_setting passing = {0};
        td_setting *item = is_kept ? TD_POOL_NEW(self->pool, td_setting, 1) : &passing;
        if (!item)
            return td_fail_memory(self->error);
        TD_TRY(parse_item(self, value->kind, item, depth + 1, is_kept));
        if (is_kept) {
            *link = item;
            link = &item->next;
        }
    }
    value->text = td_text_between(start, ++self->at);
    return TD_OK;
}

static td_status parse_value(parser *self, td_setting *value, size_t depth, bool is_kept) {
    char first = peek(self);
    if (first == '[' || first == '{')
        return parse_container(self, value, depth, is_kept);
    if (first == '"') {
        value->kind = TD_SETTING_STRING;
        return parse_string(self, is_kept ? &value->text : NULL);
    }
    if (first == 'n' && take_word(self, "null"))
        return TD_OK;
    if ((first == 't' && take_word(self, "true")) || (first == 'f' && take_word(self, "false"))) {
        value->kind = TD_SETTING_BOOL;
        value->number = first == 't';
        return TD_OK;
    }
    value->kind = TD_SETTING_NUMBER;
    return parse_number(self, &value->number);
}

td_status td_json_settings_parse(td_string json, td_pool *pool, td_setting *root, td_error *error) {
    TD_TRY(td_utf8_check(json, "the JSON", error));
    parser self = {json.data, td_text_without_bom(json).data, json.data + json.size, pool, error};
    *root = (td_setting){0};
    if (peek(&self) != '{')
        return expected(&self, "an object");
    TD_TRY(parse_value(&self, root, 0, true));
    peek(&self);
    return self.at == self.end ? TD_OK : expected(&self, "the end");
}

td_status td_setting_each(const td_setting *table, td_setting_visitor *visit, void *context,
                          td_error *error) {
    enum { ITEMS_PER_POOL = 256, ITEM_DEPTH = 3 };
    td_pool pool = {0};
    const char *start = table->text.data;
    parser self = {start, start, start + table->text.size, &pool, error};
    td_status status = TD_OK;
    for (size_t i = 0; status == TD_OK && i < table->count; i++) {
        peek(&self);
        self.at++; /* The opening bracket, or a comma. */
        td_setting item = {0};
        status = parse_item(&self, table->kind, &item, ITEM_DEPTH, true);
        if (status == TD_OK)
            status = visit(context, &item, error);
        if (i % ITEMS_PER_POOL == 0)
            td_pool_clear(&pool);
    }
    td_pool_clear(&pool);
    return status;
}

const td_setting *td_setting_member(const td_setting *object, const char *key) {
    const td_setting *member = object && object->kind == TD_SETTING_OBJECT ? object->first : NULL;
    while (member && !td_text_is(member->key, key))
        member = member->next;
    return member && member->kind != TD_SETTING_NULL ? member : NULL;
}

td_status td_setting_require(const td_setting *object, const char *key, td_setting_kind kind,
                             const td_setting **member, td_error *error) {
    static const char *const kinds[] = {"null",     "true or false", "a number",
                                        "a string", "a list",        "an object"};
    *member = td_setting_member(object, key);
    if (!*member)
        return td_fail(error, TD_INVALID, "'%s' is missing", key);
    if ((*member)->kind != kind)
        return td_fail(error, TD_INVALID, "'%s' must be %s", key, kinds[kind]);
    return TD_OK;
}

td_status td_setting_flag(const td_setting *object, const char *key, bool *value, td_error *error) {
    const td_setting *member = td_setting_member(object, key);
    if (member) {
        TD_TRY(td_setting_require(object, key, TD_SETTING_BOOL, &member, error));
        *value = member->number != 0;
    }
    return TD_OK;
}

td_status td_setting_text(const td_setting *object, const char *key, td_string *value,
                          td_error *error) {
    const td_setting *member = td_setting_member(object, key);
    if (member) {
        TD_TRY(td_setting_require(object, key, TD_SETTING_STRING, &member, error));
        *value = member->text;
    }
    return TD_OK;
}

td_status td_setting_index(const td_setting *object, const char *key, int32_t *value,
                           td_error *error) {
    const td_setting *member = td_setting_member(object, key);
    if (member && !td_setting_to_index(member, value))
        return td_fail(error, TD_INVALID, "'%s' must be a whole number, 0 or more", key);
    return TD_OK;
}

bool td_setting_to_index(const td_setting *setting, int32_t *value) {
    if (!setting || setting->kind != TD_SETTING_NUMBER || setting->number < 0 ||
        setting->number > INT32_MAX)
        return false;
    *value = (int32_t)setting->number;
    return *value == setting->number;
}

const void *td_setting_row(td_string name, const char *what, const void *table, size_t count,
                           size_t row_bytes, td_error *error) {
    const char *start = table, *end = start + count * row_bytes;
    for (const char *row = start; row < end; row += row_bytes)
        if (td_text_is(name, *(const char *const *)row))
            return row;
    td_buffer names = {0};
    for (const char *row = start; row < end; row += row_bytes)
        td_buffer_format(&names, "%s%s", row == start ? "" : ", ", *(const char *const *)row);
    td_error_set(error, TD_UNSUPPORTED, "the %s '%.*s' is not supported; these are: %s", what,
                 TD_QUOTE(name), names.data ? names.data : "");
    td_buffer_free(&names);
    return NULL;
}

td_status td_setting_components(const td_setting *component, const char *list_key,
                                td_component_visitor *visit, void *context, td_error *error) {
    if (!component)
        return TD_OK;
    const td_setting *type, *list;
    TD_TRY(td_setting_require(component, "type", TD_SETTING_STRING, &type, error));
    if (!td_text_is(type->text, "Sequence"))
        return visit(context, type->text, component, error);
    TD_TRY(td_setting_require(component, list_key, TD_SETTING_ARRAY, &list, error));
    for (const td_setting *item = list->first; item; item = item->next)
        TD_TRY(td_setting_components(item, list_key, visit, context, error));
    return TD_OK;
}
