/* The models under all of the server's paths, and their names. Blocks on the disk; any thread. */
#ifndef TD_SERVER_REPOSITORY_DISCOVERY_H
#define TD_SERVER_REPOSITORY_DISCOVERY_H

#include "server/repository/layout.h"
#include "server/settings/settings.h"

/* As td_layout_scan, but leaves `list` sorted, with each name once. Unless `is_quiet`, it logs the
 * names that it could not give. */
td_status td_discover_models(const td_settings *settings, bool is_quiet, td_pool *pool,
                             td_buffer *list, td_error *error);

#endif
