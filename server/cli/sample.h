/* Made-up inputs that a model accepts, the same every time. Main thread. */
#ifndef TD_SERVER_CLI_SAMPLE_H
#define TD_SERVER_CLI_SAMPLE_H

#include "server/cli/loaded_model.h"

#define TD_SAMPLE_QUERY "How do I reset my password?"
#define TD_SAMPLE_PASSAGE                                                                          \
    "Open the settings, choose Security, and follow the link that we send you."

/* Starts zeroed. */
typedef struct td_sample_settings {
    size_t rows;
    td_text_list shapes;
} td_sample_settings;
extern const td_flag td_sample_flags[];

/* Ends the process if a --shape is badly written. */
void td_sample_check(const td_command *command, const td_sample_settings *settings);

/* A tensor for each input of the chosen signature, in the loaded model's pool. */
td_status td_sample_make(td_loaded_model *loaded, const td_sample_settings *settings,
                         td_tensor **inputs, td_error *error);

#endif
