#include "server/transport/address.h"

#include <errno.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

td_status td_address_resolve(const char *host, size_t port, struct sockaddr_storage *address,
                             td_error *error) {
    char name[NI_MAXHOST], service[NI_MAXSERV];
    host += *host == '[';
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host, "]"), host);
    snprintf(service, sizeof service, "%zu", port);
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int code = getaddrinfo(name, service, &hints, &found);
    if (code != 0)
        return td_fail(error, TD_SYSTEM, "cannot resolve '%s': %s", name, gai_strerror(code));
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    memset(address, 0, sizeof *address);
    memcpy(address, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(found);
    return TD_OK;
}

void td_address_text(const struct sockaddr_storage *address, char *text, size_t room) {
    char host[64] = "", service[8] = "";
    getnameinfo((const struct sockaddr *)address, sizeof *address, host, sizeof host, service,
                sizeof service, NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(text, room, address->ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, service);
}

td_status td_address_listen(const char *host, size_t port, const char *flag, int *listener,
                            char *text, size_t room, td_error *error) {
    struct sockaddr_storage address;
    TD_TRY(td_address_resolve(host, port, &address, error));
    td_address_text(&address, text, room);
    socklen_t size = sizeof address;
    int opened = socket(address.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (opened < 0 || setsockopt(opened, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(opened, (struct sockaddr *)&address, size) || listen(opened, SOMAXCONN) ||
        getsockname(opened, (struct sockaddr *)&address, &size)) {
        bool is_taken = errno == EADDRINUSE;
        td_error_set(error, TD_SYSTEM, "cannot listen on %s: %s%s%s", text, strerror(errno),
                     is_taken ? "; choose another port with " : "", is_taken ? flag : "");
        if (opened >= 0)
            close(opened);
        return TD_SYSTEM;
    }
    td_address_text(&address, text, room);
    *listener = opened;
    return TD_OK;
}
