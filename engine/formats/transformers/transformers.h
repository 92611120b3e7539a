/* The reader of folders that the transformers library saves: config.json chooses an architecture,
 * which builds the ordinary graph on the weights in safetensors. Any thread.
 *
 * A text encoder has two signatures. The default one takes INT64 input_ids, attention_mask and, if
 * the model has token types, token_type_ids, each [batch, length] and padded on the right. It gives
 * last_hidden_state or logits, with zeros for padding, on which no work is spent. It does that by
 * calling the other, which takes the tokens of any number of texts one after another.
 *
 * A vision model takes FP32 pixel_values, [images, channels, height, width], and gives what its
 * class does in transformers. CLIP is a text encoder that gives text_embeds, with a third signature
 * that gives image_embeds.
 *
 * The folder of a sentence-transformers Dense module is read too, as [rows, in] to [rows, out]. */
#ifndef TD_ENGINE_FORMATS_TRANSFORMERS_TRANSFORMERS_H
#define TD_ENGINE_FORMATS_TRANSFORMERS_TRANSFORMERS_H

#include "engine/formats/formats.h"
#include "engine/formats/safetensors/config.h"

enum { TD_PACKED_SIGNATURE = 1, TD_IMAGE_SIGNATURE };

/* Its inputs are vectors. Its output has a row for each of TD_PACKED_ROWS. */
enum td_packed_input {
    TD_PACKED_TEXTS, /* INT32: for each token, the number of its text, from 0 up. */
    /* INT32: the tokens whose results are wanted, for which alone the last layer is computed. For a
     * sequence classifier, the first of each text, and for CLIP, the one that ends it. */
    TD_PACKED_ROWS,
    TD_PACKED_IDS,   /* INT64 */
    TD_PACKED_TYPES, /* INT64; only if the model has token types. */
    TD_PACKED_INPUT_COUNT,
};

td_status td_transformers_read(td_graph *graph, const td_model_file *source, td_error *error);

typedef struct td_modalities {
    bool texts, images;
} td_modalities;

/* What the model takes. Fails through the config if that alone shows that it cannot be read. */
td_modalities td_transformers_check(const td_config *config);

typedef enum td_task_head { TD_HEAD_NONE, TD_HEAD_SEQUENCE, TD_HEAD_TOKEN } td_task_head;

enum { TD_HIGHEST_ID = -1 };

typedef struct td_transformer_facts {
    td_task_head head;
    int64_t labels;
    int64_t vocabulary, max_tokens; /* 0 where nothing says. */
    /* For CLIP, the size of an embedding; otherwise 0. It is made from the first token that has
     * `end_id`, or the text's highest id for TD_HIGHEST_ID. */
    int64_t projection, end_id;
} td_transformer_facts;

/* What a config.json says of how its model is used, whether or not the architecture is known. */
td_transformer_facts td_transformer_facts_of(const td_config *config);

#endif
