#include "media/text/tokeniser/charsmap.h"

#include "base/base64.h"

/* A longer grapheme is looked up a character at a time. */
enum { LONGEST_WHOLE_GRAPHEME = 5 };

static size_t unit_offset(uint32_t unit) {
    return (size_t)(unit >> 10) << (unit & 1 << 9 ? 8 : 0);
}

/* What replaces the shortest key that `text` starts with, or NULL. */
static const char *look_up(const td_charsmap *self, td_string text) {
    const uint32_t is_value = UINT32_C(1) << 31, has_value = 1 << 8;
    size_t node = self->unit_count ? unit_offset(self->units[0]) : 0;
    for (size_t i = 0; i < text.size && text.data[i]; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        node ^= byte;
        if (node >= self->unit_count || (self->units[node] & (is_value | 0xff)) != byte)
            return NULL;
        uint32_t unit = self->units[node];
        node ^= unit_offset(unit);
        if (unit & has_value) {
            size_t place = node < self->unit_count ? self->units[node] & ~is_value : SIZE_MAX;
            bool is_sound = place < self->texts.size && (self->texts.data[place] & 0xc0) != 0x80;
            return is_sound ? self->texts.data + place : NULL;
        }
    }
    return NULL;
}

td_status td_charsmap_load(td_charsmap *self, td_string base64, td_pool *pool, td_error *error) {
    /* The trie's size in bytes, the trie and the texts. */
    td_string bytes;
    td_status status = td_base64_decode(base64, pool, &bytes, error);
    if (status == TD_INVALID)
        return td_fail(error, TD_INVALID, "'precompiled_charsmap' is not base64");
    TD_TRY(status);
    const uint32_t *words = (const uint32_t *)bytes.data;
    size_t size = bytes.size;
    if (size < sizeof *words || words[0] > size - sizeof *words)
        return td_fail(error, TD_INVALID, "'precompiled_charsmap' is cut short");
    self->units = words + 1;
    self->unit_count = words[0] / sizeof *words;
    self->texts =
        td_text_between((const char *)(self->units + self->unit_count), (const char *)words + size);
    for (size_t code = 0; code < TD_COUNT_OF(self->is_plain); code++)
        self->is_plain[code] = code != '\r' && !look_up(self, (td_string){&(char){(char)code}, 1});
    return td_utf8_check(self->texts, "a text of 'precompiled_charsmap'", error);
}

/* Writes what was kept since `*kept` and then the replacement, if the part has one. */
static bool replace(const td_charsmap *self, td_rewriter *out, size_t *kept, size_t start,
                    size_t end) {
    const char *source = out->source.text.data;
    const char *text = look_up(self, (td_string){source + start, end - start});
    if (!text)
        return false;
    td_rewrite_keep(out, *kept, start);
    *kept = end;
    size_t count = 0;
    for (; start < end; start += td_utf8_size(source[start]))
        count++;
    for (size_t at = 0; text[at] && out->status == TD_OK; count -= count > 0)
        td_rewrite_replace(out, td_utf8_next(text, &at), count > 0);
    td_rewrite_drop(out, count);
    return true;
}

void td_charsmap_write(const td_charsmap *self, td_rewriter *out) {
    td_string source = out->source.text;
    size_t kept = 0;
    for (size_t at = 0; at < source.size;) {
        const uint8_t *bytes = (const uint8_t *)source.data;
        while (at + 1 < source.size && (bytes[at] | bytes[at + 1]) < 0x80 &&
               self->is_plain[bytes[at]])
            at++;
        size_t end = td_grapheme_end(source, at);
        if (end - at <= LONGEST_WHOLE_GRAPHEME &&
            (replace(self, out, &kept, at, end) || end - at == td_utf8_size(source.data[at])))
            at = end;
        for (size_t next; at < end; at = next) {
            next = at + td_utf8_size(source.data[at]);
            replace(self, out, &kept, at, next);
        }
    }
    td_rewrite_keep(out, kept, source.size);
}
