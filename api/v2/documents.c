/* The documents of the Open Inference Protocol and of Triton's extensions to it. */
#include "api/v2/documents.h"

#include <inttypes.h>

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

static void write_port(td_buffer *out, const td_port *port, td_shape shape, size_t label_count) {
    const td_quant *quant = &port->quant;
    TD_WRITE(out, "{");
    td_json_tensor_members(out, port->name, port->type, &shape);
    if (quant->count || label_count) {
        TD_WRITE(out, ",\"parameters\":{");
        td_json_quantisation(out, quant);
        if (label_count)
            td_buffer_format(out, "\"label_count\":%zu", label_count);
        td_json_close(out, '}');
    }
    TD_WRITE(out, "},");
}

static void write_ports(td_buffer *out, const td_presentation *model, int index) {
    const td_signature *signature = &model->info->signatures[index];
    TD_WRITE(out, ",\"inputs\":[");
    for (int i = 0; i < signature->input_count; i++)
        write_port(out, &signature->inputs[i],
                   td_shown_shape(model, signature, &signature->inputs[i]), 0);
    td_json_close(out, ']');
    TD_WRITE(out, ",\"outputs\":[");
    for (int i = 0; i < signature->output_count; i++)
        write_port(out, &signature->outputs[i],
                   td_shown_shape(model, signature, &signature->outputs[i]),
                   model->labels[index][i].count);
    td_json_close(out, ']');
}

void td_describe_model(const td_presentation *model, const int64_t *versions, size_t version_count,
                       td_reply *reply) {
    td_buffer *out = &reply->text;
    open_named(out, model->name);
    TD_WRITE(out, ",\"versions\":[");
    for (size_t i = 0; i < version_count; i++)
        td_buffer_format(out, "\"%" PRId64 "\",", versions[i]);
    td_json_close(out, ']');
    td_buffer_format(out, ",\"platform\":\"tensord_%s\"", model->info->format);
    write_ports(out, model, 0);
    if (model->info->signature_count > 1) {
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

/* A configuration leaves the batch axis out of `dims`. */
static void write_config_ports(td_buffer *out, const td_presentation *model, const td_port *ports,
                               int count, bool are_inputs) {
    td_buffer_text(out, are_inputs ? ",\"input\":[" : ",\"output\":[");
    for (const td_port *port = ports; port < ports + count; port++) {
        td_shape shape = td_shown_shape(model, model->info->signatures, port);
        int skipped = model->max_batch && port->shape.rank;
        td_shape dims = {.rank = port->shape.rank - skipped};
        memcpy(dims.dims, shape.dims + skipped, (size_t)dims.rank * sizeof *dims.dims);
        open_named(out, port->name);
        td_buffer_format(out, ",\"data_type\":\"TYPE_%s\",\"dims\":",
                         port->type == TD_STRING ? "STRING" : td_types[port->type].name);
        td_json_shape(out, &dims);
        td_image_layout layout;
        if (are_inputs)
            td_buffer_format(out, ",\"format\":\"FORMAT_%s\",\"optional\":false",
                             dims.rank != 3 || !td_image_layout_of(&port->shape, &layout) ? "NONE"
                             : layout.is_planar                                           ? "NCHW"
                                                                                          : "NHWC");
        TD_WRITE(out, ",\"is_shape_tensor\":false},");
    }
    td_json_close(out, ']');
}

void td_describe_config(const td_presentation *model, const td_queue_description *queue,
                        td_reply *reply) {
    const td_signature *signature = model->info->signatures;
    td_buffer *out = &reply->text;
    open_named(out, model->name);
    td_buffer_format(out,
                     ",\"platform\":\"tensord_%s\",\"backend\":\"tensord\",\"max_batch_size\":%zu",
                     model->info->format, model->max_batch);
    write_config_ports(out, model, signature->inputs, signature->input_count, true);
    write_config_ports(out, model, signature->outputs, signature->output_count, false);
    td_buffer_format(out, ",\"instance_group\":[{\"kind\":\"KIND_CPU\",\"count\":%zu}]",
                     queue->workers);
    if (model->info->is_stateful)
        td_buffer_format(out,
                         ",\"sequence_batching\":{\"max_sequence_idle_microseconds\":%" PRIu64 "}",
                         queue->sequence_idle_us);
    else if (model->max_batch)
        td_buffer_format(out,
                         ",\"dynamic_batching\":{\"preferred_batch_size\":[],"
                         "\"max_queue_delay_microseconds\":%" PRIu64 ",\"priority_levels\":%zu,"
                         "\"default_priority_level\":%zu,\"default_queue_policy\":{"
                         "\"timeout_action\":\"REJECT\",\"default_timeout_microseconds\":%" PRIu64
                         ",\"allow_timeout_override\":true,\"max_queue_size\":%zu}}",
                         queue->max_delay_us, queue->priority_levels, queue->default_priority,
                         queue->default_timeout_us, queue->max_queue_size);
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
    /* There is no cache, but perf_analyzer reads these without checking. */
    write_duration(out, "cache_hit", (td_duration){0});
    write_duration(out, "cache_miss", (td_duration){0});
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

td_status td_check_model_control(const td_http_request *http, const td_json_limits *limits,
                                 td_error *error) {
    td_envelope envelope;
    TD_TRY(parse_optional(http, limits, &envelope, error));
    const cJSON *parameters = td_json_member(envelope.root, "parameters"), *parameter;
    td_status status = TD_OK;
    cJSON_ArrayForEach(parameter, parameters) {
        td_string name = td_text(parameter->string);
        if (td_text_is(name, "config") || td_text_starts(name, "file:"))
            status = td_fail(error, TD_INVALID,
                             "a load cannot upload '%.*s'; put the files in the model repository",
                             TD_QUOTE(name));
    }
    td_envelope_free(&envelope);
    return status;
}
