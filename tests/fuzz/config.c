/* The text files beside a model: each input is read as a config.pbtxt and as a label file. */
#include <string.h>

#include "api/core/presentation.h"
#include "server/repository/model_config.h"
#include "tests/fuzz/fuzz.h"

static void note_text(fuzz_outcome *outcome, const char *text) {
    fuzz_note(outcome, text, text ? strlen(text) : 0);
}

static void read_config(td_string text, fuzz_outcome *outcome) {
    td_pool pool = {0};
    td_model_config config;
    td_error error;
    if (fuzz_note_status(outcome, td_model_config_parse(text, ".", &pool, &config, &error),
                         &error)) {
        outcome->answers++;
        note_text(outcome, config.name);
        note_text(outcome, config.model_filename);
        for (const td_config_labels *labels = config.labels; labels; labels = labels->next) {
            note_text(outcome, labels->output);
            note_text(outcome, labels->file);
        }
        for (const td_config_version *next = config.specific_versions; next; next = next->next)
            fuzz_note(outcome, &next->number, sizeof next->number);
        for (const td_config_warning *next = config.warnings; next; next = next->next)
            note_text(outcome, next->text);
    }
    td_pool_clear(&pool);
}

static void read_labels(td_string text, fuzz_outcome *outcome) {
    static const td_port port = {"x", .type = TD_FP32, {2, {1, 3}}, {2, {1, 3}}};
    static const td_signature signature = {"s", &port, &port, 1, 1, .takes_rows = false};
    static const td_model_info info = {"graph", &signature, .signature_count = 1};
    td_presentation_settings settings = {
        .name = "m", .label_files = &(td_label_file){NULL, text}, .label_file_count = 1};
    td_presentation model;
    td_error error;
    if (!fuzz_note_status(outcome, td_presentation_init(&model, &info, &settings, &error), &error))
        return;
    for (size_t i = 0; i <= model.labels[0]->count; i++)
        fuzz_note(outcome, td_label(model.labels[0], i).data, td_label(model.labels[0], i).size);
    td_presentation_free(&model);
}

void fuzz_config(td_string input, unsigned variant, fuzz_outcome *outcome) {
    (void)variant;
    read_config(input, outcome);
    read_labels(input, outcome);
}
