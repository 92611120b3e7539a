/* The readers and writers of each kind of v2 body. Private to this folder. */
#ifndef TD_API_V2_BODIES_H
#define TD_API_V2_BODIES_H

#include "api/core/exchange.h"

#define TD_NPY_TYPE "application/x-npy"

/* Each opens and fills the inputs. */
td_status td_v2_read(td_request *request, td_string json, td_string binary, td_error *error);
td_status td_raw_read(td_request *request, td_error *error);
td_status td_upload_read(td_request *request, td_error *error);

/* Whether the body is an image, an NPY file or a form, going by its type or its first bytes.
 * One with Inference-Header-Content-Length never is. */
bool td_is_upload(const td_http_request *http);

/* Settles the outputs, and chooses between JSON and the files that Accept may name. */
td_status td_v2_settle_reply(td_request *request, td_error *error);

td_write_fn td_v2_write, td_npy_reply_write;

/* Members of a v2 reply, which a stream's events share. The first two end with a comma, and the
 * parameters leave their object open. Any detections go with the outputs. With no `blocks` to fill,
 * binary outputs are written as JSON.
 */
void td_v2_write_id(const td_request *request, td_buffer *out);
td_status td_v2_write_outputs(td_request *request, td_buffer *out, td_segment *blocks,
                              size_t *block_count, td_error *error);
void td_v2_write_parameters(const td_request *request, const td_timing *timing, td_buffer *out);

#endif
