/* What the files of this folder share. Private to them.
 *
 * nghttp2's callbacks only take note of what has happened. The work follows in
 * td_grpc_connection_serve, which is also the only place where a stream or a connection is freed.
 */
#ifndef TD_SERVER_GRPC_CONNECTION_H
#define TD_SERVER_GRPC_CONNECTION_H

#include <netinet/in.h>
#include <nghttp2/nghttp2.h>

#include "api/grpc/message.h"
#include "server/grpc/grpc.h"
#include "server/grpc/methods.h"
#include "server/transport/tls.h"

enum {
    TD_GRPC_MAX_STREAMS = 256,        /* Of a connection. */
    TD_GRPC_MAX_HEADER_BYTES = 16384, /* As HTTP/2 counts them. */
    TD_GRPC_WINDOW_BYTES = 1 << 20,   /* Of a stream. */
    TD_GRPC_OUTPUT_BYTES = 128 << 10, /* Gathered for one write. */
    TD_GRPC_MAX_UNANSWERED = 256,     /* Messages of a stream. */
    TD_GRPC_INPUT_BYTES = 128 << 10,  /* Taken by one read. */
    /* Set aside for what nghttp2 and GnuTLS may gather, whenever the client sends it. */
    TD_GRPC_CONNECTION_BYTES = 64 << 10,
};

typedef struct td_grpc_connection td_grpc_connection;
typedef struct td_grpc_stream td_grpc_stream;

typedef enum td_grpc_message_state {
    TD_MESSAGE_RECEIVED, /* It may be compressed still. */
    TD_MESSAGE_HANDLED,  /* Its route has it while the call is suspended. */
    TD_MESSAGE_ANSWERED,
} td_grpc_message_state;

/* One request message, and then its reply. */
typedef struct td_grpc_message {
    td_call call;
    td_grpc_stream *stream;
    STAILQ_ENTRY(td_grpc_message) link;
    td_grpc_message_state state;
    bool is_compressed;
    td_grpc_inflater *inflater;
    size_t reply_held; /* Of the budget, for a reply that no task has counted. */
    int status;        /* The reply's, from before any failure was made a message. */
    /* Of the reply, with its prefix; and where that is in its segments. */
    size_t sent_bytes, segment, segment_offset;
} td_grpc_message;

/* One call. */
struct td_grpc_stream {
    td_grpc_connection *connection;
    int32_t id;
    LIST_ENTRY(td_grpc_stream) link;
    TAILQ_ENTRY(td_grpc_stream) due_link;
    bool is_due;
    uint64_t arrival_ns;

    /* From its headers. */
    const td_method *method;
    nghttp2_rcbuf *path, *authorization, *request_id;
    const char *encoding; /* Of messages in both directions, or NULL. */
    size_t header_bytes;
    bool is_post, is_grpc, wants_error_status;

    /* Receiving. */
    unsigned char prefix[TD_GRPC_PREFIX_BYTES];
    size_t prefix_size;
    td_grpc_message *arriving;
    td_buffer backlog; /* What has come and cannot be taken yet, from `backlog_taken` on. */
    size_t backlog_taken;
    STAILQ_HEAD(, td_grpc_message) messages;
    size_t message_count; /* In that list. */
    bool has_had_message, has_request_ended;

    /* Answering. */
    int status; /* As in a td_reply. Once it is not 0, nothing more is received. */
    td_buffer status_message;
    bool is_abandoned; /* Its messages get no replies. */
    bool has_sent_headers, has_sent_status, is_closed, is_logged;
    td_buffer watched; /* A watch's message, and the last byte of its last reply. */
    char watched_answer;

    /* TD_NEVER, or when: the call's time is up; the client must have sent the rest of a message;
     * it must have read more of a reply; and it is to be looked at again. */
    uint64_t deadline_ns, receive_by_ns, read_by_ns, wake_ns;
};

typedef enum td_grpc_connection_state {
    TD_GRPC_HANDSHAKING, /* For TLS. */
    TD_GRPC_OPEN,
    TD_GRPC_LEAVING, /* The client has been told to start no more calls. */
    TD_GRPC_LEFT,    /* And which was its last. */
    /* All is sent. To close before the client does could reset the connection under that. */
    TD_GRPC_LINGERING,
    TD_GRPC_CLOSED, /* It stays until the routes have let go of its calls. */
} td_grpc_connection_state;

struct td_grpc_connection {
    td_grpc *grpc;
    LIST_ENTRY(td_grpc_connection) link;
    TAILQ_ENTRY(td_grpc_connection) due_link;
    bool is_due;
    td_grpc_connection_state state;
    char client[INET6_ADDRSTRLEN];

    int socket, events;
    uv_poll_t poll;
    uv_timer_t timer;
    int open_handles;
    td_certificate *certificate;
    gnutls_session_t tls;
    nghttp2_session *session;
    td_buffer output; /* Unwritten from `written_bytes` on. */
    size_t written_bytes;

    LIST_HEAD(, td_grpc_stream) streams;
    TAILQ_HEAD(, td_grpc_stream) due_streams;
    size_t stream_count; /* Closed ones included, while their work goes on. */

    /* TD_NEVER, or when: the timer fires; its state times out; and the client must have read. */
    uint64_t armed_ns, state_ends_ns, read_by_ns;
    uint64_t last_used_ns;
};

struct td_grpc {
    td_server *server;
    td_schema *schema;
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *options;
    int listener; /* Negative once it accepts no more. */
    char address[96];
    uv_poll_t listener_poll;
    uv_timer_t listener_timer, admission_timer;
    uv_idle_t idle;
    int open_handles;

    LIST_HEAD(, td_grpc_connection) connections;
    TAILQ_HEAD(, td_grpc_connection) due_connections;
    td_admission admission;
    size_t backlog_bytes; /* Of all streams; see receive.c. */
    uint64_t serial;
    unsigned char input[TD_GRPC_INPUT_BYTES];
};

/* When a setting's `seconds` will have passed; 0 is never. */
static inline uint64_t td_grpc_time_after(uint64_t now_ns, double seconds) {
    return seconds > 0 ? now_ns + (uint64_t)(seconds * 1e9) : TD_NEVER;
}

/* grpc.c. Has it served in this turn of the loop or the next. */
void td_grpc_connection_wake(td_grpc_connection *connection);
/* For a connection or a call, which may be a probe of liveness, and so is refused last. */
bool td_grpc_has_room(size_t bytes);
/* Has the admissions reviewed from now on, for as long as any ticket is out. */
void td_grpc_watch_admission(td_grpc *grpc);

/* connection.c. Opening takes over the socket, even if it fails. */
void td_grpc_connection_open(td_grpc *grpc, int socket, const struct sockaddr_storage *client);
void td_grpc_connection_serve(td_grpc_connection *connection);
/* Has the timer fire no later than this. */
void td_grpc_connection_arm(td_grpc_connection *connection, uint64_t due_ns);
void td_grpc_connection_leave(td_grpc_connection *connection);

/* session.c: nghttp2's side of a connection. These are false if memory is short. */
bool td_grpc_sessions_prepare(td_grpc *grpc);
bool td_grpc_session_open(td_grpc_connection *connection);
void td_grpc_session_say_last_call(td_grpc_connection *connection);

/* stream.c. A new stream is NULL if memory is short. */
td_grpc_stream *td_grpc_stream_new(td_grpc_connection *connection, int32_t id);
void td_grpc_stream_wake(td_grpc_stream *stream);
/* Moves it on as far as it can go, and frees it if it is over. */
void td_grpc_stream_serve(td_grpc_stream *stream);
/* Acts on the times that have come, and returns the next. */
uint64_t td_grpc_stream_tick(td_grpc_stream *stream, uint64_t now_ns);
/* Sets the status that follows the replies to the messages so far, unless it has one. */
void td_grpc_stream_fail(td_grpc_stream *stream, int status, const char *format, ...)
    TD_PRINTF(3, 4);
/* The client can hear no more of it. */
void td_grpc_stream_close(td_grpc_stream *stream);
/* NULL if memory is short. It is in no list yet. */
td_grpc_message *td_grpc_message_new(td_grpc_stream *stream);
void td_grpc_message_free(td_grpc_message *message);

/* receive.c: from headers and bytes to whole messages. */
void td_grpc_receive_header(td_grpc_stream *stream, nghttp2_rcbuf *name, nghttp2_rcbuf *value);
void td_grpc_admit(td_grpc_stream *stream);
void td_grpc_receive(td_grpc_stream *stream, td_string bytes);
/* Takes what it now can of the backlog, and notices the end of the request. */
void td_grpc_catch_up(td_grpc_stream *stream);
void td_grpc_stop_receiving(td_grpc_stream *stream);
/* Whether it is the server that keeps a message from arriving. */
bool td_grpc_is_held_back(const td_grpc_stream *stream);
/* Inflates some more. True once the body is plain, or the reply is an error. */
bool td_grpc_unpack(td_grpc_message *message);

/* send.c: from replies and a status to frames. */
void td_grpc_send(td_grpc_stream *stream);
void td_grpc_reset(td_grpc_stream *stream, uint32_t code);
int td_grpc_on_send_data(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *header,
                         size_t size, nghttp2_data_source *source, void *connection);

#endif
