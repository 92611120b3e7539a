/* Times a whole JSON request of one 224 x 224 x 3 tensor against cJSON parsing the same text, and
 * the reply against cJSON printing the same numbers. Each figure is the best of several turns. */
#include <cJSON.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/json/writer.h"
#include "api/v2/protocol.h"
#include "base/clock.h"
#include "base/numeric.h"

enum { COUNT = 224 * 224 * 3, TURNS = 9 };

typedef enum spelling { SHORTEST_FLOATS, PYTHON_FLOATS, PIXELS, SPELLING_COUNT } spelling;
enum { OUR_READ, THEIR_READ, OUR_WRITE, THEIR_WRITE, PHASE_COUNT };

static void write_request(spelling how, td_type type, td_buffer *body) {
    td_buffer_format(body,
                     "{\"inputs\":[{\"name\":\"x\",\"datatype\":\"%s\",\"shape\":[%d],\"data\":[",
                     td_types[type].name, COUNT);
    uint32_t state = 1;
    for (int i = 0; i < COUNT; i++) {
        state = state * 1664525 + 1013904223;
        float value = (float)(state >> 8) * 0x1p-23f - 1;
        td_buffer_text(body, !i ? "" : how == SHORTEST_FLOATS ? "," : ", ");
        if (how == SHORTEST_FLOATS)
            td_json_float(body, value);
        else
            td_buffer_format(body, "%.17g", how == PIXELS ? (double)(state >> 24) : value);
    }
    td_buffer_text(body, "]}]}");
}

static void keep_best(uint64_t *best, uint64_t start) {
    uint64_t ns = td_now_ns() - start;
    *best = *best ? TD_MIN(*best, ns) : ns;
}

static td_status take_turn(const td_presentation *model, td_string body, uint64_t *best,
                           td_error *error) {
    td_request request;
    td_reply reply = {0};
    uint64_t start = td_now_ns();
    td_request_init(&request, &td_v2_protocol, model, &td_api_default_limits,
                    &(td_http_request){.body = body});
    TD_TRY(td_request_decode(&request, error));
    keep_best(&best[OUR_READ], start);
    TD_TRY(td_tensor_clone(request.inputs, request.outputs, error));
    start = td_now_ns();
    TD_TRY(td_request_encode(&request, &(td_timing){0}, &reply, error));
    keep_best(&best[OUR_WRITE], start);

    start = td_now_ns();
    cJSON *tree = cJSON_ParseWithLength(body.data, body.size);
    keep_best(&best[THEIR_READ], start);
    start = td_now_ns();
    char *text = cJSON_PrintUnformatted(tree);
    keep_best(&best[THEIR_WRITE], start);

    td_status status = text && reply.status == 200 ? TD_OK : td_fail_memory(error);
    free(text);
    cJSON_Delete(tree);
    td_reply_free(&reply);
    td_request_free(&request);
    return status;
}

static td_status compare(spelling how, td_error *error) {
    static const char *const names[] = {"FP32, shortest", "FP32, 17 digits", "UINT8"};
    const td_port port = {
        .name = "x", .type = how == PIXELS ? TD_UINT8 : TD_FP32, .shape = {1, {COUNT}}};
    const td_signature signature = {"", &port, &port, 1, 1, .takes_rows = false};
    const td_model_info info = {"graph", &signature, .signature_count = 1};
    td_presentation model;
    TD_TRY(td_presentation_init(&model, &info, &(td_presentation_settings){.name = "m"}, error));
    td_buffer body = {0};
    write_request(how, port.type, &body);
    uint64_t best[PHASE_COUNT] = {0};
    td_status status = TD_OK;
    for (int turn = 0; turn < TURNS && status == TD_OK; turn++)
        status = take_turn(&model, (td_string){body.data, body.size}, best, error);
    printf("%-16s %5.2f MB", names[how], (double)body.size / 1e6);
    for (int phase = 0; phase < PHASE_COUNT; phase += 2) {
        double ours = (double)best[phase] / 1e6, theirs = (double)best[phase + 1] / 1e6;
        printf("   %s %5.2f ms, cJSON %6.2f ms (%4.1fx)", phase ? "write" : "read", ours, theirs,
               theirs / ours);
    }
    putchar('\n');
    td_buffer_free(&body);
    td_presentation_free(&model);
    return status;
}

int main(void) {
    for (spelling how = 0; how < SPELLING_COUNT; how++) {
        td_error error;
        if (compare(how, &error) != TD_OK) {
            fprintf(stderr, "%s\n", error.message);
            return 1;
        }
    }
    return 0;
}
