/* OpenAI's embeddings and its list of models. Any thread. */
#ifndef TD_API_OPENAI_EMBEDDINGS_H
#define TD_API_OPENAI_EMBEDDINGS_H

#include "api/core/request.h"

/* POST /v1/embeddings, and the errors of GET /v1/models. */
extern const td_protocol td_openai_embeddings, td_openai_models;

void td_describe_openai_models(const td_presentation *const *models, size_t count, td_reply *reply);

#endif
