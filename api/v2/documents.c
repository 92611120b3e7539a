/* The documents of the Open Inference Protocol and of Triton's extensions to it. */
#include "api/v2/documents.h"

#include <inttypes.h>

#include "api/core/answers.h"
#include "api/core/preprocessing.h"
#include "api/json/reader.h"
#include "api/json/writer.h"
#include "media/image/pixels.h"

static const char *truth(bool value) {
    return value ? "true" : "false";
}

static void reply_with(td_reply *reply, const char *json) {
    td_reply_static(reply, TD_JSON_TYPE, json, strlen(json));
}

static void open_named(td_buffer *out, const char *name) {
    TD_WRITE(out, "{\"name\":");
    td_json_text(out, name);
}

static void finish(td_reply *reply, char bracket) {
    td_json_close(&reply->text, bracket);
    td_reply_finish(reply, 200, TD_JSON_TYPE);
}

void td_describe_server(bool has_shared_memory, td_reply *reply) {
    td_buffer_text(&reply->text,
                   "{\"name\":\"tensord\",\"version\":\"" PACKAGE_VERSION "\",\"extensions\":["
                   "\"binary_tensor_data\",\"classification\",\"model_configuration\","
                   "\"model_repository\",\"parameters\",\"schedule_policy\",\"sequence\","
                   "\"sequence(string_id)\",\"statistics\",\"infer_stream\"");
    td_buffer_text(&reply->text, has_shared_memory ? ",\"system_shared_memory\"]}" : "]}");
    td_reply_finish(reply, 200, TD_JSON_TYPE);
}

void td_describe_live(td_reply *reply) {
    reply_with(reply, "{\"live\":true,\"status\":\"alive\"}");
}

/* The specification calls this member "live", and KServe's client reads "ready". */
void td_describe_ready(bool ready, td_reply *reply) {
    reply_with(reply,
               ready ? "{\"ready\":true,\"live\":true}"
                     : "{\"ready\":false,\"live\":true,\"error\":\"the server is not ready\"}");
    reply->status = ready ? 200 : 503;
}

void td_describe_model_ready(const char *name, bool ready, td_reply *reply) {
    open_named(&reply->text, name);
    td_buffer_format(&reply->text, ",\"ready\":%s%s}", truth(ready),
                     ready ? "" : ",\"error\":\"the model is not ready\"");
    td_reply_finish(reply, ready ? 200 : 503, TD_JSON_TYPE);
}

static void write_port(td_buffer *out, const td_port *port, td_shape shape, size_t label_count,
                       const char *answer) {
    const td_quant *quant = &port->quant;
    TD_WRITE(out, "{");
    td_json_tensor_members(out, port->name, port->type, &shape);
    if (quant->count || label_count || answer) {
        TD_WRITE(out, ",\"parameters\":{");
        td_json_quantisation(out, quant);
        if (answer)
            td_buffer_format(out, "\"answer\":\"%s\",", answer);
        if (label_count)
            td_buffer_format(out, "\"label_count\":%zu", label_count);
        td_json_close(out, '}');
    }
    TD_WRITE(out, "},");
}

static const char *answer_from(const td_presentation *model, const td_signature *signature,
                               int output) {
    if (td_output_has_boxes(model, signature, output))
        return "detections";
    return td_output_may_be_mask(model, signature, output) ? "mask" : NULL;
}

static void write_ports(td_buffer *out, const td_presentation *model, int index) {
    const td_signature *signature = &model->info->signatures[index];
    const td_signature_config *config = &model->configs[index];
    TD_WRITE(out, ",\"inputs\":[");
    for (int i = 0; i < signature->input_count; i++)
        if (!config->inputs[i].is_supplied)
            write_port(out, &signature->inputs[i],
                       td_shown_shape(model, signature, &signature->inputs[i], &config->inputs[i]),
                       0, NULL);
    td_json_close(out, ']');
    TD_WRITE(out, ",\"outputs\":[");
    for (int i = 0; i < signature->output_count; i++)
        if (!config->outputs[i].is_unlisted)
            write_port(
                out, &signature->outputs[i],
                td_shown_shape(model, signature, &signature->outputs[i], &config->outputs[i]),
                model->labels[index][i].count, answer_from(model, signature, i));
    td_json_close(out, ']');
}

static void write_platform(td_buffer *out, const td_presentation *model) {
    const char *format = model->info->format;
    td_buffer_format(out, ",\"platform\":\"%s%s\"",
                     strcmp(format, "ensemble") == 0 ? "" : "tensord_", format);
}

void td_describe_model(const td_presentation *model, const int64_t *versions, size_t version_count,
                       td_reply *reply) {
    td_buffer *out = &reply->text;
    open_named(out, model->name);
    TD_WRITE(out, ",\"versions\":[");
    for (size_t i = 0; i < version_count; i++)
        td_buffer_format(out, "\"%" PRId64 "\",", versions[i]);
    td_json_close(out, ']');
    write_platform(out, model);
    write_ports(out, model, model->overriding_signature);
    td_preprocessing_write(model, out);
    if (model->info->signature_count > 1 && !model->overriding_signature) {
        TD_WRITE(out, ",\"signatures\":[");
        for (int i = 0; i < model->info->signature_count; i++) {
            open_named(out, model->info->signatures[i].name);
            write_ports(out, model, i);
            TD_WRITE(out, "},");
        }
        td_json_close(out, ']');
    }
    finish(reply, '}');
}

/* A configuration leaves the batch axis out. Returns the rank that is left. */
static int write_dims(td_buffer *out, const td_presentation *model, td_shape shape) {
    int skipped = model->max_batch && shape.rank;
    td_shape dims = {.rank = shape.rank - skipped};
    memcpy(dims.dims, shape.dims + skipped, (size_t)dims.rank * sizeof *dims.dims);
    td_json_shape(out, &dims);
    return dims.rank;
}

static const char *image_format(const td_port *port, const td_port_config *config, int rank) {
    td_image_layout layout;
    if (config->format)
        return config->format;
    if (rank != 3 || !td_image_layout_of(&port->shape, &layout))
        return "FORMAT_NONE";
    return layout.is_planar ? "FORMAT_NCHW" : "FORMAT_NHWC";
}

static void write_config_ports(td_buffer *out, const td_presentation *model, bool are_inputs) {
    const td_signature *signature = &model->info->signatures[model->overriding_signature];
    const td_signature_config *configs = td_config_of(model, signature);
    td_buffer_text(out, are_inputs ? ",\"input\":[" : ",\"output\":[");
    for (int i = 0; i < (are_inputs ? signature->input_count : signature->output_count); i++) {
        const td_port *port = are_inputs ? &signature->inputs[i] : &signature->outputs[i];
        const td_port_config *config = are_inputs ? &configs->inputs[i] : &configs->outputs[i];
        if (config->is_supplied || config->is_unlisted)
            continue;
        open_named(out, port->name);
        td_buffer_format(out, ",\"data_type\":\"TYPE_%s\",\"dims\":",
                         port->type == TD_STRING ? "STRING" : td_types[port->type].name);
        int rank = write_dims(out, model, td_shown_shape(model, signature, port, config));
        if (config->reshapes) {
            TD_WRITE(out, ",\"reshape\":{\"shape\":");
            write_dims(out, model, config->model_shape);
            TD_WRITE(out, "}");
        }
        if (are_inputs)
            td_buffer_format(out, ",\"format\":\"%s\",\"optional\":%s",
                             image_format(port, config, rank), truth(config->is_optional));
        TD_WRITE(out, ",\"is_shape_tensor\":false},");
    }
    td_json_close(out, ']');
}

static void write_batching(td_buffer *out, const td_queue_description *queue) {
    td_buffer_format(out,
                     ",\"dynamic_batching\":{%s\"max_queue_delay_microseconds\":%" PRIu64
                     ",\"priority_levels\":%zu,\"default_priority_level\":%zu,"
                     "\"default_queue_policy\":{\"timeout_action\":\"%s\","
                     "\"default_timeout_microseconds\":%" PRIu64
                     ",\"allow_timeout_override\":true,\"max_queue_size\":%zu}}",
                     queue->written->dynamic_batching, queue->max_delay_us, queue->priority_levels,
                     queue->default_priority, queue->delays_late ? "DELAY" : "REJECT",
                     queue->default_timeout_us, queue->max_queue_size);
}

void td_describe_config(const td_presentation *model, const td_queue_description *queue,
                        td_reply *reply) {
    td_buffer *out = &reply->text;
    open_named(out, model->name);
    write_platform(out, model);
    td_buffer_format(out, ",\"backend\":\"tensord\",%s\"max_batch_size\":%zu", queue->written->top,
                     model->max_batch);
    write_config_ports(out, model, true);
    write_config_ports(out, model, false);
    if (queue->is_ensemble) {
        finish(reply, '}');
        return;
    }
    td_buffer_format(out, ",\"instance_group\":[{\"kind\":\"KIND_CPU\",\"count\":%zu}]",
                     queue->workers);
    if (model->info->is_stateful)
        td_buffer_format(
            out, ",\"sequence_batching\":{%s\"max_sequence_idle_microseconds\":%" PRIu64 "}",
            queue->written->sequence_batching, queue->sequence_idle_us);
    else if (model->max_batch)
        write_batching(out, queue);
    finish(reply, '}');
}

static void write_duration(td_buffer *out, const char *name, td_duration duration) {
    td_buffer_format(out, "\"%s\":{\"count\":%" PRIu64 ",\"ns\":%" PRIu64 "},", name,
                     duration.count, duration.ns);
}

static void write_compute(td_buffer *out, td_duration input, td_duration infer,
                          td_duration output) {
    write_duration(out, "compute_input", input);
    write_duration(out, "compute_infer", infer);
    write_duration(out, "compute_output", output);
    td_json_close(out, '}');
    TD_WRITE(out, ",");
}

static void write_statistics(td_buffer *out, const td_model_statistics *model) {
    open_named(out, model->name);
    td_buffer_format(
        out,
        ",\"version\":\"%" PRId64 "\",\"last_inference\":%" PRIu64 ",\"inference_count\":%" PRIu64
        ",\"execution_count\":%" PRIu64 ",\"inference_stats\":{",
        model->version, model->last_inference_ms, model->inference_count, model->execution_count);
    write_duration(out, "success", model->success);
    write_duration(out, "fail", model->fail);
    write_duration(out, "queue", model->queue);
    write_duration(out, "cache_hit", model->cache_hit);
    write_duration(out, "cache_miss", model->cache_miss);
    write_compute(out, model->compute_input, model->compute_infer, model->compute_output);
    TD_WRITE(out, "\"batch_stats\":[");
    for (size_t i = 0; i < model->batch_count; i++) {
        const td_batch_statistics *batch = &model->batches[i];
        if (batch->compute_infer.count == 0)
            continue;
        td_buffer_format(out, "{\"batch_size\":%zu,", batch->batch_size);
        write_compute(out, batch->compute_input, batch->compute_infer, batch->compute_output);
    }
    td_json_close(out, ']');
    TD_WRITE(out, ",\"response_stats\":{},\"memory_usage\":[]},");
}

void td_describe_statistics(const td_model_statistics *models, size_t count, td_reply *reply) {
    TD_WRITE(&reply->text, "{\"model_stats\":[");
    for (size_t i = 0; i < count; i++)
        write_statistics(&reply->text, &models[i]);
    td_json_close(&reply->text, ']');
    finish(reply, '}');
}

/* An empty body leaves the root NULL, which has no members. These bodies are read on the event
 * loop, so they have the envelope's limit as a whole. */
static td_status parse_optional(const td_http_request *http, const td_json_limits *limits,
                                td_envelope *envelope, td_error *error) {
    *envelope = (td_envelope){0};
    if (http->body.size > limits->envelope_bytes)
        return td_fail(error, TD_OVER_LIMIT,
                       "the body is over the limit of %zu bytes (--max-envelope)",
                       limits->envelope_bytes);
    if (td_text_trim(http->body).size == 0)
        return TD_OK;
    return td_envelope_parse(envelope, http->body, &(td_lifted_key){0}, limits, error);
}

void td_describe_index(const td_index_entry *entries, size_t count, const td_http_request *http,
                       const td_json_limits *limits, td_reply *reply) {
    static const char *const states[] = {
        [TD_VERSION_READY] = "READY",
        [TD_VERSION_LOADING] = "LOADING",
        [TD_VERSION_UNAVAILABLE] = "UNAVAILABLE",
    };
    td_envelope envelope;
    td_error error;
    if (parse_optional(http, limits, &envelope, &error) != TD_OK) {
        td_reply_failure(reply, &error);
        return;
    }
    bool wants_ready = cJSON_IsTrue(td_json_member(envelope.root, "ready"));
    td_envelope_free(&envelope);
    td_buffer *out = &reply->text;
    TD_WRITE(out, "[");
    for (size_t i = 0; i < count; i++) {
        const td_index_entry *entry = &entries[i];
        if (wants_ready && entry->state != TD_VERSION_READY)
            continue;
        open_named(out, entry->name);
        if (entry->version >= 0)
            td_buffer_format(out, ",\"version\":\"%" PRId64 "\"", entry->version);
        td_buffer_format(out, ",\"state\":\"%s\"", states[entry->state]);
        if (entry->reason && entry->reason[0]) {
            TD_WRITE(out, ",\"reason\":");
            td_json_text(out, entry->reason);
        }
        TD_WRITE(out, "},");
    }
    finish(reply, ']');
}

static td_status read_control_parameter(const cJSON *parameter, td_pool *pool, const char **config,
                                        td_error *error) {
    td_string name = td_text(parameter->string);
    if (td_text_starts(name, "file:"))
        return td_fail(error, TD_INVALID,
                       "a load cannot upload '%.*s'; put the files in the model repository",
                       TD_QUOTE(name));
    if (!td_text_is(name, "config"))
        return TD_OK;
    if (!cJSON_IsString(parameter))
        return td_fail(error, TD_INVALID, "'config' should be a string that holds JSON");
    *config = td_pool_string(pool, parameter->valuestring, strlen(parameter->valuestring));
    return *config ? TD_OK : td_fail_memory(error);
}

td_status td_read_model_control(const td_http_request *http, const td_json_limits *limits,
                                td_pool *pool, const char **config, td_error *error) {
    td_envelope envelope;
    *config = NULL;
    TD_TRY(parse_optional(http, limits, &envelope, error));
    const cJSON *parameters = td_json_member(envelope.root, "parameters"), *parameter;
    td_status status = TD_OK;
    cJSON_ArrayForEach(parameter, parameters) {
        if (status == TD_OK)
            status = read_control_parameter(parameter, pool, config, error);
    }
    td_envelope_free(&envelope);
    return status;
}
