/* Base64, for binary strings inside JSON. Any thread. */
#ifndef TD_API_JSON_BASE64_H
#define TD_API_JSON_BASE64_H

#include "base/buffer.h"
#include "base/memory.h"
#include "engine/graph/tensor.h"

/* Takes the standard and the URL alphabet, with or without padding and line breaks. */
td_status td_base64_decode(td_string text, td_pool *pool, td_string *bytes, td_error *error);
void td_base64_encode(td_string bytes, td_buffer *out);

#endif
