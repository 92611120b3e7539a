/* A stretch of text on its way to tokens, which remembers where each of its bytes came from, and
 * the means to write a changed copy of it. One thread at a time. */
#ifndef TD_MEDIA_TEXT_TOKENISER_PIECE_H
#define TD_MEDIA_TEXT_TOKENISER_PIECE_H

#include "base/buffer.h"
#include "media/text/tokeniser/unicode.h"

/* Bytes of the caller's text. */
typedef struct td_span {
    uint32_t start, end;
} td_span;

/* A view of whole characters. */
typedef struct td_piece {
    td_string text;
    const td_span *spans; /* One for each byte, or NULL where nobody needs offsets. */
    uint32_t origin;      /* Where it started when it was split off. */
} td_piece;

/* `start` is less than `end`. */
static inline td_piece td_piece_slice(const td_piece *piece, size_t start, size_t end) {
    const td_span *spans = piece->spans ? piece->spans + start : NULL;
    return (td_piece){{piece->text.data + start, end - start}, spans, spans ? spans->start : 0};
}

static inline td_span td_piece_span(const td_piece *piece, size_t at) {
    return piece->spans ? piece->spans[at] : (td_span){0};
}

/* What text that is inserted at `at` is said to come from. */
static inline td_span td_piece_span_before(const td_piece *piece, size_t at) {
    return at ? td_piece_span(piece, at - 1) : (td_span){piece->origin, piece->origin};
}

/* td_buffer_reserve and td_buffer_commit in one, for hot loops. It leaves no terminator. */
static inline void *td_scratch_extend(td_buffer *buffer, size_t bytes) {
    if (bytes >= buffer->capacity - buffer->size && !td_buffer_reserve(buffer, bytes))
        return NULL;
    buffer->size += bytes;
    return buffer->data + buffer->size - bytes;
}

/* Room for `count` things, in place of what the buffer held. */
static inline void *td_scratch_array(td_buffer *buffer, size_t count, size_t size) {
    buffer->size = 0;
    return td_scratch_extend(buffer, count * size);
}

/* A zeroed struct is ready, and keeps its memory from one copy to the next. A failure is kept until
 * td_rewrite_finish. */
typedef struct td_rewriter {
    td_piece source;
    td_buffer bytes, spans;
    size_t limit;
    td_status status;
    /* For td_rewrite_replace and td_rewrite_drop. */
    size_t cursor;   /* The source up to here is accounted for. */
    size_t inserted; /* The size of the last character written, if it replaced none. */
} td_rewriter;

/* The copy may have `limit` bytes. `source` must not lie in this rewriter. */
void td_rewrite_start(td_rewriter *rewriter, const td_piece *source, size_t limit);
/* The result lasts until the next start. */
td_status td_rewrite_finish(td_rewriter *rewriter, td_piece *result, td_error *error);
void td_rewriter_free(td_rewriter *rewriter);

/* Appends part of the source. Returns the copy, whose bytes the caller may change, or NULL. */
char *td_rewrite_copy(td_rewriter *rewriter, size_t start, size_t end);
void td_rewrite_text(td_rewriter *rewriter, td_string text, td_span span);
void td_rewrite_char(td_rewriter *rewriter, int32_t code, td_span span);

/* Where characters merge or change places, `tokenizers` assigns offsets by counting: each one that
 * is written replaces the next `count` of the source and takes the span of the first, or with a
 * count of 0 takes that of the one before. */
void td_rewrite_replace(td_rewriter *rewriter, int32_t code, size_t count);
/* Makes the last character written replace `count` more. If there is none, nothing happens, and so
 * every later offset is early; `tokenizers` has that flaw too. */
void td_rewrite_drop(td_rewriter *rewriter, size_t count);
/* Writes part of the source, each character replacing one. */
void td_rewrite_keep(td_rewriter *rewriter, size_t start, size_t end);

#endif
