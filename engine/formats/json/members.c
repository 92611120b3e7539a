/* Strict access to parsed JSON: a misspelt member is an error, never a silent default. */
#include <math.h>
#include <string.h>
#include <strings.h>

#include "engine/formats/json/reader.h"

const cJSON *td_graph_file_member(const cJSON *object, const char *name) {
    const cJSON *item = cJSON_GetObjectItem(object, name);
    return cJSON_IsNull(item) ? NULL : item;
}

td_string td_graph_file_word(const char *words, const char *name) {
    size_t length = strlen(name);
    while (*words) {
        size_t size = strcspn(words, " ");
        if (size == length && strncasecmp(words, name, size) == 0)
            return (td_string){words, size};
        words += size + (words[size] == ' ');
    }
    return (td_string){words, 0};
}

td_status td_graph_file_check_members(td_graph_file *reader, const cJSON *object,
                                      const char *words) {
    if (!cJSON_IsObject(object))
        return td_graph_file_fail(reader, "expected an object");
    for (const cJSON *item = object->child; item; item = item->next) {
        if (!td_graph_file_word(words, item->string).size)
            return td_graph_file_fail(reader, "'%.100s' is unknown; expected %s%s", item->string,
                                      *words ? "any of: " : "none", words);
        if (cJSON_GetObjectItem(object, item->string) != item)
            return td_graph_file_fail(reader, "'%s' is given twice", item->string);
    }
    return TD_OK;
}

td_status td_graph_file_list(td_graph_file *reader, const cJSON *object, const char *name,
                             const cJSON **list) {
    *list = td_graph_file_member(object, name);
    if (*list && !cJSON_IsArray(*list))
        return td_graph_file_fail(reader, "'%s' must be a list", name);
    return TD_OK;
}

bool td_graph_file_real(const cJSON *item, double *value) {
    const char *text = cJSON_GetStringValue(item);
    if (text) {
        *value = strcasecmp(text, "NaN") == 0 ? NAN : *text == '-' ? -INFINITY : INFINITY;
        return td_graph_file_word("NaN Infinity -Infinity", text).size;
    }
    *value = cJSON_IsNumber(item) ? item->valuedouble : cJSON_IsTrue(item);
    return (cJSON_IsNumber(item) && isfinite(*value)) || cJSON_IsBool(item);
}

bool td_graph_file_integer(const cJSON *item, int64_t *value) {
    double real;
    bool is_exact = td_graph_file_real(item, &real) && fabs(real) < 0x1p53 && real == floor(real);
    *value = is_exact ? (int64_t)real : 0;
    return is_exact;
}
