/* The model that a command works on, with the flags that load it. Main thread. */
#ifndef TD_SERVER_CLI_LOADED_MODEL_H
#define TD_SERVER_CLI_LOADED_MODEL_H

#include "server/repository/model_config.h"
#include "server/settings/settings.h"
#include "server/settings/suggest.h"

typedef struct td_loaded_model {
    /* Settings. */
    td_model_options engine;
    td_image_settings image;
    td_api_limits limits;
    const char *name, *signature_name; /* May be NULL. The name is then the path's own. */
    const char *query, *prompt_name;   /* For texts. May be NULL. */

    const char *path;       /* NULL for the demo. */
    const char *folder;     /* That the command was given, or NULL. */
    const char *usual_name; /* What a server would call it. */
    const char *graph_path; /* What the engine read: `path`, or a file in it. */
    td_model_config config; /* Of a folder. Only its files, preprocessing and labels are used. */
    td_model *model;
    td_text_model *text; /* Or NULL. It owns `model`. */
    td_presentation presentation;
    int signature_index;
    const td_signature *signature;
    td_workspace *workspace;
    uint64_t load_ns;
    size_t tokens; /* Of the texts that were last run. */
    td_pool pool;  /* For whatever lasts as long as the command. */
} td_loaded_model;

/* For the group of a command's flags whose values go in a td_loaded_model. */
extern const td_flag td_loaded_model_flags[], td_loaded_text_flags[];

/* Sets the defaults, which the flags then change. */
void td_loaded_model_init(td_loaded_model *loaded);
/* `path` is a model file, a model's folder, an hf: name or the demo's name. */
td_status td_loaded_model_open(td_loaded_model *loaded, const char *path, td_error *error);
void td_loaded_model_free(td_loaded_model *loaded);

/* Runs a decoded request, and leaves it its outputs. */
td_status td_loaded_model_answer(td_loaded_model *loaded, td_request *request, td_error *error);
/* Runs the chosen signature, tokenising any text. `outputs` starts zeroed, and the caller frees
 * the data of each, even after a failure. Texts set only the first, to embeddings or logits. */
td_status td_loaded_model_compute(td_loaded_model *loaded, const td_tensor *inputs,
                                  td_tensor *outputs, td_error *error);
/* The same, and throws the outputs away. */
td_status td_loaded_model_run(td_loaded_model *loaded, const td_tensor *inputs, td_error *error);

#endif
