#include "api/grpc/reflection.h"

#include "api/grpc/message.h"

typedef td_schema_node node;

/* The fields of descriptor.proto. All that has a name has it first. */
enum { NAME = 1 };
enum { FILE_PACKAGE = 2, FILE_IMPORT, FILE_MESSAGE, FILE_ENUM, FILE_SERVICE, FILE_SYNTAX = 12 };
enum { MESSAGE_FIELD = 2, MESSAGE_MESSAGE, MESSAGE_ENUM, MESSAGE_OPTIONS = 7, MESSAGE_ONEOF };
enum { FIELD_NUMBER = 3, FIELD_LABEL, FIELD_TYPE, FIELD_TYPE_NAME, FIELD_ONEOF = 9 };
enum { METHOD_INPUT = 2, METHOD_OUTPUT, METHOD_CLIENT_STREAMS = 5, METHOD_SERVER_STREAMS };
enum { ENUM_VALUE = 2, VALUE_NUMBER = 2, SERVICE_METHOD = 2, OPTION_MAP_ENTRY = 7 };
enum { LABEL_OPTIONAL = 1, LABEL_REPEATED = 3 };

/* And those of reflection.proto. */
enum { HOST = 1, BY_FILE_NAME = 3, BY_SYMBOL, BY_EXTENSION, EXTENSIONS_OF, LIST_SERVICES };
enum { ORIGINAL_REQUEST = 2, FILES = 4, EXTENSIONS, SERVICES, FAILURE };

static void put_type_name(td_buffer *out, uint32_t number, const node *type) {
    td_proto_put_length(out, number, 1 + type->full_name.size);
    td_buffer_text(out, ".");
    td_buffer_append(out, type->full_name.data, type->full_name.size);
}

/* The field of its parent's descriptor that holds a node's. */
static uint32_t place_of(const node *item) {
    bool is_in_file = item->parent->kind == TD_SCHEMA_FILE;
    switch (item->kind) {
    case TD_SCHEMA_MESSAGE:
        return is_in_file ? FILE_MESSAGE : (uint32_t)MESSAGE_MESSAGE;
    case TD_SCHEMA_ENUM:
        return is_in_file ? FILE_ENUM : (uint32_t)MESSAGE_ENUM;
    case TD_SCHEMA_SERVICE:
        return FILE_SERVICE;
    case TD_SCHEMA_ONEOF:
        return MESSAGE_ONEOF;
    case TD_SCHEMA_VALUE:
        return ENUM_VALUE;
    case TD_SCHEMA_METHOD:
        return SERVICE_METHOD;
    default:
        return MESSAGE_FIELD;
    }
}

static void put_details(td_buffer *out, const node *item) {
    if (item->kind == TD_SCHEMA_FILE) {
        td_proto_put_bytes(out, FILE_PACKAGE, item->full_name);
        td_proto_put_bytes(out, FILE_SYNTAX, td_text("proto3"));
    } else if (item->kind == TD_SCHEMA_FIELD) {
        td_proto_put_int(out, FIELD_NUMBER, item->number);
        td_proto_put_int(out, FIELD_LABEL, item->is_repeated ? LABEL_REPEATED : LABEL_OPTIONAL);
        td_proto_put_int(out, FIELD_TYPE, item->type_kind);
        if (item->type)
            put_type_name(out, FIELD_TYPE_NAME, item->type);
        if (item->oneof)
            td_proto_put_int(out, FIELD_ONEOF, (uint64_t)item->oneof - 1);
    } else if (item->kind == TD_SCHEMA_VALUE) {
        td_proto_put_int(out, VALUE_NUMBER, item->number);
    } else if (item->kind == TD_SCHEMA_METHOD) {
        put_type_name(out, METHOD_INPUT, item->type);
        put_type_name(out, METHOD_OUTPUT, item->reply_type);
        td_proto_put_int(out, METHOD_CLIENT_STREAMS, item->is_repeated);
        td_proto_put_int(out, METHOD_SERVER_STREAMS, item->is_reply_repeated);
    } else if (item->is_map_entry) {
        size_t options = td_proto_open(out, MESSAGE_OPTIONS);
        td_proto_put_int(out, OPTION_MAP_ENTRY, true);
        td_proto_close(out, options, 0);
    }
}

static void put_descriptor(td_buffer *out, uint32_t number, const node *item) {
    size_t descriptor = td_proto_open(out, number);
    td_proto_put_bytes(out, NAME, item->name);
    put_details(out, item);
    TD_EACH_CHILD(child, item) {
        if (child->kind == TD_SCHEMA_IMPORT)
            td_proto_put_bytes(out, FILE_IMPORT, child->name);
        else
            put_descriptor(out, place_of(child), child);
    }
    td_proto_close(out, descriptor, 0);
}

static void put_with_imports(td_buffer *out, const node *file) {
    put_descriptor(out, 1, file);
    TD_EACH_CHILD(child, file) {
        if (child->kind == TD_SCHEMA_IMPORT)
            put_with_imports(out, child->type);
    }
}

static void put_services(td_buffer *out, const td_schema *schema) {
    TD_EACH_CHILD(file, td_schema_root(schema)) {
        TD_EACH_CHILD(child, file) {
            if (child->kind != TD_SCHEMA_SERVICE)
                continue;
            size_t service = td_proto_open(out, 1);
            td_proto_put_bytes(out, NAME, child->full_name);
            td_proto_close(out, service, 0);
        }
    }
}

void td_grpc_reflect(const td_schema *schema, td_proto request, td_buffer *out) {
    td_proto_put_bytes(out, HOST, td_proto_string(request, HOST));
    td_proto_put_bytes(out, ORIGINAL_REQUEST, request.bytes);
    td_proto_field question = {0};
    for (td_proto_field field; td_proto_take_field(&request, &field);)
        if (field.number >= BY_FILE_NAME && field.number <= LIST_SERVICES)
            question = field;
    td_string name = question.contents.bytes;
    const node *found = question.number == BY_FILE_NAME
                            ? td_schema_child(td_schema_root(schema), TD_SCHEMA_FILE, name)
                            : td_schema_find(schema, name);
    size_t answer;
    if (question.number == LIST_SERVICES) {
        answer = td_proto_open(out, SERVICES);
        put_services(out, schema);
    } else if (found && question.number == EXTENSIONS_OF) {
        answer = td_proto_open(out, EXTENSIONS);
        td_proto_put_bytes(out, NAME, found->full_name);
    } else if (found && question.number != BY_EXTENSION) {
        while (found->kind != TD_SCHEMA_FILE)
            found = found->parent;
        answer = td_proto_open(out, FILES);
        put_with_imports(out, found);
    } else {
        answer = td_proto_open(out, FAILURE);
        td_proto_put_int(out, 1, question.number ? TD_GRPC_NOT_FOUND : TD_GRPC_INVALID_ARGUMENT);
        td_proto_put_bytes(out, 2, td_text("there is no such file, symbol or extension"));
    }
    td_proto_close(out, answer, 0);
}
