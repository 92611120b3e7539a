/* GET requests to the hub, with its token, redirects, retries and errors. Opening one loads libcurl
 * for good, so only a process that is about to end should. One thread. */
#ifndef TD_SERVER_HUB_CLIENT_H
#define TD_SERVER_HUB_CLIENT_H

#include "server/hub/job.h"

typedef struct td_hub_client td_hub_client;

typedef struct td_hub_transfer {
    const char *url;
    /* Takes the bytes that belong at `offset`, which is 0 again if the body starts over. */
    td_status (*write)(void *context, uint64_t offset, const char *bytes, size_t size,
                       td_error *error);
    void *context;
    /* For a file: its size, and how much of it is here. Only the rest is asked for. */
    uint64_t size, offset;
    const char *next_page; /* From the reply, or NULL. */
} td_hub_transfer;

/* The client is in the job's pool, and reads the job for as long as it is open. */
td_status td_hub_client_open(const td_hub_job *job, td_hub_client **client, td_error *error);
void td_hub_client_close(td_hub_client *client);

/* The endpoint, `route` and `name`, which is escaped, its slashes too unless it `is_path`. In the
 * job's pool; NULL when memory is short or `route` is NULL. */
const char *td_hub_url(const td_hub_client *client, const char *route, const char *name,
                       bool is_path);

td_status td_hub_client_get(td_hub_client *client, td_hub_transfer *transfer, td_error *error);

#endif
