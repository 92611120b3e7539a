/* Cohere's rerank, versions 1 and 2, whose body Jina's clients send too. Any thread. */
#ifndef TD_API_COHERE_RERANK_H
#define TD_API_COHERE_RERANK_H

#include "api/core/request.h"

extern const td_protocol td_cohere_rerank;

/* Private to api/: for a route that takes this body among others. */
struct td_text_body;
td_status td_cohere_read_body(struct td_text_body *body);

#endif
