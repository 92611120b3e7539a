/* A configuration as JSON, which the load route takes and the config route gives. Any thread. */
#ifndef TD_SERVER_REPOSITORY_CONFIG_JSON_H
#define TD_SERVER_REPOSITORY_CONFIG_JSON_H

#include "api/v2/documents.h"
#include "server/repository/pbtxt.h"

/* As td_pbtxt_parse. Every field is on line 1. */
td_status td_config_from_json(td_string text, td_pool *pool, const td_pbtxt **fields,
                              td_error *error);

/* The parts of the message `root` that go back to clients as they were written, into `pool`. */
td_status td_config_to_json(const td_pbtxt *root, td_pool *pool, td_written_config *written,
                            td_error *error);

#endif
