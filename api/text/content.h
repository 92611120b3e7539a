/* What the embedding APIs take as their input: texts and token ids, and images in the forms of
 * Jina, Infinity, Voyage and vLLM. Private to api/. */
#ifndef TD_API_TEXT_CONTENT_H
#define TD_API_TEXT_CONTENT_H

#include "api/text/body.h"

/* Adds a string, a list of token ids or an object with one text or image, or a list of any of
 * those, to the request's texts. */
td_status td_body_add_texts(const td_text_body *body, td_string json);
/* Adds the one text or image of a chat's list of messages. */
td_status td_body_add_messages(const td_text_body *body, td_string json);

#endif
