#include "api/text/content.h"

#include "api/json/tensor.h"

/* A message, its part, and that part's image_url. */
enum { DEEPEST_OBJECT = 3 };

static td_status add_ids(const td_text_body *body, td_string json) {
    td_request *request = body->request;
    td_json_tensor list = {TD_INT64, &json, 1, false, 0, request->limits->body_bytes};
    td_buffer ids = {0};
    td_shape shape;
    td_status status = td_json_read_tensor(&list, &request->pool, &ids, &shape, body->error);
    td_text_item item = {.first = td_text(""), .id_count = ids.size / sizeof(int64_t)};
    if (status == TD_OK && shape.rank != 1)
        status =
            td_fail(body->error, TD_INVALID, "expected a flat list of token ids for each text");
    if (status == TD_OK &&
        !(item.ids = td_pool_copy(&request->pool, ids.data, item.id_count, sizeof(int64_t))))
        status = td_fail_memory(body->error);
    td_buffer_free(&ids);
    return status == TD_OK ? td_texts_add(request, item, body->error) : status;
}

/* The search through an object, and those within it, for the one thing to embed. */
typedef struct search {
    td_text_item found;
    int depth;
    size_t known_members;
} search;

/* Clients that must send a text beside an image leave it empty. */
static td_status take_string(const td_text_body *body, td_string json, td_item_kind kind,
                             search *self) {
    td_text_item item = {.kind = kind};
    TD_TRY(td_body_string(body, json, &item.first));
    bool is_filler = kind == TD_ITEM_TEXT && !item.first.size;
    bool has_other = self->found.first.size || self->found.kind == TD_ITEM_IMAGE;
    if (has_other && !is_filler)
        return td_fail(body->error, TD_INVALID,
                       "an input holds several texts or images, and the model embeds each alone; "
                       "send them as separate inputs");
    if (!has_other)
        self->found = item;
    return TD_OK;
}

static td_status search_object(const td_text_body *body, td_string json, void *context);

static td_status search_member(const td_text_body *body, td_string key, td_string json,
                               void *context) {
    static const struct {
        const char *key;
        td_item_kind kind;
    } known[] = {
        {"text", TD_ITEM_TEXT},       {"content", TD_ITEM_TEXT},       {"image", TD_ITEM_IMAGE},
        {"image_url", TD_ITEM_IMAGE}, {"image_base64", TD_ITEM_IMAGE}, {"url", TD_ITEM_IMAGE},
        {"bytes", TD_ITEM_IMAGE},
    };
    search *self = context;
    size_t at = 0;
    while (at < TD_COUNT_OF(known) && !td_text_is(key, known[at].key))
        at++;
    if (at == TD_COUNT_OF(known) || td_text_is(json, "null"))
        return TD_OK;
    self->known_members++;
    return *json.data == '{'   ? search_object(body, json, self)
           : *json.data == '[' ? td_body_each(body, json, search_object, self)
                               : take_string(body, json, known[at].kind, self);
}

static td_status search_object(const td_text_body *body, td_string json, void *context) {
    search *self = context;
    size_t before = self->known_members;
    if (self->depth++ < DEEPEST_OBJECT)
        TD_TRY(td_body_each_member(body, json, search_member, self));
    self->depth--;
    if (self->known_members > before)
        return TD_OK;
    return td_fail(body->error, TD_INVALID,
                   "expected a string, or an object with \"text\", \"image\" or \"image_url\"");
}

static td_status add_found(const td_text_body *body, const search *done) {
    return done->found.kind == TD_ITEM_UNSTATED
               ? td_fail(body->error, TD_INVALID, "an input holds no text and no image")
               : td_texts_add(body->request, done->found, body->error);
}

static td_status add_one(const td_text_body *body, td_string json, void *modality) {
    if (*json.data == '[')
        return add_ids(body, json);
    if (*json.data == '{') {
        search self = {0};
        TD_TRY(search_object(body, json, &self));
        return add_found(body, &self);
    }
    td_text_item item = {.kind = *(const td_item_kind *)modality};
    TD_TRY(td_body_string(body, json, &item.first));
    return td_texts_add(body->request, item, body->error);
}

td_status td_body_add_texts(const td_text_body *body, td_string json) {
    const cJSON *stated = td_body_option(body, "modality");
    td_string name = td_text(cJSON_GetStringValue(stated));
    td_item_kind modality = td_text_is_like(name, "text")    ? TD_ITEM_TEXT
                            : td_text_is_like(name, "image") ? TD_ITEM_IMAGE
                                                             : TD_ITEM_UNSTATED;
    if (stated && modality == TD_ITEM_UNSTATED)
        return td_fail(body->error, TD_INVALID, "\"modality\" must be text or image");
    char first = *td_json_skip_space(json.data + 1);
    bool is_one = *json.data != '[' || td_is_digit(first) || first == '-';
    return is_one ? add_one(body, json, &modality) : td_body_each(body, json, add_one, &modality);
}

td_status td_body_add_messages(const td_text_body *body, td_string json) {
    search self = {0};
    TD_TRY(td_body_each(body, json, search_object, &self));
    return add_found(body, &self);
}
