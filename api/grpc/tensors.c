#include "api/grpc/tensors.h"

#include <inttypes.h>

/* Copying less than this costs less than sending it as a run of its own. */
enum { COPIED_BYTES = 1024 };

td_status td_grpc_add_axis(td_shape *shape, int64_t size, td_error *error) {
    if (shape->rank == TD_MAX_RANK)
        return td_fail(error, TD_INVALID, "the shape has more than %d axes", TD_MAX_RANK);
    shape->dims[shape->rank++] = size;
    if (size < 0)
        return td_fail(error, TD_INVALID, "the shape has %" PRId64 "; expected the real size",
                       size);
    return td_shape_check(shape, error) == TD_OK ? TD_OK : (error->status = TD_INVALID);
}

td_status td_grpc_take_raw(td_request *request, int index, td_string bytes, td_error *error) {
    td_tensor *tensor = &request->inputs[index];
    if (tensor->type == TD_STRING) {
        request->exchange->given[index].framed = bytes;
        return TD_OK;
    }
    if (bytes.size != td_tensor_bytes(tensor))
        return td_fail(error, TD_INVALID, "the raw contents have %zu bytes; expected %zu for %s %s",
                       bytes.size, td_tensor_bytes(tensor), td_types[tensor->type].name,
                       td_shape_text(&tensor->shape).text);
    tensor->data = (void *)bytes.data;
    return TD_OK;
}

typedef struct filler {
    const td_tensor *tensor;
    td_buffer *out;
    td_wire wire;
    size_t width; /* Of a value; a complex number is two. */
    td_error *error;
} filler;

static td_status append(const filler *self, const void *values, size_t bytes) {
    const td_tensor *tensor = self->tensor;
    if (bytes > td_tensor_bytes(tensor) - self->out->size)
        return td_fail(self->error, TD_INVALID, "there are more values than the %zu of shape %s",
                       td_tensor_count(tensor), td_shape_text(&tensor->shape).text);
    td_buffer_append(self->out, values, bytes);
    return self->out->failed ? td_fail_memory(self->error) : TD_OK;
}

static td_status append_number(const filler *self, uint64_t value) {
    td_type type = self->tensor->type;
    if (type == TD_BOOL)
        value = value != 0;
    if (self->wire == TD_WIRE_VARINT && type != TD_BOOL && self->width < sizeof value) {
        const td_type_traits *range = &td_types[td_types[type].is_float ? TD_UINT16 : type];
        if ((int64_t)value < range->min || (int64_t)value > (int64_t)range->max)
            return td_fail(self->error, TD_INVALID,
                           "element %zu is %" PRId64 ", which %s cannot be",
                           self->out->size / self->width, (int64_t)value, td_types[type].name);
    }
    return append(self, &value, self->width);
}

static td_status append_field(const filler *self, td_proto_field *field) {
    td_string bytes = field->contents.bytes;
    if (field->wire == self->wire)
        return field->wire == TD_WIRE_BYTES ? append(self, &bytes, sizeof bytes)
                                            : append_number(self, field->value);
    if (field->wire != TD_WIRE_BYTES)
        return td_grpc_fail_malformed(self->error);
    if (self->wire != TD_WIRE_VARINT)
        return bytes.size % self->width ? td_grpc_fail_malformed(self->error)
                                        : append(self, bytes.data, bytes.size);
    for (uint64_t value;
         field->contents.bytes.size && td_proto_take_number(&field->contents, self->wire, &value);)
        TD_TRY(append_number(self, value));
    return TD_OK;
}

td_status td_grpc_take_values(td_request *request, int index, td_proto message, uint32_t number,
                              size_t *count, td_error *error) {
    td_tensor *tensor = &request->inputs[index];
    td_type type = tensor->type;
    filler self = {tensor, &request->exchange->given[index].storage, TD_WIRE_VARINT,
                   type == TD_COMPLEX64 ? sizeof(float) : td_types[type].size, error};
    if (type == TD_FP32 || type == TD_COMPLEX64)
        self.wire = TD_WIRE_FIXED32;
    else if (type == TD_FP64 || type == TD_STRING)
        self.wire = type == TD_FP64 ? TD_WIRE_FIXED64 : TD_WIRE_BYTES;
    TD_TRY(td_input_check_size(request, tensor, error));
    for (td_proto_field field; td_proto_take_field(&message, &field);)
        if (field.number == number)
            TD_TRY(append_field(&self, &field));
    if (!td_buffer_reserve(self.out, 0))
        return td_fail_memory(error);
    tensor->data = self.out->data;
    *count = self.out->size / td_types[type].size;
    return self.out->size % td_types[type].size ? td_grpc_fail_malformed(error) : TD_OK;
}

td_status td_grpc_writer_init(td_grpc_writer *self, td_request *request, td_reply *reply,
                              td_error *error) {
    size_t room = 2 * (size_t)request->exchange->wanted_count + 1;
    *self = (td_grpc_writer){reply, TD_POOL_NEW(&request->pool, td_segment, room), 0, 0, 0};
    return self->segments && td_buffer_reserve(&reply->text, 896) ? TD_OK : td_fail_memory(error);
}

static void end_text(td_grpc_writer *self) {
    size_t size = self->reply->text.size - self->text_bytes;
    if (size)
        self->segments[self->segment_count++] = (td_segment){NULL, size};
    self->text_bytes += size;
}

void td_grpc_put_block(td_grpc_writer *self, uint32_t number, td_segment block) {
    td_proto_put_length(&self->reply->text, number, block.size);
    if (block.size < COPIED_BYTES) {
        td_buffer_append(&self->reply->text, block.data, block.size);
        return;
    }
    end_text(self);
    self->segments[self->segment_count++] = block;
    self->elsewhere += block.size;
}

td_status td_grpc_writer_finish(td_grpc_writer *self, td_error *error) {
    td_reply *reply = self->reply;
    size_t size = reply->text.size + self->elsewhere;
    if (reply->text.failed)
        return td_fail_memory(error);
    if (size > INT32_MAX)
        return td_fail(error, TD_OVER_LIMIT, "the reply has %zu bytes; protobuf's limit is 2 GiB",
                       size);
    end_text(self);
    const char *text = reply->text.data;
    for (td_segment *next = self->segments; next < self->segments + self->segment_count; next++) {
        if (!next->data) {
            next->data = text;
            text += next->size;
        }
    }
    td_reply_finish(reply, 200, TD_GRPC_TYPE);
    reply->segments = self->segments;
    reply->segment_count = self->segment_count;
    reply->size = size;
    return TD_OK;
}
