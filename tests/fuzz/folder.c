/* The files of a Hugging Face folder, written to a temporary one.
 *
 * For "safetensors" the input is that file. For "folder" it is text in which a line ">NAME" starts
 * each file. A safetensors file is there a line of "NAME DTYPE SIZE..." for each tensor, and is
 * made sound, so that mutations reach what lies behind its reader. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/formats/safetensors/checkpoint.h"
#include "media/text/text_model.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_ELEMENTS = 4096, MOST_TENSORS = 100 };

static const char *const subfolders[] = {"1", "2"};
static const char *const names[] = {
    "model.safetensors",
    "model.safetensors.index.json",
    "a.safetensors",
    "b.safetensors",
    "pytorch_model.bin",
    "config.json",
    "modules.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "1/config.json",
    "2/config.json",
    "2/model.safetensors",
};

static char folder[PATH_MAX / 2];

static const char *path_of(const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void remove_files(void) {
    for (size_t i = 0; i < TD_COUNT_OF(names); i++)
        unlink(path_of(names[i]));
}

static void remove_folder(void) {
    remove_files();
    for (size_t i = 0; i < TD_COUNT_OF(subfolders); i++)
        rmdir(path_of(subfolders[i]));
    rmdir(folder);
}

static void empty_folder(void) {
    if (folder[0]) {
        remove_files();
        return;
    }
    const char *parent = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/tensord-fuzz-XXXXXX", parent ? parent : "/tmp");
    FUZZ_REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    for (size_t i = 0; i < TD_COUNT_OF(subfolders); i++)
        FUZZ_REQUIRE(mkdir(path_of(subfolders[i]), 0700) == 0);
}

static FILE *create(const char *name) {
    FILE *file = fopen(path_of(name), "wb");
    FUZZ_REQUIRE(file);
    return file;
}

static void write_tensors(FILE *file, td_string lines) {
    size_t bytes = 0;
    fputs("length: {\"__metadata__\":{}", file);
    for (int count = 0; lines.size && count < MOST_TENSORS; count++) {
        td_string line = td_text_take_line(&lines), name = td_text_take(&line, ' ');
        td_string dtype = td_text_take(&line, ' ');
        fprintf(file, ",\"%.*s\":{\"dtype\":\"%.*s\",\"shape\":[", TD_QUOTE(name), TD_QUOTE(dtype));
        size_t elements = 1;
        for (uint64_t size, rank = 0; td_text_to_unsigned(td_text_take(&line, ' '), &size) &&
                                      size <= MOST_ELEMENTS && elements * size <= MOST_ELEMENTS;) {
            fprintf(file, "%s%zu", rank++ ? "," : "", (size_t)size);
            elements *= size;
        }
        size_t end = bytes + elements * (td_text_is(dtype, "F32") ? 4 : 2);
        fprintf(file, "],\"data_offsets\":[%zu,%zu]}", bytes, end);
        bytes = end;
    }
    fputc('}', file);
    uint64_t length = (uint64_t)ftell(file) - sizeof length;
    /* In each of the types, these are numbers of a modest size. */
    for (size_t i = 0; i < bytes; i++)
        fputc(i % 2 ? (i % 3 ? 0x3d : 0xbd) : (int)(i * 37 % 256), file);
    FUZZ_REQUIRE(fseek(file, 0, SEEK_SET) == 0);
    fwrite(&length, sizeof length, 1, file);
}

static void write_folder(td_string rest) {
    while (rest.size) {
        td_string title = td_text_take_line(&rest);
        const char *end = memmem(rest.data, rest.size, "\n>", 2);
        td_string body = end ? td_text_between(rest.data, end + 1) : rest;
        rest = td_text_after(rest, body.size);
        for (size_t i = 0; title.size && i < TD_COUNT_OF(names); i++) {
            if (!td_text_is(td_text_after(title, 1), names[i]))
                continue;
            FILE *file = create(names[i]);
            if (strcmp(strrchr(names[i], '.'), ".safetensors") == 0)
                write_tensors(file, body);
            else
                fwrite(body.data, 1, body.size, file);
            FUZZ_REQUIRE(fclose(file) == 0);
        }
    }
}

static void read_tensor(const td_stored_tensor *tensor, fuzz_outcome *outcome) {
    size_t count = td_shape_count(&tensor->shape);
    td_pool pool = {0};
    td_error error;
    float *values = TD_POOL_NEW(&pool, float, count);
    outcome->ran_out_of_memory |= !values;
    if (values) {
        FUZZ_REQUIRE(td_stored_tensor_read(tensor, 0, count, TD_FP32, values, &error) == TD_OK);
        fuzz_note(outcome, values, count * sizeof *values);
        outcome->answers++;
    }
    td_pool_clear(&pool);
}

void fuzz_safetensors(td_string input, unsigned variant, fuzz_outcome *outcome) {
    (void)variant;
    empty_folder();
    FILE *file = create("model.safetensors");
    fwrite(input.data, 1, input.size, file);
    FUZZ_REQUIRE(fclose(file) == 0);
    td_checkpoint checkpoint;
    td_error error;
    bool is_open =
        fuzz_note_status(outcome, td_checkpoint_open(&checkpoint, folder, &error), &error);
    for (size_t i = 0; is_open && i < checkpoint.tensor_count; i++) {
        const td_stored_tensor *tensor = &checkpoint.tensors[i];
        FUZZ_REQUIRE(td_checkpoint_find(&checkpoint, tensor->name) == tensor);
        if (tensor->type != TD_UNTYPED)
            read_tensor(tensor, outcome);
    }
    td_checkpoint_close(&checkpoint);
}

static void note_answer(const td_text_model *model, const td_text_job *job, td_pool *pool,
                        fuzz_outcome *outcome) {
    const td_text_info *info = td_text_model_describe(model);
    if (!fuzz_note_status(outcome, job->error->status, job->error))
        return;
    outcome->answers++;
    fuzz_note(outcome, job->values,
              td_text_output_count(model, job->input, job->output) * sizeof(float));
    td_entity *entities;
    size_t count;
    if (info->kind != TD_TEXT_TOKEN_CLASSIFIER ||
        !fuzz_note_status(
            outcome,
            td_text_entities(info, job->input, job->values, pool, &entities, &count, job->error),
            job->error))
        return;
    size_t bytes = job->input->text.size - job->input->prompt_bytes;
    for (size_t i = 0; i < count; i++)
        FUZZ_REQUIRE(entities[i].start <= entities[i].end && entities[i].end <= bytes);
}

static void run_texts(const td_text_model *model, td_workspace *workspace, td_pool *pool,
                      fuzz_outcome *outcome) {
    static const char *const texts[] = {"a", "", "b \xc3\xa9 a [SEP] [PAD] b a b a b a b a b a b"};
    td_text_input inputs[TD_COUNT_OF(texts)];
    td_text_job jobs[TD_COUNT_OF(texts)];
    td_error errors[TD_COUNT_OF(texts)];
    size_t count = 0;
    for (size_t i = 0; i < TD_COUNT_OF(texts); i++) {
        td_string second = td_text("b");
        td_status status = td_text_encode(model, td_text(texts[i]), i ? NULL : &second, NULL, pool,
                                          &inputs[i], &errors[i]);
        if (!fuzz_note_status(outcome, status, &errors[i]))
            continue;
        td_text_output output = td_text_model_describe(model)->labels ? TD_TEXT_LOGITS
                                : i == 1                              ? TD_TEXT_TOKEN_EMBEDDINGS
                                                                      : TD_TEXT_EMBEDDING;
        float *values = TD_POOL_NEW(pool, float, td_text_output_count(model, &inputs[i], output));
        outcome->ran_out_of_memory |= !values;
        if (values)
            jobs[count++] = (td_text_job){&inputs[i], output, values, &errors[i]};
    }
    td_text_model_run(model, jobs, count, workspace);
    for (size_t i = 0; i < count; i++)
        note_answer(model, &jobs[i], pool, outcome);
}

const char *fuzz_write_folder(td_string files) {
    empty_folder();
    write_folder(files);
    return folder;
}

void fuzz_folder(td_string input, unsigned variant, fuzz_outcome *outcome) {
    (void)variant;
    fuzz_write_folder(input);
    td_model_options engine = td_model_defaults;
    engine.limits.model_bytes = 4 << 20;
    engine.limits.run_bytes = 1 << 20;
    td_text_model *model;
    td_error error;
    td_status status =
        td_text_model_load(folder, &(td_text_options){.engine = &engine}, &model, &error);
    if (!fuzz_note_status(outcome, status, &error))
        return;
    td_pool pool = {0};
    td_workspace *workspace = td_workspace_new();
    outcome->ran_out_of_memory |= !workspace;
    if (workspace)
        run_texts(model, workspace, &pool, outcome);
    td_workspace_free(workspace);
    td_pool_clear(&pool);
    td_text_model_free(model);
}
