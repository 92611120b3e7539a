/* Declarations of tensors, and the data of constants. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/half.h"
#include "engine/formats/json/reader.h"
#include "engine/formats/npy/npy.h"

#define COMMON_MEMBERS "name datatype scale zero_point axis"

static const char *const members_by_role[] = {
    [TD_ROLE_INPUT] = COMMON_MEMBERS " shape example_shape",
    [TD_ROLE_CONSTANT] = COMMON_MEMBERS " shape data file block",
    [TD_ROLE_VARIABLE] = COMMON_MEMBERS " shape",
    [TD_ROLE_RESULT] = COMMON_MEMBERS,
};

static void *allocate(td_graph_file *reader, size_t count, size_t size) {
    return td_model_file_alloc(reader->source, reader->graph, count, size, reader->error);
}

static td_status read_type(td_graph_file *reader, const cJSON *object, td_type *type) {
    const cJSON *item = td_graph_file_member(object, "datatype");
    if (!item)
        return TD_OK;
    const char *name = cJSON_IsString(item) ? item->valuestring : "not text";
    *type = td_type_named(name);
    if (*type == TD_UNTYPED)
        return td_graph_file_fail(reader,
                                  "its datatype is '%.40s'; expected a name of the v2 protocol, "
                                  "such as FP32, INT8, INT64, BOOL or BYTES",
                                  name);
    return TD_OK;
}

static td_status read_shape(td_graph_file *reader, const cJSON *list, int64_t least,
                            td_shape *shape) {
    bool is_sound = cJSON_IsArray(list);
    shape->rank = 0;
    for (const cJSON *item = is_sound ? list->child : NULL; item && is_sound; item = item->next) {
        int64_t size;
        is_sound = shape->rank < TD_MAX_RANK && td_graph_file_integer(item, &size) && size >= least;
        if (is_sound)
            shape->dims[shape->rank++] = size;
    }
    if (!is_sound)
        return td_graph_file_fail(reader, "its shape must list up to %d sizes%s", TD_MAX_RANK,
                                  least < 0 ? ", with -1 for any size" : ", none negative");
    return TD_OK;
}

static td_status read_input_shape(td_graph_file *reader, const cJSON *object, td_value *value) {
    td_shape declared, *shape = &value->tensor.shape;
    TD_TRY(read_shape(reader, td_graph_file_member(object, "shape"), TD_ANY_SIZE, &declared));
    const cJSON *example = td_graph_file_member(object, "example_shape");
    *shape = declared;
    if (example)
        TD_TRY(read_shape(reader, example, 0, shape));
    bool fits = shape->rank == declared.rank;
    for (int axis = 0; fits && axis < declared.rank; axis++) {
        if (declared.dims[axis] != TD_ANY_SIZE) {
            fits = shape->dims[axis] == declared.dims[axis];
            continue;
        }
        value->free_axes |= 1u << axis;
        shape->dims[axis] = example ? shape->dims[axis] : 1;
    }
    return fits ? TD_OK : td_graph_file_fail(reader, "its example_shape does not fit its shape");
}

/* ---- Quantisation ---- */

static size_t length_of(const cJSON *one_or_list) {
    return cJSON_IsArray(one_or_list) ? (size_t)cJSON_GetArraySize(one_or_list) : !!one_or_list;
}

static const cJSON *first_of(const cJSON *one_or_list) {
    return cJSON_IsArray(one_or_list) ? one_or_list->child : one_or_list;
}

static td_status read_count(td_graph_file *reader, const cJSON *object, const char *name,
                            int64_t *value) {
    const cJSON *item = td_graph_file_member(object, name);
    *value = 0;
    if (item && (!td_graph_file_integer(item, value) || *value < 0 || *value > INT32_MAX))
        return td_graph_file_fail(reader, "its %s must be an integer, 0 or more", name);
    return TD_OK;
}

static td_status read_quant(td_graph_file *reader, const cJSON *object, td_tensor *tensor) {
    const cJSON *scale = td_graph_file_member(object, "scale");
    const cJSON *zero = td_graph_file_member(object, "zero_point");
    size_t count = length_of(scale), zero_count = length_of(zero);
    if (!count && !zero_count)
        return TD_OK;
    if (!td_types[tensor->type].is_integer)
        return td_graph_file_fail(reader, "a scale needs an integer datatype");
    if (!count || (zero_count > 1 && zero_count != count))
        return td_graph_file_fail(reader, "it has %zu scales and %zu zero points", count,
                                  zero_count);
    float *scales = allocate(reader, count, sizeof *scales);
    int32_t *zero_points = scales ? allocate(reader, count, sizeof *zero_points) : NULL;
    if (!zero_points)
        return reader->error->status;
    scale = first_of(scale);
    zero = first_of(zero);
    for (size_t i = 0; i < count; i++, scale = scale->next) {
        double real;
        int64_t integer = 0;
        if (!td_graph_file_real(scale, &real) || !(real > 0) ||
            (zero && !td_graph_file_integer(zero, &integer)) || integer != (int32_t)integer)
            return td_graph_file_fail(reader, "scales must be above 0, and zero points integers");
        scales[i] = (float)real;
        zero_points[i] = (int32_t)integer;
        if (zero && zero_count > 1)
            zero = zero->next;
    }
    int64_t axis, block;
    TD_TRY(read_count(reader, object, "axis", &axis));
    TD_TRY(read_count(reader, object, "block", &block));
    tensor->quant =
        (td_quant){count, (int)axis, count > 1 ? (size_t)block : 0, scales, zero_points};
    return TD_OK;
}

/* ---- Constants ---- */

static bool store_real(td_tensor *tensor, size_t index, double real) {
    float narrow = (float)real;
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    if (tensor->type == TD_FP64)
        ((double *)tensor->data)[index] = real;
    else if (tensor->type == TD_FP32)
        ((float *)tensor->data)[index] = narrow;
    else if (tensor->type == TD_FP16)
        ((uint16_t *)tensor->data)[index] = td_float_to_half(narrow);
    else
        ((uint16_t *)tensor->data)[index] = (uint16_t)((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
    return !isfinite(real) || isfinite(td_tensor_real(tensor, index));
}

static td_status store(td_graph_file *reader, const cJSON *item, size_t index, td_tensor *tensor) {
    const td_type_traits *traits = &td_types[tensor->type];
    double real;
    int64_t integer;
    if (tensor->type == TD_STRING && cJSON_IsString(item)) {
        td_string *text = (td_string *)tensor->data + index;
        text->size = strlen(item->valuestring);
        text->data = td_pool_string(&reader->graph->pool, item->valuestring, text->size);
        return text->data ? TD_OK : td_fail_memory(reader->error);
    }
    if (traits->is_float && td_graph_file_real(item, &real) && store_real(tensor, index, real))
        return TD_OK;
    uint64_t max = tensor->type == TD_BOOL ? 1 : traits->max;
    if ((traits->is_integer || tensor->type == TD_BOOL) && td_graph_file_integer(item, &integer) &&
        integer >= traits->min && (integer < 0 || (uint64_t)integer <= max)) {
        memcpy((char *)tensor->data + index * traits->size, &integer, traits->size);
        return TD_OK;
    }
    return td_graph_file_fail(
        reader, "element %zu of its data is no %s value%s", index, traits->name,
        traits->is_integer && traits->size == 8 ? " below 2^53; larger ones need an .npy file"
                                                : "");
}

/* Stores the elements of lists that are nested as `nesting` says, from `depth` down. */
static td_status store_all(td_graph_file *reader, const cJSON *item, const td_shape *nesting,
                           int depth, size_t *index, td_tensor *tensor) {
    if (depth == nesting->rank)
        return store(reader, item, (*index)++, tensor);
    if (!cJSON_IsArray(item) || cJSON_GetArraySize(item) != nesting->dims[depth])
        return td_graph_file_fail(reader, "the lists in its data differ in length");
    for (const cJSON *child = item->child; child; child = child->next)
        TD_TRY(store_all(reader, child, nesting, depth + 1, index, tensor));
    return TD_OK;
}

static td_status read_inline(td_graph_file *reader, const cJSON *data, td_tensor *tensor) {
    if (tensor->type == TD_UNTYPED)
        return td_graph_file_fail(reader, "it needs a datatype");
    if (tensor->type == TD_COMPLEX64 || tensor->type == TD_RESOURCE)
        return td_graph_file_fail(reader, "%s data cannot be inline", td_types[tensor->type].name);
    td_shape *shape = &tensor->shape;
    for (const cJSON *item = data; item && cJSON_IsArray(item) && shape->rank < TD_MAX_RANK;
         item = item->child)
        shape->dims[shape->rank++] = cJSON_GetArraySize(item);
    TD_TRY(td_shape_check(shape, reader->error));
    if (td_tensor_count(tensor) > reader->source->size)
        return td_graph_file_fail(reader, "the lists in its data differ in length");
    tensor->data = allocate(reader, td_tensor_count(tensor), td_types[tensor->type].size);
    if (!tensor->data)
        return reader->error->status;
    return store_all(reader, data, shape, 0, &(size_t){0}, tensor);
}

/* `scratch` holds the file's bytes. */
static td_status read_npy(td_graph_file *reader, const char *name, td_pool *scratch,
                          td_tensor *tensor) {
    const td_model_file *source = reader->source;
    char *bytes;
    size_t size;
    td_npy npy;
    TD_TRY(td_file_read_inside(source->folder, name, source->limit, scratch, &bytes, &size,
                               reader->error));
    if (td_npy_parse(bytes, size, &npy, reader->error) != TD_OK) {
        td_error_prefix(reader->error, "%.200s", name);
        return reader->error->status;
    }
    if (tensor->type != TD_UNTYPED && tensor->type != npy.type)
        return td_graph_file_fail(reader, "%.200s holds %s; expected %s", name,
                                  td_types[npy.type].name, td_types[tensor->type].name);
    tensor->type = npy.type;
    tensor->shape = npy.shape;
    if (!(tensor->data = allocate(reader, npy.tensor_bytes, 1)))
        return reader->error->status;
    td_npy_copy(&npy, tensor->data);
    return TD_OK;
}

static td_status read_file(td_graph_file *reader, const cJSON *name, td_tensor *tensor) {
    if (!cJSON_IsString(name))
        return td_graph_file_fail(reader, "its file must be a name");
    if (!reader->source->folder)
        return td_graph_file_fail(reader, "a graph that is not in a folder cannot name files");
    td_pool scratch = {0};
    td_status status = read_npy(reader, name->valuestring, &scratch, tensor);
    td_pool_clear(&scratch);
    return status;
}

static td_status read_constant(td_graph_file *reader, const cJSON *object, td_tensor *tensor) {
    const cJSON *data = td_graph_file_member(object, "data");
    const cJSON *file = td_graph_file_member(object, "file");
    const cJSON *sizes = td_graph_file_member(object, "shape");
    if (!data == !file)
        return td_graph_file_fail(reader, "a constant needs either data or a file");
    TD_TRY(data ? read_inline(reader, data, tensor) : read_file(reader, file, tensor));
    if (!sizes)
        return TD_OK;
    /* Only a flat list takes another shape: with more axes, a mismatch is probably a transpose. */
    td_shape shape;
    TD_TRY(read_shape(reader, sizes, 0, &shape));
    TD_TRY(td_shape_check(&shape, reader->error));
    if (tensor->shape.rank > 1 ? !td_shape_equal(&shape, &tensor->shape)
                               : td_shape_count(&shape) != td_tensor_count(tensor))
        return td_graph_file_fail(reader, "its data has shape %s; expected %s",
                                  td_shape_text(&tensor->shape).text, td_shape_text(&shape).text);
    tensor->shape = shape;
    return TD_OK;
}

static td_status read_declaration(td_graph_file *reader, const cJSON *object, td_tensor_role role,
                                  td_value *value) {
    td_tensor *tensor = &value->tensor;
    TD_TRY(td_graph_file_check_members(reader, object, members_by_role[role]));
    TD_TRY(read_type(reader, object, &tensor->type));
    if (role == TD_ROLE_CONSTANT)
        TD_TRY(read_constant(reader, object, tensor));
    else if (role != TD_ROLE_RESULT && tensor->type == TD_UNTYPED)
        return td_graph_file_fail(reader, "it needs a datatype");
    else if (role == TD_ROLE_INPUT)
        TD_TRY(read_input_shape(reader, object, value));
    else if (role == TD_ROLE_VARIABLE)
        TD_TRY(read_shape(reader, td_graph_file_member(object, "shape"), 0, &tensor->shape));
    value->is_variable = role == TD_ROLE_VARIABLE;
    return read_quant(reader, object, tensor);
}

td_status td_graph_file_tensor(td_graph_file *reader, const cJSON *object, td_tensor_role role,
                               td_value *value) {
    bool is_bare = role == TD_ROLE_RESULT && cJSON_IsString(object);
    const char *name =
        cJSON_GetStringValue(is_bare ? object : td_graph_file_member(object, "name"));
    name = name ? name : "";
    if (!(value->tensor.name = td_pool_string(&reader->graph->pool, name, strlen(name))))
        return td_fail_memory(reader->error);
    if (is_bare || read_declaration(reader, object, role, value) == TD_OK)
        return TD_OK;
    if (*name)
        td_error_prefix(reader->error, "tensor '%.200s'", name);
    return reader->error->status;
}
