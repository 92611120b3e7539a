/* tensord health: a readiness probe for images that hold no other program. */
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#include "server/settings/settings.h"
#include "server/transport/address.h"

typedef struct probe {
    const char *host, *tls_cert;
    size_t port;
    double timeout;
    bool live;
} probe;

static const td_flag flags[] = {
    {"host", TD_FLAG_TEXT, offsetof(probe, host), "ADDRESS", .help = "Where the server listens"},
    {"port", TD_FLAG_COUNT, offsetof(probe, port), "N", .help = "Its port", .most = 65535},
    {"tls-cert", TD_FLAG_TEXT, offsetof(probe, tls_cert), "FILE",
     .help = "The server uses TLS, so check only that its port is open"},
    {"live", TD_FLAG_SWITCH, offsetof(probe, live), .help = "Ask whether it is live, not ready"},
    {"timeout", TD_FLAG_SECONDS, offsetof(probe, timeout), "SECONDS", .help = "How long to wait"},
    {0},
};

static td_status ask(const probe *self, int client, const struct sockaddr_storage *address,
                     td_error *error) {
    struct timeval timeout = {(time_t)self->timeout, (suseconds_t)(self->timeout * 1e6) % 1000000};
    setsockopt(client, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (connect(client, (const struct sockaddr *)address, sizeof *address) != 0)
        return td_fail(error, TD_SYSTEM, "%s",
                       errno == EINPROGRESS ? "timed out" : strerror(errno));
    if (self->tls_cert)
        return TD_OK;
    char request[64], reply[sizeof "HTTP/1.1 200"] = "";
    int size = snprintf(request, sizeof request, "GET /v2/health/%s HTTP/1.0\r\n\r\n",
                        self->live ? "live" : "ready");
    if (send(client, request, (size_t)size, MSG_NOSIGNAL) < 0 ||
        recv(client, reply, sizeof reply - 1, MSG_WAITALL) < 0)
        return td_fail(error, TD_SYSTEM, "%s", errno == EAGAIN ? "timed out" : strerror(errno));
    if (strlen(reply) < sizeof reply - 1 || strncmp(reply, "HTTP/", 5) != 0)
        return td_fail(error, TD_INVALID, "the answer is not HTTP");
    const char *status = reply + sizeof "HTTP/1.1";
    return strcmp(status, "200") == 0 ? TD_OK : td_fail(error, TD_INVALID, "status %s", status);
}

static td_status check(const probe *self, td_error *error) {
    /* A server that listens everywhere is asked on loopback. */
    const char *host = strcmp(self->host, "0.0.0.0") == 0 ? TD_DEFAULT_HOST
                       : strcmp(self->host, "::") == 0    ? "::1"
                                                          : self->host;
    struct sockaddr_storage address;
    TD_TRY(td_address_resolve(host, self->port, &address, error));
    int client = socket(address.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (client < 0)
        return td_fail(error, TD_SYSTEM, "cannot open a socket: %s", strerror(errno));
    td_status status = ask(self, client, &address, error);
    close(client);
    if (status != TD_OK) {
        char text[96];
        td_address_text(&address, text, sizeof text);
        td_error_prefix(error, "%s is not %s", text, self->live ? "live" : "ready");
    }
    return status;
}

static int health(int argc, char **argv) {
    probe self = {.host = TD_DEFAULT_HOST, .port = TD_DEFAULT_PORT, .timeout = 2};
    const td_flag_group groups[] = {{"Flags", flags, &self}, {0}};
    if (td_parse_flags(&td_health_command, groups, argc, argv))
        td_usage_error(&td_health_command, "unexpected '%s'; use --host and --port", argv[0]);
    td_error error;
    if (check(&self, &error) != TD_OK) {
        fprintf(stderr, "tensord health: %s\n", error.message);
        return TD_EXIT_FAILURE;
    }
    puts(self.tls_cert ? "listening" : self.live ? "live" : "ready");
    return TD_EXIT_OK;
}

const td_command td_health_command = {
    "health", "", "Check that a server is ready",
    "Exits with 0 if the server is ready, and with 1 if not. It reads the same TENSORD_HOST and\n"
    "TENSORD_PORT as the server, so in a container it needs no flags.\n",
    health};
