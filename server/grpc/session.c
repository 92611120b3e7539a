/* nghttp2's settings, limits and callbacks. */
#include "server/grpc/connection.h"

enum {
    CONNECTION_WINDOW_BYTES = 16 << 20,
    /* Every call that is cancelled or times out is a reset, so honest clients send many. */
    RESET_BURST = 10000,
    RESETS_PER_SECOND = 1000,
    MAX_CONTINUATIONS = 8,
    /* A call that is reset counts against this until its work has stopped. */
    MAX_UNFINISHED_STREAMS = 4 * TD_GRPC_MAX_STREAMS,
};

static td_grpc_stream *stream_of(nghttp2_session *session, int32_t id) {
    return nghttp2_session_get_stream_user_data(session, id);
}

static bool opens_call(const nghttp2_frame *frame) {
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static bool ends_stream(const nghttp2_frame *frame) {
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    td_grpc_connection *connection = context;
    int32_t id = frame->hd.stream_id;
    if (!opens_call(frame))
        return 0;
    bool fits = connection->stream_count < MAX_UNFINISHED_STREAMS &&
                td_grpc_has_room(TD_GRPC_MAX_HEADER_BYTES);
    td_grpc_stream *stream = fits ? td_grpc_stream_new(connection, id) : NULL;
    int result = stream ? nghttp2_session_set_stream_user_data(session, id, stream)
                        : nghttp2_submit_rst_stream(session, 0, id, NGHTTP2_REFUSED_STREAM);
    return result ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, nghttp2_rcbuf *name,
                     nghttp2_rcbuf *value, uint8_t flags, void *context) {
    (void)flags, (void)context;
    td_grpc_stream *stream = stream_of(session, frame->hd.stream_id);
    if (stream && opens_call(frame))
        td_grpc_receive_header(stream, name, value);
    return 0;
}

/* A stream that waits must not hold up the others, so only its own window closes. */
static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *bytes,
                   size_t size, void *context) {
    (void)flags, (void)context;
    td_grpc_stream *stream = stream_of(session, id);
    if (stream && stream->method)
        td_grpc_receive(stream, (td_string){(const char *)bytes, size});
    return nghttp2_session_consume_connection(session, size) ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

void td_grpc_session_say_last_call(td_grpc_connection *connection) {
    nghttp2_session *session = connection->session;
    connection->state = TD_GRPC_LEFT;
    /* If it cannot be said, the connection is cut. */
    bool is_said =
        nghttp2_submit_goaway(session, 0, nghttp2_session_get_last_proc_stream_id(session),
                              NGHTTP2_NO_ERROR, NULL, 0) == 0;
    connection->state_ends_ns = is_said ? TD_NEVER : 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    td_grpc_connection *connection = context;
    td_grpc_stream *stream = stream_of(session, frame->hd.stream_id);
    if (connection->state == TD_GRPC_OPEN)
        connection->state_ends_ns = TD_NEVER;
    if (frame->hd.type == NGHTTP2_PING && frame->hd.flags & NGHTTP2_FLAG_ACK &&
        connection->state == TD_GRPC_LEAVING)
        td_grpc_session_say_last_call(connection);
    if (stream && opens_call(frame))
        td_grpc_admit(stream);
    if (stream && ends_stream(frame)) {
        stream->has_request_ended = true;
        td_grpc_stream_wake(stream);
    }
    return 0;
}

/* A client that has its answer is told to send no more. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *context) {
    (void)context;
    td_grpc_stream *stream = stream_of(session, frame->hd.stream_id);
    if (!stream || !ends_stream(frame) || stream->has_request_ended)
        return 0;
    return nghttp2_submit_rst_stream(session, 0, stream->id, NGHTTP2_NO_ERROR);
}

static int on_stream_close(nghttp2_session *session, int32_t id, uint32_t code, void *context) {
    (void)code, (void)context;
    td_grpc_stream *stream = stream_of(session, id);
    if (stream) {
        nghttp2_session_set_stream_user_data(session, id, NULL);
        td_grpc_stream_close(stream);
    }
    return 0;
}

bool td_grpc_sessions_prepare(td_grpc *grpc) {
    if (nghttp2_session_callbacks_new(&grpc->callbacks) || nghttp2_option_new(&grpc->options))
        return false;
    nghttp2_session_callbacks *callbacks = grpc->callbacks;
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback2(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_close);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, td_grpc_on_send_data);
    nghttp2_option_set_no_auto_window_update(grpc->options, 1);
    nghttp2_option_set_no_closed_streams(grpc->options, 1);
    nghttp2_option_set_stream_reset_rate_limit(grpc->options, RESET_BURST, RESETS_PER_SECOND);
    nghttp2_option_set_max_continuations(grpc->options, MAX_CONTINUATIONS);
    return true;
}

bool td_grpc_session_open(td_grpc_connection *connection) {
    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, TD_GRPC_MAX_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, TD_GRPC_WINDOW_BYTES},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, TD_GRPC_MAX_HEADER_BYTES},
    };
    const td_grpc *grpc = connection->grpc;
    nghttp2_session *session;
    if (nghttp2_session_server_new2(&session, grpc->callbacks, connection, grpc->options))
        return false;
    connection->session = session;
    return !nghttp2_submit_settings(session, 0, settings, TD_COUNT_OF(settings)) &&
           !nghttp2_session_set_local_window_size(session, 0, 0, CONNECTION_WINDOW_BYTES);
}
