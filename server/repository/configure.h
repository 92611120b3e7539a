/* The parts of a configuration that are read beside the loaded model. What does not fit the model
 * is logged and left out, so only want of memory fails these. For a servable that is being made. */
#ifndef TD_SERVER_REPOSITORY_CONFIGURE_H
#define TD_SERVER_REPOSITORY_CONFIGURE_H

#include "server/repository/servable.h"

/* `input` and `output`, for the presentation's default and overriding signatures. */
td_status td_configure_ports(td_servable *servable, const td_model_config *config, td_error *error);

/* `state` and `control_input`, and the `defaults` of the overriding signature's optional inputs. */
td_status td_configure_supplies(td_servable *servable, const td_model_config *config,
                                const td_tensor *defaults, size_t default_count, td_error *error);

/* Adds queue policies, preferred sizes, `instance_group` and `response_cache` to `queue`. */
td_status td_configure_queue(td_servable *servable, const td_model_config *config,
                             const td_settings *settings, td_queue_settings *queue,
                             td_error *error);

/* Runs the samples of `model_warmup`. */
td_status td_configure_warmup(td_servable *servable, const td_model_config *config,
                              td_error *error);

#endif
