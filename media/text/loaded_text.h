/* The inside of a td_text_model, and the parts that load and run it. Private to this folder. */
#ifndef TD_MEDIA_TEXT_LOADED_TEXT_H
#define TD_MEDIA_TEXT_LOADED_TEXT_H

#include "engine/formats/transformers/transformers.h"
#include "media/folder/hub_folder.h"
#include "media/text/pooling.h"
#include "media/text/text_model.h"

enum { TD_MOST_STAGES = 16, TD_MOST_FEEDS = 4 };

/* What an ONNX export's input is given. */
typedef enum td_feed { TD_FEED_IDS, TD_FEED_MASK, TD_FEED_TYPES, TD_FEED_POSITIONS } td_feed;

struct td_text_model {
    td_text_info info;
    td_pool pool;
    td_tokeniser *tokeniser;
    bool truncates_left, ignores_type_ids;

    td_model *engine;
    bool is_packed; /* From safetensors. Otherwise it is an export, and these say how to run it. */
    td_feed feeds[TD_MOST_FEEDS];
    int output;
    bool is_pooled_by_engine;
    int64_t end_id; /* For CLIP, as in td_transformer_facts. */

    td_pooling pooling;
    bool pools_without_prompt;
    /* What follows pooling: a Dense module, or NULL for a Normalize that is not the last. */
    td_model *stages[TD_MOST_STAGES];
    int stage_count;
};

/* A copy that lasts as long as the model. "" with the error set when memory is short. */
const char *td_text_keep(td_text_model *model, const char *text, td_error *error);

/* ---- modules.c: sentence-transformers' files ---- */

typedef struct td_modules {
    const char *transformer; /* The folder of config.json, the weights and the tokeniser. */
    bool has_pooling, lowercases;
    size_t max_tokens; /* 0 if none is given. */
} td_modules;

/* Sets the pooling, the stages and the prompts. */
td_status td_modules_load(td_text_model *model, const char *folder, const td_model_options *options,
                          td_modules *modules, td_error *error);
/* Sets the dimensions, once those of a token are known. */
td_status td_modules_measure(td_text_model *model, td_error *error);

/* ---- tokeniser_files.c ---- */

/* Gives the tokeniser's own limit on tokens, or 0. */
td_status td_text_load_tokeniser(td_text_model *model, const td_modules *modules,
                                 size_t *max_tokens, td_error *error);

/* ---- exported.c: ONNX files ---- */

/* Sets the engine and how to run it. Gives how many numbers it has for a token or a text. */
td_status td_exported_load(td_text_model *model, const td_modules *modules,
                           const td_text_options *options, size_t *width, td_error *error);
/* Gives an FP32 [rows, width], whose data the caller frees. */
td_status td_exported_run(const td_text_model *model, const td_encoding *tokens,
                          td_workspace *workspace, td_tensor *result, td_error *error);

#endif
