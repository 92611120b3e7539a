#include "engine/formats/formats.h"

#include <string.h>

#include "base/numeric.h"
#include "engine/formats/json/graph_file.h"
#include "engine/formats/onnx/onnx.h"
#include "engine/formats/tflite/tflite.h"

/* Files that people take for models, by how they begin. */
static const struct {
    const char *magic, *what;
} lookalikes[] = {
    {"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"},
    {"\x89HDF", "an HDF5 file; convert the Keras model to TFLite or ONNX"},
    {"PK\x03\x04", "a zip archive; unpack it, or convert a Keras or PyTorch model"},
    {"\x1f\x8b", "compressed with gzip; unpack it"},
    {"\xff\xfe", "text in UTF-16; save a graph file as UTF-8"},
    {"\xfe\xff", "text in UTF-16; save a graph file as UTF-8"},
    {"```", "in a Markdown fence; remove the lines of backticks"},
    {"//", "text that begins with a comment, which JSON does not allow"},
    {"/*", "text that begins with a comment, which JSON does not allow"},
    {"GGUF", "a GGUF file"},
    {"\x93NUMPY", "a NumPy array"},
    {"<", "HTML or XML, perhaps a page that was saved in place of a download"},
};

void *td_model_file_alloc(const td_model_file *source, td_graph *graph, size_t count, size_t size,
                          td_error *error) {
    size_t bytes;
    if (!td_size_mul(count, size, &bytes) || !td_size_add(bytes, graph->pool.bytes, &bytes) ||
        bytes > source->limit) {
        td_error_set(error, TD_OVER_LIMIT, "the model needs more than the limit of %zu bytes",
                     source->limit);
        return NULL;
    }
    void *memory = td_pool_alloc(&graph->pool, count, size);
    if (!memory)
        (void)td_fail_memory(error);
    return memory;
}

static bool has_at(const td_model_file *source, size_t offset, const char *magic) {
    size_t length = strlen(magic);
    return source->size >= offset + length && memcmp(source->data + offset, magic, length) == 0;
}

td_status td_graph_read(td_graph *graph, const td_model_file *source, td_error *error) {
    if (source->size == 0)
        return td_fail(error, TD_INVALID, "the file is empty");
    if (has_at(source, 4, "TFL3"))
        return td_tflite_read(graph, source, TD_DIALECT_TFLITE, error);
    if (has_at(source, 4, "CIR0"))
        return td_tflite_read(graph, source, TD_DIALECT_CIRCLE, error);
    if (td_graph_file_matches(source))
        return td_graph_file_read(graph, source, error);
    if (td_is_onnx(source))
        return td_read_onnx(graph, source, error);
    for (size_t i = 0; i < TD_COUNT_OF(lookalikes); i++)
        if (has_at(source, 0, lookalikes[i].magic))
            return td_fail(error, TD_INVALID, "not a TFLite, Circle, ONNX or graph file: it is %s",
                           lookalikes[i].what);
    return td_fail(error, TD_INVALID, "not a TFLite, Circle, ONNX or graph file");
}
