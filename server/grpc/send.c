/* From a call's replies and its status to frames. A reply's bytes are copied once, from where its
 * route left them to the connection's output. */
#include "api/json/writer.h"
#include "server/grpc/connection.h"

enum { MAX_HEADERS = TD_MAX_REPLY_HEADERS + 8, FRAME_HEADER_BYTES = 9 };

typedef struct header_list {
    nghttp2_nv items[MAX_HEADERS];
    size_t count;
    char code[24];
} header_list;

/* Both are literals, in lower case. */
static void add_constant(header_list *list, const char *name, const char *value) {
    list->items[list->count++] =
        (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                     NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE};
}

/* One that will not come again is kept out of the table that the client and we share. */
static void add_varying(header_list *list, const char *name, const char *value) {
    add_constant(list, name, value);
    list->items[list->count - 1].flags = NGHTTP2_NV_FLAG_NO_INDEX;
}

static void add_status(const td_grpc_stream *stream, header_list *list) {
    *td_put_unsigned(list->code, td_grpc_code_of(stream->status)) = '\0';
    add_constant(list, "grpc-status", list->code);
    list->items[list->count - 1].flags = NGHTTP2_NV_FLAG_NO_COPY_NAME;
    if (stream->status_message.size)
        add_varying(list, "grpc-message", stream->status_message.data);
}

/* The first message, if its reply is ready to go. */
static td_grpc_message *next_reply(const td_grpc_stream *stream) {
    td_grpc_message *first = STAILQ_FIRST(&stream->messages);
    bool is_ready = first && first->state == TD_MESSAGE_ANSWERED && first->call.reply.status == 200;
    return is_ready && !stream->is_abandoned ? first : NULL;
}

static bool has_only_status_left(const td_grpc_stream *stream) {
    return stream->status && (stream->is_abandoned || !stream->message_count);
}

static void await_reading(td_grpc_stream *stream) {
    td_grpc_connection *connection = stream->connection;
    stream->read_by_ns =
        td_grpc_time_after(td_now_ns(), connection->grpc->server->settings.idle_timeout);
    td_grpc_connection_arm(connection, stream->read_by_ns);
}

/* Says how much comes next. nghttp2 then has td_grpc_on_send_data write it, at once. */
static ssize_t measure_data(nghttp2_session *session, int32_t id, uint8_t *into, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, void *context) {
    (void)into, (void)context;
    td_grpc_stream *stream = source->ptr;
    const td_grpc_message *message = next_reply(stream);
    if (stream->has_sent_status || (!message && !has_only_status_left(stream))) {
        stream->read_by_ns = TD_NEVER;
        return NGHTTP2_ERR_DEFERRED;
    }
    size_t left =
        message ? TD_GRPC_PREFIX_BYTES + message->call.reply.size - message->sent_bytes : 0;
    *flags |= message ? NGHTTP2_DATA_FLAG_NO_COPY : 0;
    if (!message || (left <= room && stream->status && stream->message_count == 1)) {
        header_list trailers;
        trailers.count = 0;
        add_status(stream, &trailers);
        if (nghttp2_submit_trailer(session, id, trailers.items, trailers.count) != 0)
            return NGHTTP2_ERR_CALLBACK_FAILURE;
        stream->has_sent_status = true;
        *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    }
    return (ssize_t)TD_MIN(left, room);
}

static bool is_compressed(const td_reply *reply) {
    for (int i = 0; i < reply->header_count; i++)
        if (strcmp(reply->headers[i].name, "Content-Encoding") == 0)
            return true;
    return false;
}

static void copy_reply(td_grpc_message *message, size_t size, td_buffer *out) {
    const td_reply *reply = &message->call.reply;
    size_t end = message->sent_bytes + size;
    if (message->sent_bytes < TD_GRPC_PREFIX_BYTES) {
        char prefix[TD_GRPC_PREFIX_BYTES] = {(char)is_compressed(reply)};
        memcpy(prefix + 1, &(uint32_t){htonl((uint32_t)reply->size)}, sizeof(uint32_t));
        size_t part = TD_MIN(sizeof prefix - message->sent_bytes, size);
        td_buffer_append(out, prefix + message->sent_bytes, part);
        message->sent_bytes += part;
    }
    while (message->sent_bytes < end) {
        const td_segment *segment = &reply->segments[message->segment];
        size_t part = TD_MIN(segment->size - message->segment_offset, end - message->sent_bytes);
        td_buffer_append(out, (const char *)segment->data + message->segment_offset, part);
        message->sent_bytes += part;
        if ((message->segment_offset += part) == segment->size) {
            message->segment++;
            message->segment_offset = 0;
        }
    }
}

int td_grpc_on_send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header,
                         size_t size, nghttp2_data_source *source, void *context) {
    (void)session, (void)frame;
    td_buffer *output = &((td_grpc_connection *)context)->output;
    td_grpc_stream *stream = source->ptr;
    td_grpc_message *message = STAILQ_FIRST(&stream->messages);
    td_buffer_append(output, header, FRAME_HEADER_BYTES);
    copy_reply(message, size, output);
    if (message->sent_bytes == TD_GRPC_PREFIX_BYTES + message->call.reply.size) {
        STAILQ_REMOVE_HEAD(&stream->messages, link);
        stream->message_count--;
        stream->read_by_ns = TD_NEVER;
        td_grpc_message_free(message);
        td_grpc_stream_wake(stream);
    } else {
        await_reading(stream);
    }
    return output->size < TD_GRPC_OUTPUT_BYTES ? 0 : NGHTTP2_ERR_PAUSE;
}

/* A unary call's metadata has what the route would have sent as HTTP's headers. */
static int send_headers(td_grpc_stream *stream, const td_grpc_message *message) {
    const td_reply *reply = message ? &message->call.reply : NULL;
    header_list list;
    list.count = 0;
    add_constant(&list, ":status",
                 stream->status == 415   ? "415"
                 : stream->status == 405 ? "405"
                                         : "200");
    add_constant(&list, "content-type", TD_GRPC_TYPE);
    add_constant(&list, "grpc-accept-encoding", "identity,deflate,gzip");
    if (stream->request_id)
        add_varying(&list, "x-request-id",
                    (const char *)nghttp2_rcbuf_get_buf(stream->request_id).base);
    if (reply && stream->encoding)
        add_constant(&list, "grpc-encoding", stream->encoding);
    for (int i = 0; reply && stream->method->kind == TD_METHOD_UNARY && i < reply->header_count;
         i++)
        if (!td_text_starts(td_text(reply->headers[i].name), "Content-"))
            add_varying(&list, reply->headers[i].name, reply->headers[i].value);
    if (!reply)
        add_status(stream, &list);
    stream->has_sent_headers = true;
    stream->has_sent_status = !reply;
    const nghttp2_data_provider data = {{.ptr = stream}, measure_data};
    return nghttp2_submit_response(stream->connection->session, stream->id, list.items, list.count,
                                   reply ? &data : NULL);
}

/* Without the memory for this, the call could never end but with its connection. */
static void give_up(td_grpc_connection *connection) {
    td_grpc_connection_arm(connection, connection->read_by_ns = 0);
}

void td_grpc_reset(td_grpc_stream *stream, uint32_t code) {
    stream->has_sent_status = true;
    if (nghttp2_submit_rst_stream(stream->connection->session, 0, stream->id, code) != 0)
        give_up(stream->connection);
    td_grpc_connection_wake(stream->connection);
}

void td_grpc_send(td_grpc_stream *stream) {
    const td_grpc_message *message = next_reply(stream);
    if (stream->has_sent_status || (!message && !has_only_status_left(stream)))
        return;
    if (stream->read_by_ns == TD_NEVER)
        await_reading(stream);
    int result = stream->has_sent_headers
                     ? nghttp2_session_resume_data(stream->connection->session, stream->id)
                     : send_headers(stream, message);
    if (nghttp2_is_fatal(result))
        give_up(stream->connection);
}
