/* From a method and a path to the function that answers. To add a route, add a row to the table
 * in routes.c and describe it in the OpenAPI file. The loop's thread only. */
#ifndef TD_SERVER_ROUTES_ROUTES_H
#define TD_SERVER_ROUTES_ROUTES_H

#include "server/routes/server.h"

enum { TD_MAX_NAME_BYTES = 256 };

/* What the path named. */
typedef struct td_target {
    char name[TD_MAX_NAME_BYTES];
    int64_t version; /* Negative if it named none. */
    /* For routes that need them: the model, and the version that serves the call. */
    const td_catalogue_model *model;
    td_servable *servable;
    const td_protocol *protocol; /* The route's, if it runs a model. */
} td_target;

/* Fills the call's reply, or suspends the call. */
typedef void td_route_fn(td_server *server, td_call *call, const td_target *target);

typedef enum td_route_need {
    TD_NEEDS_NOTHING,  /* Not even a key. */
    TD_NEEDS_KEY,      /* As do all below. */
    TD_NEEDS_STARTED,  /* The first load is over. */
    TD_NEEDS_MODEL,    /* The model and version that are named are known. */
    TD_NEEDS_SERVABLE, /* And they are being served. */
} td_route_need;

/* For any transport, once it has checked the key and filled in the target's name, version and
 * protocol: finds the rest that `answer` needs, and calls it or refuses the call. */
void td_routes_answer(td_server *server, td_call *call, td_route_need needs, td_route_fn *answer,
                      td_target *target);

/* The handlers of td_http, whose context is a td_server. */
void td_routes_admit(void *server, td_call *call);
void td_routes_handle(void *server, td_call *call);
void td_routes_finish_held(void *server);

enum { TD_MAX_QUERY_FIELDS = 16 };

/* The call as the API layer reads it. `query` has room for TD_MAX_QUERY_FIELDS. */
td_http_request td_routes_http_request(const td_call *call, td_field *query);

/* For the bodies that are read on the loop: those of the repository's routes. */
extern const td_json_limits td_control_limits;

/* infer.c and stream.c */
td_route_fn td_route_infer, td_route_infer_stream;
/* status.c */
td_route_fn td_route_server, td_route_live, td_route_ready, td_route_model_ready, td_route_model,
    td_route_config, td_route_statistics, td_route_index, td_route_tf_status, td_route_tf_metadata,
    td_route_openapi, td_route_console;
/* The model that a text protocol's request goes to whatever it names, or NULL. */
td_servable *td_sole_text_model(const td_catalogue *catalogue, const td_protocol *protocol);

/* text.c and on_demand.c */
td_route_fn td_route_text, td_route_text_info, td_route_text_models, td_route_load_on_demand;
/* regions.c */
td_route_fn td_route_regions, td_route_register_region, td_route_unregister_region,
    td_route_cuda_regions, td_route_unregister_cuda_region;
/* control.c and metrics.c */
td_route_fn td_route_load, td_route_unload, td_route_metrics;

#endif
