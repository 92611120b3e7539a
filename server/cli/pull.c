/* tensord pull, and how every command shows a download. */
#include "server/cli/pull.h"

#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "server/cli/terminal.h"
#include "server/observe/log.h"

enum { BAR_WIDTH = 24, USUAL_COLUMNS = 80, LARGE_FILE_BYTES = 1000000 };

typedef struct display {
    const char *argument;
    bool is_logged, has_bar;
    bool has_begun, is_bar_shown;
    uint64_t file_start_ns, file_start_bytes;
} display;

static void hide_bar(display *self) {
    if (self->is_bar_shown)
        fputs("\r\033[K", stderr);
    self->is_bar_shown = false;
}

static void show_bar(display *self, const td_hub_event *event) {
    char bar[BAR_WIDTH + 1] = "", line[256];
    memset(bar, '#', BAR_WIDTH * event->done / event->total);
    self->file_start_bytes = TD_MIN(self->file_start_bytes, event->done);
    double seconds = (double)(td_now_ns() - self->file_start_ns) / 1e9;
    double rate = (double)(event->done - self->file_start_bytes + 1) / TD_MAX(seconds, 1e-3);
    snprintf(line, sizeof line, "[%-*s] %s of %s, %s/s, %.0f s left", BAR_WIDTH, bar,
             td_bytes_text(event->done).text, td_bytes_text(event->total).text,
             td_bytes_text((size_t)rate).text, (double)(event->total - event->done) / rate);
    struct winsize size;
    bool has_size = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col;
    fprintf(stderr, "\r%.*s\033[K", (has_size ? size.ws_col : USUAL_COLUMNS) - 1, line);
    self->is_bar_shown = true;
}

static void show_line(display *self, td_log_level level, const char *text) {
    hide_bar(self);
    if (self->is_logged) {
        td_log(level, "%s: %s", self->argument, text);
        return;
    }
    fprintf(stderr, "%s: ", self->argument);
    td_put_plain(td_text(text), stderr);
    fputc('\n', stderr);
}

static void begin_file(display *self, const td_hub_event *event) {
    char line[TD_MESSAGE_BYTES + 128];
    self->file_start_ns = td_now_ns();
    self->file_start_bytes = event->done;
    if (event->done)
        snprintf(line, sizeof line, "resuming %s at %s of %s", event->text,
                 td_bytes_text(event->done).text, td_bytes_text(event->total).text);
    else
        snprintf(line, sizeof line, "fetching %s (%s)", event->text,
                 td_bytes_text(event->total).text);
    if (event->total >= LARGE_FILE_BYTES)
        show_line(self, TD_LOG_INFO, line);
    else if (!self->has_begun)
        show_line(self, TD_LOG_INFO, "fetching its files");
    self->has_begun = true;
}

static void show(void *context, const td_hub_event *event) {
    display *self = context;
    if (event->kind == TD_HUB_FILE_BEGUN)
        begin_file(self, event);
    else if (event->kind != TD_HUB_FILE_PROGRESS)
        show_line(self, event->kind == TD_HUB_WARNING ? TD_LOG_WARNING : TD_LOG_INFO, event->text);
    else if (self->has_bar && event->total)
        show_bar(self, event);
}

static td_status get(display shown, td_hub_options options, td_pool *pool, td_hub_model *model,
                     td_error *error) {
    shown.has_bar = shown.has_bar && isatty(STDERR_FILENO);
    options.report = show;
    options.context = &shown;
    td_status status = td_hub_get(shown.argument, &options, pool, model, error);
    hide_bar(&shown);
    return status;
}

td_status td_pull_if_named(const char **path, const char **name, const td_model_options *engine,
                           td_pool *pool, td_error *error) {
    if (!td_is_hub_name(*path))
        return TD_OK;
    td_hub_model model;
    TD_TRY(get((display){*path, .has_bar = true}, (td_hub_options){.onnx_file = engine->onnx_file},
               pool, &model, error));
    *path = model.path;
    *name = *name ? *name : model.name;
    return TD_OK;
}

td_status td_pull_for_server(td_settings *settings, td_pool *pool, td_error *error) {
    char **paths = TD_POOL_NEW(pool, char *, settings->path_count);
    const char **names = TD_POOL_NEW(pool, const char *, settings->path_count);
    if (!paths || !names)
        return td_fail_memory(error);
    for (size_t i = 0; i < settings->path_count; i++) {
        td_hub_model model = {.path = settings->paths[i]};
        display shown = {model.path, true, .has_bar = settings->log_format == TD_LOG_TEXT};
        if (td_is_hub_name(model.path))
            TD_TRY(get(shown, (td_hub_options){.onnx_file = settings->engine.onnx_file}, pool,
                       &model, error));
        paths[i] = (char *)model.path;
        names[i] = model.name;
    }
    settings->paths = paths;
    settings->path_names = names;
    return TD_OK;
}

static int pull(int argc, char **argv) {
    static const td_flag flags[] = {
        {"onnx-file", TD_FLAG_TEXT, offsetof(td_hub_options, onnx_file), "PATH",
         .help = "Fetch this ONNX file of each model, in place of its usual weights"},
        {0},
    };
    const td_command *command = &td_pull_command;
    td_hub_options options = {.refreshes = true};
    int count =
        td_parse_flags(command, (td_flag_group[]){{"Files", flags, &options}, {0}}, argc, argv);
    if (!count)
        td_usage_error(command, "expected a model, as hf:OWNER/NAME");
    td_pool pool = {0};
    td_status status = TD_OK;
    td_error error;
    for (int i = 0; i < count && status == TD_OK; i++) {
        td_hub_model model;
        status = get((display){argv[i], .has_bar = true}, options, &pool, &model, &error);
        if (status == TD_OK)
            puts(model.folder);
        fflush(stdout);
    }
    td_pool_clear(&pool);
    return td_exit_code(command, status, &error);
}

const td_command td_pull_command = {
    "pull", "hf:OWNER/NAME[@REVISION]...", "Fetch models from Hugging Face",
    "Fetches the files that each model needs into Hugging Face's cache, or brings them up to "
    "date,\n"
    "and prints its folder. The other commands then take the same name with no network.\n"
    "HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE apply.\n",
    pull};
