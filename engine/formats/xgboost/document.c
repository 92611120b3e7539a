#include "engine/formats/xgboost/document.h"

#include <stdlib.h>

enum { MOST_DEPTH = 32 };

typedef struct parser {
    td_string rest;
    td_pool *pool;
    size_t limit;
    int depth;
    td_status shortage; /* Why an item could not be kept. */
} parser;

static bool take_char(td_string *rest, char wanted) {
    bool is_next = rest->size && rest->data[0] == wanted;
    *rest = td_text_after(*rest, is_next);
    return is_next;
}

static bool add_child(parser *self, td_item *parent, td_item **last, const td_item *child) {
    parent->count++;
    if (child->kind == TD_ITEM_SCALAR)
        return true;
    td_item *copy =
        self->pool->bytes <= self->limit ? td_pool_copy(self->pool, child, 1, sizeof *child) : NULL;
    if (!copy) {
        self->shortage = self->pool->bytes <= self->limit ? TD_NO_MEMORY : TD_OVER_LIMIT;
        return false;
    }
    *(*last ? &(*last)->next : &parent->first) = copy;
    *last = copy;
    return true;
}

/* ---- JSON ---- */

static void skip_space(td_string *rest) {
    while (rest->size && td_is_space(rest->data[0]))
        *rest = td_text_after(*rest, 1);
}

static bool take_token(td_string *rest, char wanted) {
    skip_space(rest);
    return take_char(rest, wanted);
}

static td_string take_word(td_string *rest) {
    skip_space(rest);
    size_t size = 0;
    for (char c;
         size < rest->size && (c = rest->data[size]) > '"' && c != ',' && c != ']' && c != '}';)
        size++;
    td_string word = {rest->data, size};
    *rest = td_text_after(*rest, size);
    return word;
}

static bool take_quoted(td_string *rest, td_string *text) {
    if (!take_token(rest, '"'))
        return false;
    size_t size = 0;
    while (size < rest->size && rest->data[size] != '"')
        size += 1 + (rest->data[size] == '\\');
    if (size >= rest->size)
        return false;
    *text = (td_string){rest->data, size};
    *rest = td_text_after(*rest, size + 1);
    return true;
}

static bool parse_json(parser *self, td_item *item) {
    td_string *rest = &self->rest;
    if (take_quoted(rest, &item->bytes)) {
        item->kind = TD_ITEM_TEXT;
        return true;
    }
    bool is_object = take_char(rest, '{');
    if (!is_object && !take_char(rest, '['))
        return take_word(rest).size;
    if (++self->depth > MOST_DEPTH)
        return false;
    item->kind = is_object ? TD_ITEM_OBJECT : TD_ITEM_LIST;
    item->bytes = *rest;
    for (td_item *last = NULL; !take_token(rest, is_object ? '}' : ']');) {
        td_item child = {0};
        if ((item->count && !take_token(rest, ',')) ||
            (is_object && !(take_quoted(rest, &child.key) && take_token(rest, ':'))) ||
            !parse_json(self, &child) || !add_child(self, item, &last, &child))
            return false;
    }
    self->depth--;
    return true;
}

static bool take_json_number(td_string *rest, double *number) {
    td_string word = take_word(rest);
    take_token(rest, ',');
    uint64_t whole;
    if (td_text_to_unsigned(word, &whole)) {
        *number = (double)whole;
        return true;
    }
    char *end;
    *number = strtof(word.data, &end);
    if (end == word.data + word.size)
        return word.size;
    *number = td_text_is(word, "true");
    return td_text_is(word, "true") || td_text_is(word, "false");
}

/* ---- UBJSON, which is big-endian ---- */

/* -1 for a marker that is no scalar's. */
static int scalar_bytes(char marker) {
    static const char markers[] = "ZTFiUCIuldmLDM";
    static const int8_t sizes[] = {0, 0, 0, 1, 1, 1, 2, 2, 4, 4, 4, 8, 8, 8};
    const char *found = memchr(markers, marker, sizeof sizes);
    return found ? sizes[found - markers] : -1;
}

/* 0 at the end of the file. */
static char take_marker(td_string *rest) {
    char marker = (char)(rest->size ? rest->data[0] : 0);
    take_char(rest, marker);
    return marker;
}

static bool take_scalar(td_string *rest, char marker, double *number) {
    int size = scalar_bytes(marker);
    if (size < 0 || (size_t)size > rest->size)
        return false;
    bool is_signed = marker == 'i' || marker == 'I' || marker == 'l' || marker == 'L';
    uint64_t bits = is_signed && (rest->data[0] & 0x80) ? UINT64_MAX : marker == 'T';
    for (int i = 0; i < size; i++)
        bits = bits << 8 | (uint8_t)rest->data[i];
    *rest = td_text_after(*rest, (size_t)size);
    float single;
    memcpy(&single, &(uint32_t){(uint32_t)bits}, sizeof single);
    memcpy(number, &bits, sizeof *number);
    *number = marker == 'd'   ? single
              : marker == 'D' ? (float)*number
              : is_signed     ? (double)(int64_t)bits
                              : (double)bits;
    return true;
}

/* No length can pass what is left of the file. */
static bool take_length(td_string *rest, size_t *length) {
    double number;
    bool fits = take_scalar(rest, take_marker(rest), &number) && number >= 0 &&
                number <= (double)rest->size;
    *length = fits ? (size_t)number : 0;
    return fits;
}

static bool take_counted(td_string *rest, td_string *text) {
    bool fits = take_length(rest, &text->size);
    text->data = rest->data;
    *rest = td_text_after(*rest, text->size);
    return fits;
}

static bool parse_ubjson(parser *self, char marker, td_item *item);

static bool parse_container(parser *self, bool is_object, td_item *item) {
    td_string *rest = &self->rest;
    item->kind = is_object ? TD_ITEM_OBJECT : TD_ITEM_LIST;
    item->packing = (char)(take_char(rest, '$') ? take_marker(rest) : '*');
    size_t count = SIZE_MAX;
    bool is_counted = take_char(rest, '#');
    int size = scalar_bytes(item->packing);
    if ((is_counted && !take_length(rest, &count)) ||
        (item->packing != '*' && (!is_counted || size <= 0)))
        return false;
    item->bytes = *rest;
    if (size > 0 && !is_object) {
        item->count = count;
        *rest = td_text_after(*rest, TD_MIN(count * (size_t)size, rest->size));
        return count * (size_t)size <= item->bytes.size;
    }
    for (td_item *last = NULL;
         is_counted ? item->count < count : !take_char(rest, is_object ? '}' : ']');) {
        td_item child = {0};
        if ((is_object && !take_counted(rest, &child.key)) ||
            !parse_ubjson(self, (char)(size > 0 ? item->packing : take_marker(rest)), &child) ||
            !add_child(self, item, &last, &child))
            return false;
    }
    return true;
}

static bool parse_ubjson(parser *self, char marker, td_item *item) {
    if (marker == 'S') {
        item->kind = TD_ITEM_TEXT;
        return take_counted(&self->rest, &item->bytes);
    }
    if (marker != '{' && marker != '[')
        return take_scalar(&self->rest, marker, &(double){0});
    bool is_sound = ++self->depth <= MOST_DEPTH && parse_container(self, marker == '{', item);
    self->depth--;
    return is_sound;
}

/* ---- Both ---- */

td_status td_document_read(td_string file, td_pool *pool, size_t limit, const td_item **root,
                           td_error *error) {
    parser self = {td_text_without_bom(file), pool, .limit = limit};
    td_item *item = TD_POOL_NEW(pool, td_item, 1);
    if (!(*root = item))
        return td_fail_memory(error);
    bool is_binary = file.size > 1 && file.data[0] == '{' && file.data[1] > '"';
    bool is_sound =
        is_binary ? parse_ubjson(&self, take_marker(&self.rest), item) : parse_json(&self, item);
    if (self.shortage == TD_NO_MEMORY)
        return td_fail_memory(error);
    if (self.shortage == TD_OVER_LIMIT)
        return td_fail(error, TD_OVER_LIMIT, "the model needs more than its limit of %zu bytes",
                       limit);
    if (!is_sound || td_text_trim(self.rest).size)
        return td_fail(error, TD_INVALID,
                       "the XGBoost file is damaged or cut short: its %s breaks off at byte %zu",
                       is_binary ? "UBJSON" : "JSON", file.size - self.rest.size);
    return TD_OK;
}

const td_item *td_item_at(const td_item *object, const char *path) {
    for (td_string rest = td_text(path); object && rest.size;) {
        td_string name = td_text_take(&rest, '.');
        object = object->first;
        while (object && (object->key.size != name.size ||
                          memcmp(object->key.data, name.data, name.size) != 0))
            object = object->next;
    }
    return object;
}

bool td_item_numbers(const td_item *list, double *numbers) {
    td_string rest = list->bytes;
    bool fits = list->kind == TD_ITEM_LIST && !list->first;
    for (size_t i = 0; fits && i < list->count; i++)
        fits = list->packing
                   ? take_scalar(&rest,
                                 (char)(list->packing == '*' ? take_marker(&rest) : list->packing),
                                 &numbers[i])
                   : take_json_number(&rest, &numbers[i]);
    return fits;
}
