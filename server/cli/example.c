/* tensord example: a request that the model accepts, and the commands that send it. */
#include <ctype.h>

#include "api/cohere/rerank.h"
#include "api/json/writer.h"
#include "api/openai/embeddings.h"
#include "api/tei/protocols.h"
#include "api/v2/protocol.h"
#include "base/base64.h"
#include "base/text.h"
#include "server/cli/folder.h"
#include "server/cli/sample.h"
#include "server/cli/terminal.h"

#define LENGTH_HEADER "Inference-Header-Content-Length"

/* The usual way to ask a kind of text model. */
typedef struct text_route {
    const char *path;
    const td_protocol *protocol;
    const char *list, *element; /* JSON: up to the list of texts, and one of them. */
} text_route;

#define QUERY "\"" TD_SAMPLE_QUERY "\""

static const text_route text_routes[] = {
    [TD_TEXT_EMBEDDER] = {"/v1/embeddings", &td_openai_embeddings, "\"input\"", QUERY},
    [TD_TEXT_RERANKER] = {"/v2/rerank", &td_cohere_rerank, "\"query\":" QUERY ",\"documents\"",
                          "\"" TD_SAMPLE_PASSAGE "\""},
    [TD_TEXT_SEQUENCE_CLASSIFIER] = {"/predict", &td_tei_predict, "\"inputs\"", "[" QUERY "]"},
    [TD_TEXT_TOKEN_CLASSIFIER] = {"/predict", &td_tei_predict, "\"inputs\"", "[" QUERY "]"},
};

typedef struct example {
    td_folder folder;
    const char *url, *grpc_address;
    bool is_binary;
    td_sample_settings sample;
    td_loaded_model loaded;

    const text_route *route; /* NULL for v2. */
    td_buffer body, script, grpc_message;
    size_t json_bytes;
    const char *body_path, *script_path, *grpc_path;
} example;

static const td_flag flags[] = {
    {"folder", TD_FLAG_TEXT, offsetof(example, folder.path), "PATH",
     .help = "Where to write the files; NAME-example by default"},
    {"binary", TD_FLAG_SWITCH, offsetof(example, is_binary),
     .help = "Send and receive binary tensors, which are faster than JSON"},
    {"url", TD_FLAG_TEXT, offsetof(example, url), "URL", .help = "Where the server will listen"},
    {"grpc", TD_FLAG_TEXT, offsetof(example, grpc_address), "HOST:PORT",
     .help = "Where it will listen for gRPC"},
    {"name", TD_FLAG_TEXT, offsetof(example, loaded.name), "NAME",
     .help = "What the model will be served as; its own name by default"},
    {0},
};

static void append_binary(td_buffer *out, const td_tensor *tensor) {
    if (tensor->type != TD_STRING) {
        td_buffer_append(out, tensor->data, td_tensor_bytes(tensor));
        return;
    }
    const td_string *strings = tensor->data;
    for (size_t i = 0; i < td_tensor_count(tensor); i++) {
        td_buffer_append(out, &(uint32_t){(uint32_t)strings[i].size}, sizeof(uint32_t));
        td_buffer_append(out, strings[i].data, strings[i].size);
    }
}

static void write_input(const example *self, const td_tensor *input, td_buffer *out) {
    size_t count = td_tensor_count(input);
    TD_WRITE(out, "\n{");
    td_json_tensor_members(out, input->name, input->type, &input->shape);
    if (self->is_binary) {
        td_buffer_format(out, ",\"parameters\":{\"binary_data_size\":%zu}},",
                         input->type == TD_STRING
                             ? count * sizeof(uint32_t) + td_tensor_text_bytes(input)
                             : td_tensor_bytes(input));
    } else {
        TD_WRITE(out, ",\"data\":[");
        td_json_elements(out, input, 0, count);
        TD_WRITE(out, "]},");
    }
}

static void write_body(example *self, const td_tensor *inputs) {
    const td_signature *signature = self->loaded.signature;
    td_buffer *out = &self->body;
    TD_WRITE(out, "{");
    if (self->is_binary || self->loaded.signature_index) {
        TD_WRITE(out, "\"parameters\":{");
        if (self->is_binary)
            TD_WRITE(out, "\"binary_data_output\":true,");
        if (self->loaded.signature_index) {
            TD_WRITE(out, "\"signature\":");
            td_json_text(out, signature->name);
            TD_WRITE(out, ",");
        }
        td_json_close(out, '}');
        TD_WRITE(out, ",");
    }
    TD_WRITE(out, "\"inputs\":[");
    for (int i = 0; i < signature->input_count; i++)
        write_input(self, &inputs[i], out);
    td_json_close(out, ']');
    TD_WRITE(out, "}\n");
    self->json_bytes = out->size;
    for (int i = 0; self->is_binary && i < signature->input_count; i++)
        append_binary(out, &inputs[i]);
}

/* A ModelInferRequest, in the JSON that grpcurl reads. */
static void write_grpc_message(example *self, const td_tensor *inputs) {
    const td_signature *signature = self->loaded.signature;
    td_buffer *out = &self->grpc_message;
    TD_WRITE(out, "{\"model_name\":");
    td_json_text(out, self->loaded.name);
    if (self->loaded.signature_index) {
        TD_WRITE(out, ",\"parameters\":{\"signature\":{\"string_param\":");
        td_json_text(out, signature->name);
        TD_WRITE(out, "}}");
    }
    TD_WRITE(out, ",\"inputs\":[");
    for (int i = 0; i < signature->input_count; i++) {
        TD_WRITE(out, "\n{");
        td_json_tensor_members(out, inputs[i].name, inputs[i].type, &inputs[i].shape);
        TD_WRITE(out, "},");
    }
    td_json_close(out, ']');
    TD_WRITE(out, ",\"raw_input_contents\":[");
    for (int i = 0; i < signature->input_count; i++) {
        td_buffer raw = {0};
        append_binary(&raw, &inputs[i]);
        TD_WRITE(out, "\n\"");
        td_base64_encode((td_string){raw.data, raw.size}, out);
        TD_WRITE(out, "\",");
        out->failed |= raw.failed;
        td_buffer_free(&raw);
    }
    td_json_close(out, ']');
    TD_WRITE(out, "}\n");
}

static void write_text_body(example *self, size_t count) {
    td_buffer *out = &self->body;
    TD_WRITE(out, "{\"model\":");
    td_json_text(out, self->loaded.name);
    td_buffer_format(out, ",%s:[", self->route->list);
    for (size_t i = 0; i < count; i++)
        td_buffer_format(out, "\n%s,", self->route->element);
    td_json_close(out, ']');
    TD_WRITE(out, "}\n");
    self->json_bytes = out->size;
}

static const char *content_type(const example *self) {
    return self->is_binary ? "application/octet-stream" : TD_JSON_TYPE;
}

static void write_script(example *self) {
    td_buffer_format(&self->script,
                     "-- For wrk: posts the request that lies beside this script.\n"
                     "local folder = debug.getinfo(1, \"S\").source:match(\"^@(.*/)\") or \"\"\n"
                     "wrk.method = \"POST\"\n"
                     "wrk.body = assert(io.open(folder .. \"%s\", \"rb\")):read(\"*a\")\n"
                     "wrk.headers[\"Content-Type\"] = \"%s\"\n",
                     strrchr(self->body_path, '/') + 1, content_type(self));
    if (self->is_binary)
        td_buffer_format(&self->script, "wrk.headers[\"" LENGTH_HEADER "\"] = \"%zu\"\n",
                         self->json_bytes);
}

static bool is_among(unsigned char byte, const char *punctuation) {
    return isalnum(byte) || strchr(punctuation, byte);
}

/* Appends `before`, and then the word as a shell must be given it. */
static void add_word(td_buffer *out, const char *before, const char *word) {
    bool is_plain = true;
    for (const char *at = word; *at; at++)
        is_plain &= is_among((unsigned char)*at, "-_./:%");
    td_buffer_text(out, before);
    td_buffer_text(out, is_plain ? "" : "'");
    for (; *word; word++)
        td_buffer_append(out, *word == '\'' ? "'\\''" : word, *word == '\'' ? 4 : 1);
    td_buffer_text(out, is_plain ? "" : "'");
}

static void write_url(const example *self, td_buffer *out) {
    size_t length = strlen(self->url);
    td_buffer_text(out, strstr(self->url, "://") ? "" : "http://");
    td_buffer_append(out, self->url, length - (self->url[length - 1] == '/'));
    if (self->route) {
        td_buffer_text(out, self->route->path);
        return;
    }
    TD_WRITE(out, "/v2/models/");
    for (const unsigned char *at = (const unsigned char *)self->loaded.name; *at; at++)
        td_buffer_format(out, is_among(*at, "-_.~") ? "%c" : "%%%02X", *at);
    TD_WRITE(out, "/infer");
}

static td_status print_commands(const example *self, td_error *error) {
    const td_loaded_model *loaded = &self->loaded;
    td_buffer url = {0}, text = {0}, *out = &text;
    write_url(self, &url);
    const char *target = url.failed ? "" : url.data;
    TD_WRITE(out, "# With the model served, as by\n#   tensord serve");
    /* A line break in a name would end the comment. */
    if (loaded->path && !strchr(loaded->path, '\n'))
        add_word(out, " ", loaded->path);
    if (strcmp(loaded->usual_name, loaded->name) != 0 && !strchr(loaded->name, '\n'))
        add_word(out, " --name ", loaded->name);
    td_buffer_format(out, "\n# send one request of %s:\ncurl -sS -H 'Content-Type: %s'",
                     td_bytes_text(self->body.size).text, content_type(self));
    if (self->is_binary)
        td_buffer_format(out, " -H '" LENGTH_HEADER ": %zu' -o reply.bin", self->json_bytes);
    add_word(out, " --data-binary @", self->body_path);
    add_word(out, " ", target);
    td_buffer_format(out, "\n# or the same to a server that has --grpc-port:\ngrpcurl %s-d @",
                     td_text_starts(td_text(self->url), "https:") ? "" : "-plaintext ");
    add_word(out, " -max-msg-sz 2147483647 ", self->grpc_address);
    add_word(out, " inference.GRPCInferenceService/ModelInfer < ", self->grpc_path);
    add_word(out, "\n# or many:\nwrk -t 1 -c 16 -d 10s --latency -s ", self->script_path);
    add_word(out, " ", target);
    TD_WRITE(out, "\n");
    out->failed |= url.failed;
    td_buffer_free(&url);
    return td_print_buffer(out, error);
}

/* The request is decoded and run as the server would, so none is written that it would refuse. */
static td_status verify_body(example *self, td_error *error) {
    td_loaded_model *loaded = &self->loaded;
    if (self->body.failed)
        return td_fail_memory(error);
    if (self->body.size > loaded->limits.body_bytes)
        return td_fail(error, TD_OVER_LIMIT, "it would pass the limit of %zu bytes (--max-body)",
                       loaded->limits.body_bytes);
    char length[24];
    snprintf(length, sizeof length, "%zu", self->json_bytes);
    td_http_request message = {.header_length = length, .body = {self->body.data, self->body.size}};
    td_request request;
    td_request_init(&request, self->route ? self->route->protocol : &td_v2_protocol,
                    &loaded->presentation, &loaded->limits, &message);
    td_status status = td_request_decode(&request, error);
    if (status == TD_OK)
        status = td_loaded_model_answer(loaded, &request, error);
    td_request_free(&request);
    return status;
}

static td_status make(example *self, const char *path, td_error *error) {
    td_loaded_model *loaded = &self->loaded;
    td_tensor *inputs;
    TD_TRY(td_loaded_model_open(loaded, path, error));
    TD_TRY(td_sample_make(loaded, &self->sample, &inputs, error));
    if (loaded->text && !self->is_binary && !loaded->signature_name) {
        self->route = &text_routes[td_text_model_describe(loaded->text)->kind];
        write_text_body(self, td_tensor_count(inputs));
    } else {
        write_body(self, inputs);
    }
    if (verify_body(self, error) != TD_OK) {
        td_error_prefix(error, "the made-up request fails");
        return error->status;
    }
    if (!self->folder.path &&
        !(self->folder.path = td_pool_format(&loaded->pool, "%s-example", loaded->name)))
        return td_fail_memory(error);
    TD_TRY(td_folder_write(&self->folder, "request", self->is_binary ? "bin" : "json", &self->body,
                           &self->body_path, error));
    write_script(self);
    TD_TRY(td_folder_write(&self->folder, "post", "lua", &self->script, &self->script_path, error));
    write_grpc_message(self, inputs);
    TD_TRY(td_folder_write(&self->folder, "grpc", "json", &self->grpc_message, &self->grpc_path,
                           error));
    return print_commands(self, error);
}

static int run(int argc, char **argv) {
    const td_command *command = &td_example_command;
    char url[48];
    snprintf(url, sizeof url, "http://%s:%d", TD_DEFAULT_HOST, TD_DEFAULT_PORT);
    example self = {.url = url, .grpc_address = TD_DEFAULT_HOST ":8001"};
    td_loaded_model_init(&self.loaded);
    const td_flag_group groups[] = {
        {"Files and commands", flags, &self},
        {"Model", td_loaded_model_flags, &self.loaded},
        {"Made-up inputs", td_sample_flags, &self.sample},
        {"Engine", td_engine_flags, &self.loaded.engine},
        {"The server's limits on one request", td_request_flags, &self.loaded.limits},
        {0},
    };
    if (td_parse_flags(command, groups, argc, argv) != 1)
        td_usage_error(command, "expected one model");
    if (self.loaded.name && strchr(self.loaded.name, '/'))
        td_usage_error(command, "--name cannot hold a slash, since it is one part of a URL");
    td_sample_check(command, &self.sample);

    td_error error;
    td_status status = make(&self, argv[0], &error);
    td_buffer_free(&self.body);
    td_buffer_free(&self.script);
    td_buffer_free(&self.grpc_message);
    td_folder_free(&self.folder);
    td_loaded_model_free(&self.loaded);
    return td_exit_code(command, status, &error);
}

const td_command td_example_command = {
    "example", "MODEL", "Write a valid request and a load test for a model",
    "Writes a request with made-up inputs and a script for wrk, and prints the curl, grpcurl\n"
    "and wrk commands that send it. It runs the request first, and contacts no server.\n\n"
    "  tensord example mobilenet.tflite --binary\n"
    "  tensord example encoder.onnx --shape 1x128 --rows 4\n",
    run};
