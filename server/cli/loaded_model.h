/* The model that a command works on, with the flags that load it. Main thread. */
#ifndef TD_SERVER_CLI_LOADED_MODEL_H
#define TD_SERVER_CLI_LOADED_MODEL_H

#include "server/settings/settings.h"
#include "server/settings/suggest.h"

typedef struct td_loaded_model {
    /* Settings. */
    td_model_options engine;
    td_image_settings image;
    td_api_limits limits;
    const char *name, *signature_name; /* May be NULL. The name is then the file's stem. */

    const char *path; /* NULL for the demo. */
    td_model *model;
    td_presentation presentation;
    int signature_index;
    const td_signature *signature;
    td_workspace *workspace;
    uint64_t load_ns;
    td_pool pool; /* For whatever lasts as long as the command. */
} td_loaded_model;

/* For the group of a command's flags whose values go in a td_loaded_model. */
extern const td_flag td_loaded_model_flags[];

/* Sets the defaults, which the flags then change. */
void td_loaded_model_init(td_loaded_model *loaded);
/* `path` is a model file, an hf: name or the demo's name. */
td_status td_loaded_model_open(td_loaded_model *loaded, const char *path, td_error *error);
void td_loaded_model_free(td_loaded_model *loaded);

/* Runs the chosen signature and throws the outputs away. */
td_status td_loaded_model_run(td_loaded_model *loaded, const td_tensor *inputs, td_error *error);

#endif
