/* The texts of a request to a text model: as they were sent, as tokens, and as answers. A protocol
 * adds them; decoding tokenises them and makes a job of each. One thread at a time. */
#ifndef TD_API_CORE_TEXTS_H
#define TD_API_CORE_TEXTS_H

#include "api/core/request.h"
#include "media/text/text_model.h"

/* By td_text_kind: "embedder", "reranker" and so on. */
extern const char *const td_text_kind_names[];

/* What the client said that an item is. If nothing, a model that takes images goes by its looks. */
typedef enum td_item_kind { TD_ITEM_UNSTATED, TD_ITEM_TEXT, TD_ITEM_IMAGE } td_item_kind;

typedef struct td_text_item {
    td_string first, second; /* `second.data` is NULL unless it is a pair. */
    const int64_t *ids;      /* If not NULL, these stand for the text. */
    size_t id_count;
    td_item_kind kind; /* An image is in `first`: its file, perhaps as base64 or a data: URL. */
    td_text_input input;
} td_text_item;

typedef struct td_texts {
    /* The protocol's to set. */
    td_text_output output;
    bool is_only_tokenised;
    size_t second_tokens; /* If not 0, the most that the second text of a pair keeps. */
    /* If clients may send another model's token ids: what to tell them. Otherwise NULL. */
    const char *foreign_id_advice;
    void *form; /* Whatever its writer needs to know. */

    td_buffer items; /* Of td_text_item. */
    size_t count, bytes, pixel_bytes;

    /* Known once the request is decoded. The jobs' values lie one after another, and their `error`
     * is left for whoever runs them. */
    td_text_job *jobs;
    size_t job_count, tokens, truncated;
} td_texts;

static inline td_text_item *td_texts_item(const td_texts *texts, size_t index) {
    return (td_text_item *)texts->items.data + index;
}

/* For a request whose run has failed. If it brought more tokens as tensors than the model has
 * positions, `error` comes to say so. */
void td_request_explain_run(const td_request *request, td_error *error);

/* Whether it is an image file, and not a text that begins as one does. */
bool td_is_image_and_no_text(td_string bytes);

/* ---- The rest is private to api/. ---- */

/* Gives the request its empty `texts`, which ask for the model's usual output. */
td_status td_texts_open(td_request *request, td_error *error);
/* What `item` points to must last as long as the request. */
td_status td_texts_add(td_request *request, td_text_item item, td_error *error);
/* Adds the elements of the inputs of a signature that takes text. */
td_status td_texts_from_inputs(td_request *request, td_error *error);
td_status td_texts_tokenise(td_request *request, td_error *error);

/* text_images.c. Finds whether the item is an image, and if so makes its input. */
td_status td_texts_encode_image(td_request *request, td_text_item *item, td_error *error);

/* After the run. Fills the outputs of a signature that takes text. */
td_status td_texts_to_outputs(td_request *request, td_error *error);
/* Cuts an embedding to `dimensions` and then normalises it, if asked to, in place. */
td_tensor td_texts_embedding(const td_request *request, size_t index, size_t dimensions,
                             bool normalises);
/* A JSON list of what a token classifier found in one text. */
td_status td_texts_write_entities(td_request *request, size_t index, td_buffer *out,
                                  td_error *error);
/* The headers that count the tokens, and the texts that were cut. */
td_status td_texts_add_headers(td_request *request, td_reply *reply, td_error *error);

#endif
