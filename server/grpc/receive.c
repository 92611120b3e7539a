/* From a call's headers and bytes to whole messages, under the budget.
 *
 * A message waits at its prefix while the budget has no room for it, and a large one waits again
 * for its admission. What arrives meanwhile goes to the stream's backlog and is not acknowledged,
 * so the client stops once the stream's window is full. */
#include "base/heap.h"
#include "server/grpc/connection.h"

enum {
    /* For a message that runs no model, which is read on the loop. */
    CONTROL_BYTES = 256 << 10,
    /* Of all streams together: a quarter of the budget, within these. */
    LEAST_BACKLOG_BYTES = 16 << 20,
    MOST_BACKLOG_BYTES = 64 << 20,
    EXPANSION = 2, /* A request takes about this many times its message. */
    RETRY_NS = 2000000,
    INFLATED_PER_TURN = 128 << 10,
    HEADER_OVERHEAD_BYTES = 32,
    LONGEST_REQUEST_ID = 128,
};

static td_server *server_of(const td_grpc_stream *stream) {
    return stream->connection->grpc->server;
}

static td_string text_of(nghttp2_rcbuf *buffer) {
    nghttp2_vec bytes = nghttp2_rcbuf_get_buf(buffer);
    return (td_string){(const char *)bytes.base, bytes.len};
}

static void keep(nghttp2_rcbuf **slot, nghttp2_rcbuf *value) {
    if (!*slot)
        nghttp2_rcbuf_incref(*slot = value);
}

static void set_timeout(td_grpc_stream *stream, td_string value) {
    uint64_t ns;
    if (td_grpc_read_timeout(value, &ns))
        stream->deadline_ns = stream->arrival_ns + ns;
    else
        td_grpc_stream_fail(stream, 500, "grpc-timeout is '%.*s'; expected digits and a unit",
                            TD_QUOTE(value));
}

static void set_encoding(td_grpc_stream *stream, td_string value) {
    if (td_text_is_like(value, "gzip") || td_text_is_like(value, "deflate"))
        stream->encoding = td_text_is_like(value, "gzip") ? "gzip" : "deflate";
    else if (!td_text_is_like(value, "identity"))
        td_grpc_stream_fail(stream, 501, "grpc-encoding is '%.*s'; expected gzip or deflate",
                            TD_QUOTE(value));
}

static bool is_grpc_type(td_string type) {
    type = td_text_take(&type, ';');
    return td_text_is_like(type, TD_GRPC_TYPE) || td_text_is_like(type, TD_GRPC_TYPE "+proto");
}

void td_grpc_receive_header(td_grpc_stream *stream, nghttp2_rcbuf *name_buffer,
                            nghttp2_rcbuf *value_buffer) {
    td_string name = text_of(name_buffer), value = text_of(value_buffer);
    stream->header_bytes += name.size + value.size + HEADER_OVERHEAD_BYTES;
    if (td_text_is(name, ":method"))
        stream->is_post = td_text_is(value, "POST");
    else if (td_text_is(name, "content-type"))
        stream->is_grpc = is_grpc_type(value);
    else if (stream->header_bytes > TD_GRPC_MAX_HEADER_BYTES)
        return;
    else if (td_text_is(name, ":path"))
        keep(&stream->path, value_buffer);
    else if (td_text_is(name, "authorization"))
        keep(&stream->authorization, value_buffer);
    else if (td_text_is(name, "x-request-id") && value.size <= LONGEST_REQUEST_ID)
        keep(&stream->request_id, value_buffer);
    else if (td_text_is(name, "grpc-timeout"))
        set_timeout(stream, value);
    else if (td_text_is(name, "grpc-encoding"))
        set_encoding(stream, value);
    else if (td_text_is(name, "triton_grpc_error"))
        stream->wants_error_status = td_text_is_like(value, "true");
}

static void check_key(td_grpc_stream *stream) {
    td_call call = {.reply.write_error = td_grpc_write_error};
    if (stream->authorization)
        call.headers.authorization = text_of(stream->authorization).data;
    if (!td_access_check_key(&server_of(stream)->access, &call))
        td_grpc_stream_fail(stream, call.reply.status, "%s", td_text(call.reply.text.data).data);
    td_reply_free(&call.reply);
}

void td_grpc_admit(td_grpc_stream *stream) {
    td_string path = stream->path ? text_of(stream->path) : td_text("");
    const td_method *method = stream->method = td_method_find(path);
    if (!stream->is_grpc || !stream->is_post) {
        stream->status = 0;
        td_grpc_stream_fail(stream, stream->is_grpc ? 405 : 415, "this port takes gRPC alone");
    } else if (stream->header_bytes > TD_GRPC_MAX_HEADER_BYTES) {
        td_grpc_stream_fail(stream, 431, "the metadata has more than the limit of %d bytes",
                            TD_GRPC_MAX_HEADER_BYTES);
    } else if (!method) {
        td_grpc_stream_fail(stream, 501, "there is no method %.*s", TD_QUOTE(path));
    } else if (method->needs != TD_NEEDS_NOTHING && server_of(stream)->access.keys.size) {
        check_key(stream);
    }
    if (method && method->kind == TD_METHOD_STREAM)
        stream->receive_by_ns = TD_NEVER;
    td_grpc_connection_arm(stream->connection, stream->deadline_ns);
}

/* False, with the reply an error, if a message may not be this large. */
static bool check_size(const td_grpc_stream *stream, size_t size, td_reply *reply) {
    const td_settings *settings = &server_of(stream)->settings;
    size_t limit = TD_MIN(settings->request.body_bytes, settings->max_in_flight);
    const char *source = limit == settings->request.body_bytes ? "--max-body" : "--max-in-flight";
    if (!stream->method->protocol && limit > CONTROL_BYTES) {
        limit = CONTROL_BYTES;
        source = "a call that runs no model";
    }
    if (size > limit)
        td_reply_error(reply, 413, "the message has more than the %zu bytes of %s", limit, source);
    return size <= limit;
}

static size_t declared_size(const td_grpc_stream *stream) {
    uint32_t size;
    memcpy(&size, stream->prefix + 1, sizeof size);
    return ntohl(size);
}

static bool check_prefix(td_grpc_stream *stream) {
    td_reply refusal = {.write_error = td_grpc_write_error};
    if (stream->prefix[0] > (stream->encoding != NULL))
        td_grpc_stream_fail(stream, 500,
                            "a message is marked as compressed, with no grpc-encoding");
    else if (stream->has_had_message && stream->method->kind != TD_METHOD_STREAM)
        td_grpc_stream_fail(stream, 501, "this method takes one message, but there are more");
    else if (!check_size(stream, declared_size(stream), &refusal))
        td_grpc_stream_fail(stream, refusal.status, "%s", td_text(refusal.text.data).data);
    td_reply_free(&refusal);
    return !stream->status;
}

static void start_clock(td_grpc_stream *stream) {
    if (stream->receive_by_ns != TD_NEVER)
        return;
    stream->receive_by_ns =
        td_grpc_time_after(td_now_ns(), server_of(stream)->settings.request_timeout);
    td_grpc_connection_arm(stream->connection, stream->receive_by_ns);
}

/* False if the message must wait, or the call has failed. */
static bool begin_message(td_grpc_stream *stream) {
    size_t size = declared_size(stream);
    if (!check_prefix(stream))
        return false;
    /* Half of a model's queue, so that one eager stream is slowed rather than refused. */
    size_t most = TD_MIN((size_t)TD_GRPC_MAX_UNANSWERED, server_of(stream)->settings.max_queue / 2);
    if (stream->message_count && (stream->message_count >= most || !stream->method->protocol)) {
        stream->receive_by_ns = TD_NEVER;
        return false;
    }
    start_clock(stream);
    const td_budget *budget = &server_of(stream)->budget;
    if (size > budget->limit - budget->used) {
        stream->wake_ns = td_now_ns() + RETRY_NS;
        td_grpc_connection_arm(stream->connection, stream->wake_ns);
        return false;
    }
    td_grpc_message *message = stream->arriving = td_grpc_message_new(stream);
    if (!message || !td_buffer_reserve(&message->call.body, size)) {
        td_grpc_stream_fail(stream, 503, "out of memory");
        return false;
    }
    message->is_compressed = stream->prefix[0];
    message->call.declared_bytes = size;
    stream->has_had_message = true;
    return true;
}

/* Only bytes that have arrived are held, so that a prefix alone takes nothing from others. */
static bool append(td_grpc_stream *stream, td_string bytes) {
    td_grpc *grpc = stream->connection->grpc;
    td_budget *budget = &grpc->server->budget;
    td_call *call = &stream->arriving->call;
    td_ticket *ticket = &call->ticket;
    if (!td_budget_hold(budget, &call->body_held, call->body.size + bytes.size))
        td_grpc_stream_fail(stream, 503, TD_BUDGET_MESSAGE, budget->limit);
    else if (!td_heap_has_room(bytes.size))
        td_grpc_stream_fail(stream, 503, "out of memory");
    if (stream->status)
        return false;
    td_buffer_append(&call->body, bytes.data, bytes.size);
    ticket->arrived = call->received_bytes += bytes.size;
    if (ticket->state == TD_TICKET_UNUSED && call->declared_bytes >= TD_LARGE_BODY_BYTES &&
        ticket->arrived >= TD_EARNEST_BYTES && ticket->arrived < call->declared_bytes) {
        ticket->size = call->declared_bytes;
        ticket->expansion = EXPANSION;
        td_admission_ask(&grpc->admission, ticket, td_now_ns());
        td_grpc_watch_admission(grpc);
        if (ticket->state == TD_TICKET_REFUSED)
            td_grpc_stream_wake(stream);
    }
    return true;
}

bool td_grpc_is_held_back(const td_grpc_stream *stream) {
    if (!stream->arriving)
        return stream->prefix_size == TD_GRPC_PREFIX_BYTES;
    td_ticket_state state = stream->arriving->call.ticket.state;
    return state == TD_TICKET_WAITING || state == TD_TICKET_REFUSED;
}

static void end_message(td_grpc_stream *stream) {
    td_admission_complete(&stream->connection->grpc->admission, &stream->arriving->call.ticket);
    STAILQ_INSERT_TAIL(&stream->messages, stream->arriving, link);
    stream->message_count++;
    stream->arriving = NULL;
    stream->prefix_size = 0;
    if (stream->method->kind == TD_METHOD_STREAM) {
        stream->receive_by_ns = TD_NEVER;
        td_grpc_stream_wake(stream);
    }
}

/* Returns how many of the bytes it took. A failure frees the backlog that they may be in. */
static size_t take(td_grpc_stream *stream, td_string bytes) {
    size_t taken = 0;
    while (!stream->status) {
        while (stream->prefix_size < TD_GRPC_PREFIX_BYTES && taken < bytes.size)
            stream->prefix[stream->prefix_size++] = (unsigned char)bytes.data[taken++];
        if (stream->prefix_size && stream->prefix_size < TD_GRPC_PREFIX_BYTES)
            start_clock(stream);
        if (stream->prefix_size < TD_GRPC_PREFIX_BYTES ||
            (stream->arriving ? td_grpc_is_held_back(stream) : !begin_message(stream)))
            break;
        td_call *call = &stream->arriving->call;
        size_t part = TD_MIN(call->declared_bytes - call->body.size, bytes.size - taken);
        if (!append(stream, (td_string){bytes.data + taken, part}))
            break;
        taken += part;
        if (call->body.size < call->declared_bytes)
            break;
        end_message(stream);
    }
    if (taken && nghttp2_session_consume_stream(stream->connection->session, stream->id, taken))
        td_grpc_stream_fail(stream, 503, "out of memory");
    return taken;
}

static void drop_backlog(td_grpc_stream *stream) {
    stream->connection->grpc->backlog_bytes -= stream->backlog.size;
    stream->backlog_taken = 0;
    td_buffer_free(&stream->backlog);
}

void td_grpc_receive(td_grpc_stream *stream, td_string bytes) {
    td_grpc *grpc = stream->connection->grpc;
    td_buffer *backlog = &stream->backlog;
    if (!stream->status && !backlog->size)
        bytes = td_text_after(bytes, take(stream, bytes));
    if (stream->status || !bytes.size)
        return;
    size_t most = TD_CLAMP(grpc->server->budget.limit / 4, (size_t)LEAST_BACKLOG_BYTES,
                           (size_t)MOST_BACKLOG_BYTES);
    if (grpc->backlog_bytes + bytes.size > most || !td_heap_has_room(bytes.size)) {
        td_grpc_stream_fail(stream, 503, "too many calls are waiting for room; try again");
        return;
    }
    grpc->backlog_bytes -= backlog->size;
    if (stream->backlog_taken > backlog->size / 2) {
        backlog->size -= stream->backlog_taken;
        memmove(backlog->data, backlog->data + stream->backlog_taken, backlog->size);
        stream->backlog_taken = 0;
    }
    td_buffer_append(backlog, bytes.data, bytes.size);
    grpc->backlog_bytes += backlog->size;
    if (backlog->failed)
        td_grpc_stream_fail(stream, 503, "out of memory");
}

void td_grpc_catch_up(td_grpc_stream *stream) {
    td_buffer *backlog = &stream->backlog;
    if (!stream->status && (backlog->size || td_grpc_is_held_back(stream))) {
        td_string bytes = backlog->size ? (td_string){backlog->data, backlog->size} : td_text("");
        size_t taken = take(stream, td_text_after(bytes, stream->backlog_taken));
        stream->backlog_taken += taken;
        if (stream->backlog_taken >= backlog->size)
            drop_backlog(stream);
    }
    if (stream->arriving && stream->arriving->call.ticket.state == TD_TICKET_REFUSED)
        td_grpc_stream_fail(stream, 503, TD_BUDGET_MESSAGE, server_of(stream)->budget.limit);
    if (stream->status || td_grpc_is_held_back(stream) || !stream->has_request_ended)
        return;
    stream->receive_by_ns = TD_NEVER;
    if (stream->prefix_size)
        td_grpc_stream_fail(stream, 500, "the request ends in the middle of a message");
    else if (!stream->has_had_message && stream->method->kind != TD_METHOD_STREAM)
        td_grpc_stream_fail(stream, 501, "this method takes one message, but there is none");
    else if (stream->method->kind != TD_METHOD_WATCH)
        stream->status = 200;
}

void td_grpc_stop_receiving(td_grpc_stream *stream) {
    if (stream->arriving)
        td_grpc_message_free(stream->arriving);
    stream->arriving = NULL;
    stream->receive_by_ns = stream->wake_ns = TD_NEVER;
    drop_backlog(stream);
}

/* The model's name is inside, so no worker can be asked to do this; the loop does it in slices. */
bool td_grpc_unpack(td_grpc_message *message) {
    td_call *call = &message->call;
    td_budget *budget = &server_of(message->stream)->budget;
    if (!message->is_compressed)
        return true;
    if (!message->inflater)
        message->inflater = td_grpc_inflater_new(&call->body);
    size_t room =
        TD_MIN(TD_MAX(8 * call->received_bytes, call->body.size), (size_t)INFLATED_PER_TURN);
    bool has_ended = false;
    td_error error;
    if (!message->inflater || !td_heap_has_room(room))
        td_reply_error(&call->reply, 503, "out of memory");
    else if (td_grpc_inflate(message->inflater, room + 1, &call->body, &has_ended, &error) != TD_OK)
        td_reply_failure(&call->reply, &error);
    else if (check_size(message->stream, call->body.size, &call->reply) &&
             !td_budget_hold(budget, &call->body_held,
                             call->body.size + (has_ended ? 0 : call->received_bytes)))
        td_reply_error(&call->reply, 503, TD_BUDGET_MESSAGE, budget->limit);
    if (!has_ended && !call->reply.status)
        return false;
    td_grpc_inflater_free(message->inflater);
    message->inflater = NULL;
    message->is_compressed = false;
    return true;
}
