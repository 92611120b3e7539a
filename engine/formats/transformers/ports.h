/* The subgraphs of a folder's model, and their inputs and outputs. Failure is sticky, as for the
 * builder. */
#ifndef TD_ENGINE_FORMATS_TRANSFORMERS_PORTS_H
#define TD_ENGINE_FORMATS_TRANSFORMERS_PORTS_H

#include "engine/builder/builder.h"

/* Makes a subgraph for each signature, and enters the first, which is the default. `names` are
 * those of the others. */
bool td_make_signatures(td_builder *builder, const char *const *names, int name_count);

/* For the builder's subgraph. `shape` has TD_ANY_SIZE for each free axis. */
int td_add_input(td_builder *builder, const char *name, td_type type, td_shape shape,
                 td_shape example);
void td_add_output(td_builder *builder, const char *name, td_shape shape, int value);

#endif
