/* What the parts of the TFLite reader share. */
#ifndef TD_ENGINE_FORMATS_TFLITE_READER_H
#define TD_ENGINE_FORMATS_TFLITE_READER_H

#include "base/numeric.h"
#include "engine/formats/tflite/flatbuffer.h"
#include "engine/formats/tflite/tflite.h"

typedef struct td_tflite {
    td_graph *graph;
    const td_model_file *source;
    bool is_circle;
    td_fb file;
    td_fb_vector buffers;
    td_error *error;
} td_tflite;

#define td_tflite_fail(reader, ...) td_fail((reader)->error, TD_INVALID, __VA_ARGS__)

/* Declares `type *name` as `count` zeroed things in the graph's pool, or returns the error. */
#define TD_TFLITE_NEW(reader, type, name, count)                                                   \
    type *name = td_model_file_alloc((reader)->source, (reader)->graph, count, sizeof(type),       \
                                     (reader)->error);                                             \
    if (!(name))                                                                                   \
    return (reader)->error->status

/* ---- tensors.c ---- */

/* The bytes of an entry of the model's buffers; none is no error. */
td_status td_tflite_buffer(td_tflite *reader, size_t index, td_string *bytes);
/* Bytes that are stored after the FlatBuffer, as in files of more than 2 GB. */
td_status td_tflite_span(td_tflite *reader, uint64_t offset, uint64_t size, td_string *bytes);
/* The name of a TensorType: td_type's where it has one, else the file's. */
const char *td_tflite_type_name(const td_tflite *reader, int code);
td_status td_tflite_tensors(td_tflite *reader, td_fb_vector tensors, td_subgraph *subgraph);

/* ---- sparse.c ---- */

/* Replaces the `stored` elements at `tensor->data` with the dense tensor. */
td_status td_tflite_densify(td_tflite *reader, td_fb_table sparsity, size_t stored,
                            td_tensor *tensor);

/* ---- builtins.c ---- */

/* NULL for a code that the dialect lacks. */
const char *td_tflite_builtin_name(const td_tflite *reader, int64_t code);
bool td_tflite_is_builtin(const char *name);

/* ---- options.c, custom.c: each adds attributes to `node` ---- */

td_status td_tflite_builtin_options(td_tflite *reader, td_fb_table entry, td_node *node);
td_status td_tflite_custom_options(td_tflite *reader, td_string options, td_node *node);

/* Sets an attribute to word number `value` of `choices`. */
td_status td_tflite_set_choice(td_tflite *reader, td_node *node, const char *name,
                               const char *choices, int64_t value);
#define TD_TFLITE_ACTIVATIONS "NONE RELU RELU_N1_TO_1 RELU6 TANH SIGN_BIT"

/* ---- metadata.c ---- */

/* Fills the graph's metadata from the model's list of named buffers. The model runs without it,
 * so what is damaged is left out and no error. */
td_status td_tflite_metadata(td_tflite *reader, td_fb_vector entries);

#endif
