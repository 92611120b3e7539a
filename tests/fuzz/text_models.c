/* The text models of the request target: one narrow layer of BERT, under each kind of head. */
#include "base/buffer.h"
#include "media/text/text_model.h"
#include "tests/fuzz/allocator.h"
#include "tests/fuzz/fuzz.h"

static struct {
    const char *name, *head, *labels;
    int label_count;
    td_text_model *model;
} kinds[] = {
    {"embedder", "Model", "\"0\":\"a\"", 1, NULL},
    {"reranker", "ForSequenceClassification", "\"0\":\"a\"", 1, NULL},
    {"classifier", "ForSequenceClassification", "\"0\":\"a\",\"1\":\"\\\"b\\n\"", 2, NULL},
    {"tagger", "ForTokenClassification", "\"0\":\"O\",\"1\":\"B-X\",\"2\":\"I-X\"", 3, NULL},
};

static void write_files(size_t kind, td_buffer *out) {
    static const char *const layers[] = {
        "encoder.layer.0.attention.self.query",
        "encoder.layer.0.attention.self.key",
        "encoder.layer.0.attention.self.value",
        "encoder.layer.0.attention.output.dense",
        "encoder.layer.0.intermediate.dense",
        "encoder.layer.0.output.dense",
        "pooler.dense",
    };
    static const char *const norms[] = {"embeddings", "encoder.layer.0.attention.output",
                                        "encoder.layer.0.output"};
    td_buffer_format(out,
                     ">config.json\n{\"model_type\":\"bert\",\"architectures\":[\"Bert%s\"],"
                     "\"id2label\":{%s},\"vocab_size\":8,\"hidden_size\":4,\"intermediate_size\":4,"
                     "\"num_attention_heads\":1,\"num_hidden_layers\":1,"
                     "\"max_position_embeddings\":16,\"type_vocab_size\":2}\n"
                     ">vocab.txt\n[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n##b\n"
                     ">config_sentence_transformers.json\n{\"prompts\":{\"q\":\"b \"}}\n"
                     ">model.safetensors\nembeddings.word_embeddings.weight F32 8 4\n"
                     "embeddings.position_embeddings.weight F32 16 4\n"
                     "embeddings.token_type_embeddings.weight F32 2 4\n"
                     "classifier.weight F32 %d 4\nclassifier.bias F32 %d\n",
                     kinds[kind].head, kinds[kind].labels, kinds[kind].label_count,
                     kinds[kind].label_count);
    for (size_t i = 0; i < TD_COUNT_OF(layers); i++)
        td_buffer_format(out, "%s.weight F32 4 4\n%s.bias F32 4\n", layers[i], layers[i]);
    for (size_t i = 0; i < TD_COUNT_OF(norms); i++)
        td_buffer_format(out, "%s.LayerNorm.weight F32 4\n%s.LayerNorm.bias F32 4\n", norms[i],
                         norms[i]);
}

static void load(size_t kind) {
    uint64_t count = allocator->count, end = allocator->end;
    allocator->end = 0;
    td_buffer files = {0};
    td_error error;
    write_files(kind, &files);
    FUZZ_REQUIRE(!files.failed);
    FUZZ_REQUIRE(td_text_model_load(fuzz_write_folder((td_string){files.data, files.size}),
                                    &(td_text_options){.engine = &td_model_defaults},
                                    &kinds[kind].model, &error) == TD_OK);
    td_buffer_free(&files);
    allocator->count = count;
    allocator->end = end;
}

const td_text_model *fuzz_text_model(const char *name) {
    for (size_t i = 0; i < TD_COUNT_OF(kinds); i++) {
        if (strcmp(kinds[i].name, name) != 0)
            continue;
        if (!kinds[i].model)
            load(i);
        return kinds[i].model;
    }
    return NULL;
}
