#include "api/core/text_signatures.h"

#include "base/buffer.h"

enum { SIGNATURE_COUNT = 3, MOST_OUTPUTS = 2 };

typedef struct shown_model {
    td_model_info info;
    td_signature signatures[SIGNATURE_COUNT];
    td_port outputs[MOST_OUTPUTS];
} shown_model;

#define TEXTS(port_name)                                                                           \
    {                                                                                              \
        .name = port_name, .type = TD_STRING, .shape = {1, {TD_ANY_SIZE}}, .example = { 1, {1} }   \
    }

static const td_port text_inputs[] = {TEXTS("text"), TEXTS("text_pair")};

/* As a label file. `data` is NULL when memory is short. */
static td_string join_labels(const td_text_info *info, td_pool *pool) {
    td_buffer lines = {0};
    for (size_t i = 0; i < info->label_count; i++) {
        for (const char *at = info->labels[i]; *at; at++)
            td_buffer_append(&lines, *at == '\n' || *at == '\r' ? " " : at, 1);
        td_buffer_append(&lines, "\n", 1);
    }
    td_string joined = {lines.failed ? NULL : td_pool_string(pool, lines.data, lines.size),
                        lines.size};
    td_buffer_free(&lines);
    return joined;
}

/* Gives their number, or 0 when memory is short. */
static int describe_outputs(const td_text_info *info, td_port *ports, td_pool *pool) {
    if (info->kind == TD_TEXT_TOKEN_CLASSIFIER) {
        *ports = (td_port)TEXTS("entities");
        return 1;
    }
    if (info->kind == TD_TEXT_EMBEDDER) {
        *ports = (td_port){.name = "embedding",
                           .type = TD_FP32,
                           .shape = TD_SHAPE(TD_ANY_SIZE, (int64_t)info->dimensions)};
        return 1;
    }
    ports[0] = ports[1] = (td_port){.name = "scores",
                                    .type = TD_FP32,
                                    .shape = TD_SHAPE(TD_ANY_SIZE, (int64_t)info->label_count),
                                    .metadata.labels = join_labels(info, pool)};
    ports[0].meaning.kind = TD_MEANS_PROBABILITIES;
    ports[1].name = "logits";
    return ports->metadata.labels.data ? MOST_OUTPUTS : 0;
}

const td_model_info *td_text_signatures(const td_text_model *model, bool shows_tensors_first,
                                        td_pool *pool) {
    const td_text_info *info = td_text_model_describe(model);
    shown_model *shown = TD_POOL_NEW(pool, shown_model, 1);
    int output_count = shown ? describe_outputs(info, shown->outputs, pool) : 0;
    if (!output_count)
        return NULL;
    shown->info = *td_model_describe(td_text_model_engine(model));
    td_signature *tensors = &shown->signatures[shows_tensors_first ? 0 : SIGNATURE_COUNT - 1];
    *tensors = shown->info.signatures[0];
    if (!shows_tensors_first)
        tensors->name = "tokens";
    for (int i = 0; i < 2; i++) {
        bool is_pair = i != (info->kind == TD_TEXT_RERANKER);
        shown->signatures[shows_tensors_first + i] =
            (td_signature){.name = text_inputs[is_pair].name,
                           .inputs = text_inputs,
                           .outputs = shown->outputs,
                           .input_count = 1 + is_pair,
                           .output_count = output_count,
                           .takes_rows = true,
                           .merges_rows = true};
    }
    /* CLIP reads nothing after the end of a first text, so it has no use for pairs. */
    if (info->image_tokens) {
        shown->signatures[shows_tensors_first + 1] =
            shown->info.signatures[td_text_model_image_signature(model)];
        shown->info.macs = 0; /* Those were only of finding where each text ends. */
    }
    shown->info.signatures = shown->signatures;
    shown->info.signature_count = SIGNATURE_COUNT;
    shown->info.weight_bytes = info->bytes;
    return &shown->info;
}
