/* One request's progress through libmicrohttpd's callbacks: headers, body, reply, end. */
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/heap.h"
#include "base/text.h"
#include "server/observe/log.h"
#include "server/transport/connection.h"

enum {
    /* A refused body up to this size is read and dropped, which keeps its connection open. */
    DRAINED_BYTES = 1 << 20,
    /* Until it is admitted, room for a body runs at most this many times ahead of what has arrived.
     */
    BODY_GROWTH = 8,
    /* A request takes about this many times its body, if that has binary tensors or if not. */
    BINARY_EXPANSION = 2,
    TEXT_EXPANSION = 3,
    STREAM_BLOCK_BYTES = 16 << 10,
    LONGEST_REQUEST_ID = 128,
};

#define HEADER(name, member)                                                                       \
    { name, sizeof(name) - 1, offsetof(td_headers, member) }

static const struct {
    const char *name;
    size_t length, offset;
} known_headers[] = {
    HEADER("Host", host),
    HEADER("Content-Length", content_length),
    HEADER("Content-Type", content_type),
    HEADER("Inference-Header-Content-Length", header_length),
    HEADER("Accept", accept),
    HEADER("Accept-Encoding", accept_encoding),
    HEADER("Content-Encoding", content_encoding),
    HEADER("Transfer-Encoding", transfer_encoding),
    HEADER("Expect", expect),
    HEADER("Authorization", authorization),
    HEADER("Origin", origin),
    HEADER("Access-Control-Request-Headers", requested_headers),
    HEADER("X-Request-Id", request_id),
};

static enum MHD_Result note_header(void *headers, enum MHD_ValueKind kind, const char *name,
                                   size_t length, const char *value, size_t value_length) {
    (void)kind, (void)value_length;
    for (size_t i = 0; i < TD_COUNT_OF(known_headers); i++) {
        const char **slot = (const char **)((char *)headers + known_headers[i].offset);
        if (length == known_headers[i].length && !*slot && !strcasecmp(name, known_headers[i].name))
            *slot = value;
    }
    return MHD_YES;
}

typedef struct query {
    td_field *fields;
    size_t count, room;
} query;

static enum MHD_Result note_parameter(void *context, enum MHD_ValueKind kind, const char *name,
                                      const char *value) {
    (void)kind;
    query *found = context;
    found->fields[found->count++] = (td_field){name, value};
    return found->count < found->room ? MHD_YES : MHD_NO;
}

size_t td_call_query(const td_call *call, td_field *fields, size_t room) {
    query found = {fields, 0, room};
    if (call->connection)
        MHD_get_connection_values(call->connection->handle, MHD_GET_ARGUMENT_KIND, note_parameter,
                                  &found);
    return found.count;
}

void td_call_suspend(td_call *call) {
    call->is_suspended = true;
    if (!call->connection)
        return;
    MHD_suspend_connection(call->connection->handle);
    if (call->connection->has_hung_up && call->responder && call->responder->cancel)
        td_connection_probe(call->connection);
}

/* libmicrohttpd asks again in its next run. */
void td_call_hold(td_call *call) {
    call->is_suspended = call->is_held = true;
}

void td_call_resume(td_call *call) {
    if (!call->is_suspended)
        return;
    bool was_held = call->is_held;
    call->is_suspended = call->is_held = false;
    if (!call->connection) {
        call->on_resume(call);
        return;
    }
    if (!was_held)
        MHD_resume_connection(call->connection->handle);
    td_http_run_soon(call->connection->http);
}

void td_call_retry(td_call *call) {
    call->is_handled = false;
    td_call_resume(call);
}

bool td_call_has_hung_up(const td_call *call) {
    return call->connection && call->connection->has_hung_up;
}

bool td_call_is_half_closed(const td_call *call) {
    return td_call_has_hung_up(call) && !call->connection->is_gone;
}

static ssize_t read_stream(void *context, uint64_t position, char *into, size_t room) {
    (void)position;
    td_call *call = context;
    ssize_t size = call->is_suspended ? 0 : call->responder->read(call, into, room);
    if (size < 0)
        return size == TD_BODY_ENDED ? MHD_CONTENT_READER_END_OF_STREAM
                                     : MHD_CONTENT_READER_END_WITH_ERROR;
    call->streamed_bytes += (size_t)size;
    return size;
}

static struct MHD_Response *make_response(td_call *call) {
    const td_reply *reply = &call->reply;
    if (reply->status == 200 && call->responder && call->responder->read)
        return MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, STREAM_BLOCK_BYTES, read_stream,
                                                 call, NULL);
    size_t count = reply->segment_count;
    if (count <= 1) /* This form goes out with its headers, in one system call. */
        return MHD_create_response_from_buffer(
            reply->size, count ? (void *)reply->segments->data : NULL, MHD_RESPMEM_PERSISTENT);
    struct MHD_IoVec *runs = malloc(count * sizeof *runs);
    if (!runs)
        return NULL;
    for (size_t i = 0; i < count; i++)
        runs[i] = (struct MHD_IoVec){reply->segments[i].data, reply->segments[i].size};
    struct MHD_Response *response = MHD_create_response_from_iovec(runs, count, NULL, NULL);
    free(runs);
    return response;
}

static bool add_header(struct MHD_Response *response, const char *name, const char *value) {
    return MHD_add_response_header(response, name, value) == MHD_YES;
}

static bool add_headers(const td_call *call, struct MHD_Response *response) {
    const td_connection *connection = call->connection;
    const char *origin = call->allowed_origin, *id = call->headers.request_id;
    bool ok = true;
    for (int i = 0; i < call->reply.header_count; i++)
        ok &= add_header(response, call->reply.headers[i].name, call->reply.headers[i].value);
    if (call->reply.status == 503)
        ok &= add_header(response, "Retry-After", "1");
    if (connection->http->ends_keep_alive || connection->is_excess)
        ok &= add_header(response, "Connection", "close");
    if (origin)
        ok &= add_header(response, "Access-Control-Allow-Origin", origin) &&
              add_header(response, "Timing-Allow-Origin", origin) &&
              add_header(response, "Access-Control-Expose-Headers", "*") &&
              add_header(response, "Vary", "Origin");
    if (id && strlen(id) <= LONGEST_REQUEST_ID) /* One that is not fit to echo is left out. */
        add_header(response, "X-Request-Id", id);
    return ok;
}

static enum MHD_Result send_reply(td_call *call) {
    td_admission_leave(&call->connection->http->admission, &call->ticket);
    td_connection_enter(call->connection, TD_CONNECTION_ANSWERING);
    struct MHD_Response *response = make_response(call);
    if (!response)
        return MHD_NO;
    enum MHD_Result result = MHD_NO;
    if (add_headers(call, response))
        result = MHD_queue_response(call->connection->handle, call->reply.status, response);
    MHD_destroy_response(response);
    return result;
}

static void drop_body(td_call *call) {
    td_admission_leave(&call->connection->http->admission, &call->ticket);
    td_buffer_free(&call->body);
    td_budget_hold(call->connection->http->budget, &call->body_held, 0);
}

static void check_size(td_call *call, size_t bytes) {
    const td_settings *settings = call->connection->http->settings;
    bool is_body_limit = settings->request.body_bytes <= settings->max_in_flight;
    size_t limit = is_body_limit ? settings->request.body_bytes : settings->max_in_flight;
    if (bytes > limit)
        td_reply_error(&call->reply, 413, "the body has more than the %zu bytes of %s", limit,
                       is_body_limit ? "--max-body" : "--max-in-flight");
}

static void refuse_for_room(td_call *call) {
    td_reply_error(&call->reply, 503, TD_BUDGET_MESSAGE, call->connection->http->budget->limit);
}

void td_call_on_admission(td_ticket *ticket) {
    td_call *call = TD_CONTAINER(ticket, td_call, ticket);
    if (ticket->state == TD_TICKET_REFUSED) {
        refuse_for_room(call);
        drop_body(call);
    }
    if (call->connection->has_hung_up) /* The rest of its body is yet to be read. */
        td_connection_enter(call->connection, TD_CONNECTION_RECEIVING);
    td_call_resume(call);
}

static bool needs_ticket(const td_call *call) {
    size_t arrived = call->received_bytes, declared = call->declared_bytes;
    if (arrived < TD_EARNEST_BYTES || call->ticket.state != TD_TICKET_UNUSED)
        return false;
    return declared ? declared >= TD_LARGE_BODY_BYTES && arrived < declared
                    : arrived >= TD_LARGE_BODY_BYTES;
}

/* While it waits, the socket is not read, which holds the client back. */
static void ask_for_admission(td_call *call) {
    td_ticket *ticket = &call->ticket;
    ticket->size = call->declared_bytes;
    ticket->expansion = call->headers.header_length ? BINARY_EXPANSION : TEXT_EXPANSION;
    td_admission_ask(&call->connection->http->admission, ticket, td_now_ns());
    if (ticket->state == TD_TICKET_WAITING)
        td_call_suspend(call);
    else if (ticket->state == TD_TICKET_REFUSED)
        refuse_for_room(call);
}

/* One that is admitted gets all its room at once, so that the loop never copies much of it. */
static size_t room_for_body(const td_call *call) {
    return call->ticket.state == TD_TICKET_UNUSED
               ? TD_MIN(call->declared_bytes, call->received_bytes * BODY_GROWTH)
               : call->declared_bytes;
}

static void receive(td_call *call, const char *bytes, size_t size) {
    td_budget *budget = call->connection->http->budget;
    td_buffer *body = &call->body;
    size_t total = call->ticket.arrived = call->received_bytes += size;
    if (call->reply.status)
        return;
    check_size(call, total);
    if (!call->reply.status && !td_budget_hold(budget, &call->body_held, total))
        refuse_for_room(call);
    if (!call->reply.status && !td_heap_has_room(size))
        td_reply_error(&call->reply, 503, "out of memory");
    if (!call->reply.status) {
        if (total > body->capacity && total < call->declared_bytes)
            td_buffer_reserve(body, room_for_body(call) - body->size);
        td_buffer_append(body, bytes, size);
        if (body->failed)
            td_reply_error(&call->reply, 503, "out of memory");
    }
    if (!call->reply.status && needs_ticket(call))
        ask_for_admission(call);
    if (!call->reply.status)
        return;
    drop_body(call);
    td_call_resume(call); /* A chunk that was already read may have ended its wait. */
}

/* Takes "http://HOST" off a target in absolute form, and returns the host. Otherwise `data` is
 * NULL. */
static td_string take_authority(const char **target) {
    const char *at = *target;
    if (*at == '/' || (strncasecmp(at, "http://", 7) != 0 && strncasecmp(at, "https://", 8) != 0))
        return (td_string){0};
    at = strchr(at, ':') + strlen("://");
    td_string authority = {at, strcspn(at, "/")};
    *target = at[authority.size] ? at + authority.size : "/";
    return authority;
}

static enum MHD_Result begin_call(td_connection *connection, const char *path, const char *method) {
    td_http *http = connection->http;
    if (!connection->buffer)
        td_connection_locate_buffer(connection, method);
    td_string authority = take_authority(&path);
    td_call *call = connection->call = malloc(sizeof *call + authority.size + 1);
    if (!call)
        return MHD_NO;
    *call = (td_call){
        .method = method, .path = path, .arrival_ns = td_now_ns(), .connection = connection};
    int field_count = MHD_get_connection_values_n(connection->handle, MHD_HEADER_KIND, note_header,
                                                  &call->headers);
    if (!td_head_check(connection, (size_t)field_count)) {
        call->reply.status = MHD_HTTP_REQUEST_HEADER_FIELDS_TOO_LARGE;
        return MHD_NO;
    }
    if (authority.data) { /* RFC 9112 has it stand in for the Host header. */
        call->headers.host = (char *)(call + 1);
        *(char *)mempcpy(call + 1, authority.data, authority.size) = '\0';
    }
    uint64_t declared = 0;
    if (call->headers.content_length && !call->headers.transfer_encoding)
        td_text_to_unsigned(td_text_trim(td_text(call->headers.content_length)), &declared);
    call->declared_bytes = declared;

    if (authority.data && (!authority.size || strchr(call->headers.host, '@')))
        td_reply_error(&call->reply, 400, "the URL in the request line needs a host, and no user");
    else
        http->handlers.admit(http->handlers.context, call);
    /* To keep the connection open would make its buffer resident. */
    bool lacks_memory = !connection->is_resident && !td_heap_has_room(TD_CONNECTION_BYTES);
    connection->is_excess |= lacks_memory;
    if (lacks_memory && !call->is_vital)
        td_reply_error(&call->reply, 503, "out of memory");
    else if (connection->is_excess && !call->is_vital)
        td_reply_error(&call->reply, 503, "%zu connections are open, all that %s allows; try again",
                       http->max_connections, "--max-connections");
    if (!call->reply.status)
        check_size(call, declared);
    if (!call->reply.status && declared >= TD_LARGE_BODY_BYTES &&
        td_admission_is_full(&http->admission))
        refuse_for_room(call);
    bool is_drained = declared <= DRAINED_BYTES && call->reply.status != 413 && !lacks_memory &&
                      !call->headers.expect && !call->headers.transfer_encoding;
    if (!call->reply.status || is_drained)
        return MHD_YES;
    connection->should_linger = true;
    return send_reply(call);
}

/* libmicrohttpd replies only after the whole body, and to read one that is refused costs as much as
 * to read one that is served. A reply that needs headers of its own still waits. */
static bool cut_short(td_call *call) {
    const td_reply *reply = &call->reply;
    if (!reply->text.size || call->declared_bytes < call->received_bytes + DRAINED_BYTES ||
        call->allowed_origin || call->headers.request_id)
        return false;
    td_connection_write_reply(call->connection, (unsigned)reply->status, reply->text.data);
    return call->is_cut_short = call->connection->should_linger = true;
}

enum MHD_Result td_call_on_progress(void *context, struct MHD_Connection *handle, const char *path,
                                    const char *method, const char *version, const char *upload,
                                    size_t *upload_size, void **request) {
    (void)handle, (void)version;
    td_http *http = context;
    td_connection *connection = *request;
    if (!connection)
        return MHD_NO;
    td_call *call = connection->call;
    if (!call)
        return begin_call(connection, path, method);
    if (*upload_size) {
        receive(call, upload, *upload_size);
        *upload_size = 0;
        return cut_short(call) ? MHD_NO : MHD_YES;
    }
    if (!call->is_handled && !call->reply.status) {
        call->is_handled = true;
        td_admission_complete(&http->admission, &call->ticket);
        td_connection_enter(connection, TD_CONNECTION_ANSWERING);
        http->handlers.handle(http->handlers.context, call);
    }
    return call->is_suspended ? MHD_YES : send_reply(call);
}

static void log_call(const td_call *call, bool was_sent) {
    enum { CLIENT_CLOSED = 499 };
    td_connection *connection = call->connection;
    char client[NI_MAXHOST] = "", serial[24];
    getnameinfo(MHD_get_connection_info(connection->handle, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
                    ->client_addr,
                sizeof(struct sockaddr_in6), client, sizeof client, NULL, 0, NI_NUMERICHOST);
    snprintf(serial, sizeof serial, "%" PRIu64, ++connection->http->call_count);
    td_log_access(&(td_access_record){
        .client = client,
        .method = call->method,
        .path = call->path,
        .id = call->headers.request_id ? td_text(call->headers.request_id)
              : call->id.data          ? call->id
                                       : td_text(serial),
        .status = was_sent ? call->reply.status : CLIENT_CLOSED,
        .bytes_in = call->received_bytes,
        .bytes_out = call->reply.size + call->streamed_bytes,
        .total_ns = td_now_ns() - call->arrival_ns,
        .timing = call->timing,
    });
}

void td_call_on_end(void *context, struct MHD_Connection *handle, void **request,
                    enum MHD_RequestTerminationCode reason) {
    (void)handle;
    const td_http *http = context;
    td_connection *connection = *request;
    if (!connection)
        return;
    td_connection_enter(connection, TD_CONNECTION_IDLE);
    td_connection_set_resident(connection, true);
    connection->should_linger |= connection->is_in_head; /* libmicrohttpd has refused it. */
    td_head_end(connection);
    td_call *call = connection->call;
    if (!call)
        return;
    if (call->is_held)
        http->handlers.finish_held(http->handlers.context);
    if (http->settings->access_log)
        log_call(call, reason == MHD_REQUEST_TERMINATED_COMPLETED_OK || call->is_cut_short);
    connection->call = NULL;
    td_reply_free(&call->reply);
    if (call->responder)
        call->responder->release(call);
    drop_body(call);
    free(call);
}
