/* HTTP connections: libmicrohttpd driven by a libuv loop, with the deadlines, the byte limits and
 * the watch for vanished clients that it lacks. Call all of this on the loop's thread. */
#ifndef TD_SERVER_TRANSPORT_HTTP_H
#define TD_SERVER_TRANSPORT_HTTP_H

#include <uv.h>

#include "api/http/reply.h"
#include "base/timing.h"
#include "server/schedule/admission.h"
#include "server/settings/settings.h"

typedef struct td_http td_http;
typedef struct td_call td_call;

/* The request's headers that we act on; NULL if absent. They last until the call is released. */
typedef struct td_headers {
    const char *content_type, *content_encoding, *content_length, *transfer_encoding, *expect,
        *header_length, *accept, *accept_encoding, *authorization, *origin, *host,
        *requested_headers, *request_id;
} td_headers;

/* What a handler that answers later attaches to its call. */
typedef struct td_responder {
    /* The client has closed its side while the call is suspended; and again when it turns out to
     * have gone. May be NULL. */
    void (*cancel)(td_call *call);
    /* The reply is sent, or never will be. Not called while the call is suspended. */
    void (*release)(td_call *call);
    /* If set, a reply of 200 takes its body from here. Returns the bytes written; or 0, having
     * suspended the call; or TD_BODY_ENDED or TD_BODY_BROKEN. */
    ssize_t (*read)(td_call *call, char *into, size_t room);
} td_responder;

enum { TD_BODY_ENDED = -1, TD_BODY_BROKEN = -2 };

/* One request and its reply. */
struct td_call {
    const char *method, *path;
    td_headers headers;
    td_buffer body;
    size_t body_held;      /* Its share of the budget. Whoever takes the body takes this too. */
    size_t declared_bytes; /* 0 if no length was given. */
    uint64_t arrival_ns;

    td_reply reply;
    const char *allowed_origin; /* Adds the headers that let a page from there read the reply. */
    bool is_vital;              /* Set on admission: it is answered even past --max-connections. */
    const td_responder *responder;
    void *work; /* The responder's. */
    /* For the access log, if known. They last until the call is released. */
    td_string id;
    const td_timing *timing;

    /* The transport's. One that is not HTTP/1 has no connection here, and is told of resumptions,
     * which it must not act on until the caller has returned. */
    void (*on_resume)(td_call *call);
    struct td_connection *connection;
    td_ticket ticket;
    size_t received_bytes, streamed_bytes;
    bool is_handled, is_suspended, is_held, is_cut_short;
};

typedef struct td_http_handlers {
    void *context;
    /* Once the headers are in. Filling the reply refuses the request, and its body is not kept. */
    void (*admit)(void *context, td_call *call);
    /* Once the body is in. Either fills the reply or suspends the call. */
    void (*handle)(void *context, td_call *call);
    /* After each round of requests. Resumes every call that is held. */
    void (*finish_held)(void *context);
} td_http_handlers;

td_status td_http_start(uv_loop_t *loop, const td_settings *settings, td_budget *budget,
                        const td_http_handlers *handlers, td_http **http, td_error *error);
/* "http://127.0.0.1:8000", with the port that was really bound. */
const char *td_http_url(const td_http *http);
size_t td_http_connection_count(const td_http *http);
size_t td_http_waiting_uploads(const td_http *http);
/* Reads the certificate and its key again, for new connections. A failure changes nothing. */
td_status td_http_reload_certificate(td_http *http, td_error *error);
/* The one that new connections get, or NULL. */
struct td_certificate *td_http_certificate(const td_http *http);

/* Shutting down, in order. Each reply closes its connection, so that clients move elsewhere; then
 * no connection is accepted; then, once it is quiet, the rest are closed. The loop must run on to
 * free it. */
void td_http_end_keep_alive(td_http *http);
void td_http_stop_accepting(td_http *http);
bool td_http_is_quiet(const td_http *http);
void td_http_close(td_http *http);

/* While a call is suspended, it and its connection stay alive and nothing here touches its reply,
 * so another thread may fill that. */
void td_call_suspend(td_call *call);
/* The same with no system calls, for one that `finish_held` will resume. */
void td_call_hold(td_call *call);
void td_call_resume(td_call *call);
/* Resumes it with no reply, so that `handle` gets it again. */
void td_call_retry(td_call *call);
/* Whether the client has closed its side. */
bool td_call_has_hung_up(const td_call *call);
/* Whether it has, yet may still be listening. */
bool td_call_is_half_closed(const td_call *call);

/* The query's first `room` parameters, which last until the call is released. */
size_t td_call_query(const td_call *call, td_field *fields, size_t room);

#endif
