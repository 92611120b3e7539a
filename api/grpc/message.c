#include "api/grpc/message.h"

#include <stdlib.h>

#define ZLIB_CONST
#include <zlib.h>

#include "api/json/writer.h"

#define NAMED(code) [TD_GRPC_##code] = #code
const char *const td_grpc_code_names[TD_GRPC_CODE_COUNT] = {
    NAMED(OK),
    NAMED(CANCELLED),
    NAMED(INVALID_ARGUMENT),
    NAMED(DEADLINE_EXCEEDED),
    NAMED(NOT_FOUND),
    NAMED(ALREADY_EXISTS),
    NAMED(PERMISSION_DENIED),
    NAMED(RESOURCE_EXHAUSTED),
    NAMED(UNIMPLEMENTED),
    NAMED(INTERNAL),
    NAMED(UNAVAILABLE),
    NAMED(UNAUTHENTICATED),
};

td_grpc_code td_grpc_code_of(int status) {
    static const struct {
        int status;
        td_grpc_code code;
    } codes[] = {
        {200, TD_GRPC_OK},
        {400, TD_GRPC_INVALID_ARGUMENT},
        {401, TD_GRPC_UNAUTHENTICATED},
        {403, TD_GRPC_PERMISSION_DENIED},
        {404, TD_GRPC_NOT_FOUND},
        {408, TD_GRPC_DEADLINE_EXCEEDED},
        {409, TD_GRPC_ALREADY_EXISTS},
        {413, TD_GRPC_RESOURCE_EXHAUSTED},
        {431, TD_GRPC_RESOURCE_EXHAUSTED},
        {499, TD_GRPC_CANCELLED},
        {501, TD_GRPC_UNIMPLEMENTED},
        {503, TD_GRPC_UNAVAILABLE},
        {504, TD_GRPC_DEADLINE_EXCEEDED},
    };
    for (size_t i = 0; i < TD_COUNT_OF(codes); i++)
        if (codes[i].status == status)
            return codes[i].code;
    return TD_GRPC_INTERNAL;
}

void td_grpc_write_error(td_buffer *out, int status, const char *message) {
    (void)status;
    td_buffer_text(out, message);
}

void td_grpc_escape(td_string message, td_buffer *out) {
    bool is_utf8 = td_is_utf8(message);
    for (size_t i = 0; i < message.size; i++) {
        unsigned char c = (unsigned char)message.data[i];
        c = c > 0x7f && !is_utf8 ? '?' : c;
        /* HTTP/2 allows no space at either end of a value. */
        bool is_at_end = i == 0 || i + 1 == message.size;
        if (c < ' ' || c > '~' || c == '%' || (c == ' ' && is_at_end))
            td_buffer_format(out, "%%%02X", c);
        else
            td_buffer_append(out, &c, 1);
    }
}

bool td_grpc_read_timeout(td_string text, uint64_t *ns) {
    static const char units[] = {'H', 'M', 'S', 'm', 'u', 'n'};
    static const uint64_t unit_ns[] = {3600000000000, 60000000000, 1000000000, 1000000, 1000, 1};
    const uint64_t longest = (uint64_t)1 << 58;
    const char *unit = text.size ? memchr(units, text.data[text.size - 1], sizeof units) : NULL;
    if (!unit || !td_text_to_unsigned((td_string){text.data, text.size - 1}, ns))
        return false;
    *ns = TD_MIN(*ns, longest / unit_ns[unit - units]) * unit_ns[unit - units];
    return true;
}

td_status td_grpc_fail_malformed(td_error *error) {
    return td_fail(error, TD_SYSTEM, "the message is not the protobuf that this method takes");
}

td_status td_grpc_check(td_string message, td_error *error) {
    bool is_broken = false;
    td_proto rest = {message, &is_broken};
    td_proto_field field;
    for (size_t count = 0; td_proto_take_field(&rest, &field); count++)
        if (count == TD_GRPC_MAX_FIELDS)
            return td_fail(error, TD_OVER_LIMIT, "the message has more than the limit of %d fields",
                           TD_GRPC_MAX_FIELDS);
    return is_broken ? td_grpc_fail_malformed(error) : TD_OK;
}

void td_grpc_put_text(td_buffer *out, uint32_t number, td_string text) {
    td_proto_put_bytes(out, number, text);
    if (out->failed || td_is_utf8(text))
        return;
    for (char *at = out->data + out->size - text.size; at < out->data + out->size; at++)
        if (*at & 0x80)
            *at = '?';
}

struct td_grpc_inflater {
    z_stream stream;
    td_buffer packed;
};

td_grpc_inflater *td_grpc_inflater_new(td_buffer *packed) {
    enum { DETECT_WRAPPER = 32 };
    td_grpc_inflater *self = calloc(1, sizeof *self);
    if (!self || inflateInit2(&self->stream, MAX_WBITS + DETECT_WRAPPER) != Z_OK) {
        free(self);
        return NULL;
    }
    self->packed = *packed;
    *packed = (td_buffer){0};
    return self;
}

td_status td_grpc_inflate(td_grpc_inflater *self, size_t room, td_buffer *out, bool *has_ended,
                          td_error *error) {
    z_stream *stream = &self->stream;
    /* The input is rationed too, since any amount of it may hold nothing. */
    stream->next_in = (const Bytef *)td_buffer_reserve(&self->packed, 0);
    stream->next_out = (Bytef *)td_buffer_reserve(out, room);
    if (!stream->next_in || !stream->next_out)
        return td_fail_memory(error);
    size_t left = self->packed.size - stream->total_in;
    stream->next_in -= left;
    stream->avail_in = (uInt)TD_MIN(left, room);
    stream->avail_out = (uInt)room;
    int result = inflate(stream, Z_NO_FLUSH);
    td_buffer_commit(out, room - stream->avail_out);
    *has_ended = result == Z_STREAM_END && stream->total_in == self->packed.size;
    if (result == Z_OK || *has_ended)
        return TD_OK;
    if (result == Z_MEM_ERROR)
        return td_fail_memory(error);
    return td_fail(error, TD_SYSTEM, "the message is not the data that grpc-encoding promises: %s",
                   stream->msg ? stream->msg : "it does not end where its prefix says");
}

void td_grpc_inflater_free(td_grpc_inflater *self) {
    if (!self)
        return;
    inflateEnd(&self->stream);
    td_buffer_free(&self->packed);
    free(self);
}
