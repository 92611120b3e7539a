#include "server/transport/address.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>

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
