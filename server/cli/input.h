/* Files from the command line, decoded as the server would decode them. Main thread. */
#ifndef TD_SERVER_CLI_INPUT_H
#define TD_SERVER_CLI_INPUT_H

#include "server/cli/loaded_model.h"

/* A zeroed struct is empty. It stays at one address. */
typedef struct td_input {
    td_request request;
    td_buffer body;
    char content_type[64];
} td_input;

/* Whether the operand reads NAME=FILE, and is not itself the name of a file. */
bool td_input_is_named(const char *operand);
/* The file of an operand. "-" is standard input. */
const char *td_input_path(const char *operand);

/* Ends the process unless all of the operands are named, or none. Says which. */
bool td_input_check(const td_command *command, char *const *operands, int count);

/* Makes one request, of one FILE or of any number of NAME=FILE. `options` are those of a query
 * string, and outlive it. The caller frees it, on failure too. */
td_status td_input_read(td_input *input, const td_loaded_model *loaded, char *const *operands,
                        int count, const td_field *options, size_t option_count, td_error *error);
void td_input_free(td_input *input);

#endif
