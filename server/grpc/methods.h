/* From a method's path to the route that answers its messages. To add a method, add a row to the
 * table in methods.c and declare it in api/grpc/proto/. The loop's thread only. */
#ifndef TD_SERVER_GRPC_METHODS_H
#define TD_SERVER_GRPC_METHODS_H

#include "api/grpc/documents.h"
#include "api/grpc/protocols.h"
#include "server/routes/routes.h"

typedef enum td_method_kind {
    TD_METHOD_UNARY,
    TD_METHOD_STREAM, /* Each message gets one reply, in order. */
    TD_METHOD_WATCH,  /* One message, which is answered again whenever the answer changes. */
} td_method_kind;

typedef struct td_method td_method;

/* Makes a message of the route's reply, whether that is good or not. */
typedef void td_conclude_fn(const td_schema *schema, const td_method *method, td_call *call);

struct td_method {
    const char *path;
    td_route_need needs;
    td_route_fn *route;           /* NULL if concluding is all that there is to do. */
    td_conclude_fn *conclude;     /* NULL if the route writes messages itself. */
    td_grpc_naming_fn *read_name; /* NULL if the message names nothing. */
    td_grpc_body_fn *write_body;  /* NULL if the route gets the message itself. */
    const td_protocol *protocol;  /* For one that runs a model. */
    td_method_kind kind;
};

/* NULL if there is none. */
const td_method *td_method_find(td_string path);

/* The call's body is one whole message. Fills the reply, or suspends the call; concluding comes
 * after either. */
void td_method_handle(td_server *server, const td_method *method, td_call *call);

/* Turns a failed reply in ModelStreamInfer into a message that reports it. */
void td_method_report_in_stream(td_call *call);

#endif
