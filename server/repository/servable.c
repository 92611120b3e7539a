#include "server/repository/servable.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "api/core/texts.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/heap.h"
#include "base/numeric.h"
#include "media/folder/hub_folder.h"
#include "server/demo/demo.h"
#include "server/observe/log.h"
#include "server/repository/config_json.h"
#include "server/repository/config_tensors.h"
#include "server/repository/configure.h"
#include "server/schedule/parent_runner.h"
#include "server/schedule/response_cache.h"

enum { MAX_LABEL_BYTES = 64 << 20, MOST_PORTS_LOGGED = 16 };

static uint64_t given_or(td_config_number number, uint64_t fallback) {
    return number.is_given ? number.value : fallback;
}

/* For the fields where Triton's 0 means "not set". */
static uint64_t nonzero_or(td_config_number number, uint64_t fallback) {
    return number.value ? number.value : fallback;
}

td_status td_read_label_files(const char *flag, const td_model_config *config, bool is_demo,
                              td_pool *pool, td_presentation_settings *shown, td_error *error) {
    size_t room = 1;
    for (const td_config_labels *named = config->labels; named; named = named->next)
        room++;
    td_label_file *files = TD_POOL_NEW(pool, td_label_file, room);
    if (!(shown->label_files = files))
        return td_fail_memory(error);
    char *text;
    size_t size;
    if (flag) {
        TD_TRY(td_file_read(flag, MAX_LABEL_BYTES, pool, &text, &size, error));
        files[shown->label_file_count++].text = (td_string){text, size};
        shown->labels_source = "--labels";
        return TD_OK;
    }
    if (is_demo)
        files[shown->label_file_count++].text = (td_string){td_demo_labels, td_demo_labels_size};
    for (const td_config_labels *named = config->labels; named; named = named->next) {
        TD_TRY(td_file_read_inside(config->folder, named->file, MAX_LABEL_BYTES, pool, &text, &size,
                                   error));
        files[shown->label_file_count++] = (td_label_file){named->output, {text, size}};
        shown->labels_source = "config.pbtxt";
    }
    return TD_OK;
}

static td_status present(td_servable *self, const td_servable_source *source,
                         const td_settings *settings, size_t max_batch, td_error *error) {
    td_presentation_settings shown = {.name = source->name,
                                      .version = source->version,
                                      .max_batch = max_batch,
                                      .no_batch_axis = source->config->no_batch_axis,
                                      .path = source->path ? source->path : source->hub_folder,
                                      .folder = source->path || source->hub_folder ? source->folder
                                                                                   : NULL,
                                      .configured = &source->config->declared,
                                      .flags = &settings->image.declared,
                                      .text = self->text,
                                      .shows_tensors_first = source->path != NULL};
    td_pool scratch = {0};
    bool is_demo = !shown.path && !source->members;
    td_status status = td_read_label_files(settings->image.labels, source->config, is_demo,
                                           &scratch, &shown, error);
    if (status == TD_OK)
        status = td_presentation_init(&self->presentation, &self->info, &shown, error);
    td_pool_clear(&scratch);
    return status;
}

/* Zeros need not be an input that the model accepts, so a failure here means nothing. Nor need a
 * loop end on them, and its first turns warm all that the rest would. */
static void warm(const td_servable *self) {
    enum { MOST_TURNS = 64 };
    const td_signature *signature = td_model_describe(self->model)->signatures;
    td_pool pool = {0};
    td_tensor *inputs = TD_POOL_NEW(&pool, td_tensor, (size_t)signature->input_count);
    td_tensor *outputs = TD_POOL_NEW(&pool, td_tensor, (size_t)signature->output_count);
    td_workspace *workspace = td_workspace_new();
    td_error error = {0};
    bool can_run = inputs && outputs && workspace;
    for (int i = 0; can_run && i < signature->input_count; i++) {
        td_tensor *input = &inputs[i];
        *input =
            (td_tensor){.type = signature->inputs[i].type, .shape = signature->inputs[i].example};
        can_run = td_shape_check(&input->shape, &error) == TD_OK &&
                  pool.bytes + td_tensor_bytes(input) <= self->run_bytes &&
                  (input->data = td_pool_alloc(&pool, td_tensor_bytes(input), 1));
        for (size_t k = 0; can_run && input->type == TD_STRING && k < td_tensor_count(input); k++)
            ((td_string *)input->data)[k].data = "";
    }
    if (can_run) {
        td_workspace_limit_loops(workspace, MOST_TURNS);
        td_model_run(self->model, 0, &(td_job){inputs, outputs, NULL, .error = &error}, 1,
                     workspace);
        for (int i = 0; i < signature->output_count; i++)
            free(outputs[i].data);
    }
    td_workspace_free(workspace);
    td_pool_clear(&pool);
}

static void warm_text(const td_text_model *model) {
    bool embeds = td_text_model_describe(model)->kind == TD_TEXT_EMBEDDER;
    td_pool pool = {0};
    td_error error;
    td_text_input input;
    td_text_job job = {&input, embeds ? TD_TEXT_EMBEDDING : TD_TEXT_LOGITS, NULL, &error};
    td_workspace *workspace = td_workspace_new();
    if (workspace &&
        td_text_encode(model, td_text("a"), NULL, NULL, &pool, &input, &error) == TD_OK &&
        (job.values = TD_POOL_NEW(&pool, float, td_text_output_count(model, &input, job.output))))
        td_text_model_run(model, &job, 1, workspace);
    td_workspace_free(workspace);
    td_pool_clear(&pool);
}

static td_status load_text(td_servable *self, const td_servable_source *source,
                           const td_settings *settings, const td_model_options *engine,
                           td_error *error) {
    const td_model_config *config = source->config;
    const char *chosen = config->onnx_file ? config->onnx_file : engine->onnx_file;
    td_text_options options = {engine, chosen,
                               config->max_batch_tokens ? config->max_batch_tokens
                                                        : settings->max_batch_tokens};
    if (source->needs_path) {
        options.onnx_file = source->path + strlen(source->hub_folder);
        options.onnx_file += strspn(options.onnx_file, "/");
    }
    td_status status = td_text_model_load(source->hub_folder, &options, &self->text, error);
    if (status == TD_OK) {
        self->model = td_text_model_engine(self->text);
        td_text_runner_init(&self->texts, self->text);
        return TD_OK;
    }
    if (!source->path || (chosen && !source->needs_path))
        return status;
    td_log(TD_LOG_WARNING, "%s takes tensors only, and no text: %s", source->name, error->message);
    return td_model_load(source->path, engine, &self->model, error);
}

static td_status load_folder(td_servable *self, const td_servable_source *source,
                             const td_settings *settings, const td_model_options *engine,
                             td_error *error) {
    if (td_hub_folder_takes_text(source->hub_folder))
        return load_text(self, source, settings, engine, error);
    if (source->needs_path)
        return td_model_load(source->path, engine, &self->model, error);
    td_model_options options = *engine;
    if (source->config->onnx_file)
        options.onnx_file = source->config->onnx_file;
    return td_hub_folder_load(source->hub_folder, &options, &self->pool, &(const char *){NULL},
                              &self->model, error);
}

/* The optional inputs that the model takes only as constants so far. NULL when memory is short. */
static td_tensor *list_overridable(td_servable *self, const td_model_config *config,
                                   size_t *count) {
    const td_signature *signature = self->info.signatures;
    td_tensor *list = TD_POOL_NEW(&self->pool, td_tensor, td_pbtxt_count(&config->root, "input"));
    int index;
    TD_PBTXT_EACH (entry, &config->root, "input") {
        const char *name = td_pbtxt_value(entry, "name");
        if (list && name && td_pbtxt_is_true(td_pbtxt_member(entry, "optional")) &&
            td_config_port(entry, "name", signature->inputs, signature->input_count, &index,
                           &(td_error){0}) != TD_OK)
            list[(*count)++].name = name;
    }
    return list;
}

/* Requests that send no such input keep the model that could fold it into its weights. */
static td_status load_overriding(td_servable *self, const td_servable_source *source,
                                 td_model_options *options, td_error *error) {
    if (self->text || !source->path || strcmp(self->info.format, "onnx") != 0)
        return TD_OK;
    if (!(options->overridable =
              list_overridable(self, source->config, &options->overridable_count)))
        return td_fail_memory(error);
    if (!options->overridable_count)
        return TD_OK;
    td_model *model;
    TD_TRY(td_model_load(source->path, options, &model, error));
    td_signature both[] = {*self->info.signatures, *td_model_describe(model)->signatures};
    if (both[1].input_count == both[0].input_count) {
        td_model_free(model);
        return TD_OK;
    }
    self->overriding.model = model;
    both[1].name = "optional_inputs";
    self->info.signature_count = 2;
    self->info.weight_bytes += td_model_describe(model)->weight_bytes;
    self->info.signatures = td_pool_copy(&self->pool, both, 2, sizeof *both);
    return self->info.signatures ? TD_OK : td_fail_memory(error);
}

static td_status load_model(td_servable *self, const td_servable_source *source,
                            const td_settings *settings, td_model_options *options,
                            td_error *error) {
    if (source->members) {
        TD_TRY(
            td_ensemble_make(source->config, source->members, &self->pool, &self->ensemble, error));
        self->info = (td_model_info){"ensemble", &self->ensemble->signature, 1,
                                     .is_stateful = self->ensemble->is_stateful};
        td_parent_runner_init(&self->steps);
        return TD_OK;
    }
    TD_TRY(source->hub_folder ? load_folder(self, source, settings, options, error)
           : source->path     ? td_model_load(source->path, options, &self->model, error)
                              : td_model_load_bytes(td_demo_model, td_demo_model_size, options,
                                                    &self->model, error));
    self->info = *td_model_describe(self->model);
    return td_config_forgive(source->config, td_pbtxt_member(&source->config->root, "input"),
                             load_overriding(self, source, options, error), error);
}

static td_status configure(td_servable *self, const td_servable_source *source,
                           const td_settings *settings, const td_model_options *options,
                           td_error *error) {
    const td_model_config *config = source->config;
    size_t max_batch = nonzero_or(config->max_batch, settings->max_batch);
    self->run_bytes = options->limits.run_bytes;
    td_tensor_runner_init(&self->tensors, self->model, max_batch);
    td_tensor_runner_init(&self->overriding, self->overriding.model, max_batch);
    TD_TRY(td_statistics_init(&self->statistics, max_batch, &self->pool, error));
    TD_TRY(present(self, source, settings, max_batch, error));
    TD_TRY(td_config_to_json(&config->root, &self->pool, &self->written, error));
    if (self->ensemble) {
        td_ensemble_present(self->ensemble, config, &self->presentation);
        return td_configure_ports(self, config, error);
    }
    self->presentation.overriding_signature = self->overriding.model != NULL;
    TD_TRY(td_configure_ports(self, config, error));
    TD_TRY(td_configure_supplies(self, config, options->overridable, options->overridable_count,
                                 error));
    return td_configure_warmup(self, config, error);
}

static td_status prepare(td_servable *self, const td_servable_source *source,
                         const td_settings *settings, td_error *error) {
    const td_model_config *config = source->config;
    td_model_options options = settings->engine;
    /* To Triton, a max_batch_size is the author's word that rows are independent. */
    options.independent_rows |= config->max_batch.value > 0;
    options.no_batch_axis = config->no_batch_axis;
    options.classes = config->classes;
    options.precision = (int)given_or(config->precision, (uint64_t)options.precision);
    td_status status = load_model(self, source, settings, &options, error);
    if (status == TD_OK)
        status = configure(self, source, settings, &options, error);
    for (size_t i = 0; i < options.overridable_count; i++)
        free(options.overridable[i].data);
    TD_TRY(status);
    td_queue_settings queue = {
        .max_delay_us = given_or(config->max_delay_us, settings->max_delay_us),
        .default_timeout_us =
            given_or(config->timeout_us, (uint64_t)(settings->queue_timeout * 1e6)),
        .sequence_idle_us =
            nonzero_or(config->sequence_idle_us, (uint64_t)(settings->sequence_timeout * 1e6)),
        .run_timeout_us = given_or(config->run_timeout_us, (uint64_t)(settings->run_timeout * 1e6)),
        .max_queue_size = nonzero_or(config->max_queue, settings->max_queue),
        .priority_levels = config->priority_levels.value,
        .default_priority = config->default_priority.value,
        .max_sequences = settings->max_sequences,
        .is_stateful = self->info.is_stateful,
    };
    TD_TRY(td_configure_queue(self, config, settings, &queue, error));
    if (self->ensemble) { /* Batches form and run in its members' queues. */
        queue.max_delay_us = queue.run_timeout_us = 0;
        queue.sequence_idle_us = self->ensemble->sequence_idle_us;
    }
    td_queue_init(&self->queue, &queue, &self->statistics);
    return TD_OK;
}

td_status td_servable_load(const td_servable_source *source, const td_settings *settings,
                           td_servable **servable, td_error *error) {
    uint64_t start_ns = td_now_ns();
    td_servable *self = calloc(1, sizeof *self);
    if (!self)
        return td_fail_memory(error);
    td_heap_favour_release();
    td_meter *meter = td_heap_set_meter(&td_heap_ceiling);
    td_status status = prepare(self, source, settings, error);
    if (status == TD_OK && self->text)
        warm_text(self->text);
    else if (status == TD_OK && self->model)
        warm(self);
    td_heap_set_meter(meter);
    td_heap_favour_reuse();
    if (status != TD_OK) {
        td_servable_free(self);
        return status;
    }
    self->load_ns = td_now_ns() - start_ns;
    *servable = self;
    return TD_OK;
}

void td_servable_free(td_servable *self) {
    td_queue_free(&self->queue);
    td_presentation_free(&self->presentation);
    td_response_cache_free(self->cache);
    td_model_free(self->overriding.model);
    if (self->text)
        td_text_model_free(self->text);
    else if (self->model)
        td_model_free(self->model);
    td_pool_clear(&self->pool);
    free(self);
}

static void announce_ports(const char *role, const td_port *ports, int count) {
    for (int i = 0; i < TD_MIN(count, MOST_PORTS_LOGGED); i++)
        td_log(TD_LOG_INFO, "  %-6s %s: %s %s", role, ports[i].name, td_types[ports[i].type].name,
               td_shape_text(&ports[i].shape).text);
    if (count > MOST_PORTS_LOGGED)
        td_log(TD_LOG_INFO, "  and %d more", count - MOST_PORTS_LOGGED);
}

static void announce_precision(const td_model_info *info) {
    enum { MANY_WEIGHTS = 4000000 };
    static atomic_flag has_suggested = ATOMIC_FLAG_INIT;
    const char *asked = td_precision_name(info->precision_asked);
    if (info->precision != info->precision_asked)
        td_log(TD_LOG_INFO, "  it runs in fp32, since this CPU (%s) gains nothing from %s",
               td_engine_tier(), asked);
    else if (info->precision != TD_PRECISION_FP32)
        td_log(TD_LOG_INFO, "  its large float layers multiply in %s", asked);
    else if (info->float_weights >= MANY_WEIGHTS && td_engine_gains_from(TD_PRECISION_INT8) &&
             !atomic_flag_test_and_set(&has_suggested))
        td_log(TD_LOG_INFO,
               "  --precision %sint8 may be faster on this CPU; 'tensord bench' with that flag "
               "shows how far answers move",
               td_engine_gains_from(TD_PRECISION_BF16) ? "bf16 or " : "");
}

void td_servable_announce(const td_servable *self) {
    const td_presentation *shown = &self->presentation;
    const td_signature *signature = shown->info->signatures;
    td_log(TD_LOG_INFO, "loaded %s version %" PRId64 " (%s, %.0f kB%s) in %.0f ms", shown->name,
           shown->version, shown->info->format, (double)shown->info->weight_bytes / 1e3,
           shown->info->is_stateful ? ", stateful" : "", (double)self->load_ns / 1e6);
    const td_text_info *text = self->text ? td_text_model_describe(self->text) : NULL;
    if (text)
        td_log(TD_LOG_INFO, "  %s %s from %s, for texts of up to %zu tokens", text->architecture,
               td_text_kind_names[text->kind], text->weights_file, text->max_tokens);
    announce_ports("input", signature->inputs, signature->input_count);
    announce_ports("output", signature->outputs, signature->output_count);
    announce_precision(shown->info);
    if (shown->warning)
        td_log(TD_LOG_WARNING, "%s: %s", shown->name, shown->warning);
    if (shown->declared.warning)
        td_log(TD_LOG_WARNING, "%s: %s", shown->name, shown->declared.warning);
}
