/* The names of classes. */
#include "media/declared/readers.h"

bool td_declare_labels(td_declared *declared, const td_string *names, size_t count,
                       const char *source, td_pool *pool) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += names[i].size + 1;
    char *text = TD_POOL_NEW(pool, char, size + 1), *at = text;
    if (!text)
        return false;
    for (const td_string *name = names; name < names + count; name++) {
        for (size_t i = 0; i < name->size; i++)
            *at++ = (char)(td_is_space(name->data[i]) ? ' ' : name->data[i]);
        *at++ = '\n';
    }
    declared->labels = (td_string){text, size};
    declared->labels_source = count ? source : NULL;
    return true;
}

/* An item of a list has its place for a number, and a member of an object its key. */
static bool class_of(const cJSON *item, size_t place, uint64_t *index) {
    *index = place;
    return cJSON_IsString(item) &&
           (!item->string || td_text_to_unsigned(td_text(item->string), index)) &&
           *index < TD_MAX_CLASSES;
}

/* transformers writes id2label, and timm label_names. */
void td_read_config_labels(const td_config *config, td_pool *pool, td_declared *declared) {
    const char *key = td_config_member(config, "id2label") ? "id2label" : "label_names";
    const cJSON *table = td_config_member(config, key), *item;
    size_t count = 0, place = 0;
    uint64_t index;
    cJSON_ArrayForEach(item, table) {
        if (!class_of(item, place++, &index)) {
            td_config_fail(config, TD_INVALID, "%s should give a text for each class's number",
                           key);
            return;
        }
        count = TD_MAX(count, index + 1);
    }
    td_pool scratch = {0};
    td_string *names = TD_POOL_NEW(&scratch, td_string, count);
    place = 0;
    cJSON_ArrayForEach(item, table) {
        if (names && class_of(item, place++, &index))
            names[index] = td_text(item->valuestring);
    }
    if (!names || !td_declare_labels(declared, names, count, config->name, pool))
        (void)td_fail_memory(config->error);
    td_pool_clear(&scratch);
}
