#include "server/repository/config_tensors.h"

#include "base/file.h"

td_type td_config_type(const td_pbtxt *message) {
    const char *name = td_pbtxt_value(message, "data_type");
    if (!name || strncasecmp(name, "TYPE_", 5) != 0)
        return TD_UNTYPED;
    return strcasecmp(name, "TYPE_STRING") == 0 ? TD_STRING : td_type_named(name + 5);
}

td_status td_config_check_type(const td_pbtxt *message, const td_port *port, td_error *error) {
    const char *written = td_pbtxt_value(message, "data_type");
    if (!written || td_config_type(message) == port->type)
        return TD_OK;
    return td_fail(error, TD_INVALID, "'%s' is %s in the model, and not %.40s", port->name,
                   td_types[port->type].name, written);
}

td_status td_config_shape(const td_pbtxt *message, const char *name, int64_t rows, td_shape *shape,
                          td_error *error) {
    *shape = rows ? TD_SHAPE(rows) : (td_shape){0};
    td_shape least = TD_SHAPE(1);
    TD_PBTXT_EACH (item, message, name) {
        uint64_t size = td_pbtxt_number_or(item, UINT64_MAX);
        bool is_free = td_text_is(td_text(item->value), "-1");
        if (shape->rank == TD_MAX_RANK || (!is_free && size > TD_MAX_ELEMENTS))
            return td_fail(error, TD_INVALID,
                           "%s should be up to %d sizes, each from -1 to 2^31 - 1", name,
                           TD_MAX_RANK);
        shape->dims[shape->rank++] = is_free ? TD_ANY_SIZE : (int64_t)size;
    }
    for (least.rank = 0; least.rank < shape->rank; least.rank++)
        least.dims[least.rank] = TD_MAX(shape->dims[least.rank], 1);
    return td_shape_check(&least, error);
}

td_status td_config_port(const td_pbtxt *message, const char *key, const td_port *ports, int count,
                         int *index, td_error *error) {
    td_string name = td_text(td_pbtxt_value(message, key));
    for (*index = 0; *index < count; ++*index)
        if (td_text_is(name, ports[*index].name) ||
            (ports[*index].alias && td_text_is(name, ports[*index].alias)))
            return TD_OK;
    return td_fail(error, TD_INVALID, "the model has no tensor '%.*s' there", TD_QUOTE(name));
}

/* Each element is a 32-bit length and then its bytes. */
static bool split_strings(td_string data, td_string *strings, size_t count, size_t *found) {
    for (*found = 0; data.size; ++*found) {
        uint32_t length;
        if (*found == count || data.size < sizeof length)
            return false;
        memcpy(&length, data.data, sizeof length);
        if (length > data.size - sizeof length)
            return false;
        strings[*found] = (td_string){data.data + sizeof length, length};
        data = td_text_after(data, sizeof length + length);
    }
    return true;
}

static bool fill_from(td_string data, td_tensor *tensor) {
    size_t bytes = td_tensor_bytes(tensor), given = data.size;
    if (tensor->type == TD_STRING) {
        if (!split_strings(data, tensor->data, td_tensor_count(tensor), &given))
            return false;
        given *= sizeof(td_string);
    } else if (given <= bytes) {
        memcpy(tensor->data, data.data, given);
    }
    if (given != bytes &&
        (!tensor->shape.rank || !given || given * (size_t)tensor->shape.dims[0] != bytes))
        return false;
    for (size_t at = given; at < bytes; at += given)
        memcpy((char *)tensor->data + at, tensor->data, given);
    for (size_t i = 0; tensor->type == TD_BOOL && i < bytes; i++)
        ((uint8_t *)tensor->data)[i] = ((uint8_t *)tensor->data)[i] != 0;
    return true;
}

td_status td_config_fill(const td_model_config *config, const char *subfolder, const char *file,
                         size_t limit, td_pool *pool, td_tensor *tensor, td_error *error) {
    TD_TRY(td_shape_check(&tensor->shape, error));
    if (td_tensor_bytes(tensor) > limit - TD_MIN(limit, pool->bytes))
        return td_fail(error, TD_OVER_LIMIT, "its tensors pass the limit of %zu bytes", limit);
    if (!(tensor->data = td_pool_alloc(pool, td_tensor_bytes(tensor), 1)))
        return td_fail_memory(error);
    for (size_t i = 0; tensor->type == TD_STRING && i < td_tensor_count(tensor); i++)
        ((td_string *)tensor->data)[i].data = "";
    if (!file)
        return TD_OK;
    const char *name = td_pool_format(pool, "%s/%s", subfolder, file);
    if (!name)
        return td_fail_memory(error);
    char *data;
    size_t size;
    TD_TRY(td_file_read_inside(config->folder, name, limit, pool, &data, &size, error));
    if (fill_from((td_string){data, size}, tensor))
        return TD_OK;
    return td_fail(error, TD_INVALID, "the %zu bytes of %s are not %s %s", size, name,
                   td_types[tensor->type].name, td_shape_text(&tensor->shape).text);
}
