/* Appends JSON values to a buffer, whose `failed` the caller checks at the end. Any thread. */
#ifndef TD_API_JSON_WRITER_H
#define TD_API_JSON_WRITER_H

#include "base/buffer.h"
#include "engine/graph/tensor.h"

#define TD_WRITE(out, literal) td_buffer_append(out, "" literal, sizeof(literal) - 1)

/* Quoted and escaped. Bytes that are not UTF-8 become U+FFFD. */
void td_json_string(td_buffer *out, td_string text);
void td_json_text(td_buffer *out, const char *text);
bool td_is_utf8(td_string text);

/* As {"b64": string}. */
void td_json_base64(td_buffer *out, td_string bytes);

void td_json_integer(td_buffer *out, int64_t value);
/* The shortest text that reads back as `value`. */
void td_json_float(td_buffer *out, float value);
void td_json_shape(td_buffer *out, const td_shape *shape);

/* The members "name", "datatype" and "shape". */
void td_json_tensor_members(td_buffer *out, const char *name, td_type type, const td_shape *shape);
/* The members "scale", "zero_point" and perhaps "quantized_axis", each before a comma; or none. */
void td_json_quantisation(td_buffer *out, const td_quant *quant);
/* Nanoseconds as milliseconds, to four decimals. */
void td_json_milliseconds(td_buffer *out, uint64_t ns);

/* Each needs 32 bytes of room at `at`, and returns the end of its text. */
char *td_put_milliseconds(char *at, uint64_t ns);
char *td_put_unsigned(char *at, uint64_t value);

/* Elements `first` up to `first + count` of an aligned tensor, separated by commas. A BYTES
 * element that is not UTF-8 is written in base64, so that nothing is lost. */
void td_json_elements(td_buffer *out, const td_tensor *tensor, size_t first, size_t count);

/* Ends an array or object whose every member was followed by a comma. */
void td_json_close(td_buffer *out, char bracket);

#endif
