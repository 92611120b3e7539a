#include "api/json/writer.h"

#include <math.h>
#include <stdlib.h>

#include "api/json/decimal.h"
#include "base/base64.h"
#include "base/text.h"

enum {
    /* Room for any number and its comma, and for the fixed-size copies that overshoot them. */
    NUMBER_BYTES = 64,
    ELEMENTS_PER_RESERVATION = 64,
};

/* The length of the well-formed character at the start of `text`, or 0. */
static size_t character_bytes(td_string text) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    if (bytes[0] < 0x80)
        return 1;
    size_t length = bytes[0] < 0xc2 ? 0 : bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    if (length == 0 || length > text.size || bytes[0] > 0xf4)
        return 0;
    uint32_t code = bytes[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fu);
    }
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    bool is_surrogate = code >= 0xd800 && code < 0xe000;
    return code >= least[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

bool td_is_utf8(td_string text) {
    for (size_t length; text.size; text = td_text_after(text, length))
        if ((length = character_bytes(text)) == 0)
            return false;
    return true;
}

void td_json_string(td_buffer *out, td_string text) {
    TD_WRITE(out, "\"");
    size_t plain = 0; /* Bytes at the front of `text` that need no escape. */
    while (plain < text.size) {
        uint8_t byte = (uint8_t)text.data[plain];
        size_t length = character_bytes(td_text_after(text, plain));
        if (length && byte >= ' ' && byte != '"' && byte != '\\') {
            plain += length;
            continue;
        }
        td_buffer_append(out, text.data, plain);
        if (byte == '"' || byte == '\\' || byte == '\n')
            td_buffer_append(out, (char[]){'\\', (char)(byte == '\n' ? 'n' : byte)}, 2);
        else
            td_buffer_format(out, "\\u%04x", length ? byte : 0xfffd);
        text = td_text_after(text, plain + 1);
        plain = 0;
    }
    td_buffer_append(out, text.data, plain);
    TD_WRITE(out, "\"");
}

void td_json_text(td_buffer *out, const char *text) {
    td_json_string(out, td_text(text));
}

void td_json_base64(td_buffer *out, td_string bytes) {
    TD_WRITE(out, "{\"b64\":\"");
    td_base64_encode(bytes, out);
    TD_WRITE(out, "\"}");
}

/* The eight digits of a value below 10^8, one in each byte, the first in the lowest. Each step
 * divides every lane at once. */
static inline uint64_t spread_digits(uint32_t value) {
    uint64_t fours = value / 10000 | (uint64_t)(value % 10000) << 32;
    uint64_t hundreds = (fours * 10486 >> 20) & 0x0000007f0000007f;
    uint64_t pairs = hundreds | (fours - hundreds * 100) << 16;
    uint64_t tens = (pairs * 103 >> 10) & 0x000f000f000f000f;
    return tens | (pairs - tens * 10) << 8;
}

static inline char *put_digits(char *at, uint64_t digits, int count) {
    digits |= 0x3030303030303030;
    memcpy(at, &digits, sizeof digits);
    return at + count;
}

static inline char *put_below_1e8(char *at, uint32_t value) {
    uint64_t digits = spread_digits(value);
    int zeros = __builtin_ctzll(digits | 1ull << 56) / 8;
    return put_digits(at, digits >> 8 * zeros, 8 - zeros);
}

static inline char *put_unsigned(char *at, uint64_t value) {
    const uint64_t unit = 100000000;
    if (value < unit)
        return put_below_1e8(at, (uint32_t)value);
    if (value < unit * unit) {
        at = put_below_1e8(at, (uint32_t)(value / unit));
    } else {
        at = put_below_1e8(at, (uint32_t)(value / unit / unit));
        at = put_digits(at, spread_digits((uint32_t)(value / unit % unit)), 8);
    }
    return put_digits(at, spread_digits((uint32_t)(value % unit)), 8);
}

static inline char *put_signed(char *at, int64_t value) {
    uint64_t sign = value < 0 ? UINT64_MAX : 0;
    *at = '-';
    return put_unsigned(at + (sign & 1), ((uint64_t)value ^ sign) - sign);
}

/* The text of each number from 0 to 255 in the low bytes, with its length in the highest. */
#define BYTE_DIGITS(n) (0x303030u | (n) / 100 | (n) / 10 % 10 << 8 | (n) % 10 << 16)
#define BYTE_ZEROS(n) (((n) < 100) + ((n) < 10))
#define BYTE_TEXT(n) (BYTE_DIGITS(n) >> 8 * BYTE_ZEROS(n) | (3u - BYTE_ZEROS(n)) << 24)
#define TEXTS_4(n) BYTE_TEXT(n), BYTE_TEXT((n) + 1), BYTE_TEXT((n) + 2), BYTE_TEXT((n) + 3)
#define TEXTS_16(n) TEXTS_4(n), TEXTS_4((n) + 4), TEXTS_4((n) + 8), TEXTS_4((n) + 12)
#define TEXTS_64(n) TEXTS_16(n), TEXTS_16((n) + 16), TEXTS_16((n) + 32), TEXTS_16((n) + 48)

/* From -128 to 255, with no branch. */
static inline char *put_byte(char *at, int value) {
    static const uint32_t texts[] = {TEXTS_64(0), TEXTS_64(64), TEXTS_64(128), TEXTS_64(192)};
    uint32_t text = texts[abs(value)];
    *at = '-';
    at += value < 0;
    memcpy(at, &text, sizeof text);
    return at + (text >> 24);
}

/* Always with a point or an exponent, so that clients read a float. */
static char *put_decimal(char *at, td_decimal decimal) {
    char digits[NUMBER_BYTES];
    memset(digits, '0', sizeof digits);
    int count = (int)(put_unsigned(digits, decimal.digits) - digits);
    int point = count + decimal.exponent;
    if (point > -4 && point <= 0) {
        memset(at, '0', 8);
        at[1] = '.';
        memcpy(at + 2 - point, digits, 24);
        return at + 2 - point + count;
    }
    bool is_plain = point > 0 && point <= 16;
    int whole = is_plain ? point : 1;
    memcpy(at, digits, 16);
    at[whole] = '.';
    memcpy(at + whole + 1, digits + whole, 16);
    if (is_plain)
        return at + TD_MAX(count, whole + 1) + 1;
    at += count + (count > 1);
    *at = 'e';
    return put_signed(at + 1, point - 1);
}

static inline char *put_real(char *at, double value, bool is_single) {
    if (isnan(value))
        return stpcpy(at, "NaN");
    *at = '-';
    at += signbit(value) != 0;
    value = fabs(value);
    if (value == 0 || isinf(value))
        return stpcpy(at, value == 0 ? "0.0" : "Infinity");
    return put_decimal(at, is_single ? td_shortest_float((float)value) : td_shortest_double(value));
}

void td_json_integer(td_buffer *out, int64_t value) {
    char *at = td_buffer_reserve(out, NUMBER_BYTES);
    if (at)
        td_buffer_commit(out, (size_t)(put_signed(at, value) - at));
}

void td_json_float(td_buffer *out, float value) {
    char *at = td_buffer_reserve(out, NUMBER_BYTES);
    if (at)
        td_buffer_commit(out, (size_t)(put_real(at, value, true) - at));
}

char *td_put_unsigned(char *at, uint64_t value) {
    return put_unsigned(at, value);
}

char *td_put_milliseconds(char *at, uint64_t ns) {
    at = put_unsigned(at, ns / 1000000);
    *at = '.';
    return put_digits(at + 1, spread_digits((uint32_t)(ns % 1000000) * 100), 4);
}

void td_json_milliseconds(td_buffer *out, uint64_t ns) {
    char *at = td_buffer_reserve(out, NUMBER_BYTES);
    if (at)
        td_buffer_commit(out, (size_t)(td_put_milliseconds(at, ns) - at));
}

void td_json_shape(td_buffer *out, const td_shape *shape) {
    const td_tensor dims = {.type = TD_INT64, .data = (void *)shape->dims};
    TD_WRITE(out, "[");
    td_json_elements(out, &dims, 0, (size_t)shape->rank);
    TD_WRITE(out, "]");
}

void td_json_tensor_members(td_buffer *out, const char *name, td_type type, const td_shape *shape) {
    TD_WRITE(out, "\"name\":");
    td_json_text(out, name);
    TD_WRITE(out, ",\"datatype\":\"");
    td_buffer_text(out, td_types[type].name);
    TD_WRITE(out, "\",\"shape\":");
    td_json_shape(out, shape);
}

/* Each is followed by a comma. */
static char *put_numbers(char *at, const td_tensor *tensor, size_t first, size_t end) {
    const void *data = tensor->data;
#define PUT_EACH(put)                                                                              \
    for (size_t i = first; i < end; i++) {                                                         \
        at = (put);                                                                                \
        *at++ = ',';                                                                               \
    }                                                                                              \
    return at
    switch (tensor->type) {
    case TD_BOOL:
        PUT_EACH(stpcpy(at, ((const uint8_t *)data)[i] ? "true" : "false"));
    case TD_UINT8:
        PUT_EACH(put_byte(at, ((const uint8_t *)data)[i]));
    case TD_INT8:
        PUT_EACH(put_byte(at, ((const int8_t *)data)[i]));
    case TD_UINT64:
        PUT_EACH(put_unsigned(at, ((const uint64_t *)data)[i]));
    case TD_FP32:
        PUT_EACH(put_real(at, ((const float *)data)[i], true));
    case TD_FP16:
    case TD_BF16:
    case TD_FP64:
        PUT_EACH(put_real(at, td_tensor_real(tensor, i), tensor->type != TD_FP64));
    case TD_COMPLEX64:
        for (size_t i = 2 * first; i < 2 * end; i++) {
            at = put_real(stpcpy(at, i % 2 ? "" : "["), ((const float *)data)[i], true);
            at = stpcpy(at, i % 2 ? "]," : ",");
        }
        return at;
    default:
        PUT_EACH(put_signed(at, td_tensor_int(tensor, i)));
    }
#undef PUT_EACH
}

void td_json_elements(td_buffer *out, const td_tensor *tensor, size_t first, size_t count) {
    for (size_t end = first + count, step; first < end; first += step) {
        if (tensor->type == TD_STRING) {
            step = 1;
            td_string string = ((const td_string *)tensor->data)[first];
            (td_is_utf8(string) ? td_json_string : td_json_base64)(out, string);
            td_buffer_append(out, ",", first + step < end);
            continue;
        }
        step = TD_MIN(end - first, (size_t)ELEMENTS_PER_RESERVATION);
        char *at = td_buffer_reserve(out, step * NUMBER_BYTES);
        if (!at)
            return;
        size_t written = (size_t)(put_numbers(at, tensor, first, first + step) - at);
        td_buffer_commit(out, written - (first + step == end));
    }
}

/* One value stands alone, and several make a list. */
static void write_values(td_buffer *out, td_type type, const void *values, size_t count) {
    td_buffer_text(out, count > 1 ? "[" : "");
    td_json_elements(out, &(td_tensor){.type = type, .data = (void *)values}, 0, count);
    td_buffer_text(out, count > 1 ? "]" : "");
}

void td_json_quantisation(td_buffer *out, const td_quant *quant) {
    if (!quant->count)
        return;
    TD_WRITE(out, "\"scale\":");
    write_values(out, TD_FP32, quant->scales, quant->count);
    TD_WRITE(out, ",\"zero_point\":");
    write_values(out, TD_INT32, quant->zero_points, quant->count);
    td_buffer_format(out, quant->count > 1 ? ",\"quantized_axis\":%d," : ",", quant->axis);
}

void td_json_close(td_buffer *out, char bracket) {
    if (out->size && out->data[out->size - 1] == ',')
        out->size--;
    td_buffer_append(out, &bracket, 1);
}
