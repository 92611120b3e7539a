/* Writes an Open Inference Protocol reply: its JSON, and the binary tensors behind it. */
#include "api/core/sound.h"
#include "api/core/texts.h"
#include "api/json/writer.h"
#include "api/v2/bodies.h"

/* Copying less than this costs less than sending it as a run of its own. */
enum { COPIED_BYTES = 16384 };

/* The members that say which class each of the top scores belongs to. */
static void write_classes(const td_shown_output *shown, td_buffer *out) {
    size_t count = td_tensor_count(&shown->tensor);
    if (shown->labels->warning) {
        TD_WRITE(out, ",\"warning\":");
        td_json_text(out, shown->labels->warning);
    }
    if (shown->labels->count) {
        TD_WRITE(out, ",\"labels\":[");
        for (size_t i = 0; i < count; i++) {
            td_json_string(out, td_label(shown->labels, (size_t)shown->indices[i]));
            TD_WRITE(out, ",");
        }
        td_json_close(out, ']');
    }
    TD_WRITE(out, ",\"indices\":[");
    td_json_elements(out, &(td_tensor){.type = TD_INT64, .data = (void *)shown->indices}, 0, count);
    TD_WRITE(out, "]");
}

static void write_span(const td_span *span, size_t bytes, td_buffer *out) {
    TD_WRITE(out, ",\"parameters\":{\"shared_memory_region\":");
    td_json_text(out, span->region->name);
    td_buffer_format(out, ",\"shared_memory_offset\":%zu,\"shared_memory_byte_size\":%zu}},",
                     (size_t)span->offset, bytes);
}

static void write_object(const td_object *object, const td_labels *labels, td_buffer *out) {
    TD_WRITE(out, "{\"index\":");
    td_json_integer(out, object->index);
    TD_WRITE(out, ",\"label\":");
    td_json_string(out, td_label(labels, object->index));
    TD_WRITE(out, ",\"score\":");
    td_json_float(out, object->score);
    TD_WRITE(out, ",\"box\":[");
    td_json_elements(out, &(td_tensor){.type = TD_FP32, .data = (void *)object->box}, 0,
                     TD_COUNT_OF(object->box));
    TD_WRITE(out, "]},");
}

static td_status write_detections(td_request *request, td_buffer *out, td_error *error) {
    td_detections found;
    TD_TRY(td_request_detect(request, &found, error));
    if (!found.images)
        return TD_OK;
    if (found.labels->warning) {
        TD_WRITE(out, "\"warning\":");
        td_json_text(out, found.labels->warning);
        TD_WRITE(out, ",");
    }
    TD_WRITE(out, "\"detections\":[");
    for (const td_objects *image = found.images; image < found.images + found.image_count;
         image++) {
        TD_WRITE(out, "[");
        for (size_t i = 0; i < image->count; i++)
            write_object(&image->items[i], found.labels, out);
        td_json_close(out, ']');
        TD_WRITE(out, ",");
    }
    td_json_close(out, ']');
    TD_WRITE(out, ",");
    return TD_OK;
}

td_status td_v2_write_outputs(td_request *request, td_buffer *out, td_segment *blocks,
                              size_t *block_count, td_error *error) {
    td_sounds_write_windows(request, out);
    TD_TRY(write_detections(request, out, error));
    TD_WRITE(out, "\"outputs\":[");
    for (int i = 0; i < request->exchange->wanted_count; i++) {
        const td_wanted_output *wanted = &request->exchange->wanted[i];
        td_shown_output shown;
        TD_TRY(td_output_show(request, wanted, &shown, error));
        TD_WRITE(out, "{");
        td_json_tensor_members(out, wanted->name, shown.tensor.type, &shown.tensor.shape);
        if (shown.indices)
            write_classes(&shown, out);
        if (wanted->span.region) {
            td_segment block;
            TD_TRY(td_output_block(request, wanted, &shown.tensor, &block, error));
            write_span(&wanted->span, block.size, out);
        } else if (wanted->form.is_binary && blocks) {
            td_segment *block = &blocks[(*block_count)++];
            TD_TRY(td_output_block(request, wanted, &shown.tensor, block, error));
            TD_WRITE(out, ",\"parameters\":{\"binary_data_size\":");
            td_json_integer(out, (int64_t)block->size);
            TD_WRITE(out, "}},");
        } else {
            TD_WRITE(out, ",\"data\":[");
            td_json_elements(out, &shown.tensor, 0, td_tensor_count(&shown.tensor));
            TD_WRITE(out, "]},");
        }
    }
    td_json_close(out, ']');
    TD_WRITE(out, ",");
    return TD_OK;
}

void td_v2_write_id(const td_request *request, td_buffer *out) {
    if (!request->id.data)
        return;
    TD_WRITE(out, "\"id\":");
    td_json_string(out, request->id);
    TD_WRITE(out, ",");
}

void td_v2_write_parameters(const td_request *request, const td_timing *timing, td_buffer *out) {
    TD_WRITE(out, "\"parameters\":{\"batch_size\":");
    td_json_integer(out, (int64_t)timing->batch_size);
    TD_WRITE(out, ",\"decode_ms\":");
    td_json_milliseconds(out, timing->decode);
    TD_WRITE(out, ",\"queue_ms\":");
    td_json_milliseconds(out, timing->queue);
    TD_WRITE(out, ",\"infer_ms\":");
    td_json_milliseconds(out, timing->infer);
    for (const td_step_timing *step = timing->steps; step; step = step->next) {
        td_buffer_format(out, ",\"step_%d_model\":", step->index);
        td_json_text(out, step->model);
        td_buffer_format(out, ",\"step_%d_queue_ms\":", step->index);
        td_json_milliseconds(out, step->timing->queue);
        td_buffer_format(out, ",\"step_%d_infer_ms\":", step->index);
        td_json_milliseconds(out, step->timing->infer);
    }
    if (request->texts)
        td_buffer_format(out, ",\"tokens\":%zu,\"truncated\":%zu", request->texts->tokens,
                         request->texts->truncated);
}

/* Makes a body of the reply's text and then the blocks, which are `segments` from 1 on. */
static void finish_with_blocks(td_reply *reply, td_segment *segments, size_t block_count) {
    size_t size = 0, used = 1;
    for (size_t i = 1; i <= block_count; i++) {
        size += segments[i].size;
        if (segments[i].size)
            segments[used++] = segments[i];
    }
    for (size_t i = 1; size <= COPIED_BYTES && i < used; i++)
        td_buffer_append(&reply->text, segments[i].data, segments[i].size);
    td_reply_finish(reply, 200, "application/octet-stream");
    if (size <= COPIED_BYTES || reply->status != 200)
        return;
    segments[0] = reply->only_segment;
    reply->segments = segments;
    reply->segment_count = used;
    reply->size += size;
}

td_status td_v2_write(td_request *request, const td_timing *timing, td_reply *reply,
                      td_error *error) {
    td_buffer *out = &reply->text;
    size_t block_count = 0;
    td_segment *segments =
        TD_POOL_NEW(&request->pool, td_segment, 1 + (size_t)request->exchange->wanted_count);
    if (!segments || !td_buffer_reserve(out, 960))
        return td_fail_memory(error);
    TD_WRITE(out, "{");
    td_buffer_append(out, request->model->identity.data, request->model->identity.size);
    TD_WRITE(out, ",");
    td_v2_write_id(request, out);
    TD_TRY(td_v2_write_outputs(request, out, segments + 1, &block_count, error));
    td_v2_write_parameters(request, timing, out);
    TD_WRITE(out, "}}");
    if (block_count == 0) {
        td_reply_finish(reply, 200, TD_JSON_TYPE);
        return TD_OK;
    }
    *td_put_unsigned(reply->length_text, out->size) = '\0';
    td_reply_header(reply, "Inference-Header-Content-Length", reply->length_text);
    finish_with_blocks(reply, segments, block_count);
    return TD_OK;
}
