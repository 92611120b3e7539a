/* Requests without a socket or a model: what is decoded when, and what damage does. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "api/http/negotiation.h"
#include "api/tf_serving/predict.h"
#include "api/v2/protocol.h"
#include "api/v2/stream.h"
#include "base/text.h"

static const td_port port = {
    .name = "x",
    .type = TD_INT8,
    .shape = {2, {TD_ANY_SIZE, 2}},
    .example = {2, {1, 2}},
    .quant = {1, .scales = (const float[]){0.5f}, .zero_points = (const int32_t[]){1}},
};
static const td_signature signature = {"serving_default",  &port, &port, 1, 1, true,
                                       .merges_rows = true};
static const td_model_info info = {"tflite", &signature, .signature_count = 1};
static td_presentation model;

static int present(void **state) {
    (void)state;
    td_error error;
    return td_presentation_init(&model, &info, &(td_presentation_settings){.name = "m"}, &error);
}

static int withdraw(void **state) {
    (void)state;
    td_presentation_free(&model);
    return 0;
}

static td_stage quick_stage(const char *json, size_t binary_bytes) {
    td_buffer body = {0}, length = {0};
    td_buffer_text(&body, json);
    td_buffer_format(&length, "%zu", body.size);
    td_buffer_format(&body, "%*s", (int)binary_bytes, "");
    td_request request;
    td_error error;
    td_request_init(
        &request, &td_v2_protocol, &model, &td_api_default_limits,
        &(td_http_request){.header_length = length.data, .body = {body.data, body.size}});
    assert_int_equal(td_request_decode_quickly(&request, &error), TD_OK);
    td_stage stage = request.stage;
    assert_int_equal(td_request_decode(&request, &error), TD_OK);
    assert_int_equal(request.stage, TD_STAGE_DECODED);
    td_request_free(&request);
    td_buffer_free(&body);
    td_buffer_free(&length);
    return stage;
}

#define INPUT(type, rows, rest)                                                                    \
    "{\"inputs\":[{\"name\":\"x\",\"datatype\":\"" type "\",\"shape\":[" rows ",2]," rest "}]}"
#define BINARY(bytes) "\"parameters\":{\"binary_data_size\":" bytes "}"

static void only_small_work_is_done_quickly(void **state) {
    (void)state;
    assert_int_equal(quick_stage(INPUT("FP32", "1", "\"data\":[1,2]"), 0), TD_STAGE_DECODED);
    assert_int_equal(quick_stage(INPUT("INT8", "50000", BINARY("100000")), 100000),
                     TD_STAGE_DECODED);
    assert_int_equal(quick_stage("", 100000), TD_STAGE_DECODED);
    assert_int_equal(quick_stage(INPUT("FP32", "50000", BINARY("400000")), 400000),
                     TD_STAGE_SCHEDULED);
    td_buffer padded = {0};
    td_buffer_format(&padded, "%100000s", INPUT("INT8", "1", "\"data\":[1,2]"));
    assert_int_equal(quick_stage(padded.data, 0), TD_STAGE_UNREAD);
    td_buffer_free(&padded);
}

/* The HTTP status, with a model that returns its input. The body has no more slack than promised.
 */
static int answer(const td_protocol *protocol, td_string text) {
    char *body = calloc(text.size + 1 + TD_SLACK, 1);
    assert_non_null(body);
    td_http_request http = {.body = {memcpy(body, text.data, text.size), text.size}};
    td_request request;
    td_reply reply = {0};
    td_error error;
    td_request_init(&request, protocol, &model, &td_api_default_limits, &http);
    if (td_request_decode(&request, &error) == TD_OK) {
        assert_int_equal(td_port_check(&port, request.inputs->type, &request.inputs->shape, &error),
                         TD_OK);
        assert_int_equal(td_tensor_clone(request.inputs, request.outputs, &error), TD_OK);
        assert_int_equal(td_request_encode(&request, &(td_timing){0}, &reply, &error), TD_OK);
    } else {
        td_reply_failure(&reply, &error);
    }
    int status = reply.status;
    td_reply_free(&reply);
    td_request_free(&request);
    free(body);
    return status;
}

static void check_damage(const td_protocol *protocol, const char *good) {
    size_t size = strlen(good);
    assert_int_equal(answer(protocol, td_text(good)), 200);
    for (size_t cut = 0; cut < size; cut++)
        assert_int_equal(answer(protocol, (td_string){good, cut}), 400);
    static const char marks[] = "\"\\[]{},:-0e \xff";
    for (size_t at = 0; at < size; at++) {
        for (size_t mark = 0; mark < sizeof marks; mark++) {
            char damaged[512];
            memcpy(damaged, good, size + 1);
            damaged[at] = marks[mark];
            int status = answer(protocol, (td_string){damaged, size});
            assert_true(status == 200 || status == 400);
        }
    }
}

static void damaged_bodies_are_answered_or_refused(void **state) {
    (void)state;
    check_damage(&td_v2_protocol,
                 "{\"id\":\"a\\u00e9\\\"\",\"parameters\":{\"sequence_id\":7,\"priority\":1},"
                 "\"inputs\":[{\"data\":[[1.5,-2e0],[3,NaN]],\"name\":\"x\",\"datatype\":\"FP32\","
                 "\"shape\":[2,2]}],\"outputs\":[{\"name\":\"x\",\"parameters\":{\"top\":1}}]}");
    check_damage(&td_tf_protocol,
                 "{\"signature_name\":\"\",\"instances\":[{\"x\":[1,2]}, {\"x\":[3,4]}]}");
    check_damage(&td_tf_protocol, "{\"inputs\":{\"x\":[[1,2]]}}");
}

static void rows_of_a_stream_open_and_close_a_sequence_once(void **state) {
    (void)state;
    static const char body[TD_SLACK + 8] = "abcdef";
    const td_field query[] = {
        {"sequence_id", "s"}, {"sequence_start", NULL}, {"sequence_end", "1"}};
    td_http_request message = {
        .header_length = "0", .query = query, .query_count = 3, .body = {body, 6}};
    td_stream stream;
    td_error error;
    assert_int_equal(td_stream_open(&stream, &model, &td_api_default_limits, &message, &error),
                     TD_OK);
    assert_int_equal(stream.count, 3);
    for (size_t row = 0; row < 3; row++) {
        td_request item;
        td_stream_item(&stream, &model, row, &item);
        assert_int_equal(td_request_decode_quickly(&item, &error), TD_OK);
        assert_string_equal(item.schedule.sequence_id, "s");
        assert_int_equal(item.schedule.sequence_start, row == 0);
        assert_int_equal(item.schedule.sequence_end, row == 2);
        assert_int_equal(td_tensor_bytes(item.inputs), 2);
        assert_memory_equal(item.inputs->data, body + 2 * row, 2);
        td_request_free(&item);
    }
    td_stream_free(&stream);
}

static void headers_are_weighed(void **state) {
    (void)state;
    assert_true(td_prefers("br, GZip ; q=0.5, deflate;q=0.25", "gzip", "deflate"));
    assert_false(td_prefers("gzip;q=0.5, deflate", "gzip", "deflate"));
    assert_false(td_prefers("gzip;q=0", "gzip", "deflate"));
    assert_false(td_prefers("*/*", "application/x-npy", "application/json"));
    assert_false(td_prefers(NULL, "gzip", "deflate"));
    td_string header = td_text("form-data; filename=\"a;name=b\"; Name = c");
    assert_true(td_text_is(td_header_parameter(header, "name"), "c"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_small_work_is_done_quickly),
        cmocka_unit_test(damaged_bodies_are_answered_or_refused),
        cmocka_unit_test(rows_of_a_stream_open_and_close_a_sequence_once),
        cmocka_unit_test(headers_are_weighed),
    };
    return cmocka_run_group_tests(tests, present, withdraw);
}
