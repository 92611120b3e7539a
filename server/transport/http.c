#include "server/transport/http.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "server/observe/log.h"
#include "server/transport/address.h"
#include "server/transport/connection.h"

enum {
    /* Connections beyond the limit that are accepted only to be told so. */
    EXCESS_CONNECTIONS = 32,
    /* Kept for the loop's own use and for loading models. */
    SPARE_DESCRIPTORS = 32,
};

static void run_daemon(td_http *self);

static void on_daemon_poll(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    run_daemon(poll->data);
}

static void on_daemon_idle(uv_idle_t *idle) {
    run_daemon(idle->data);
}

void td_http_run_soon(td_http *self) {
    if (!uv_is_closing((uv_handle_t *)&self->daemon_idle))
        uv_idle_start(&self->daemon_idle, on_daemon_idle);
}

static void run_daemon(td_http *self) {
    uv_idle_stop(&self->daemon_idle);
    MHD_run(self->daemon);
    self->handlers.finish_held(self->handlers.context);
    td_heads_review(self);
    td_connections_review_room(self);
    if (self->admission.needs_review)
        td_admission_review(&self->admission, td_now_ns());
    /* It has no timeouts of its own, so it gives one only when it has more to do at once. A timer
     * of 0 that restarts itself would keep the loop from ever polling. */
    MHD_UNSIGNED_LONG_LONG timeout_ms;
    if (MHD_get_timeout(self->daemon, &timeout_ms) == MHD_YES)
        td_http_run_soon(self);
}

static td_status open_listener(td_http *self, int *listener, td_error *error) {
    const td_settings *settings = self->settings;
    char text[96];
    TD_TRY(td_address_listen(settings->host, settings->port, "--port", listener, text, sizeof text,
                             error));
    snprintf(self->url, sizeof self->url, "%s://%s", settings->tls_cert ? "https" : "http", text);
    return TD_OK;
}

/* Takes all the descriptors that we may, and returns how many connections they allow. */
static size_t affordable_connections(size_t wanted) {
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    struct rlimit raised = {files.rlim_max, files.rlim_max};
    size_t limit = setrlimit(RLIMIT_NOFILE, &raised) == 0 ? files.rlim_max : files.rlim_cur;
    size_t reserved = EXCESS_CONNECTIONS + SPARE_DESCRIPTORS;
    size_t affordable = limit > reserved ? limit - reserved : 1;
    if (affordable < wanted)
        td_log(TD_LOG_INFO, "at most %zu connections, since the limit on open files is %zu",
               affordable, limit);
    return TD_MIN(affordable, wanted);
}

td_status td_http_reload_certificate(td_http *self, td_error *error) {
    td_certificate *before = self->certificate;
    TD_TRY(td_certificate_load(self->settings->tls_cert, self->settings->tls_key,
                               &self->certificate, error));
    td_certificate_release(before);
    return TD_OK;
}

static td_status start_daemon(td_http *self, td_error *error) {
    const td_settings *settings = self->settings;
    char *certificate = NULL, *key = NULL;
    if (settings->tls_cert) {
        TD_TRY(td_http_reload_certificate(self, error));
        certificate = self->certificate->chain;
        key = self->certificate->key;
    }
    struct MHD_OptionItem tls[] = {
        {key ? MHD_OPTION_HTTPS_MEM_KEY : MHD_OPTION_END, 0, key},
        {MHD_OPTION_HTTPS_MEM_CERT, 0, certificate},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, TD_TLS_PRIORITIES},
        {MHD_OPTION_END, 0, NULL},
    };
    int listener;
    TD_TRY(open_listener(self, &listener, error));
    self->max_connections = affordable_connections(settings->max_connections);
    /* clang-format off */
    self->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_ERROR_LOG | (key ? MHD_USE_TLS : 0),
        0, NULL, NULL, td_call_on_progress, self,
        MHD_OPTION_EXTERNAL_LOGGER, td_heads_on_message, self,
        MHD_OPTION_LISTEN_SOCKET, listener,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)(self->max_connections + EXCESS_CONNECTIONS),
        MHD_OPTION_NOTIFY_CONNECTION, td_connection_on_change, self,
        MHD_OPTION_URI_LOG_CALLBACK, td_connection_on_request_line, self,
        MHD_OPTION_NOTIFY_COMPLETED, td_call_on_end, self,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_ARRAY, tls,
        MHD_OPTION_END);
    /* clang-format on */
    return self->daemon ? TD_OK : td_fail(error, TD_SYSTEM, "cannot start the HTTP server");
}

static void free_http(td_http *self) {
    if (self->daemon)
        MHD_stop_daemon(self->daemon);
    td_connections_close_lingering(self);
    close(self->hangups);
    td_certificate_release(self->certificate);
    free(self);
}

td_status td_http_start(uv_loop_t *loop, const td_settings *settings, td_budget *budget,
                        const td_http_handlers *handlers, td_http **http, td_error *error) {
    td_http *self = malloc(sizeof *self);
    if (!self)
        return td_fail_memory(error);
    *self = (td_http){.settings = settings, .budget = budget, .handlers = *handlers};
    td_admission_init(&self->admission, budget, td_call_on_admission);
    self->hangups = epoll_create1(EPOLL_CLOEXEC);
    td_status status = self->hangups >= 0
                           ? start_daemon(self, error)
                           : td_fail(error, TD_SYSTEM, "cannot watch sockets: %s", strerror(errno));
    if (status != TD_OK) {
        free_http(self);
        return status;
    }
    uv_poll_init(loop, &self->daemon_poll,
                 MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd);
    uv_poll_init(loop, &self->hangup_poll, self->hangups);
    uv_timer_init(loop, &self->deadline_timer);
    uv_idle_init(loop, &self->daemon_idle);
    self->daemon_poll.data = self->hangup_poll.data = self->deadline_timer.data =
        self->daemon_idle.data = self;
    uv_poll_start(&self->daemon_poll, UV_READABLE, on_daemon_poll);
    uv_poll_start(&self->hangup_poll, UV_READABLE, td_connections_on_hangup);
    *http = self;
    return TD_OK;
}

const char *td_http_url(const td_http *self) {
    return self->url;
}

td_certificate *td_http_certificate(const td_http *self) {
    return self->certificate;
}

size_t td_http_connection_count(const td_http *self) {
    return self->connection_count;
}

size_t td_http_waiting_uploads(const td_http *self) {
    return self->admission.waiting_count;
}

void td_http_end_keep_alive(td_http *self) {
    self->ends_keep_alive = true;
}

void td_http_stop_accepting(td_http *self) {
    /* Closing the listener resets the connections that the kernel has accepted for us. */
    for (size_t before = SIZE_MAX, turns = 0; before != self->connection_count && turns < SOMAXCONN;
         turns++) {
        before = self->connection_count;
        run_daemon(self);
    }
    int listener = MHD_quiesce_daemon(self->daemon);
    if (listener >= 0)
        close(listener);
}

static void free_when_closed(uv_handle_t *handle) {
    td_http *self = handle->data;
    if (--self->open_handles == 0)
        free_http(self);
}

void td_http_close(td_http *self) {
    void *handles[] = {&self->daemon_poll, &self->hangup_poll, &self->deadline_timer,
                       &self->daemon_idle};
    self->open_handles = TD_COUNT_OF(handles);
    for (size_t i = 0; i < TD_COUNT_OF(handles); i++)
        uv_close(handles[i], free_when_closed);
}
