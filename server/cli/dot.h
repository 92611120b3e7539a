/* Draws a graph in the language of Graphviz. Any thread. */
#ifndef TD_SERVER_CLI_DOT_H
#define TD_SERVER_CLI_DOT_H

#include "base/buffer.h"
#include "engine/run/outline.h"
#include "server/repository/model_config.h"

void td_dot_write(const td_outline *outline, td_buffer *out);
/* An ensemble's steps and the tensors between them, as its configuration has them. */
void td_dot_write_ensemble(const td_model_config *config, td_buffer *out);

#endif
