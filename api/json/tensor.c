#include "api/json/tensor.h"

#include <inttypes.h>
#include <stdio.h>

#include "api/json/bytes.h"
#include "api/json/number.h"
#include "base/base64.h"
#include "base/half.h"

typedef struct reader {
    const char *at, *end;
    td_type type;
    td_pool *pool;
    td_buffer *elements;
    size_t byte_limit;
    td_shape shape; /* The rank, and each size, is -1 until the first of its kind has been read. */
    td_error *error;
} reader;

bool td_json_is_base64(const char *at) {
    return *at == '{' && strncmp(td_json_skip_space(at + 1), "\"b64\"", 5) == 0;
}

static td_status expect(reader *in, char mark, const char *name) {
    in->at = td_json_skip_space(in->at);
    if (*in->at != mark)
        return td_json_unexpected(name, in->at, in->end, in->error);
    in->at++;
    return TD_OK;
}

static td_status read_string(reader *in, td_string *string) {
    if (!td_json_is_base64(in->at))
        return td_json_read_string(&in->at, in->end, in->pool, string, in->error);
    in->at = td_json_skip_space(in->at + 1) + strlen("\"b64\"");
    TD_TRY(expect(in, ':', "a colon"));
    in->at = td_json_skip_space(in->at);
    TD_TRY(td_json_read_string(&in->at, in->end, in->pool, string, in->error));
    TD_TRY(td_base64_decode(*string, in->pool, string, in->error));
    return expect(in, '}', "the end of a b64 object");
}

/* Rounds to odd, so that rounding the result to fewer bits is as good as rounding once. */
static uint32_t float_bits_for_narrowing(double value) {
    float narrow =
        fabs(value) > FLT_MAX && isfinite(value) ? (float)copysign(FLT_MAX, value) : (float)value;
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    return narrow == value || isnan(value) ? bits : (bits - (fabsf(narrow) > fabs(value))) | 1;
}

static const char *scan_16_bit_float(const char *at, td_type type, uint64_t *result) {
    double value;
    if (!(at = td_scan_double(at, &value)))
        return NULL;
    uint32_t bits = float_bits_for_narrowing(value);
    float narrow;
    memcpy(&narrow, &bits, sizeof narrow);
    *result = type == TD_FP16 ? td_float_to_half(narrow) : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    bool overflowed = isfinite(value) && (*result & 0x7fff) == (type == TD_FP16 ? 0x7c00 : 0x7f80);
    return overflowed ? NULL : at;
}

/* The types that are not worth a loop of their own. */
static const char *scan_other(const char *at, td_type type, uint64_t *bits) {
    if (type == TD_BOOL) {
        *bits = strncmp(at, "true", 4) == 0;
        if (*bits || strncmp(at, "false", 5) == 0)
            return at + 5 - *bits;
        return td_scan_integer(at, (const uint64_t[]){1, 0}, bits);
    }
    if (type != TD_FP64)
        return scan_16_bit_float(at, type, bits);
    double value;
    at = td_scan_double(at, &value);
    memcpy(bits, &value, sizeof value);
    return at;
}

static td_status fail_element(const reader *in) {
    const td_type_traits *type = &td_types[in->type];
    char expected[96];
    if (type->is_integer)
        snprintf(expected, sizeof expected, "a whole number from %" PRId64 " to %" PRIu64 " (%s)",
                 type->min, type->max, type->name);
    else
        snprintf(expected, sizeof expected, "%s (%s)",
                 type->is_float ? "a number in the range of its type" : "true or false",
                 type->name);
    td_json_unexpected(expected, in->at, in->end, in->error);
    td_error_prefix(in->error, "element %zu", in->elements->size / type->size);
    return TD_INVALID;
}

typedef enum number_kind { INTEGERS, FLOATS, OTHERS } number_kind;

/* Reads a number and, in a list, all that follow it after commas, while there is room. Each is
 * stored as eight bytes, of which the next overwrites the excess. False at a bad number. */
TD_SCANNER bool scan_numbers(reader *in, number_kind kind, bool is_list) {
    const td_type_traits *type = &td_types[in->type];
    const uint64_t limits[2] = {type->max, -(uint64_t)type->min};
    const size_t size = type->size;
    char *out = in->elements->data + in->elements->size;
    const char *last = in->elements->data + in->elements->capacity - 2 * sizeof(uint64_t);
    const char *at = in->at, *end;
    for (;; at = td_json_skip_space(end + 1)) {
        uint64_t bits = 0;
        float value;
        if (kind == FLOATS)
            end = td_scan_float(at, &value);
        else
            end = kind == INTEGERS ? td_scan_integer(at, limits, &bits)
                                   : scan_other(at, in->type, &bits);
        if (!end)
            break;
        if (kind == FLOATS)
            memcpy(out, &value, sizeof value);
        else
            memcpy(out, &bits, sizeof bits);
        out += size;
        if (*end != ',' || !is_list || out > last)
            break;
    }
    in->at = end ? end : at;
    in->elements->size = (size_t)(out - in->elements->data);
    return end != NULL;
}

enum { BLOCK_BYTES = 64, LONG_LIST_ELEMENTS = 16, LOOK_BACK_BYTES = 4 };
_Static_assert((int)BLOCK_BYTES <= TD_SLACK, "a block may be read past the text's end");

/* A bit for each comma in a block. */
static inline uint64_t find_commas(const char *block) {
    uint64_t found = 0;
#pragma GCC unroll 4
    for (int at = 0; at < BLOCK_BYTES; at += 16) {
        td_words marks = (td_words)(td_load_bytes(block + at) == ',') & 0x8040201008040201;
        found |= (marks[0] * 0x0101010101010101 >> 56) << at;
        found |= (marks[1] * 0x0101010101010101 >> 56) << (at + 8);
    }
    return found;
}

/* Takes text within a list of 8-bit integers, and looks back up to LOOK_BACK_BYTES from each
 * character. At each comma, `values` gets the number that ends there. The result is not 0 wherever
 * the text is anything but numbers in range, with a comma and at most one space between them. */
static inline td_bytes read_byte_numbers(const char *at, td_bytes highest, td_bytes lowest,
                                         td_bytes *values) {
    td_bytes here = td_load_bytes(at), back1 = td_load_bytes(at - 1), back2 = td_load_bytes(at - 2),
             back3 = td_load_bytes(at - 3), back4 = td_load_bytes(at - LOOK_BACK_BYTES);
    td_bytes is_digit = (td_bytes)(here - '0' <= 9), is_comma = (td_bytes)(here == ',');
    td_bytes has_one = (td_bytes)(back1 - '0' <= 9);
    td_bytes has_two = (td_bytes)(back2 - '0' <= 9) & has_one;
    td_bytes has_three = (td_bytes)(back3 - '0' <= 9) & has_two;
    td_bytes is_negative = (td_bytes)(back2 == '-') | (has_two & (td_bytes)(back3 == '-')) |
                           (has_three & (td_bytes)(back4 == '-'));
    td_bytes hundreds = (back3 - '0') & has_three, tens = (back2 - '0') & has_two;
    td_bytes rest = tens * 10 + (back1 - '0');
    td_bytes magnitude =
        rest + ((td_bytes)(hundreds == 1) & 100) + ((td_bytes)(hundreds == 2) & (uint8_t)200);
    td_bytes fits = (td_bytes)(hundreds <= 2) & (td_bytes)(rest <= magnitude) &
                    (td_bytes)(magnitude <= (highest ^ ((highest ^ lowest) & is_negative)));
    *values = (magnitude ^ is_negative) - is_negative;

    td_bytes follows_comma = (td_bytes)(back1 == ',');
    td_bytes follows_needless_zero = (td_bytes)(back1 == '0') & ~has_two;
    return ~((is_digit & ~(has_three | follows_needless_zero)) | (is_comma & has_one & fits) |
             ((td_bytes)(here == ' ') & follows_comma) |
             ((td_bytes)(here == '-') & (follows_comma | (td_bytes)(back1 == ' '))));
}

/* Reads whole blocks of 8-bit integers, from just after a comma or its space, with no work for each
 * number but to move it. Stops before a block that has anything unusual or wrong. */
static void scan_byte_blocks(reader *in) {
    const td_bytes highest = (td_bytes){0} + (uint8_t)td_types[in->type].max,
                   lowest = (td_bytes){0} + (uint8_t)-td_types[in->type].min;
    char *out = in->elements->data + in->elements->size;
    const char *full = in->elements->data + in->elements->capacity, *at = in->at;
    for (const char *block = at; in->end - block >= BLOCK_BYTES && full - out >= BLOCK_BYTES;
         block += BLOCK_BYTES) {
        td_bytes values[BLOCK_BYTES / sizeof(td_bytes)], odd = {0};
        for (size_t i = 0; i < TD_COUNT_OF(values); i++)
            odd |= read_byte_numbers(block + i * sizeof(td_bytes), highest, lowest, &values[i]);
        if (((td_words)odd)[0] | ((td_words)odd)[1])
            break;
        uint64_t commas = find_commas(block); /* One in every six bytes, at least. */
        at = block + BLOCK_BYTES - __builtin_clzll(commas);
        for (; commas; commas &= commas - 1)
            *out++ = ((const char *)values)[__builtin_ctzll(commas)];
    }
    in->at = at;
    in->elements->size = (size_t)(out - in->elements->data);
}

/* Reads short integers for as long as a comma follows each. With the commas found first, no number
 * waits for the length of the one before. Whatever is unusual or wrong is left unread, and so is
 * what lies beyond the block that reaches `end`. */
static void scan_short_integers(reader *in, const char *end) {
    const td_type_traits *type = &td_types[in->type];
    const uint64_t limits[2] = {type->max, -(uint64_t)type->min};
    const size_t size = type->size;
    char *out = in->elements->data + in->elements->size;
    const char *full = in->elements->data + in->elements->capacity, *at = in->at;
    bool is_usual = true;
    for (const char *block = at; is_usual && block < end; block += BLOCK_BYTES) {
        uint64_t commas = find_commas(block), bits;
        for (is_usual = commas != 0; commas && is_usual; commas &= commas - 1) {
            const char *comma = block + __builtin_ctzll(commas), *start = at + (*at == ' ');
            is_usual = full - out >= 3 * (ptrdiff_t)sizeof bits &&
                       td_scan_short_integer(start, (size_t)(comma - start), limits, &bits);
            if (!is_usual)
                break;
            memcpy(out, &bits, sizeof bits);
            out += size;
            at = comma + 1;
        }
    }
    in->at = td_json_skip_space(at);
    in->elements->size = (size_t)(out - in->elements->data);
}

static void scan_long_list(reader *in) {
    if (td_types[in->type].size == 1) {
        const char *start = in->at;
        scan_short_integers(in, start + 1);
        bool follows_comma =
            in->at - start >= LOOK_BACK_BYTES && in->at[in->at[-1] == ' ' ? -2 : -1] == ',';
        if (follows_comma)
            scan_byte_blocks(in);
    }
    scan_short_integers(in, in->end);
}

/* Reads at least one element, and perhaps the rest of its list. */
static td_status read_elements(reader *in, bool is_list) {
    if (in->elements->size > in->byte_limit)
        return td_fail(in->error, TD_OVER_LIMIT,
                       "the data is over the limit of %zu bytes as %s (--max-body)", in->byte_limit,
                       td_types[in->type].name);
    if (!td_buffer_reserve(in->elements, 2 * sizeof(uint64_t)))
        return td_fail_memory(in->error);
    if (in->type == TD_STRING) {
        td_string string;
        TD_TRY(read_string(in, &string));
        td_buffer_append(in->elements, &string, sizeof string);
        return TD_OK;
    }
    int64_t length = is_list ? in->shape.dims[in->shape.rank - 1] : 0; /* Of earlier lists. */
    if (td_types[in->type].is_integer && (length < 0 || length >= LONG_LIST_ELEMENTS))
        scan_long_list(in);
    bool is_good = td_types[in->type].is_integer ? scan_numbers(in, INTEGERS, is_list)
                   : in->type == TD_FP32         ? scan_numbers(in, FLOATS, is_list)
                                                 : scan_numbers(in, OTHERS, is_list);
    return is_good ? TD_OK : fail_element(in);
}

static td_status note_rank(reader *in, int rank) {
    if (in->shape.rank >= 0 && in->shape.rank != rank)
        return td_fail(in->error, TD_INVALID,
                       "the lists are nested %d deep in one place and %d "
                       "in another; a tensor must be regular",
                       in->shape.rank, rank);
    in->shape.rank = rank;
    return TD_OK;
}

static td_status note_size(reader *in, int axis, size_t size) {
    int64_t *known = &in->shape.dims[axis];
    if (*known >= 0 && (size_t)*known != size)
        return td_fail(in->error, TD_INVALID,
                       "axis %d has %" PRId64 " elements in one place and "
                       "%zu in another; a tensor must be regular",
                       axis, *known, size);
    *known = (int64_t)size;
    return TD_OK;
}

static td_status read_list(reader *in, int axis) {
    if (axis == TD_MAX_RANK)
        return td_fail(in->error, TD_INVALID, "the lists are nested more than %d deep", axis);
    in->at = td_json_skip_space(in->at + 1);
    bool has_lists = *in->at == '[';
    if (!has_lists)
        TD_TRY(note_rank(in, axis + 1));
    size_t turns = 0, bytes_before = in->elements->size;
    for (; *in->at != ']'; turns++) {
        if (turns)
            TD_TRY(expect(in, ',', "a comma or ]"));
        in->at = td_json_skip_space(in->at);
        if (has_lists && *in->at != '[')
            return td_json_unexpected("a list like the one before", in->at, in->end, in->error);
        TD_TRY(has_lists ? read_list(in, axis + 1) : read_elements(in, true));
        in->at = td_json_skip_space(in->at);
    }
    in->at++;
    size_t count = (in->elements->size - bytes_before) >> __builtin_ctzll(td_types[in->type].size);
    return note_size(in, axis, has_lists ? turns : count);
}

static td_status read_part(reader *in, td_string part, int axis) {
    in->at = part.data;
    in->end = part.data + part.size;
    if (*in->at == '[') {
        TD_TRY(read_list(in, axis));
    } else {
        TD_TRY(note_rank(in, axis));
        TD_TRY(read_elements(in, false));
    }
    return in->at == in->end ? TD_OK : td_json_unexpected("a comma", in->at, in->end, in->error);
}

td_status td_json_read_tensor(const td_json_tensor *source, td_pool *pool, td_buffer *elements,
                              td_shape *shape, td_error *error) {
    if (source->type == TD_COMPLEX64)
        return td_fail(error, TD_INVALID, "COMPLEX64 must be sent as binary data, not as JSON");
    reader in = {.type = source->type,
                 .pool = pool,
                 .elements = elements,
                 .byte_limit = source->byte_limit,
                 .error = error};
    memset(&in.shape, -1, sizeof in.shape);
    /* An element takes at least two bytes of text, which bounds what a declared shape can claim. */
    size_t count = TD_MIN(source->expected_count, source->parts[0].size / 2);
    if (!td_buffer_reserve(elements, count * td_types[in.type].size + 2 * sizeof(uint64_t)))
        return td_fail_memory(error);
    for (size_t i = 0; i < source->part_count; i++)
        TD_TRY(read_part(&in, source->parts[i], source->parts_are_rows));
    if (source->parts_are_rows)
        in.shape.dims[0] = (int64_t)source->part_count;
    *shape = in.shape;
    return TD_OK;
}
