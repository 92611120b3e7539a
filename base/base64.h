/* Base64, for binary strings inside JSON. Any thread. */
#ifndef TD_BASE_BASE64_H
#define TD_BASE_BASE64_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/text.h"

/* Takes the standard and the URL alphabet, with or without padding and line breaks. The
 * bytes are aligned as the pool aligns, and a NUL follows them. */
td_status td_base64_decode(td_string text, td_pool *pool, td_string *bytes, td_error *error);
/* If `*file` is a data: URL, replaces it with the bytes that it holds. A failure leaves it. */
td_status td_data_url_open(td_string *file, td_pool *pool, td_error *error);
void td_base64_encode(td_string bytes, td_buffer *out);

#endif
