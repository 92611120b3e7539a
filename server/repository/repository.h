/* Keeps the catalogue up to date. Loading and freeing happen off the loop, one request at a time.
 * Call all of this on the loop's thread. */
#ifndef TD_SERVER_REPOSITORY_REPOSITORY_H
#define TD_SERVER_REPOSITORY_REPOSITORY_H

#include <uv.h>

#include "server/repository/catalogue.h"
#include "server/schedule/scheduler.h"

/* The caller's, and it stays alive until `done` is called. */
typedef struct td_refresh_request {
    td_refresh_kind kind;
    const char *name;   /* For a load or an unload. */
    const char *config; /* For a load: JSON in place of the model's config.pbtxt, or NULL. */
    void (*done)(struct td_refresh_request *request); /* May be NULL. */
    td_error error;                                   /* The result. */

    TAILQ_ENTRY(td_refresh_request) link;
    bool is_waiting;
} td_refresh_request;

typedef struct td_repository {
    td_catalogue catalogue; /* May be replaced between any two turns of the loop. */

    uv_loop_t *loop;
    const td_settings *settings;
    td_scheduler *scheduler;
    TAILQ_HEAD(, td_refresh_request) requests;
    td_servable *unused;
    LIST_HEAD(, td_servable) stateful; /* Listed or not; the newest first. */
    uv_timer_t retirement_timer;
    atomic_bool is_closing;

    /* The work that is off the loop. */
    uv_work_t work;
    bool is_working;
    td_refresh_request *request;
    td_refresh refresh;
    td_catalogue next;
    td_error error;
    td_servable *being_freed;
} td_repository;

void td_repository_init(td_repository *repository, uv_loop_t *loop, const td_settings *settings,
                        td_scheduler *scheduler);
/* Drops the catalogue; the loop must run on to free it. No request may still be in flight. */
void td_repository_close(td_repository *repository);

/* Does nothing if this request is waiting already. */
void td_repository_refresh(td_repository *repository, td_refresh_request *request);

static inline void td_repository_retain(td_servable *servable) {
    servable->references++;
}
void td_repository_release(td_repository *repository, td_servable *servable);

/* A sequence ends on the model that it began with, even after a reload. For a step that was sent
 * to `addressed`, this gives the other servable of that name which holds its sequence, or NULL.
 * `version` is the one that the client named, or negative. */
td_servable *td_repository_follow_sequence(td_repository *repository, const td_servable *addressed,
                                           int64_t version, const td_sequence_step *step);

#endif
