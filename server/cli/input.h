/* Files and texts from the command line, decoded as the server would decode them. Main thread. */
#ifndef TD_SERVER_CLI_INPUT_H
#define TD_SERVER_CLI_INPUT_H

#include "server/cli/loaded_model.h"

/* A zeroed struct is empty. It stays at one address. */
typedef struct td_input {
    td_request request;
    td_buffer body;
    char content_type[64];
    const char *accept; /* The media type of the reply, which the caller may set. */
} td_input;

/* Whether the operand reads NAME=FILE, and is not itself the name of a file. */
bool td_input_is_named(const char *operand);
/* Whether a text model would take the operand as it is, since it names no file. */
bool td_input_is_text(const char *operand);
/* The file of an operand. "-" is standard input. */
const char *td_input_path(const char *operand);

/* Ends the process unless all of the operands are named, or none. Says which. None is, if one may
 * be text for `model`. */
bool td_input_check(const td_command *command, const char *model, char *const *operands, int count);

/* Makes one request, of one FILE or of any number of NAME=FILE. For a text model, the operand may
 * be a text, and the file may hold one on each line. `options` are those of a query
 * string, and outlive it. The caller frees it, on failure too. */
td_status td_input_read(td_input *input, const td_loaded_model *loaded, char *const *operands,
                        int count, const td_field *options, size_t option_count, td_error *error);
void td_input_free(td_input *input);

#endif
