/* For commands that take hf: names. Main thread. */
#ifndef TD_SERVER_CLI_PULL_H
#define TD_SERVER_CLI_PULL_H

#include "server/hub/hub.h"
#include "server/settings/settings.h"

/* Turns an hf: name in `*path` into what to load, fetching it unless it is cached, and gives its
 * NAME to `*name` if that is NULL. Leaves any other path alone. The strings are in `pool`. */
td_status td_pull_if_named(const char **path, const char **name, const td_model_options *engine,
                           td_pool *pool, td_error *error);

/* The same for each path of a server, which reports through its log. */
td_status td_pull_for_server(td_settings *settings, td_pool *pool, td_error *error);

#endif
