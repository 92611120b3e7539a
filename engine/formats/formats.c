#include "engine/formats/formats.h"

#include <libgen.h>
#include <string.h>

#include "base/file.h"
#include "base/numeric.h"
#include "engine/formats/json/graph_file.h"
#include "engine/formats/lightgbm/lightgbm.h"
#include "engine/formats/onnx/onnx.h"
#include "engine/formats/safetensors/safetensors.h"
#include "engine/formats/tflite/tflite.h"
#include "engine/formats/transformers/transformers.h"
#include "engine/formats/xgboost/xgboost.h"

#define PICKLE_ADVICE                                                                              \
    "tensord runs no Python, so export the model: with save_model(\"model.json\") from XGBoost, "  \
    "booster_.save_model(\"model.txt\") from LightGBM, skl2onnx.to_onnx from scikit-learn or "     \
    "torch.onnx.export from PyTorch"
#define PICKLE "a pickle or joblib file; " PICKLE_ADVICE
#define PACKED_PICKLE "compressed, as joblib files can be; " PICKLE_ADVICE

/* Files that people take for models, by how they begin. */
static const struct {
    const char *magic, *what;
} lookalikes[] = {
    {"version https://git-lfs", "a Git LFS pointer; fetch the model with `git lfs pull`"},
    {"\x89HDF", "an HDF5 file; convert the Keras model to TFLite or ONNX"},
    {"PK\x03\x04", "a zip archive; unpack it, or convert a Keras or PyTorch model"},
    {"\x1f\x8b",
     "compressed with gzip; unpack it. If it is a pickle or joblib file: " PICKLE_ADVICE},
    {"\x80\x02", PICKLE},
    {"\x80\x03", PICKLE},
    {"\x80\x04", PICKLE},
    {"\x80\x05", PICKLE},
    {"ccopy_reg\n", PICKLE},
    {"\x78\x01", PACKED_PICKLE},
    {"\x78\x5e", PACKED_PICKLE},
    {"\x78\x9c", PACKED_PICKLE},
    {"\x78\xda", PACKED_PICKLE},
    {"BZh", PACKED_PICKLE},
    {"\xfd\x37zXZ", PACKED_PICKLE},
    {"\x04\x22\x4d\x18", PACKED_PICKLE},
    {"binf", "in XGBoost's old binary format; load it there, and save_model(\"model.json\")"},
    {"booster[0]:", "from XGBoost's dump_model(), which leaves things out; use save_model()"},
    {"[\n  { \"nodeid\"", "from XGBoost's dump_model(), which leaves things out; use save_model()"},
    {"CBM1", "a CatBoost model; save it with format=\"onnx\""},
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

static bool is_folder(const td_model_file *source) {
    return !source->data;
}

static bool is_tflite(const td_model_file *source) {
    return has_at(source, 4, "TFL3");
}

static td_status read_tflite(td_graph *graph, const td_model_file *source, td_error *error) {
    return td_tflite_read(graph, source, TD_DIALECT_TFLITE, error);
}

static bool is_circle(const td_model_file *source) {
    return has_at(source, 4, "CIR0");
}

static td_status read_circle(td_graph *graph, const td_model_file *source, td_error *error) {
    return td_tflite_read(graph, source, TD_DIALECT_CIRCLE, error);
}

static bool is_safetensors(const td_model_file *source) {
    return td_is_safetensors((td_string){source->data, source->size});
}

static td_status refuse_safetensors(td_graph *graph, const td_model_file *source, td_error *error) {
    (void)graph, (void)source;
    return td_fail(error, TD_INVALID,
                   "a safetensors file holds only weights; give the folder that has it beside its "
                   "config.json");
}

/* The first that matches reads the model, so those with the surest signs come first. */
static const struct {
    bool (*matches)(const td_model_file *source);
    td_status (*read)(td_graph *graph, const td_model_file *source, td_error *error);
} formats[] = {
    {is_folder, td_transformers_read},
    {is_tflite, read_tflite},
    {is_circle, read_circle},
    {is_safetensors, refuse_safetensors},
    {td_is_xgboost, td_read_xgboost},
    {td_is_lightgbm, td_read_lightgbm},
    {td_graph_file_matches, td_graph_file_read},
    {td_is_onnx, td_read_onnx},
};

bool td_is_booster(const td_model_file *head) {
    return td_is_xgboost(head) || td_is_lightgbm(head);
}

td_status td_graph_read(td_graph *graph, const td_model_file *source, td_error *error) {
    if (source->size == 0 && (source->data || !source->folder))
        return td_fail(error, TD_INVALID, "the file is empty");
    for (size_t i = 0; i < TD_COUNT_OF(formats); i++)
        if (formats[i].matches(source))
            return formats[i].read(graph, source, error);
    for (size_t i = 0; i < TD_COUNT_OF(lookalikes); i++)
        if (has_at(source, 0, lookalikes[i].magic))
            return td_fail(error, TD_INVALID,
                           "not a TFLite, Circle, ONNX, XGBoost, LightGBM or graph file: it is %s",
                           lookalikes[i].what);
    return td_fail(error, TD_INVALID,
                   "not a TFLite, Circle, ONNX, XGBoost, LightGBM or graph file");
}

td_status td_graph_read_path(td_graph *graph, const char *path, td_model_file *source,
                             td_error *error) {
    char *copy = td_pool_string(&graph->pool, path, strlen(path));
    if (!copy)
        return td_fail_memory(error);
    source->data = NULL;
    source->size = 0;
    source->folder = copy;
    if (!td_file_exists(path, "config.json")) {
        TD_TRY(
            td_file_read(path, source->limit, &graph->pool, &source->data, &source->size, error));
        source->folder = dirname(copy);
    }
    return td_graph_read(graph, source, error);
}
