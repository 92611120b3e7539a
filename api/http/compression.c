#include "api/http/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include "api/http/negotiation.h"
#include "base/text.h"

enum {
    /* Added to zlib's window bits. */
    WRAP_IN_GZIP = 16,
    DETECT_WRAPPER = 32,
    /* zlib counts in 32 bits. */
    STEP_BYTES = 1 << 30,
};

bool td_is_encoded(const td_http_request *http) {
    td_string encoding = td_text_trim(td_text(http->content_encoding));
    return encoding.size && !td_text_is_like(encoding, "identity");
}

/* One call of inflate or deflate, from the front of `in` to `room` bytes at the end of `out`. */
static int step(z_stream *stream, int (*code)(z_stream *, int), int flush, td_string *in,
                td_buffer *out, size_t room) {
    uInt given = (uInt)TD_MIN(in->size, STEP_BYTES), space = (uInt)TD_MIN(room, STEP_BYTES);
    stream->next_in = (const Bytef *)in->data;
    stream->avail_in = given;
    stream->next_out = (Bytef *)td_buffer_reserve(out, space);
    stream->avail_out = space;
    if (!stream->next_out)
        return Z_MEM_ERROR;
    int result = code(stream, flush);
    *in = td_text_after(*in, given - stream->avail_in);
    td_buffer_commit(out, space - stream->avail_out);
    return result;
}

static td_status inflate_all(z_stream *stream, td_string in, size_t limit, td_buffer *out,
                             td_error *error) {
    for (;;) {
        /* One byte past the limit shows that there is too much. */
        size_t room = TD_MIN(TD_MAX(out->size, (size_t)4096), limit - out->size);
        int result = step(stream, inflate, Z_NO_FLUSH, &in, out, room + 1);
        if (out->size > limit)
            return td_fail(error, TD_OVER_LIMIT,
                           "the body inflates to more than the limit of %zu bytes "
                           "(--max-body)",
                           limit);
        if (result == Z_STREAM_END && in.size == 0)
            return TD_OK;
        if (result == Z_STREAM_END) /* gzip files may be joined end to end. */
            result = inflateReset(stream);
        if (result == Z_MEM_ERROR)
            return td_fail_memory(error);
        if (result != Z_OK)
            return td_fail(error, TD_INVALID,
                           "the body is not the gzip or deflate data that "
                           "Content-Encoding promises: %s",
                           stream->msg ? stream->msg : "it is cut short");
    }
}

td_status td_inflate(const td_http_request *http, size_t limit, td_buffer *out, td_error *error) {
    td_string encoding = td_text_trim(td_text(http->content_encoding));
    if (!td_text_is_like(encoding, "gzip") && !td_text_is_like(encoding, "x-gzip") &&
        !td_text_is_like(encoding, "deflate"))
        return td_fail(error, TD_UNSUPPORTED,
                       "Content-Encoding is '%.*s'; expected gzip or deflate", TD_QUOTE(encoding));
    z_stream stream = {0};
    if (inflateInit2(&stream, MAX_WBITS + DETECT_WRAPPER) != Z_OK)
        return td_fail_memory(error);
    td_status status =
        inflate_all(&stream, http->body.data ? http->body : td_text(""), limit, out, error);
    inflateEnd(&stream);
    return status;
}

static bool deflate_all(z_stream *stream, const td_reply *reply, td_buffer *out) {
    size_t room = reply->size / 4 + 256;
    int result = Z_OK;
    for (size_t i = 0; i < reply->segment_count; i++)
        for (td_string in = {reply->segments[i].data, reply->segments[i].size};
             in.size && result == Z_OK;)
            result = step(stream, deflate, Z_NO_FLUSH, &in, out, room);
    for (td_string none = td_text(""); result == Z_OK;)
        result = step(stream, deflate, Z_FINISH, &none, out, room);
    return result == Z_STREAM_END;
}

void td_reply_compress(td_reply *reply, const char *accept_encoding) {
    bool is_gzip = td_prefers(accept_encoding, "gzip", "deflate");
    const char *encoding = is_gzip ? "gzip" : "deflate";
    if (!td_prefers(accept_encoding, encoding, "identity"))
        return;
    /* zlib clears its tables first, which at full size takes longer than a small reply does. */
    int bits = 9;
    while (bits < MAX_WBITS && reply->size >> bits)
        bits++;
    z_stream stream = {0};
    if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, bits + (is_gzip ? WRAP_IN_GZIP : 0),
                     bits - 7, Z_DEFAULT_STRATEGY) != Z_OK)
        return;
    td_buffer packed = {0};
    if (deflate_all(&stream, reply, &packed)) {
        td_buffer_free(&reply->text);
        reply->text = packed;
        td_reply_body(reply, packed.data, packed.size);
        td_reply_header(reply, "Content-Encoding", encoding);
    } else {
        td_buffer_free(&packed);
    }
    deflateEnd(&stream);
}
