#include "api/v2/regions.h"

#include <inttypes.h>

#include "api/json/reader.h"
#include "api/json/writer.h"

static td_status read_members(const char *name, const td_envelope *envelope, td_region **region,
                              td_error *error) {
    const char *key = cJSON_GetStringValue(td_json_member(envelope->root, "key"));
    td_string offset_text = td_envelope_lifted(envelope, envelope->root, "offset");
    uint64_t offset = 0, size;
    if (!key || (offset_text.data && !td_text_to_unsigned(offset_text, &offset)) ||
        !td_text_to_unsigned(td_envelope_lifted(envelope, envelope->root, "byte_size"), &size))
        return td_fail(error, TD_INVALID,
                       "expected a \"key\", and whole numbers of bytes in \"offset\" and "
                       "\"byte_size\"");
    return td_region_open(name, key, offset, size, region, error);
}

td_status td_read_region(const char *name, td_string body, const td_json_limits *limits,
                         td_region **region, td_error *error) {
    static const td_lifted_key numbers[] = {{"offset", 1}, {"byte_size", 1}, {0}};
    if (!body.size || body.size > limits->envelope_bytes)
        return td_fail(error, TD_INVALID, "expected a body with a \"key\" and a \"byte_size\"");
    td_envelope envelope;
    TD_TRY(td_envelope_parse(&envelope, body, numbers, limits, error));
    td_status status = read_members(name, &envelope, region, error);
    td_envelope_free(&envelope);
    return status;
}

void td_describe_regions(td_region *const *regions, size_t count, td_reply *reply) {
    td_buffer *out = &reply->text;
    TD_WRITE(out, "[");
    for (size_t i = 0; i < count; i++) {
        TD_WRITE(out, "{\"name\":");
        td_json_text(out, regions[i]->name);
        TD_WRITE(out, ",\"key\":");
        td_json_text(out, regions[i]->key);
        td_buffer_format(out, ",\"offset\":%" PRIu64 ",\"byte_size\":%" PRIu64 "},",
                         regions[i]->offset, regions[i]->size);
    }
    td_json_close(out, ']');
    td_reply_finish(reply, 200, TD_JSON_TYPE);
}
