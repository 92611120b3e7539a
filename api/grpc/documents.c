#include "api/grpc/documents.h"

#include <assert.h>
#include <stdlib.h>

#include "api/grpc/message.h"
#include "api/json/reader.h"
#include "api/json/writer.h"

typedef td_schema_node node;

/* The only message that any of our replies packs into an Any. */
#define PACKED_TYPE "tensorflow.serving.SignatureDefMap"

void td_grpc_index_body(td_proto request, td_buffer *json) {
    if (td_proto_int(request, 2, 0))
        TD_WRITE(json, "{\"ready\":true}");
}

void td_grpc_control_body(td_proto request, td_buffer *json) {
    enum { PARAMETERS = 3, BOOL_VALUE = 1, INT_VALUE, STRING_VALUE };
    TD_WRITE(json, "{\"parameters\":{");
    for (td_proto entry; td_proto_next(&request, PARAMETERS, &entry);) {
        td_proto value = td_proto_message(entry, TD_MAP_VALUE);
        td_string text = td_proto_message(value, STRING_VALUE).bytes;
        int64_t flag = td_proto_int(value, BOOL_VALUE, -1);
        td_json_string(json, td_proto_string(entry, TD_MAP_KEY));
        TD_WRITE(json, ":");
        if (text.data)
            td_json_string(json, text);
        else if (flag != -1)
            td_buffer_text(json, flag ? "true" : "false");
        else
            td_json_integer(json, td_proto_int(value, INT_VALUE, 0));
        TD_WRITE(json, ",");
    }
    td_json_close(json, '}');
    TD_WRITE(json, "}");
}

void td_grpc_region_body(td_proto request, td_buffer *json) {
    enum { KEY = 2, OFFSET, BYTE_SIZE };
    TD_WRITE(json, "{\"key\":");
    td_json_string(json, td_proto_string(request, KEY));
    TD_WRITE(json, ",\"offset\":");
    td_json_integer(json, td_proto_int(request, OFFSET, 0));
    TD_WRITE(json, ",\"byte_size\":");
    td_json_integer(json, td_proto_int(request, BYTE_SIZE, 0));
    TD_WRITE(json, "}");
}

typedef struct translator {
    const td_schema *schema;
    td_buffer *out;
} translator;

static void put_members(const translator *self, const node *type, const cJSON *object);

static uint64_t integer_of(const node *field, const cJSON *value) {
    if (!cJSON_IsString(value)) {
        double number = cJSON_IsNumber(value) ? value->valuedouble : cJSON_IsTrue(value);
        return number >= 0x1p64 ? UINT64_MAX
               : number >= 0    ? (uint64_t)number
                                : (uint64_t)(int64_t)TD_MAX(number, -0x1p63);
    }
    if (field->type_kind != TD_SCHEMA_ENUM) /* This takes a minus sign too. */
        return strtoull(value->valuestring, NULL, 10);
    const node *named = td_schema_child(field->type, TD_SCHEMA_VALUE, td_text(value->valuestring));
    return named ? named->number : 0;
}

static void put_value(const translator *self, const node *field, const cJSON *value) {
    td_buffer *out = self->out;
    assert(field->type || field->type_kind != TD_SCHEMA_MESSAGE);
    if (field->type_kind == TD_SCHEMA_MESSAGE) {
        size_t message = td_proto_open(out, field->number);
        put_members(self, field->type, value);
        td_proto_close(out, message, 0);
    } else if (field->type_kind == TD_SCHEMA_STRING) {
        td_grpc_put_text(out, field->number, td_text(cJSON_GetStringValue(value)));
    } else if (field->type_kind == TD_SCHEMA_FLOAT) {
        td_proto_put_float(out, field->number, (float)cJSON_GetNumberValue(value));
    } else if (field->type_kind == TD_SCHEMA_DOUBLE) {
        td_proto_put_double(out, field->number, cJSON_GetNumberValue(value));
    } else {
        td_proto_put_int(out, field->number, integer_of(field, value));
    }
}

/* A list makes a map by the names of its items. */
static void put_entry(const translator *self, const node *field, const cJSON *item) {
    const node *key = field->type->children;
    const cJSON key_text = {.type = cJSON_String, .valuestring = item->string};
    size_t entry = td_proto_open(self->out, field->number);
    put_value(self, key, item->string ? &key_text : td_json_member(item, "name"));
    put_value(self, key->next, item);
    td_proto_close(self->out, entry, 0);
}

static void put_field(const translator *self, const node *field, const cJSON *value) {
    if (!field->is_repeated) {
        put_value(self, field, value);
        return;
    }
    for (const cJSON *item = value->child; item; item = item->next)
        (field->type && field->type->is_map_entry ? put_entry : put_value)(self, field, item);
}

static void put_members(const translator *self, const node *type, const cJSON *object) {
    if (td_text_is(type->full_name, "google.protobuf.Any")) {
        td_proto_put_bytes(self->out, 1, td_text("type.googleapis.com/" PACKED_TYPE));
        size_t packed = td_proto_open(self->out, 2);
        put_members(self, td_schema_find(self->schema, td_text(PACKED_TYPE)), object);
        td_proto_close(self->out, packed, 0);
    } else if (td_text_is(type->full_name, "google.protobuf.Int64Value")) {
        put_value(self, type->children, object);
    } else if (cJSON_IsObject(object)) {
        for (const cJSON *member = object->child; member; member = member->next) {
            const node *field = td_schema_child(type, TD_SCHEMA_FIELD, td_text(member->string));
            if (field && !cJSON_IsNull(member))
                put_field(self, field, member);
        }
    }
}

void td_grpc_translate(const td_schema *schema, const node *type, bool is_field, td_reply *reply) {
    static const td_json_limits limits = {.envelope_bytes = INT32_MAX, .depth = 64};
    td_buffer json = {0};
    TD_WRITE(&json, "{\"document\":");
    for (size_t i = 0; i < reply->segment_count; i++)
        td_buffer_append(&json, reply->segments[i].data, reply->segments[i].size);
    td_buffer_text(&json, reply->size ? "}" : "{}}");
    td_reply_free(reply);
    td_envelope envelope;
    td_error error;
    if ((json.failed ? td_fail_memory(&error)
                     : td_envelope_parse(&envelope, (td_string){json.data, json.size},
                                         &(td_lifted_key){0}, &limits, &error)) == TD_OK) {
        const translator self = {schema, &reply->text};
        const node *first = type->children;
        while (first && first->kind != TD_SCHEMA_FIELD)
            first = first->next;
        if (is_field && first)
            put_field(&self, first, envelope.root->child);
        else
            put_members(&self, type, envelope.root->child);
        td_envelope_free(&envelope);
        td_reply_finish(reply, 200, TD_GRPC_TYPE);
    } else {
        td_reply_failure(reply, &error);
    }
    td_buffer_free(&json);
}
