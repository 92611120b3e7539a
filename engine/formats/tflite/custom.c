/* Options of custom operators: a FlexBuffer map, or for MediaPipe's operators a C struct. */
#include <string.h>

#include "engine/formats/tflite/reader.h"

/* ---- MediaPipe ---- */

/* Each struct begins with a padding and then this many of the fields below, all int32. */
static const struct {
    const char *name;
    size_t field_count;
} structs[] = {
    {"Convolution2DTransposeBias", 2},
    {"MaxPoolingWithArgmax2D", 4},
    {"MaxUnpooling2D", 4},
};
static const char *const struct_fields[] = {"stride_w", "stride_h", "filter_width",
                                            "filter_height"};

static td_status read_struct(td_tflite *reader, td_fb *options, size_t field_count, td_node *node) {
    if (options->size < 4 * (field_count + 1))
        return td_tflite_fail(reader, "its options have %zu bytes; expected at least %zu",
                              options->size, 4 * (field_count + 1));
    TD_TRY(td_tflite_set_choice(reader, node, "padding", "UNKNOWN SAME VALID",
                                td_fb_int_at(options, 0, 4)));
    for (size_t i = 0; i < field_count; i++)
        if (!td_node_set_int(reader->graph, node, struct_fields[i],
                             td_fb_int_at(options, 4 * (i + 1), 4)))
            return td_fail_memory(reader->error);
    size_t next = 4 * (field_count + 1);
    if (options->size < next + 4)
        return TD_OK;
    return td_tflite_set_choice(reader, node, "fused_activation_function", TD_TFLITE_ACTIVATIONS,
                                td_fb_int_at(options, next, 4));
}

/* ---- FlexBuffers ---- */

enum {
    FLEX_INT = 1,
    FLEX_UINT,
    FLEX_FLOAT,
    FLEX_STRING = 5,
    FLEX_MAP = 9,
    FLEX_VECTOR,
    FLEX_VECTOR_INT,
    FLEX_VECTOR_FLOAT = 13,
    FLEX_BOOL = 26,
};
enum { MOST_OPTIONS = 256 };

/* A slot of `width` bytes holds a scalar, or the distance back to a container whose own slots have
 * `inner_width` bytes. */
typedef struct flex {
    size_t at, width, inner_width;
    unsigned type;
} flex;

static flex flex_at(td_fb *buffer, size_t at, size_t width, size_t type_at) {
    unsigned packed = (unsigned)td_fb_uint_at(buffer, type_at, 1);
    return (flex){at, width, (size_t)1 << (packed & 3), packed >> 2};
}

static size_t flex_target(td_fb *buffer, size_t at, size_t width) {
    return at - td_fb_uint_at(buffer, at, width);
}

static size_t flex_length(td_fb *buffer, flex container) {
    size_t start = flex_target(buffer, container.at, container.width);
    size_t length = td_fb_uint_at(buffer, start - container.inner_width, container.inner_width);
    buffer->is_damaged |= length > buffer->size;
    return buffer->is_damaged ? 0 : length;
}

/* The types of a map's or plain vector's items follow their slots. */
static flex flex_item(td_fb *buffer, flex container, size_t index) {
    size_t start = flex_target(buffer, container.at, container.width);
    size_t width = container.inner_width, at = start + index * width;
    if (container.type >= FLEX_VECTOR_INT)
        return (flex){at, width, 1, container.type - FLEX_VECTOR_INT + FLEX_INT};
    return flex_at(buffer, at, width, start + flex_length(buffer, container) * width + index);
}

static const char *flex_text(td_tflite *reader, td_fb *buffer, size_t at, size_t width) {
    size_t start = flex_target(buffer, at, width);
    const char *end =
        start < buffer->size ? memchr(buffer->data + start, 0, buffer->size - start) : NULL;
    if (end && td_fb_spend(&reader->file, (size_t)(end - buffer->data) - start))
        return buffer->data + start;
    buffer->is_damaged = true;
    return "";
}

static bool is_number(flex value) {
    return (value.type >= FLEX_INT && value.type <= FLEX_FLOAT) || value.type == FLEX_BOOL;
}

/* Takes a number or a list of them. Other values mean nothing to our operators. */
static td_status read_numbers(td_tflite *reader, td_fb *buffer, const char *name, flex value,
                              td_node *node) {
    bool is_list = value.type >= FLEX_VECTOR && value.type <= FLEX_VECTOR_FLOAT, is_real = false;
    size_t count = is_list ? flex_length(buffer, value) : 1;
    TD_TFLITE_NEW(reader, int64_t, ints, count);
    TD_TFLITE_NEW(reader, double, reals, count);
    for (size_t i = 0; i < count; i++) {
        flex item = is_list ? flex_item(buffer, value, i) : value;
        if (!is_number(item))
            return TD_OK;
        is_real |= item.type == FLEX_FLOAT;
        ints[i] = item.type == FLEX_INT ? td_fb_int_at(buffer, item.at, item.width)
                                        : (int64_t)td_fb_uint_at(buffer, item.at, item.width);
        reals[i] =
            item.type == FLEX_FLOAT ? td_fb_real_at(buffer, item.at, item.width) : (double)ints[i];
    }
    bool is_set = is_real ? td_node_set_reals(reader->graph, node, name, reals, count)
                          : td_node_set_ints(reader->graph, node, name, ints, count);
    return is_set ? TD_OK : td_fail_memory(reader->error);
}

/* The buffer ends with the root's slot, type and width. A map's slots follow the distance to its
 * keys, their width and its length. */
static td_status read_map(td_tflite *reader, td_fb *buffer, td_node *node) {
    size_t root_width = td_fb_uint_at(buffer, buffer->size - 1, 1);
    flex map = flex_at(buffer, buffer->size - 2 - root_width, root_width, buffer->size - 2);
    size_t count = map.type == FLEX_MAP ? flex_length(buffer, map) : SIZE_MAX;
    size_t start = flex_target(buffer, map.at, map.width), width = map.inner_width;
    size_t keys = flex_target(buffer, start - 3 * width, width);
    size_t key_width = td_fb_uint_at(buffer, start - 2 * width, width);
    buffer->is_damaged |= count > MOST_OPTIONS;
    for (size_t i = 0; i < count && !buffer->is_damaged; i++) {
        const char *name = flex_text(reader, buffer, keys + i * key_width, key_width);
        flex value = flex_item(buffer, map, i);
        if (value.type != FLEX_STRING)
            TD_TRY(read_numbers(reader, buffer, name, value, node));
        else if (!td_node_set_text(reader->graph, node, name,
                                   flex_text(reader, buffer, value.at, value.width)))
            return td_fail_memory(reader->error);
    }
    return buffer->is_damaged ? td_tflite_fail(reader, "its options are not a FlexBuffer map")
                              : TD_OK;
}

td_status td_tflite_custom_options(td_tflite *reader, td_string options, td_node *node) {
    td_fb buffer = td_fb_open(options.data, options.size);
    for (size_t i = 0; i < TD_COUNT_OF(structs); i++)
        if (strcmp(structs[i].name, node->op_name) == 0)
            return read_struct(reader, &buffer, structs[i].field_count, node);
    return options.size ? read_map(reader, &buffer, node) : TD_OK;
}
