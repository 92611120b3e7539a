/* What the parts of the HTTP transport share. Private to them. */
#ifndef TD_SERVER_TRANSPORT_CONNECTION_H
#define TD_SERVER_TRANSPORT_CONNECTION_H

#include <microhttpd.h>
#include <sys/queue.h>

#include "server/transport/http.h"
#include "server/transport/tls.h"

typedef enum td_connection_state {
    TD_CONNECTION_NEW,
    TD_CONNECTION_IDLE,
    TD_CONNECTION_RECEIVING,
    TD_CONNECTION_ANSWERING,
    /* libmicrohttpd is done with it, but the client is still sending a body that was refused. To
     * close now would reset the connection, and the client would never read why. */
    TD_CONNECTION_LINGERING,
} td_connection_state;

typedef struct td_connection {
    td_http *http;
    struct MHD_Connection *handle;
    int socket;
    td_certificate *certificate;
    td_connection_state state;
    uint64_t since_ns, deadline_ns;
    bool is_excess, has_hung_up, is_probed, is_gone, should_linger;
    /* Part of libmicrohttpd's buffer for it, once that is known, and whether it is resident. */
    const char *buffer, *buffer_end;
    bool is_resident;
    bool lacks_room; /* It was accepted when there was none for that. */
    td_call *call;
    bool is_in_head;  /* It is among the `heads`, */
    int watched_runs; /* and if this is not 0, among the `watched_heads`. */
    LIST_ENTRY(td_connection) link, head_link, watch_link;
} td_connection;

struct td_http {
    const td_settings *settings;
    td_budget *budget;
    td_admission admission;
    td_http_handlers handlers;
    struct MHD_Daemon *daemon;
    char url[128];
    td_certificate *certificate; /* NULL without TLS. */
    bool ends_keep_alive;
    uint64_t call_count;

    LIST_HEAD(, td_connection) connections, heads, watched_heads;
    size_t connection_count, max_connections, roomless_count;
    /* An epoll set of every socket, for hang-ups: libmicrohttpd does not watch a suspended one. */
    int hangups;

    uv_poll_t daemon_poll, hangup_poll;
    uv_timer_t deadline_timer;
    uv_idle_t daemon_idle;
    int open_handles;
};

/* Has libmicrohttpd run in this turn of the loop or the next. */
void td_http_run_soon(td_http *http);

/* Starts the clock that goes with the state. */
void td_connection_enter(td_connection *connection, td_connection_state state);
/* Finds out whether a client that has closed its side is still listening. */
void td_connection_probe(td_connection *connection);
void td_call_on_admission(td_ticket *ticket);

/* head.c. A head lasts from its request line until it is checked, or the request ends. */
void td_head_begin(td_connection *connection, const char *target);
/* False, having refused the request, if its head is too large. */
bool td_head_check(td_connection *connection, size_t field_count);
void td_head_end(td_connection *connection);
/* A whole head that all but fills libmicrohttpd's buffer would get a garbled refusal from it, or
 * none. It logs the shortage first, so its log's callback refuses in its place. */
void td_heads_on_message(void *http, const char *format, va_list arguments);
/* One that does not fit at all would get HTML. So it is looked at after each run, where the
 * socket's count of bytes is its own: in the first request of a connection without TLS. */
void td_heads_review(td_http *http);

/* buffers.c. Each connection has a buffer of libmicrohttpd's, which is resident once it has been
 * used. `inside` is the method of a request. */
void td_connection_locate_buffer(td_connection *connection, const char *inside);
void td_connection_set_resident(td_connection *connection, bool is_resident);
/* Gives the pages of an idle connection's buffer back. */
void td_connection_shrink(td_connection *connection);
/* A new connection is given its chance even if there is no room for its buffer, since it may be a
 * probe of liveness. Only a few may wait so: after each run, the older ones are cut off. */
void td_connection_ask_for_room(td_connection *connection);
void td_connection_give_room_back(td_connection *connection);
void td_connections_review_room(td_http *http);

/* Writes a short error by hand, where libmicrohttpd cannot. The connection must close afterwards.
 */
void td_connection_write_reply(td_connection *connection, unsigned status, const char *json);
void td_connections_close_lingering(td_http *http);
void td_connections_on_hangup(uv_poll_t *poll, int status, int events);

/* libmicrohttpd's callbacks. */
void td_connection_on_change(void *http, struct MHD_Connection *handle, void **context,
                             enum MHD_ConnectionNotificationCode change);
void *td_connection_on_request_line(void *http, const char *uri, struct MHD_Connection *handle);
enum MHD_Result td_call_on_progress(void *http, struct MHD_Connection *handle, const char *path,
                                    const char *method, const char *version, const char *upload,
                                    size_t *upload_size, void **context);
void td_call_on_end(void *http, struct MHD_Connection *handle, void **context,
                    enum MHD_RequestTerminationCode reason);

#endif
