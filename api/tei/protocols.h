/* The routes of Hugging Face's text-embeddings-inference. Any thread. */
#ifndef TD_API_TEI_PROTOCOLS_H
#define TD_API_TEI_PROTOCOLS_H

#include "api/core/request.h"

extern const td_protocol td_tei_embed, td_tei_embed_all, td_tei_rerank, td_tei_predict,
    td_tei_tokenize;
/* POST /, which does what the model is for, as huggingface_hub.InferenceClient expects. */
extern const td_protocol td_tei_pipeline;
/* The errors of GET /info, and the models that it takes. */
extern const td_protocol td_tei_info;

typedef struct td_tei_capacity {
    size_t waiting_requests, texts_in_request, workers;
} td_tei_capacity;

void td_describe_tei_info(const td_presentation *model, const td_tei_capacity *capacity,
                          td_reply *reply);

#endif
