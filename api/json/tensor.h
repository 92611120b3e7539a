/* Reads JSON arrays straight into typed elements. Any thread. */
#ifndef TD_API_JSON_TENSOR_H
#define TD_API_JSON_TENSOR_H

#include "api/json/reader.h"
#include "engine/graph/tensor.h"

typedef struct td_json_tensor {
    td_type type;
    /* Values from td_envelope_lifted, or parts of them: the tensor, or else one for each row. */
    const td_string *parts;
    size_t part_count;
    bool parts_are_rows;
    size_t expected_count; /* Of elements, if declared. A hint, which is not trusted. */
    size_t byte_limit;     /* Reading stops soon after the elements outgrow it. */
} td_json_tensor;

/* Fills the empty buffer `elements`, and gives the shape of the nesting, which must be regular.
 * BYTES elements are strings or {"b64": string}, and lie in the text or in `pool`. */
td_status td_json_read_tensor(const td_json_tensor *source, td_pool *pool, td_buffer *elements,
                              td_shape *shape, td_error *error);

/* Whether the value at `at` is an object that starts as {"b64": …} does. */
bool td_json_is_base64(const char *at);

#endif
