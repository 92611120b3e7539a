/* tensord run: files in, and labels, boxes, JSON, NPY, PNG or WAV out, with no server. */
#include <inttypes.h>

#include "api/core/waveform.h"
#include "api/json/writer.h"
#include "base/clock.h"
#include "base/text.h"
#include "engine/formats/npy/npy.h"
#include "server/cli/dump.h"
#include "server/cli/input.h"
#include "server/cli/terminal.h"

enum { DEFAULT_TOP = 5, OTHER_OPTIONS = 6 };

typedef struct runner {
    size_t top;
    const char *detect, *iou;
    bool json, dequantise, softmax;
    td_text_list outputs;
    td_folder npy, wav, mask;
    td_dump dump;

    td_loaded_model loaded;
    td_field options[OTHER_OPTIONS + TD_MAX_REPEATS]; /* The first is the id. */
    size_t option_count;
    bool has_warned;
} runner;

static const td_flag flags[] = {
    {"top", TD_FLAG_COUNT, offsetof(runner, top), "K",
     .help = "Show the K best classes of each row; 5 by default if the model has labels",
     .least = 1},
    {"softmax", TD_FLAG_SWITCH, offsetof(runner, softmax),
     .help = "Turn logits into probabilities"},
    {"detect", TD_FLAG_TEXT, offsetof(runner, detect), "THRESHOLD",
     .help = "Show the objects that a detector scores at least this, from 0 to 1"},
    {"iou", TD_FLAG_TEXT, offsetof(runner, iou), "OVERLAP",
     .help = "Of YOLO's boxes of one class that overlap more than this, keep the best"},
    {"mask", TD_FLAG_TEXT, offsetof(runner, mask.path), "FOLDER",
     .help = "Save each photo's segmentation there as INPUT.mask.png"},
    {"json", TD_FLAG_SWITCH, offsetof(runner, json),
     .help = "Print the server's reply, a line for each request; the default without labels"},
    {"npy", TD_FLAG_TEXT, offsetof(runner, npy.path), "FOLDER",
     .help = "Save each output there as INPUT.OUTPUT.npy"},
    {"wav", TD_FLAG_TEXT, offsetof(runner, wav.path), "FOLDER",
     .help = "Save each waveform output there as INPUT.OUTPUT.wav"},
    {"output", TD_FLAG_TEXTS, offsetof(runner, outputs), "NAME",
     .help = "Only this output; may be repeated"},
    {"dequantize", TD_FLAG_SWITCH, offsetof(runner, dequantise),
     .help = "Give quantised outputs as floats"},
    {"dump", TD_FLAG_TEXT, offsetof(runner, dump.folder.path), "FOLDER",
     .help = "Save every tensor of one run there, with the graph's optimisations off"},
    {0},
};

static bool is_classifier(const td_loaded_model *loaded) {
    const td_labels *labels = loaded->presentation.labels[loaded->signature_index];
    return (loaded->signature->output_count == 1 || loaded->text) && labels->count &&
           !loaded->presentation.detectors[loaded->signature_index].detector.is_certain;
}

static void add_option(runner *self, const char *name, const char *value) {
    if (value)
        self->options[self->option_count++] = (td_field){name, value};
}

static void set_options(runner *self) {
    const td_loaded_model *loaded = &self->loaded;
    bool has_form = self->npy.path || self->wav.path || self->mask.path || self->detect;
    if (!self->top && !self->json && !has_form && is_classifier(loaded))
        self->top = DEFAULT_TOP;
    self->json |= !self->top && !has_form;
    if (loaded->text && !self->json && self->top && !self->outputs.count &&
        td_takes_text(&loaded->presentation, loaded->signature))
        self->outputs.items[self->outputs.count++] = loaded->signature->outputs->name;
    self->option_count = 1;
    add_option(self, "signature", loaded->signature_name ? loaded->signature_name : "");
    add_option(self, "dequantize", self->dequantise ? "true" : NULL);
    add_option(self, "softmax", self->softmax ? "true" : NULL);
    add_option(self, "detect", self->detect);
    add_option(self, "iou", self->iou);
    for (size_t i = 0; i < self->outputs.count; i++)
        add_option(self, "output", self->outputs.items[i]);
}

/* A request's own parameters may ask for binary outputs, which a line of JSON cannot hold. */
static td_status print_json(td_request *request, td_timing *timing, td_error *error) {
    td_reply reply = {0};
    td_request_prefer_text(request);
    td_status status = td_request_encode(request, timing, &reply, error);
    if (status == TD_OK) {
        fwrite(reply.segments->data, 1, reply.size, stdout);
        putchar('\n');
    }
    td_reply_free(&reply);
    return status;
}

static void warn_once(runner *self, const td_labels *labels) {
    if (labels->warning && !self->has_warned) {
        td_print_error(&td_run_command, labels->warning);
        self->has_warned = true;
    }
}

static td_status print_classes(runner *self, const char *title, const td_request *request,
                               const td_shown_output *shown, bool names_output, td_error *error) {
    const td_tensor *scores = &shown->tensor;
    warn_once(self, shown->labels);
    size_t rows = td_shape_span(&scores->shape, 0, scores->shape.rank - 1);
    size_t count = (size_t)scores->shape.dims[scores->shape.rank - 1];
    size_t window_count;
    const td_window *windows = td_request_windows(request, &window_count);
    for (size_t row = 0; row < rows; row++) {
        td_put_plain(td_text(title), stdout);
        if (rows > 1 && rows == window_count)
            printf(", %.7g to %.7g s", windows[row].start, windows[row].end);
        else if (rows > 1)
            printf(", row %zu", row);
        if (names_output) {
            fputs(", output ", stdout);
            td_put_plain(td_text(scores->name), stdout);
        }
        putchar('\n');
        td_table table = {.columns = "rrl"};
        for (size_t i = row * count; i < (row + 1) * count; i++) {
            td_string label = td_label(shown->labels, (size_t)shown->indices[i]);
            td_table_cell(&table, "%.4f", td_tensor_real(scores, i));
            td_table_cell(&table, "%" PRId64, shown->indices[i]);
            td_table_cell(&table, "%.*s", (int)label.size, label.data);
        }
        TD_TRY(td_table_print(&table, error));
    }
    return TD_OK;
}

static td_status print_objects(runner *self, const char *title, td_request *request,
                               td_error *error) {
    td_detections found;
    TD_TRY(td_request_detect(request, &found, error));
    warn_once(self, found.labels);
    for (size_t row = 0; row < found.image_count; row++) {
        const td_objects *image = &found.images[row];
        td_put_plain(td_text(title), stdout);
        if (found.image_count > 1)
            printf(", row %zu", row);
        puts(image->count ? "" : ": nothing found");
        td_table table = {.columns = "rrrrrrl"};
        for (const td_object *object = image->items; object < image->items + image->count;
             object++) {
            td_string label = td_label(found.labels, object->index);
            td_table_cell(&table, "%.4f", object->score);
            for (size_t side = 0; side < TD_COUNT_OF(object->box); side++)
                td_table_cell(&table, "%.0f", object->box[side]);
            td_table_cell(&table, "%" PRIu32, object->index);
            td_table_cell(&table, "%.*s", (int)label.size, label.data);
        }
        TD_TRY(td_table_print(&table, error));
    }
    return TD_OK;
}

static td_status save(td_folder *folder, const char *title, const char *output, const char *suffix,
                      const td_buffer *contents, td_error *error) {
    td_string source = strcmp(title, "-") == 0 ? td_text("stdin") : td_stem(title);
    char stem[256];
    const char *path;
    snprintf(stem, sizeof stem, "%.*s.%s", TD_QUOTE(source), output);
    TD_TRY(td_folder_write(folder, stem, suffix, contents, &path, error));
    td_put_plain(td_text(title), stdout);
    fputs(" -> ", stdout);
    td_put_plain(td_text(path), stdout);
    putchar('\n');
    return TD_OK;
}

static td_status save_output(runner *self, const char *title, const td_tensor *output,
                             td_error *error) {
    td_buffer file = {0};
    td_status status = td_npy_write(&file, output, error);
    if (status == TD_OK)
        status = save(&self->npy, title, output->name, "npy", &file, error);
    td_buffer_free(&file);
    return status;
}

static td_status save_waveforms(runner *self, const char *title, const td_request *request,
                                td_error *error) {
    const td_signature *signature = &request->model->info->signatures[request->schedule.signature];
    bool has_any = false;
    for (int i = 0; i < signature->output_count; i++) {
        if (!td_gives_waveform(request, i) || !request->is_wanted[i])
            continue;
        has_any = true;
        td_buffer file = {0};
        td_status status = td_waveform_write(request, i, &file, error);
        if (status == TD_OK)
            status = save(&self->wav, title, signature->outputs[i].name, "wav", &file, error);
        td_buffer_free(&file);
        TD_TRY(status);
    }
    return has_any ? TD_OK : td_fail(error, TD_INVALID, "--wav finds no output that is a waveform");
}

static td_status save_mask(runner *self, const char *title, td_request *request, td_timing *timing,
                           td_error *error) {
    td_reply reply = {0};
    td_status status = td_request_encode(request, timing, &reply, error);
    if (status == TD_OK)
        status = save(&self->mask, title, "mask", "png", &reply.text, error);
    td_reply_free(&reply);
    return status;
}

static td_status show(runner *self, const char *title, td_request *request, td_timing *timing,
                      td_error *error) {
    if (self->wav.path)
        return save_waveforms(self, title, request, error);
    if (self->json)
        return print_json(request, timing, error);
    if (self->mask.path)
        return save_mask(self, title, request, timing, error);
    if (self->detect)
        return print_objects(self, title, request, error);
    TD_TRY(td_request_gather(request, error));
    int count = td_request_shown_count(request);
    for (int i = 0; i < count; i++) {
        td_shown_output shown;
        TD_TRY(td_request_show(request, i, &shown, error));
        TD_TRY(self->npy.path ? save_output(self, title, &shown.tensor, error)
                              : print_classes(self, title, request, &shown, count > 1, error));
    }
    return TD_OK;
}

static td_status infer(runner *self, td_request *request, td_error *error) {
    td_loaded_model *loaded = &self->loaded;
    int signature = request->schedule.signature;
    if (self->top || !self->json)
        TD_TRY(td_request_set_top(request, self->top, error));
    if (self->dump.folder.path)
        td_dump_start(&self->dump, &loaded->presentation.info->signatures[signature],
                      request->inputs, loaded->workspace);
    td_status status = td_loaded_model_answer(loaded, request, error);
    if (self->dump.folder.path) {
        TD_TRY(td_dump_finish(&self->dump, loaded->workspace, error));
        fprintf(stderr, "Saved %zu tensors in %s; index.jsonl lists them.\n", self->dump.count,
                self->dump.folder.path);
    }
    return status;
}

static int answer(runner *self, char *const *operands, int count, const td_progress *progress) {
    bool is_text = self->loaded.text && td_input_is_text(operands[0]);
    const char *title = is_text ? operands[0] : td_input_path(operands[0]);
    self->options[0] = (td_field){"id", title};
    td_input input = {.accept = self->mask.path ? "image/png" : NULL};
    td_error error;
    uint64_t start = td_now_ns();
    td_status status = td_input_read(&input, &self->loaded, operands, count, self->options,
                                     self->option_count, &error);
    td_timing timing = {.decode = td_now_ns() - start, .batch_size = input.request.schedule.rows};
    if (status == TD_OK && (status = infer(self, &input.request, &error)) != TD_OK)
        td_error_prefix(&error, "%.400s", title);
    timing.infer = td_now_ns() - start - timing.decode;
    td_progress_hide(progress);
    if (status == TD_OK)
        status = show(self, title, &input.request, &timing, &error);
    td_input_free(&input);
    return td_exit_code(&td_run_command, status, &error);
}

/* A file that fails does not stop the others. */
static int answer_all(runner *self, char *const *operands, int count, int per_request) {
    set_options(self);
    td_progress progress = td_progress_start((size_t)(count / per_request));
    int failed = 0;
    for (int i = 0; i < count && !ferror(stdout); i += per_request) {
        td_progress_show(&progress, (size_t)i);
        failed += answer(self, operands + i, per_request, &progress) != TD_EXIT_OK;
    }
    if (failed && progress.total > 1)
        fprintf(stderr, "tensord run: %d of %d files failed\n", failed, count);
    return failed ? TD_EXIT_FAILURE : TD_EXIT_OK;
}

static int run(int argc, char **argv) {
    const td_command *command = &td_run_command;
    runner self = {0};
    td_loaded_model *loaded = &self.loaded;
    td_loaded_model_init(loaded);
    const td_flag_group groups[] = {
        {"Results", flags, &self},
        {"Model", td_loaded_model_flags, loaded},
        {"Text", td_loaded_text_flags, loaded},
        {"Images, sound and labels", td_image_flags, &loaded->image},
        {"Engine", td_engine_flags, &loaded->engine},
        {"Limits on one request", td_request_flags, &loaded->limits},
        {0},
    };
    int count = td_parse_flags(command, groups, argc, argv) - 1;
    if (count < 1)
        td_usage_error(command, "expected a model and at least one input");
    int per_request = td_input_check(command, argv[0], argv + 1, count) ? count : 1;
    if (self.npy.path && (self.json || self.top))
        td_usage_error(command, "--npy saves whole outputs, so it cannot go with --json or --top");
    int forms = !!self.npy.path + !!self.wav.path + !!self.mask.path;
    if (forms + (self.json || self.top || self.detect) > 1)
        td_usage_error(
            command,
            "--npy, --wav and --mask cannot go with each other, or with --json, --top or --detect");
    if (self.detect && self.top)
        td_usage_error(command, "--detect shows objects, so it cannot go with --top");
    if (self.dump.folder.path && count > per_request)
        td_usage_error(command, "--dump saves one run, but there are %d files", count);
    if (self.dump.folder.path && !loaded->engine.disabled_passes)
        loaded->engine.disabled_passes = "all";

    td_error error;
    int code = td_exit_code(command, td_loaded_model_open(loaded, argv[0], &error), &error);
    if (loaded->presentation.declared.warning)
        td_print_error(command, loaded->presentation.declared.warning);
    if (code == TD_EXIT_OK)
        code = answer_all(&self, argv + 1, count, per_request);
    td_folder_free(&self.npy);
    td_folder_free(&self.wav);
    td_folder_free(&self.mask);
    td_loaded_model_free(loaded);
    return code;
}

const td_command td_run_command = {
    "run", "MODEL INPUT...", "Run a model on files or text, with no server",
    "Each INPUT is one request: an image, a WAV file, an NPY array or a v2 JSON request, and '-'\n"
    "is standard input. For a model with several inputs, give NAME=FILE for each. A text model\n"
    "also takes a text, or a file with one on each line.\n\n"
    "  tensord run mobilenet.tflite photos/*.jpg --labels imagenet.txt\n"
    "  tensord run ssd.tflite street.jpg --detect 0.5\n"
    "  tensord run encoder.onnx ids=ids.npy mask=mask.npy --npy results\n"
    "  tensord run hf:sentence-transformers/all-MiniLM-L6-v2 'How do I reset my password?'\n",
    run};
