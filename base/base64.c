#include "base/base64.h"

#include "base/text.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

td_status td_base64_decode(td_string text, td_pool *pool, td_string *bytes, td_error *error) {
    uint8_t values[256] = {['-'] = 62 + 1, ['_'] = 63 + 1}; /* 0 marks what is not a digit. */
    for (uint8_t i = 0; i < 64; i++)
        values[(uint8_t)alphabet[i]] = i + 1;
    text = td_text_trim(text);
    while (text.size && text.data[text.size - 1] == '=')
        text.size--;
    char *start = td_pool_alloc(pool, text.size / 4 * 3 + 3, 1), *out = start;
    if (!start)
        return td_fail_memory(error);
    uint32_t pending = 0, bits = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint32_t value = values[(uint8_t)text.data[i]];
        if (!value && td_is_space(text.data[i]))
            continue;
        if (!value)
            return td_fail(error, TD_INVALID, "character %zu of a b64 string is not base64", i);
        pending = pending << 6 | (value - 1);
        if ((bits += 6) >= 8)
            *out++ = (char)(pending >> (bits -= 8));
    }
    *bytes = td_text_between(start, out);
    return bits == 6 ? td_fail(error, TD_INVALID, "a b64 string ends in the middle of a byte")
                     : TD_OK;
}

td_status td_data_url_open(td_string *file, td_pool *pool, td_error *error) {
    static const char scheme[] = "data:", marker[] = ";base64";
    td_string contents = td_text_trim(td_text_without_bom(*file));
    if (contents.size < strlen(scheme) || strncasecmp(contents.data, scheme, strlen(scheme)) != 0)
        return TD_OK;
    td_string head = td_text_take(&contents, ','), bytes;
    if (head.size < strlen(marker) ||
        !td_text_is_like(td_text_after(head, head.size - strlen(marker)), marker))
        return td_fail(error, TD_INVALID, "expected a data: URL to have ;base64 before its comma");
    TD_TRY(td_base64_decode(contents, pool, &bytes, error));
    *file = bytes;
    return TD_OK;
}

void td_base64_encode(td_string bytes, td_buffer *out) {
    size_t size = td_divide_up(bytes.size, 3) * 4;
    char *at = td_buffer_reserve(out, size);
    if (!at)
        return;
    const uint8_t *in = (const uint8_t *)bytes.data;
    for (size_t i = 0; i < bytes.size; i += 3, at += 4) {
        size_t left = bytes.size - i;
        uint32_t group = (uint32_t)in[i] << 16 | (left > 1 ? (uint32_t)in[i + 1] << 8 : 0) |
                         (left > 2 ? in[i + 2] : 0);
        at[0] = alphabet[group >> 18];
        at[1] = alphabet[group >> 12 & 63];
        at[2] = (char)(left > 1 ? alphabet[group >> 6 & 63] : '=');
        at[3] = (char)(left > 2 ? alphabet[group & 63] : '=');
    }
    td_buffer_commit(out, size);
}
