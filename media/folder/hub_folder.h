/* A folder that is one model, laid out as on the Hugging Face hub: what kind it is, and which of
 * its files are the weights. Blocks on the disk; any thread. */
#ifndef TD_MEDIA_FOLDER_HUB_FOLDER_H
#define TD_MEDIA_FOLDER_HUB_FOLDER_H

#include "base/memory.h"
#include "engine/run/model.h"

typedef enum td_hub_folder {
    TD_HUB_FOLDER_NONE,
    /* config.json beside safetensors, or beside weights that loading refuses with advice, such as
     * a pickle. */
    TD_HUB_FOLDER_WEIGHTS,
    /* config.json, a tokeniser, and ONNX files at the top or in onnx/, with no safetensors. */
    TD_HUB_FOLDER_ONNX,
} td_hub_folder;

/* It goes by the names of files, and opens none. */
td_hub_folder td_hub_folder_at(const char *path);
/* False for a vision model, by its config.json, for a speech model, by its preprocessor, and for
 * any other with a preprocessor and no tokeniser, but CLIP. */
bool td_hub_folder_takes_text(const char *folder);

/* The name of the file with its tokeniser's vocabulary, or NULL. */
const char *td_hub_folder_tokeniser(const char *folder);

/* Whether an ONNX file should stand in for safetensors whose loading ended in `status`. */
bool td_hub_folder_falls_back(const char *folder, td_status status);
/* Gives a path within the folder, in `pool`. `wanted` is "onnx/model_int8.onnx", "model_int8.onnx"
 * or "model_int8"; or NULL for model.onnx or the only one. */
td_status td_hub_folder_choose_onnx(const char *folder, const char *wanted, td_pool *pool,
                                    const char **name, td_error *error);

/* Loads a folder that takes no text: from `options->onnx_file`, or else from safetensors if they
 * are usable, or else from ONNX. `*path` is what was tried last: the folder, or a file's path in
 * `pool`. */
td_status td_hub_folder_load(const char *folder, const td_model_options *options, td_pool *pool,
                             const char **path, td_model **model, td_error *error);

#endif
