#include "media/text/tokeniser/piece.h"

void td_rewrite_start(td_rewriter *self, const td_piece *source, size_t limit) {
    self->source = *source;
    self->limit = limit;
    self->bytes.size = self->spans.size = self->cursor = self->inserted = 0;
}

td_status td_rewrite_finish(td_rewriter *self, td_piece *result, td_error *error) {
    if (self->status == TD_OVER_LIMIT)
        return td_fail(error, TD_OVER_LIMIT, "normalising makes the text longer than %zu bytes",
                       self->limit);
    if (self->status != TD_OK)
        return td_fail_memory(error);
    *result = (td_piece){{self->bytes.size ? self->bytes.data : "", self->bytes.size},
                         self->source.spans ? (const td_span *)self->spans.data : NULL,
                         self->source.origin};
    return TD_OK;
}

void td_rewriter_free(td_rewriter *self) {
    td_buffer_free(&self->bytes);
    td_buffer_free(&self->spans);
}

/* Room for `size` more bytes, and for their spans if the source has any. */
static inline char *extend(td_rewriter *self, size_t size, td_span **spans) {
    if (size > self->limit - self->bytes.size) {
        self->status = TD_OVER_LIMIT;
        return NULL;
    }
    *spans = self->source.spans ? td_scratch_extend(&self->spans, size * sizeof **spans) : NULL;
    char *bytes = *spans || !self->source.spans ? td_scratch_extend(&self->bytes, size) : NULL;
    if (!bytes)
        self->status = TD_NO_MEMORY;
    return bytes;
}

char *td_rewrite_copy(td_rewriter *self, size_t start, size_t end) {
    td_span *spans;
    char *bytes = extend(self, end - start, &spans);
    if (bytes && spans)
        memcpy(spans, self->source.spans + start, (end - start) * sizeof *spans);
    return bytes ? memcpy(bytes, self->source.text.data + start, end - start) : NULL;
}

void td_rewrite_text(td_rewriter *self, td_string text, td_span span) {
    td_span *spans;
    char *bytes = extend(self, text.size, &spans);
    for (size_t i = 0; bytes && i < text.size; i++) {
        bytes[i] = text.data[i];
        if (spans)
            spans[i] = span;
    }
}

void td_rewrite_char(td_rewriter *self, int32_t code, td_span span) {
    char bytes[TD_UTF8_MAX_BYTES];
    td_rewrite_text(self, (td_string){bytes, td_utf8_write(code, bytes)}, span);
}

/* The span of the next character of the source; it then passes `count` of them. */
static td_span consume(td_rewriter *self, size_t count) {
    const td_piece *source = &self->source;
    if (!source->spans || !count || self->cursor == source->text.size)
        return td_piece_span_before(source, self->cursor);
    td_span span = source->spans[self->cursor];
    for (; count && self->cursor < source->text.size; count--)
        self->cursor += td_utf8_size(source->text.data[self->cursor]);
    return span;
}

void td_rewrite_replace(td_rewriter *self, int32_t code, size_t count) {
    size_t before = self->bytes.size;
    td_rewrite_char(self, code, consume(self, count));
    self->inserted = count ? 0 : self->bytes.size - before;
}

void td_rewrite_drop(td_rewriter *self, size_t count) {
    if (!self->source.spans || !self->bytes.size || !count)
        return;
    td_span span = consume(self, count), *spans = (td_span *)self->spans.data;
    for (; self->inserted; self->inserted--)
        spans[self->bytes.size - self->inserted] = span;
}

void td_rewrite_keep(td_rewriter *self, size_t start, size_t end) {
    if (self->source.spans && self->cursor != start) {
        while (start < end)
            td_rewrite_replace(self, td_utf8_next(self->source.text.data, &start), 1);
    } else if (start < end) {
        td_rewrite_copy(self, start, end);
        self->cursor = end;
        self->inserted = 0;
    }
}
