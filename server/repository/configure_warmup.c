#include <inttypes.h>
#include <stdlib.h>

#include "base/clock.h"
#include "server/observe/log.h"
#include "server/repository/config_tensors.h"
#include "server/repository/configure.h"

/* No sample is repeated for longer, since other loads wait for this one. */
#define LONGEST_NS UINT64_C(60000000000)

typedef struct sample {
    const td_servable *servable;
    const td_model_config *config;
    const td_pbtxt *entry;
    int signature;
    td_tensor *inputs;
    td_pool pool;
} sample;

/* Floats from 0 to 1, and integers of 0 and 1, which any table of ids has rows for. */
static void randomise(td_tensor *tensor) {
    uint32_t state = 1;
    for (size_t i = 0; tensor->type != TD_STRING && i < td_tensor_count(tensor); i++) {
        state = state * 1664525 + 1013904223;
        if (tensor->type == TD_FP32)
            ((float *)tensor->data)[i] = (float)(state >> 8) * 0x1p-24F;
        else
            ((uint8_t *)tensor->data)[i * td_types[tensor->type].size] = (uint8_t)(state >> 31);
    }
}

static td_status make_input(sample *self, const td_pbtxt *pair, td_error *error) {
    const td_presentation *model = &self->servable->presentation;
    const td_signature *signature = &model->info->signatures[self->signature];
    const td_pbtxt *value = td_pbtxt_member(pair, "value");
    uint64_t rows = td_pbtxt_number_or(td_pbtxt_member(self->entry, "batch_size"), 1);
    int index;
    TD_TRY(td_config_port(pair, "key", signature->inputs, signature->input_count, &index, error));
    const td_port *port = &signature->inputs[index];
    const td_port_config *ports = &model->configs[self->signature].inputs[index];
    td_tensor *input = &self->inputs[index];
    *input = (td_tensor){.name = port->name, .type = port->type};
    TD_TRY(td_config_check_type(value, port, error));
    bool has_rows =
        self->config->max_batch.is_given
            ? self->config->max_batch.value > 0
            : !ports->reshapes && td_pbtxt_count(value, "dims") < (size_t)port->shape.rank;
    TD_TRY(td_config_shape(value, "dims", has_rows ? (int64_t)TD_CLAMP(rows, 1, INT32_MAX) : 0,
                           &input->shape, error));
    TD_TRY(td_config_fill(self->config, "warmup", td_pbtxt_value(value, "input_data_file"),
                          self->servable->run_bytes, &self->pool, input, error));
    if (td_pbtxt_is_true(td_pbtxt_member(value, "random_data")))
        randomise(input);
    if (ports->reshapes)
        td_reshape(&input->shape, &ports->shape, &ports->model_shape);
    return TD_OK;
}

static td_status run_sample(sample *self, td_workspace *workspace, td_error *error) {
    const td_tensor_runner *runner =
        self->signature ? &self->servable->overriding : &self->servable->tensors;
    const td_signature *signature = &self->servable->presentation.info->signatures[self->signature];
    if (td_takes_text(&self->servable->presentation, signature))
        return td_fail(error, TD_UNSUPPORTED, "a text model warms itself up");
    td_tensor *outputs = TD_POOL_NEW(&self->pool, td_tensor, (size_t)signature->output_count);
    self->inputs = TD_POOL_NEW(&self->pool, td_tensor, (size_t)signature->input_count);
    if (!outputs || !self->inputs || !workspace)
        return td_fail_memory(error);
    TD_PBTXT_EACH (pair, self->entry, "inputs")
        TD_TRY(make_input(self, pair, error));
    for (int i = 0; i < signature->input_count; i++) {
        if (self->inputs[i].type == TD_UNTYPED && runner->supplies)
            self->inputs[i] = runner->supplies[i].value;
        if (self->inputs[i].type == TD_UNTYPED)
            return td_fail(error, TD_INVALID, "it lacks input '%s'", signature->inputs[i].name);
    }
    uint64_t count = td_pbtxt_number_or(td_pbtxt_member(self->entry, "count"), 1), runs = 0;
    uint64_t start_ns = td_now_ns();
    do {
        td_model_run(runner->model, 0, &(td_job){self->inputs, outputs, NULL, .error = error}, 1,
                     workspace);
        for (int i = 0; i < signature->output_count; i++)
            free(outputs[i].data);
        TD_TRY(error->status);
    } while (++runs < count && td_now_ns() - start_ns < LONGEST_NS);
    td_log(TD_LOG_INFO, "%s: ran the warm-up '%.*s' %" PRIu64 " time%s",
           self->servable->presentation.name,
           TD_QUOTE(td_text(td_pbtxt_value(self->entry, "name"))), runs, runs == 1 ? "" : "s");
    return TD_OK;
}

static int choose_signature(const td_presentation *model, const td_pbtxt *entry) {
    const td_signature *usual = model->info->signatures;
    int index;
    TD_PBTXT_EACH (pair, entry, "inputs") {
        if (td_config_port(pair, "key", usual->inputs, usual->input_count, &index,
                           &(td_error){0}) != TD_OK)
            return model->overriding_signature;
    }
    return 0;
}

td_status td_configure_warmup(td_servable *servable, const td_model_config *config,
                              td_error *error) {
    TD_PBTXT_EACH (entry, &config->root, "model_warmup") {
        sample self = {servable, config, entry,
                       .signature = choose_signature(&servable->presentation, entry)};
        td_workspace *workspace = td_workspace_new();
        td_status status = run_sample(&self, workspace, error);
        td_workspace_free(workspace);
        td_pool_clear(&self.pool);
        TD_TRY(td_config_forgive(config, entry, status, error));
    }
    return TD_OK;
}
