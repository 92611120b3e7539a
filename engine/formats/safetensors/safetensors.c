#include "engine/formats/safetensors/safetensors.h"

#include <cJSON.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

/* A tensor takes about 100 bytes of the header. */
enum { LENGTH_BYTES = 8, MOST_HEADER_BYTES = 16 << 20 };

static const struct {
    const char *dtype;
    td_type type;
} types[] = {{"F32", TD_FP32}, {"F16", TD_FP16}, {"BF16", TD_BF16}};

static uint64_t header_length(td_string start) {
    uint64_t length = 0;
    for (int i = LENGTH_BYTES; i--;)
        length = length << 8 | (uint8_t)start.data[i];
    return length;
}

bool td_is_safetensors(td_string start) {
    return start.size > LENGTH_BYTES && header_length(start) <= UINT32_MAX &&
           start.data[LENGTH_BYTES] == '{';
}

/* Gives how many there are, or -1 unless they are all whole numbers from 0 to `most`. */
static int read_sizes(const cJSON *entry, const char *key, int64_t *sizes, int capacity,
                      size_t most) {
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(entry, key);
    if (!cJSON_IsArray(list))
        return -1;
    int count = 0;
    for (const cJSON *item = list->child; item; item = item->next) {
        double size = item->valuedouble;
        if (count == capacity || !cJSON_IsNumber(item) || !(size >= 0 && size <= (double)most) ||
            size != floor(size))
            return -1;
        sizes[count++] = (int64_t)size;
    }
    return count;
}

static td_status read_entry(const cJSON *entry, size_t data_start, td_pool *pool,
                            td_stored_tensor *tensor, td_error *error) {
    const char *dtype = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(entry, "dtype"));
    int64_t span[2];
    tensor->shape.rank = read_sizes(entry, "shape", tensor->shape.dims, TD_MAX_RANK, INT32_MAX);
    if (!dtype || tensor->shape.rank < 0 ||
        read_sizes(entry, "data_offsets", span, 2, INT64_MAX / 2) != 2 || span[0] > span[1])
        return td_fail(error, TD_INVALID, "it lacks a valid dtype, shape or data_offsets");
    if ((size_t)span[1] > tensor->file->size - data_start)
        return td_fail(error, TD_INVALID,
                       "it ends at byte %zu of %zu; the file is cut short, so fetch it again",
                       data_start + (size_t)span[1], tensor->file->size);
    TD_TRY(td_shape_check(&tensor->shape, error));
    tensor->offset = data_start + (size_t)span[0];
    tensor->bytes = (size_t)(span[1] - span[0]);
    for (size_t i = 0; i < TD_COUNT_OF(types); i++)
        if (strcmp(dtype, types[i].dtype) == 0)
            tensor->type = types[i].type;
    if (tensor->type != TD_UNTYPED &&
        tensor->bytes != td_shape_count(&tensor->shape) * td_types[tensor->type].size)
        return td_fail(error, TD_INVALID, "it has %zu bytes, which is not %s of shape %s",
                       tensor->bytes, dtype, td_shape_text(&tensor->shape).text);
    tensor->name = td_pool_format(pool, "%s", entry->string);
    tensor->dtype = td_pool_format(pool, "%.16s", dtype);
    return tensor->name && tensor->dtype ? TD_OK : td_fail_memory(error);
}

static int by_place(const void *left, const void *right) {
    const td_stored_tensor *a = left, *b = right;
    return a->offset != b->offset ? (a->offset > b->offset) - (a->offset < b->offset)
                                  : (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

static td_status read_entries(const td_file *file, const cJSON *header, size_t data_start,
                              td_pool *pool, td_stored_tensor **tensors, size_t *count,
                              td_error *error) {
    if (!header || !cJSON_IsObject(header))
        return td_fail(error, TD_INVALID, "its header is not a JSON object");
    td_stored_tensor *list = *tensors =
        TD_POOL_NEW(pool, td_stored_tensor, (size_t)cJSON_GetArraySize(header));
    if (!list)
        return td_fail_memory(error);
    for (const cJSON *entry = header->child; entry; entry = entry->next) {
        if (strcmp(entry->string, "__metadata__") == 0)
            continue;
        list[*count].file = file;
        if (read_entry(entry, data_start, pool, &list[(*count)++], error) != TD_OK) {
            td_error_prefix(error, "tensor '%.200s'", entry->string);
            return error->status;
        }
    }
    qsort(list, *count, sizeof *list, by_place);
    for (size_t i = 1; i < *count; i++)
        if (list[i].offset < list[i - 1].offset + list[i - 1].bytes)
            return td_fail(error, TD_INVALID, "tensors '%.200s' and '%.200s' overlap",
                           list[i - 1].name, list[i].name);
    return TD_OK;
}

static td_status measure_header(const td_file *file, size_t *length, td_error *error) {
    char bytes[32];
    td_string start = {bytes, TD_MIN(sizeof bytes, file->size)};
    TD_TRY(td_file_read_at(file, 0, start.size, bytes, error));
    if (td_text_starts(start, "version https://git-lfs"))
        return td_fail(error, TD_INVALID, "it is a Git LFS pointer; run `git lfs pull`");
    if (!td_is_safetensors(start))
        return td_fail(error, TD_INVALID, "it is not a safetensors file");
    *length = header_length(start);
    if (*length > MOST_HEADER_BYTES)
        return td_fail(error, TD_OVER_LIMIT, "its header has %zu bytes; the limit is %d", *length,
                       MOST_HEADER_BYTES);
    if (*length > file->size - LENGTH_BYTES)
        return td_fail(error, TD_INVALID, "it is cut short within its header, so fetch it again");
    return TD_OK;
}

td_status td_safetensors_list(const td_file *file, td_pool *pool, td_stored_tensor **tensors,
                              size_t *count, td_error *error) {
    size_t length;
    *count = 0;
    TD_TRY(measure_header(file, &length, error));
    char *text = calloc(length + 1, 1);
    if (!text)
        return td_fail_memory(error);
    td_status status = td_file_read_at(file, LENGTH_BYTES, length, text, error);
    errno = 0;
    cJSON *header = status == TD_OK ? cJSON_ParseWithOpts(text, NULL, true) : NULL;
    if (!header && errno == ENOMEM)
        status = td_fail_memory(error);
    free(text);
    if (status == TD_OK)
        status = read_entries(file, header, LENGTH_BYTES + length, pool, tensors, count, error);
    cJSON_Delete(header);
    return status;
}
