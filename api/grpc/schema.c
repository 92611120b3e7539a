/* Reads as much of the proto3 language as our own files use. They declare everything before its
 * first use, and a mistake in them is a broken invariant. */
#include "api/grpc/schema.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>

#include "base/embed.h"

TD_EMBED(td_any_proto, "api/grpc/proto/any.proto");
TD_EMBED(td_health_proto, "api/grpc/proto/health.proto");
TD_EMBED(td_inference_proto, "api/grpc/proto/inference.proto");
TD_EMBED(td_model_config_proto, "api/grpc/proto/model_config.proto");
TD_EMBED(td_reflection_proto, "api/grpc/proto/reflection.proto");
TD_EMBED(td_tensorflow_proto, "api/grpc/proto/tensorflow.proto");
TD_EMBED(td_tensorflow_serving_proto, "api/grpc/proto/tensorflow_serving.proto");
TD_EMBED(td_wrappers_proto, "api/grpc/proto/wrappers.proto");

static const struct {
    const char *name, *text;
    const char *package; /* In place of the text's, or NULL. */
} files[] = {
    {"model_config.proto", td_model_config_proto, NULL},
    {"inference.proto", td_inference_proto, NULL},
    {"google/protobuf/any.proto", td_any_proto, NULL},
    {"google/protobuf/wrappers.proto", td_wrappers_proto, NULL},
    {"tensorflow.proto", td_tensorflow_proto, NULL},
    {"tensorflow_serving.proto", td_tensorflow_serving_proto, NULL},
    {"grpc/health/v1/health.proto", td_health_proto, NULL},
    {"grpc/reflection/v1/reflection.proto", td_reflection_proto, NULL},
    {"grpc/reflection/v1alpha/reflection.proto", td_reflection_proto, "grpc.reflection.v1alpha"},
};

enum { MAX_NODES = 1024, NAME_BYTES = 64 << 10, LONGEST_NAME = 128 };

typedef td_schema_node node;

struct td_schema {
    node nodes[MAX_NODES]; /* The root comes first. */
    char names[NAME_BYTES];
    size_t node_count, name_bytes;
    const char *at; /* In the file that is being read. */
};

const node *td_schema_root(const td_schema *self) {
    return self->nodes;
}

static bool are_equal(td_string a, td_string b) {
    return a.size == b.size && (!a.size || memcmp(a.data, b.data, a.size) == 0);
}

const node *td_schema_find(const td_schema *self, td_string full_name) {
    for (const node *next = self->nodes + 1; next < self->nodes + self->node_count; next++)
        if (next->kind != TD_SCHEMA_FILE && next->kind != TD_SCHEMA_IMPORT &&
            are_equal(next->full_name, full_name))
            return next;
    return NULL;
}

const node *td_schema_child(const node *parent, td_schema_kind kind, td_string name) {
    TD_EACH_CHILD(child, parent) {
        if (child->kind == kind && are_equal(child->name, name))
            return child;
    }
    return NULL;
}

/* A word, or a brace or semicolon; the other marks tell us nothing. Empty at the end. */
static td_string take_word(td_schema *self) {
    for (;; self->at += strcspn(self->at, "\n")) {
        self->at += strspn(self->at, " \r\n=\"()<>,");
        if (*self->at != '/')
            break;
    }
    td_string word = {self->at, strcspn(self->at, " \r\n=\"()<>,{};")};
    word.size += !word.size && *self->at;
    self->at += word.size;
    return word;
}

static td_string join(td_string scope, td_string name, char *into) {
    assert(scope.size + 1 + name.size <= LONGEST_NAME);
    char *end = scope.size ? mempcpy(mempcpy(into, scope.data, scope.size), ".", 1) : into;
    return td_text_between(into, mempcpy(end, name.data, name.size));
}

static node *add(td_schema *self, node *parent, td_schema_kind kind, td_string name) {
    assert(self->node_count < MAX_NODES && self->name_bytes + LONGEST_NAME <= NAME_BYTES);
    node *added = &self->nodes[self->node_count++], **last = &parent->children;
    added->full_name = join(parent->full_name, name, self->names + self->name_bytes);
    self->name_bytes += added->full_name.size;
    added->name = td_text_after(added->full_name, added->full_name.size - name.size);
    added->kind = kind;
    added->parent = parent;
    while (*last)
        last = &(*last)->next;
    return *last = added;
}

/* A name is looked for in each enclosing scope, from the innermost. */
static const node *find_type(const td_schema *self, td_string scope, td_string name) {
    for (;;) {
        char room[LONGEST_NAME];
        const node *found = td_schema_find(self, join(scope, name, room));
        if (found && (found->kind == TD_SCHEMA_MESSAGE || found->kind == TD_SCHEMA_ENUM))
            return found;
        assert(scope.size);
        const char *dot = memrchr(scope.data, '.', scope.size);
        scope.size = dot ? (size_t)(dot - scope.data) : 0;
    }
}

static node *add_field(td_schema *self, node *message, td_string type, td_string name) {
    static const char *const scalars[] = {
        [TD_SCHEMA_DOUBLE] = "double", [TD_SCHEMA_FLOAT] = "float", [TD_SCHEMA_INT64] = "int64",
        [TD_SCHEMA_UINT64] = "uint64", [TD_SCHEMA_INT32] = "int32", [TD_SCHEMA_BOOL] = "bool",
        [TD_SCHEMA_STRING] = "string", [TD_SCHEMA_BYTES] = "bytes", [TD_SCHEMA_UINT32] = "uint32",
    };
    node *field = add(self, message, TD_SCHEMA_FIELD, name);
    for (size_t kind = 0; kind < TD_COUNT_OF(scalars); kind++)
        if (scalars[kind] && td_text_is(type, scalars[kind]))
            field->type_kind = (td_schema_kind)kind;
    if (!field->type_kind) {
        field->type = find_type(self, message->full_name, type);
        field->type_kind = field->type->kind;
    }
    return field;
}

/* A map named foo_bar is a list of the message FooBarEntry. */
static node *read_map(td_schema *self, node *message) {
    td_string key = take_word(self), value = take_word(self), name = take_word(self);
    char room[LONGEST_NAME], *end = room;
    for (size_t i = 0; i < name.size; i++)
        if (name.data[i] != '_')
            *end++ = (char)(i && name.data[i - 1] != '_' ? name.data[i] : toupper(name.data[i]));
    node *entry =
        add(self, message, TD_SCHEMA_MESSAGE, td_text_between(room, stpcpy(end, "Entry")));
    entry->is_map_entry = true;
    add_field(self, entry, key, td_text("key"))->number = 1;
    add_field(self, entry, value, td_text("value"))->number = 2;
    return add_field(self, message, entry->name, name);
}

static void read_member(td_schema *self, node *parent, td_string word, int oneof) {
    bool is_map = td_text_is(word, "map"), is_repeated = td_text_is(word, "repeated");
    td_string type = is_repeated ? take_word(self) : word;
    node *member = parent->kind == TD_SCHEMA_ENUM ? add(self, parent, TD_SCHEMA_VALUE, word)
                   : is_map                       ? read_map(self, parent)
                                                  : add_field(self, parent, type, take_word(self));
    member->number = (uint32_t)strtoul(take_word(self).data, NULL, 10);
    member->is_repeated = is_map || is_repeated;
    member->oneof = oneof;
}

static const node *read_argument(td_schema *self, const node *service, bool *is_stream) {
    td_string word = take_word(self);
    *is_stream = td_text_is(word, "stream");
    return find_type(self, service->full_name, *is_stream ? take_word(self) : word);
}

static void read_method(td_schema *self, node *service) {
    node *method = add(self, service, TD_SCHEMA_METHOD, take_word(self));
    method->type = read_argument(self, service, &method->is_repeated);
    take_word(self); /* "returns" */
    method->reply_type = read_argument(self, service, &method->is_reply_repeated);
}

static void read_block(td_schema *self, node *parent, int oneof) {
    int oneof_count = 0;
    for (td_string word; (word = take_word(self)).size && *word.data != '}';) {
        if (td_text_is(word, "message")) {
            read_block(self, add(self, parent, TD_SCHEMA_MESSAGE, take_word(self)), 0);
        } else if (td_text_is(word, "enum")) {
            read_block(self, add(self, parent, TD_SCHEMA_ENUM, take_word(self)), 0);
        } else if (td_text_is(word, "service")) {
            read_block(self, add(self, parent, TD_SCHEMA_SERVICE, take_word(self)), 0);
        } else if (td_text_is(word, "oneof")) {
            add(self, parent, TD_SCHEMA_ONEOF, take_word(self));
            read_block(self, parent, ++oneof_count);
        } else if (td_text_is(word, "rpc")) {
            read_method(self, parent);
        } else if (td_text_is(word, "import")) {
            node *import = add(self, parent, TD_SCHEMA_IMPORT, take_word(self));
            import->type = td_schema_child(self->nodes, TD_SCHEMA_FILE, import->name);
            assert(import->type);
        } else if (*word.data != '{' && *word.data != ';') {
            read_member(self, parent, word, oneof);
        }
    }
}

td_schema *td_schema_new(void) {
    td_schema *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->node_count = 1;
    for (size_t i = 0; i < TD_COUNT_OF(files); i++) {
        node *file = add(self, self->nodes, TD_SCHEMA_FILE, td_text(files[i].name));
        self->at = strstr(files[i].text, "\npackage ") + strlen("\npackage ");
        td_string package = take_word(self);
        file->full_name = files[i].package ? td_text(files[i].package) : package;
        read_block(self, file, 0);
    }
    return self;
}
