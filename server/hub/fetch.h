/* A revision, from the hub into the cache. Loads libcurl; see client.h. */
#ifndef TD_SERVER_HUB_FETCH_H
#define TD_SERVER_HUB_FETCH_H

#include "server/hub/cache.h"

/* `snapshot->commit` stays empty if the hub could not be asked. */
td_status td_hub_fetch(const td_hub_job *job, td_hub_snapshot *snapshot, td_error *error);

#endif
