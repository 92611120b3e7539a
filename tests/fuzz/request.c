/* A request, from its bytes to those of its reply, for models that return their inputs, and for
 * tiny text models.
 *
 * An input is lines of "NAME VALUE", an empty line and the body. The names are `model`, `route`
 * (stream, or one of `protocols`) and those in `read_head`; any other is a field of the query. */
#include <stdlib.h>
#include <string.h>

#include "api/cohere/rerank.h"
#include "api/grpc/documents.h"
#include "api/grpc/message.h"
#include "api/grpc/protocols.h"
#include "api/grpc/reflection.h"
#include "api/openai/embeddings.h"
#include "api/tei/protocols.h"
#include "api/text/body.h"
#include "api/tf_serving/predict.h"
#include "api/v2/protocol.h"
#include "api/v2/stream.h"
#include "base/text.h"
#include "engine/formats/npy/npy.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_FIELDS = 16, MOST_PORTS = 2 };

static const td_api_limits limits = {.body_bytes = 64 << 10,
                                     .json = {.envelope_bytes = 4 << 10, .depth = 16},
                                     .image_pixels = 128 * 128,
                                     .sound_samples = 4096,
                                     .rows = 8};

enum { ANY = TD_ANY_SIZE };

/* The tensors are "x" and, if it has a type, "y". A first size of ANY counts rows. */
static const struct {
    const char *name;
    td_type type;
    td_shape shape;
    bool is_quantised;
    td_type second_type;
} models[] = {
    {"FP32", .type = TD_FP32, {2, {ANY, 3}}},
    {"FP16", .type = TD_FP16, {2, {ANY, 3}}},
    {"BF16", .type = TD_BF16, {2, {ANY, 3}}},
    {"FP64", .type = TD_FP64, {2, {ANY, 3}}},
    {"BOOL", .type = TD_BOOL, {2, {ANY, 3}}},
    {"UINT8", .type = TD_UINT8, {2, {ANY, 3}}},
    {"INT16", .type = TD_INT16, {2, {ANY, 3}}, true},
    {"INT32", .type = TD_INT32, {2, {ANY, 3}}},
    {"INT64", .type = TD_INT64, {2, {ANY, 3}}},
    {"UINT64", .type = TD_UINT64, {2, {ANY, 3}}},
    {"BYTES", .type = TD_STRING, {2, {ANY, ANY}}},
    {"COMPLEX64", .type = TD_COMPLEX64, {1, {3}}},
    {"scalar", .type = TD_INT32, {0, {0}}},
    {"blob", .type = TD_STRING, {0, {0}}},
    {"free", .type = TD_FP32, {3, {2, ANY, ANY}}},
    {"pair", .type = TD_INT8, {2, {ANY, 3}}, true, TD_STRING},
    {"rgb", .type = TD_UINT8, {4, {ANY, 5, 7, 3}}, true},
    {"signed", .type = TD_INT8, {4, {ANY, 9, 2, 4}}, true},
    {"planar", .type = TD_FP32, {4, {ANY, 3, 6, 5}}},
    {"grey", .type = TD_FP16, {3, {ANY, 6, 5}}},
    {"sound", .type = TD_FP32, {3, {ANY, 2, 16}}},
    {"cropped", .type = TD_FP32, {4, {ANY, 3, 4, 3}}},
    {"letterbox", .type = TD_FP32, {4, {ANY, 6, 5, 3}}},
    {"any_size", .type = TD_UINT8, {4, {ANY, ANY, ANY, 3}}},
};

static const struct {
    const char *route;
    const td_protocol *protocol;
} protocols[] = {
    {"predict", &td_tf_protocol},
    {"embeddings", &td_openai_embeddings},
    {"cohere", &td_cohere_rerank},
    {"embed", &td_tei_embed},
    {"embed_all", &td_tei_embed_all},
    {"rerank", &td_tei_rerank},
    {"classify", &td_tei_predict},
    {"tokenize", &td_tei_tokenize},
    {"pipeline", &td_tei_pipeline},
    {"ModelInfer", &td_grpc_infer_protocol},
    {"ModelStreamInfer", &td_grpc_stream_protocol},
    {"Predict", &td_grpc_predict_protocol},
};

/* As in the server, a text protocol reaches only the models that suit it. */
static const td_protocol *protocol_for(const char *route, const td_presentation *model) {
    unsigned kind = model->text ? 1u << td_text_model_describe(model->text)->kind : 0;
    for (size_t i = 0; i < TD_COUNT_OF(protocols); i++) {
        const td_protocol *next = protocols[i].protocol;
        if (strcmp(protocols[i].route, route) == 0 &&
            (!next->text_kinds || (next->text_kinds | next->other_text_kinds) & kind))
            return next;
    }
    return &td_v2_protocol;
}

typedef struct echo {
    td_port ports[MOST_PORTS];
    td_signature signatures[2];
    td_model_info info;
    td_presentation presentation;
} echo;

static td_status present(const char *name, echo *self, td_error *error) {
    static const float scale = 0.5f;
    static const int32_t zero_point = 3;
    static const td_label_file labels = {NULL, {"cat\n\"dog\"\n", 10}};
    const td_text_model *text = fuzz_text_model(name);
    if (text)
        return td_presentation_init(&self->presentation,
                                    td_model_describe(td_text_model_engine(text)),
                                    &(td_presentation_settings){.name = "m", .text = text}, error);
    size_t index = TD_COUNT_OF(models) - 1;
    while (index && strcmp(models[index].name, name) != 0)
        index--;
    td_port port = {.name = "x", "x:0", models[index].type, models[index].shape};
    port.example = port.shape;
    for (int axis = 0; axis < port.shape.rank; axis++)
        port.example.dims[axis] = llabs(port.shape.dims[axis]);
    self->ports[1] = port;
    self->ports[1].name = "y";
    self->ports[1].alias = NULL;
    self->ports[1].type = models[index].second_type;
    if (models[index].is_quantised)
        port.quant = (td_quant){1, .scales = &scale, .zero_points = &zero_point};
    self->ports[0] = port;
    int count = models[index].second_type ? 2 : 1;
    bool takes_rows = port.shape.dims[0] == ANY;
    self->signatures[0] = (td_signature){
        "serving_default", self->ports, self->ports, count, count, .takes_rows = takes_rows};
    self->signatures[1] =
        (td_signature){"first", self->ports, self->ports, 1, 1, .takes_rows = takes_rows};
    self->info = (td_model_info){"graph", self->signatures, .signature_count = 2};
    td_presentation_settings settings = {
        .name = "m", .label_files = &labels, .label_file_count = strcmp(name, "sound") != 0};
    td_channel_values numbers = {{1, 2, 3}, port.shape.rank == 4 ? 3 : 1};
    td_declared flags = {.image = {.mean = numbers, .std = numbers},
                         .sources = {[TD_SETTING_MEAN] = "flag", [TD_SETTING_STD] = "flag"}};
    if (strcmp(name, "cropped") == 0 || strcmp(name, "letterbox") == 0) {
        TD_TRY(td_declared_set(&flags, TD_SETTING_RESIZE, *name == 'c' ? "shorter" : name, "flag",
                               error));
        TD_TRY(td_declared_set(&flags, TD_SETTING_RESIZE_FILTER, "bicubic", "flag", error));
    }
    settings.flags = td_types[port.type].is_float ? &flags : NULL;
    return td_presentation_init(&self->presentation, &self->info, &settings, error);
}

typedef struct parsed {
    const char *model, *route;
    td_http_request message;
    td_field query[MOST_FIELDS];
} parsed;

static void read_head(char *head, parsed *self) {
    td_http_request *message = &self->message;
    const struct {
        const char *name, **value;
    } headers[] = {
        {"model", &self->model},
        {"route", &self->route},
        {"content-type", &message->content_type},
        {"content-encoding", &message->content_encoding},
        {"accept", &message->accept},
        {"accept-encoding", &message->accept_encoding},
        {"header-length", &message->header_length},
    };
    while (head && message->query_count < MOST_FIELDS) {
        char *value = strsep(&head, "\n");
        const char *name = strsep(&value, " ");
        size_t i = 0;
        while (i < TD_COUNT_OF(headers) && strcmp(headers[i].name, name) != 0)
            i++;
        if (i < TD_COUNT_OF(headers) && value)
            *headers[i].value = value;
        else
            self->query[message->query_count++] = (td_field){name, value};
    }
    message->query = self->query;
}

/* A text's answer is made of its ids. */
static void answer_texts(const td_request *request, fuzz_outcome *outcome) {
    const td_text_model *model = request->model->text;
    const td_texts *texts = request->texts;
    FUZZ_REQUIRE(texts->count && texts->count <= limits.rows);
    for (size_t i = 0; i < texts->job_count; i++) {
        const td_text_job *job = &texts->jobs[i];
        const td_encoding *tokens = &job->input->tokens;
        FUZZ_REQUIRE(tokens->count && tokens->count <= td_text_model_describe(model)->max_tokens);
        fuzz_note(outcome, tokens->ids, tokens->count * sizeof *tokens->ids);
        for (size_t k = td_text_output_count(model, job->input, job->output); k--;)
            job->values[k] = (float)tokens->ids[k % tokens->count];
    }
}

/* The engine relies on decoded inputs suiting their ports. */
static td_status decode_and_run(td_request *request, fuzz_outcome *outcome, td_error *error) {
    TD_TRY(td_request_decode_quickly(request, error));
    TD_TRY(td_request_decode(request, error));
    if (request->texts) {
        answer_texts(request, outcome);
        return TD_OK;
    }
    const td_signature *signature = &request->model->info->signatures[request->schedule.signature];
    FUZZ_REQUIRE(request->schedule.rows <= limits.rows);
    for (int i = 0; i < signature->input_count; i++) {
        const td_tensor *input = &request->inputs[i];
        FUZZ_REQUIRE(td_port_check(&signature->inputs[i], input->type, &input->shape, error) ==
                     TD_OK);
        fuzz_note_tensor(outcome, input);
        if (i >= signature->output_count)
            continue;
        TD_TRY(td_tensor_clone(input, &request->outputs[i], error));
        request->outputs[i].quant = signature->outputs[i].quant;
    }
    return TD_OK;
}

static void answer(const td_protocol *protocol, const td_presentation *model,
                   const td_http_request *message, fuzz_outcome *outcome) {
    td_request request;
    td_reply reply = {0};
    td_error error;
    td_request_init(&request, protocol, model, &limits, message);
    const char *name;
    if (protocol->text_kinds)
        fuzz_note_status(
            outcome, td_text_body_model(message, &limits, &request.pool, &name, &error), &error);
    if (!fuzz_note_status(outcome, decode_and_run(&request, outcome, &error), &error) ||
        td_request_encode(&request, &(td_timing){0}, &reply, &error) != TD_OK)
        protocol->write_failure(&reply, &error);
    /* gRPC calls a malformed message an internal error. */
    FUZZ_REQUIRE(reply.status != 500 || strstr(error.message, "is not the protobuf"));
    outcome->answers += reply.status == 200;
    outcome->ran_out_of_memory |= reply.status == 503;
    fuzz_note(outcome, &reply.status, sizeof reply.status);
    /* The reply holds timings, so it is read but not compared. */
    for (size_t i = 0; i < reply.segment_count; i++)
        fuzz_hash(0, reply.segments[i].data, reply.segments[i].size);
    td_reply_free(&reply);
    td_request_free(&request);
}

static void answer_stream(const td_presentation *model, const td_http_request *message,
                          fuzz_outcome *outcome) {
    td_stream stream;
    td_buffer events = {0};
    td_error error;
    bool is_open =
        fuzz_note_status(outcome, td_stream_open(&stream, model, &limits, message, &error), &error);
    for (size_t i = 0; is_open && i < stream.count; i++) {
        td_request item;
        td_stream_item(&stream, model, i, &item);
        if (fuzz_note_status(outcome, decode_and_run(&item, outcome, &error), &error) &&
            td_stream_result(&item, &(td_timing){0}, &events, &error) == TD_OK)
            outcome->answers++;
        else
            td_stream_error(&item, &error, &events);
        td_request_free(&item);
    }
    if (is_open)
        td_stream_summary(&stream, 0, 0, 0, &events);
    outcome->ran_out_of_memory |= events.failed;
    td_buffer_free(&events);
    td_stream_free(&stream);
}

static td_string body_of(td_string input) {
    const char *gap = memmem(input.data, input.size, "\n\n", 2);
    return gap ? (td_string){gap + 2, input.size - (size_t)(gap + 2 - input.data)} : input;
}

void fuzz_request(td_string input, unsigned variant, fuzz_outcome *outcome) {
    (void)variant;
    td_pool pool = {0};
    td_string body = body_of(input);
    char *head = td_pool_string(&pool, input.data, input.size - body.size);
    body.data = td_pool_string(&pool, body.data, body.size);
    parsed request = {"", "", .message.body = body};
    read_head(head, &request);
    echo model = {0};
    td_error error;
    td_status status =
        head && body.data ? present(request.model, &model, &error) : td_fail_memory(&error);
    if (fuzz_note_status(outcome, status, &error)) {
        if (strcmp(request.route, "stream") == 0)
            answer_stream(&model.presentation, &request.message, outcome);
        else
            answer(protocol_for(request.route, &model.presentation), &model.presentation,
                   &request.message, outcome);
        td_presentation_free(&model.presentation);
    }
    td_pool_clear(&pool);
}

static void inflate_in_slices(td_string packed, fuzz_outcome *outcome) {
    td_buffer copy = {0}, plain = {0};
    td_error error;
    td_buffer_append(&copy, packed.data, packed.size);
    td_grpc_inflater *inflater = td_grpc_inflater_new(&copy);
    for (bool has_ended = false; inflater && !has_ended && plain.size < limits.body_bytes;)
        if (!fuzz_note_status(outcome, td_grpc_inflate(inflater, 97, &plain, &has_ended, &error),
                              &error))
            break;
    outcome->ran_out_of_memory |= !inflater;
    td_grpc_inflater_free(inflater);
    td_buffer_free(&copy);
    td_buffer_free(&plain);
}

/* The body also goes to every reader of gRPC's other messages and headers. */
void fuzz_grpc(td_string input, unsigned variant, fuzz_outcome *outcome) {
    static td_schema *schema;
    fuzz_request(input, variant, outcome);
    bool is_broken = false;
    td_proto message = {body_of(input), &is_broken};
    td_buffer out = {0};
    td_error error;
    td_string name;
    int64_t version;
    inflate_in_slices(message.bytes, outcome);
    td_grpc_read_timeout(message.bytes, &(uint64_t){0});
    td_grpc_escape(message.bytes, &out);
    td_grpc_write_stream_error(message.bytes, message.bytes, &out);
    if (fuzz_note_status(outcome, td_grpc_check(message.bytes, &error), &error)) {
        fuzz_note_status(outcome, td_grpc_read_model_name(message, &name, &version, &error),
                         &error);
        fuzz_note_status(outcome, td_grpc_read_model_spec(message, &name, &version, &error),
                         &error);
        td_grpc_index_body(message, &out);
        td_grpc_control_body(message, &out);
        td_grpc_region_body(message, &out);
        if (schema || (schema = td_schema_new()))
            td_grpc_reflect(schema, message, &out);
    }
    outcome->ran_out_of_memory |= out.failed;
    td_buffer_free(&out);
}

/* An array that is read must be the same when written and read again. */
static td_status read_npy(td_string file, bool writes_back, fuzz_outcome *outcome,
                          td_error *error) {
    td_npy npy;
    TD_TRY(td_npy_parse(file.data, file.size, &npy, error));
    FUZZ_REQUIRE(npy.tensor_bytes <= 17 * file.size);
    td_tensor tensor = {.type = npy.type, npy.shape, .data = td_alloc_padded(npy.tensor_bytes)};
    if (!tensor.data)
        return td_fail_memory(error);
    td_npy_copy(&npy, tensor.data);
    fuzz_note_tensor(outcome, &tensor);
    td_buffer written = {0};
    td_status status = writes_back ? td_npy_write(&written, &tensor, error) : TD_OK;
    if (writes_back && status == TD_OK) {
        fuzz_outcome first = {0}, again = {0};
        fuzz_note_tensor(&first, &tensor);
        status = read_npy((td_string){written.data, written.size}, false, &again, error);
        FUZZ_REQUIRE(status == TD_NO_MEMORY || first.digest == again.digest);
    }
    td_buffer_free(&written);
    free(tensor.data);
    return status;
}

void fuzz_upload(td_string input, unsigned variant, fuzz_outcome *outcome) {
    td_error error;
    fuzz_request(input, variant, outcome);
    fuzz_note_status(outcome, read_npy(body_of(input), true, outcome, &error), &error);
}
