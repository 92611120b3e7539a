/* Draws a graph in the language of Graphviz. Any thread. */
#ifndef TD_SERVER_CLI_DOT_H
#define TD_SERVER_CLI_DOT_H

#include "base/buffer.h"
#include "engine/run/outline.h"

void td_dot_write(const td_outline *outline, td_buffer *out);

#endif
