#include "media/folder/hub_folder.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/file.h"
#include "engine/formats/safetensors/checkpoint.h"
#include "engine/formats/transformers/transformers.h"
#include "engine/formats/transformers/vision_settings.h"

#define ENDING ".onnx"

static const char *const places[] = {"", "onnx/"};

static int is_onnx(const struct dirent *entry) {
    const char *dot = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && dot && strcasecmp(dot, ENDING) == 0;
}

/* Adds ", NAME" to `names` for each, and gives how many there are. */
static int list_files(const char *folder, td_buffer *names) {
    int total = 0;
    for (size_t i = 0; i < TD_COUNT_OF(places); i++) {
        char path[PATH_MAX];
        struct dirent **entries;
        bool fits = snprintf(path, sizeof path, "%s/%s", folder, places[i]) < (int)sizeof path;
        int count = fits ? scandir(path, &entries, is_onnx, alphasort) : -1;
        for (int e = 0; e < count; e++) {
            td_buffer_format(names, ", %s%s", places[i], entries[e]->d_name);
            free(entries[e]);
        }
        if (count >= 0)
            free((void *)entries);
        total += TD_MAX(count, 0);
    }
    return total;
}

static bool has_onnx_file(const char *folder) {
    td_buffer names = {0};
    int count = list_files(folder, &names);
    td_buffer_free(&names);
    return count > 0;
}

td_status td_hub_folder_choose_onnx(const char *folder, const char *wanted, td_pool *pool,
                                    const char **chosen, td_error *error) {
    error->status = TD_OK;
    for (size_t i = 0; i < 2 * TD_COUNT_OF(places); i++) {
        const char *name = *chosen = td_pool_format(pool, "%s%s%s", places[i / 2],
                                                    wanted ? wanted : "model", i % 2 ? "" : ENDING);
        if (!name)
            return td_fail_memory(error);
        if (name[0] != '/' && !strstr(name, "..") && td_file_exists(folder, name))
            return TD_OK;
    }
    td_buffer names = {0};
    int count = list_files(folder, &names);
    bool is_only = !wanted && count == 1;
    if (names.failed || (is_only && !(*chosen = td_pool_format(pool, "%s", names.data + 2))))
        (void)td_fail_memory(error);
    else if (wanted)
        td_error_set(error, TD_NOT_FOUND, "the folder has no ONNX file '%.200s'; it has %s", wanted,
                     count ? names.data + 2 : "none");
    else if (!is_only)
        td_error_set(error, TD_INVALID, "the folder has no model.onnx; choose one of %s",
                     count ? names.data + 2 : "its files");
    td_buffer_free(&names);
    return error->status;
}

const char *td_hub_folder_tokeniser(const char *folder) {
    return td_file_exists(folder, "tokenizer.json") ? "tokenizer.json"
           : td_file_exists(folder, "vocab.txt")    ? "vocab.txt"
                                                    : NULL;
}

td_hub_folder td_hub_folder_at(const char *path) {
    if (!td_file_exists(path, "config.json"))
        return TD_HUB_FOLDER_NONE;
    if (td_checkpoint_file(path))
        return TD_HUB_FOLDER_WEIGHTS;
    if (has_onnx_file(path))
        return td_hub_folder_tokeniser(path) ? TD_HUB_FOLDER_ONNX : TD_HUB_FOLDER_NONE;
    return td_checkpoint_foreign_file(path) ? TD_HUB_FOLDER_WEIGHTS : TD_HUB_FOLDER_NONE;
}

/* Whatever is wrong with config.json is reported when the model is loaded. */
bool td_hub_folder_takes_text(const char *folder) {
    td_error ignored = {TD_OK, ""};
    td_config config = td_config_open(folder, "config.json", false, &ignored);
    bool is_vision = td_is_vision_config(&config);
    bool is_clip = td_transformer_facts_of(&config).projection;
    td_config_close(&config);
    td_config processor = td_config_open(folder, "preprocessor_config.json", false, &ignored);
    bool takes_sound = td_config_member(&processor, "sampling_rate");
    td_config_close(&processor);
    return !is_vision && !takes_sound &&
           (is_clip || td_hub_folder_tokeniser(folder) ||
            !td_file_exists(folder, "preprocessor_config.json"));
}

bool td_hub_folder_falls_back(const char *folder, td_status status) {
    return (status == TD_UNSUPPORTED || (status != TD_OK && !td_checkpoint_file(folder))) &&
           has_onnx_file(folder);
}

td_status td_hub_folder_load(const char *folder, const td_model_options *options, td_pool *pool,
                             const char **path, td_model **model, td_error *error) {
    *path = folder;
    if (!options->onnx_file) {
        td_status status = td_model_load(folder, options, model, error);
        if (!td_hub_folder_falls_back(folder, status))
            return status;
    }
    const char *name;
    TD_TRY(td_hub_folder_choose_onnx(folder, options->onnx_file, pool, &name, error));
    const char *file = td_pool_format(pool, "%s/%s", folder, name);
    return file ? td_model_load(*path = file, options, model, error) : td_fail_memory(error);
}
