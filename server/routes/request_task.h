/* A task whose tensors come from a td_request: the one place where the protocols meet the
 * scheduler. The loop's thread, but for the callback. */
#ifndef TD_SERVER_ROUTES_REQUEST_TASK_H
#define TD_SERVER_ROUTES_REQUEST_TASK_H

#include "server/routes/server.h"

typedef struct td_request_task {
    td_task task;
    td_request request;
    td_servable *servable;
    struct td_ensemble_run *steps; /* Once an ensemble has begun. */
} td_request_task;

static inline td_request_task *td_request_task_of(const td_task *task) {
    return TD_CONTAINER(task, td_request_task, task);
}

/* Holds a reference to the servable. The caller then makes `request`, and calls the next. */
void td_request_task_init(td_request_task *self, const td_task_callbacks *callbacks,
                          td_servable *servable, uint64_t arrival_ns);
/* Decodes what a few microseconds allow. This may fail the task. */
void td_request_task_decode_quickly(td_request_task *self);
/* For one that is over: counts it, and puts a failure in the request's own terms. */
void td_request_task_conclude(td_request_task *self);
/* Gives back the request, the budget and the reference. */
void td_request_task_free(td_request_task *self, td_server *server);

/* The `decode` callback. */
td_status td_request_task_decode(td_task *task);

/* If the task failed for want of its sequence, the earlier servable that holds that, or NULL.
 * `version` is the one that the client named, or negative. */
td_servable *td_request_task_follow(const td_request_task *self, td_server *server,
                                    int64_t version);

td_sequence_step td_request_step(const td_request *request);

#endif
