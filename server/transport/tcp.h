/* What the kernel knows of a TCP socket. Each gives 0 if it does not say. Any thread. */
#ifndef TD_SERVER_TRANSPORT_TCP_H
#define TD_SERVER_TRANSPORT_TCP_H

#include <stdint.h>

/* How many bytes have been read from it, or fewer. The end of the input may count as one. */
uint64_t td_tcp_bytes_read(int socket);
int td_tcp_bytes_unread(int socket);
/* How many that were written the peer has yet to take. */
int td_tcp_bytes_unsent(int socket);
double td_tcp_seconds_since_sending(int socket);

#endif
