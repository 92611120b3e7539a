#include "server/transport/tcp.h"

#include <linux/tcp.h> /* The C library's tcp_info ends too soon. */
#include <netinet/in.h>
#include <sys/ioctl.h>

static struct tcp_info info_of(int socket) {
    struct tcp_info info = {0};
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info;
}

uint64_t td_tcp_bytes_read(int socket) {
    uint64_t received = info_of(socket).tcpi_bytes_received;
    int unread;
    if (ioctl(socket, FIONREAD, &unread) != 0 || (uint64_t)unread > received)
        return 0;
    return received - (uint64_t)unread;
}

int td_tcp_bytes_unread(int socket) {
    int unread;
    return ioctl(socket, FIONREAD, &unread) == 0 ? unread : 0;
}

int td_tcp_bytes_unsent(int socket) {
    int unsent;
    return ioctl(socket, TIOCOUTQ, &unsent) == 0 ? unsent : 0;
}

double td_tcp_seconds_since_sending(int socket) {
    return info_of(socket).tcpi_last_data_sent / 1e3;
}
