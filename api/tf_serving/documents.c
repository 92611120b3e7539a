#include "api/tf_serving/documents.h"

#include <inttypes.h>

#include "api/json/writer.h"

void td_describe_tf_status(const td_index_entry *versions, size_t count, td_reply *reply) {
    static const char *const states[] = {
        [TD_VERSION_READY] = "AVAILABLE",
        [TD_VERSION_LOADING] = "LOADING",
        [TD_VERSION_UNAVAILABLE] = "END",
    };
    td_buffer *out = &reply->text;
    bool is_ready = false;
    TD_WRITE(out, "{\"model_version_status\":[");
    for (size_t i = 0; i < count; i++) {
        const td_index_entry *entry = &versions[i];
        bool has_failed = entry->state == TD_VERSION_UNAVAILABLE && entry->has_failed;
        is_ready |= entry->state == TD_VERSION_READY;
        td_buffer_format(out,
                         "{\"version\":\"%" PRId64 "\",\"state\":\"%s\","
                         "\"status\":{\"error_code\":\"%s\",\"error_message\":",
                         entry->version < 0 ? 0 : entry->version, states[entry->state],
                         has_failed ? "UNKNOWN" : "OK");
        td_json_text(out, has_failed ? entry->reason : "");
        TD_WRITE(out, "}},");
    }
    td_json_close(out, ']');
    /* KServe's v1 client reads these two. */
    TD_WRITE(out, ",\"name\":");
    td_json_text(out, count ? versions->name : "");
    td_buffer_format(out, ",\"ready\":%s}", is_ready ? "true" : "false");
    td_reply_finish(reply, 200, TD_JSON_TYPE);
}

static const char *dtype(td_type type) {
    static const char *const unlike_v2[TD_TYPE_COUNT] = {
        [TD_FP16] = "HALF",   [TD_BF16] = "BFLOAT16", [TD_FP32] = "FLOAT",
        [TD_FP64] = "DOUBLE", [TD_STRING] = "STRING",
    };
    return unlike_v2[type] ? unlike_v2[type] : td_types[type].name;
}

static void write_ports(td_buffer *out, const td_port *ports, int count) {
    TD_WRITE(out, "{");
    for (const td_port *port = ports; port < ports + count; port++) {
        td_json_text(out, port->name);
        td_buffer_format(out, ":{\"dtype\":\"DT_%s\",\"tensor_shape\":{\"dim\":[",
                         dtype(port->type));
        for (int axis = 0; !port->has_any_rank && axis < port->shape.rank; axis++)
            td_buffer_format(out, "{\"size\":\"%" PRId64 "\",\"name\":\"\"},",
                             port->shape.dims[axis]);
        td_json_close(out, ']');
        td_buffer_format(out,
                         ",\"unknown_rank\":%s},\"name\":", port->has_any_rank ? "true" : "false");
        td_json_text(out, port->alias ? port->alias : port->name);
        TD_WRITE(out, "},");
    }
    td_json_close(out, '}');
}

void td_describe_tf_metadata(const td_presentation *model, td_reply *reply) {
    td_buffer *out = &reply->text;
    TD_WRITE(out, "{\"model_spec\":{\"name\":");
    td_json_text(out, model->name);
    td_buffer_format(out,
                     ",\"signature_name\":\"\",\"version\":\"%" PRId64 "\"},"
                     "\"metadata\":{\"signature_def\":{\"signature_def\":{",
                     model->version);
    for (int i = 0; i < model->info->signature_count; i++) {
        const td_signature *signature = &model->info->signatures[i];
        td_json_text(out, signature->name);
        TD_WRITE(out, ":{\"inputs\":");
        write_ports(out, signature->inputs, signature->input_count);
        TD_WRITE(out, ",\"outputs\":");
        write_ports(out, signature->outputs, signature->output_count);
        TD_WRITE(out, ",\"method_name\":\"tensorflow/serving/predict\"},");
    }
    td_json_close(out, '}');
    TD_WRITE(out, "}}}");
    td_reply_finish(reply, 200, TD_JSON_TYPE);
}
