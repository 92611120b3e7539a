/* Hosts and ports, as the server and its health check both read them. Any thread. */
#ifndef TD_SERVER_TRANSPORT_ADDRESS_H
#define TD_SERVER_TRANSPORT_ADDRESS_H

#include <sys/socket.h>

#include "base/error.h"

/* `host` is a name, or an IPv4 or IPv6 address. A name prefers IPv4. May block. */
td_status td_address_resolve(const char *host, size_t port, struct sockaddr_storage *address,
                             td_error *error);

/* Writes "127.0.0.1:8000" or "[::1]:8000". */
void td_address_text(const struct sockaddr_storage *address, char *text, size_t room);

/* Opens a listening socket that does not block, and writes the address that it really has. `flag`
 * is the one that chose the port. */
td_status td_address_listen(const char *host, size_t port, const char *flag, int *listener,
                            char *text, size_t room, td_error *error);

#endif
