/* gRPC: nghttp2 on the server's loop. Each message becomes a td_call and is answered by the same
 * routes as over HTTP. Call all of this on the loop's thread; NULL, for a server without gRPC, will
 * do for any but the first three. */
#ifndef TD_SERVER_GRPC_GRPC_H
#define TD_SERVER_GRPC_GRPC_H

#include "server/routes/server.h"

typedef struct td_grpc td_grpc;

/* Takes the port, but leaves its connections waiting until td_grpc_accept: a client that balances
 * by itself sends calls to any server that answers. */
td_status td_grpc_start(uv_loop_t *loop, td_server *server, td_grpc **grpc, td_error *error);
void td_grpc_accept(td_grpc *grpc);
/* "127.0.0.1:8001", with the port that was really bound. */
const char *td_grpc_address(const td_grpc *grpc);

/* Shutting down, in order. Clients are asked to take new calls elsewhere; then no connection is
 * accepted; then, if the grace period runs out, open streams take no more messages; and once it is
 * quiet, it is closed. The loop must run on to free it. */
void td_grpc_go_away(td_grpc *grpc);
void td_grpc_stop_accepting(td_grpc *grpc);
void td_grpc_refuse_all(td_grpc *grpc);
bool td_grpc_is_quiet(const td_grpc *grpc);
void td_grpc_close(td_grpc *grpc);

#endif
