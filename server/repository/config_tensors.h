/* Types, shapes and made-up tensors, as a configuration writes them. Any thread. */
#ifndef TD_SERVER_REPOSITORY_CONFIG_TENSORS_H
#define TD_SERVER_REPOSITORY_CONFIG_TENSORS_H

#include "engine/run/model.h"
#include "server/repository/model_config.h"

/* The message's `data_type`, or TD_UNTYPED. */
td_type td_config_type(const td_pbtxt *message);
/* Fails if the message gives a type that is not the port's. */
td_status td_config_check_type(const td_pbtxt *message, const td_port *port, td_error *error);

/* The message's list of that name, behind a batch axis of `rows` unless that is 0. */
td_status td_config_shape(const td_pbtxt *message, const char *name, int64_t rows, td_shape *shape,
                          td_error *error);

/* The index of the port that the message's member `key` names. */
td_status td_config_port(const td_pbtxt *message, const char *key, const td_port *ports, int count,
                         int *index, td_error *error);

/* Gives `tensor`, whose type and shape are set, at most `limit` bytes of data in `pool`: zeros, or
 * else the contents of `file` in `subfolder` of the model's folder, repeated for each row if it
 * holds just one. */
td_status td_config_fill(const td_model_config *config, const char *subfolder, const char *file,
                         size_t limit, td_pool *pool, td_tensor *tensor, td_error *error);

#endif
