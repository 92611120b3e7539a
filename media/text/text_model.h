/* A Hugging Face folder as a model that takes text: its tokeniser, its weights, and what the files
 * beside them say about pooling, prompts, labels and length.
 *
 * A text model never changes once it is loaded. Any number of threads may encode and run at once,
 * each with its own workspace. All that it gives out by pointer lives as long as it does. */
#ifndef TD_MEDIA_TEXT_TEXT_MODEL_H
#define TD_MEDIA_TEXT_TEXT_MODEL_H

#include "engine/run/model.h"
#include "media/text/tokeniser/tokeniser.h"

typedef struct td_text_model td_text_model;

/* ---- Loading ---- */

typedef struct td_text_options {
    const td_model_options *engine;
    /* Serves this ONNX file, even beside safetensors: "onnx/model_int8.onnx", "model_int8.onnx" or
     * "model_int8". NULL takes safetensors if they are usable, else model.onnx or the only one. */
    const char *onnx_file;
    size_t batch_tokens; /* As in td_text_info. 0 leaves it to the model. */
} td_text_options;

/* Blocks for as long as it takes. No file is read or held open afterwards. */
td_status td_text_model_load(const char *folder, const td_text_options *options,
                             td_text_model **model, td_error *error);
/* Frees its tokeniser and its td_model too. Takes NULL. */
void td_text_model_free(td_text_model *model);

typedef enum td_text_kind {
    TD_TEXT_EMBEDDER,
    TD_TEXT_RERANKER, /* A sequence classifier with one label. */
    TD_TEXT_SEQUENCE_CLASSIFIER,
    TD_TEXT_TOKEN_CLASSIFIER,
} td_text_kind;

typedef struct td_prompt {
    const char *name, *text;
} td_prompt;

typedef struct td_text_info {
    td_text_kind kind;
    const char *architecture; /* config.json's model_type. */
    const char *weights_file; /* Within the folder: "model.safetensors", "onnx/model.onnx". */
    size_t max_tokens;        /* Of one text or pair, special tokens included. */
    size_t positions;         /* The most that its weights allow, which may be more; or 0. */
    size_t vocabulary_size;   /* Ids are below this. */
    /* The tokens that one run does best with. More are accepted, and run in several passes. */
    size_t batch_tokens;
    size_t bytes; /* Held by the weights and the tokeniser. */

    /* For an embedder; otherwise 0 and NULL. */
    size_t dimensions, token_dimensions;
    /* "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean" or "lasttoken", or several
     * joined by "+". It is "model" for CLIP and for an export that pools by itself, which have
     * no `token_dimensions`. */
    const char *pooling;
    bool normalises; /* The model's own embedding has length 1. */
    /* If not 0, it embeds images too, as CLIP does, and makes this many tokens of each. */
    size_t image_tokens;

    /* For the other kinds: one for each logit. */
    const char *const *labels;
    size_t label_count;
    bool is_multi_label;

    const td_prompt *prompts;
    size_t prompt_count;
    const td_prompt *default_prompt; /* NULL if there is none. */
} td_text_info;

const td_text_info *td_text_model_describe(const td_text_model *model);
const td_tokeniser *td_text_model_tokeniser(const td_text_model *model);
/* For requests that bring tensors. From ONNX, it is the file's model as td_model_load gives it.
 * From safetensors, the default signature takes INT64 input_ids, attention_mask and, if the model
 * has token types, token_type_ids, each [batch, length]. */
td_model *td_text_model_engine(const td_text_model *model);
/* The engine's signature that takes images, or -1. */
int td_text_model_image_signature(const td_text_model *model);

/* ---- Encoding ---- */

/* A zeroed struct, or NULL, applies the default prompt and cuts from the right at the limit. */
typedef struct td_text_encode_options {
    const char *prompt_name; /* NULL for the default prompt, if any. Given ids get none. */
    size_t max_tokens;       /* A lower limit than the model's; 0 for none. */
    bool refuses_long;       /* Too many tokens are TD_OVER_LIMIT, in place of being cut. */
    bool ignores_limit;      /* For showing tokens. The result may be too long to run. */
    bool truncates_left;
    bool truncates_only_second;
    bool omits_special_tokens;
    bool wants_details; /* Always so for a token classifier. */
} td_text_encode_options;

typedef struct td_text_input {
    td_encoding tokens; /* `is_truncated` says whether it was cut. */
    /* The first text as it was tokenised, after its prompt: what offsets count in. It is the
     * caller's own text unless there is a prompt. Empty for given ids. */
    td_string text;
    size_t prompt_bytes;
    size_t unpooled; /* Leading tokens that pooling leaves out, as include_prompt: false asks. */
    /* If not NULL, it is an image: one row of the image signature's input. `tokens` then has only
     * its count. */
    const float *pixels;
} td_text_input;

/* Encodes `text`, or a pair unless `second` is NULL, into memory of `pool`. TD_INVALID for an
 * unknown prompt, with the known ones listed, or for bad UTF-8. TD_OVER_LIMIT names the limit. */
td_status td_text_encode(const td_text_model *model, td_string text, const td_string *second,
                         const td_text_encode_options *options, td_pool *pool, td_text_input *input,
                         td_error *error);
/* The same for ids in the model's own vocabulary, to which nothing is added. TD_INVALID for none,
 * or for one outside the vocabulary, which the message names. */
td_status td_text_encode_ids(const td_text_model *model, const int64_t *ids, size_t count,
                             const td_text_encode_options *options, td_pool *pool,
                             td_text_input *input, td_error *error);

/* ---- Running ---- */

typedef enum td_text_output {
    /* Of an embedder: `dimensions` numbers, pooled and through any Dense modules but NOT
     * normalised. Cut them if asked, then call td_text_normalise if asked or if `normalises`. */
    TD_TEXT_EMBEDDING,
    TD_TEXT_TOKEN_EMBEDDINGS, /* Of an embedder: `token_dimensions` for each token. */
    TD_TEXT_LOGITS, /* Of the rest: `label_count`, for each token if it classifies tokens. */
} td_text_output;

/* How many floats that is; 0 if the model does not give it. */
size_t td_text_output_count(const td_text_model *model, const td_text_input *input,
                            td_text_output output);

typedef struct td_text_job {
    const td_text_input *input;
    td_text_output output;
    float *values;   /* The caller's, with room for td_text_output_count. */
    td_error *error; /* The caller's, for this job alone; `error->status` is the job's result. */
} td_text_job;

/* Runs the jobs, packed together with no padding. Each succeeds or fails alone, and gets the answer
 * that it would get alone. */
void td_text_model_run(const td_text_model *model, td_text_job *jobs, size_t job_count,
                       td_workspace *workspace);

/* ---- Answers ---- */

/* Scales to length 1, in place. Zeros stay zeros. */
void td_text_normalise(float *values, size_t count);

/* Turns one row of `label_count` logits into scores, in place: each by the sigmoid if there is one
 * label or the model is multi-label, else by softmax. */
void td_text_scores(const td_text_info *info, float *logits);

typedef struct td_entity {
    const char *label; /* Without its "B-" or "I-". */
    float score;       /* The mean over its tokens. */
    /* In the caller's first text, without the prompt: as bytes, and as code points, which is how
     * transformers counts. */
    size_t start, end, start_character, end_character;
} td_entity;

/* Groups a token classifier's logits for `input` as the "simple" strategy of transformers does,
 * and leaves out the label "O". The array is taken from `pool`. TD_INVALID for given ids. */
td_status td_text_entities(const td_text_info *info, const td_text_input *input,
                           const float *logits, td_pool *pool, td_entity **entities, size_t *count,
                           td_error *error);

#endif
