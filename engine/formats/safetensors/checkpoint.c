#include "engine/formats/safetensors/checkpoint.h"

#include <stdlib.h>

#include "base/half.h"
#include "engine/formats/safetensors/config.h"

#define WHOLE_FILE "model.safetensors"
#define INDEX_FILE WHOLE_FILE ".index.json"

enum { MOST_SHARDS = 256, WIDENED_AT_ONCE = 16384 };

const char *td_checkpoint_file(const char *folder) {
    return td_file_exists(folder, WHOLE_FILE)   ? WHOLE_FILE
           : td_file_exists(folder, INDEX_FILE) ? INDEX_FILE
                                                : NULL;
}

const char *td_checkpoint_foreign_file(const char *folder) {
    static const char *const names[] = {"pytorch_model.bin", "pytorch_model.bin.index.json",
                                        "tf_model.h5", "flax_model.msgpack"};
    for (size_t i = 0; i < TD_COUNT_OF(names); i++)
        if (td_file_exists(folder, names[i]))
            return names[i];
    return NULL;
}

static td_status add_file(td_checkpoint *self, const char *folder, const char *name,
                          td_error *error) {
    td_file *file = &self->files[self->file_count];
    const char *path = td_pool_format(&self->pool, "%s/%s", folder, name);
    if (!path)
        return td_fail_memory(error);
    TD_TRY(td_file_open(path, file, error));
    self->file_count++;
    td_stored_tensor *tensors;
    size_t count;
    if (td_safetensors_list(file, &self->pool, &tensors, &count, error) != TD_OK) {
        td_error_prefix(error, "%s", name);
        return error->status;
    }
    td_stored_tensor *all = realloc(self->tensors, (self->tensor_count + count + 1) * sizeof *all);
    if (!all)
        return td_fail_memory(error);
    memcpy(all + self->tensor_count, tensors, count * sizeof *all);
    self->tensors = all;
    self->tensor_count += count;
    return TD_OK;
}

static void add_shards(td_checkpoint *self, const char *folder, const td_config *index) {
    td_config map = td_config_object(index, "weight_map");
    if (!map.json || !map.json->child) {
        td_config_fail(index, TD_INVALID, "it has no weight_map");
        return;
    }
    const char *opened[MOST_SHARDS];
    size_t count = 0;
    for (const cJSON *entry = map.json->child; entry && td_config_ok(index); entry = entry->next) {
        const char *name = cJSON_GetStringValue(entry), *dot = name ? strrchr(name, '.') : NULL;
        if (!dot || strcmp(dot, ".safetensors") != 0 || strchr(name, '/')) {
            td_config_fail(index, TD_INVALID,
                           "'%.200s' is not in a .safetensors file of the same folder",
                           entry->string);
            return;
        }
        size_t at = 0;
        while (at < count && strcmp(opened[at], name) != 0)
            at++;
        if (at == MOST_SHARDS)
            td_config_fail(index, TD_OVER_LIMIT, "it names more than %d files", MOST_SHARDS);
        else if (at == count)
            add_file(self, folder, opened[count++] = name, index->error);
    }
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const td_stored_tensor *)a)->name, ((const td_stored_tensor *)b)->name);
}

static td_status fail_without_weights(const char *folder, td_error *error) {
    const char *foreign = td_checkpoint_foreign_file(folder);
    if (!foreign)
        return td_fail(error, TD_NOT_FOUND, "the folder has no " WHOLE_FILE " and no " INDEX_FILE);
    return td_fail(error, TD_UNSUPPORTED,
                   "the weights are only in %s, %s; load the model in Python and write it with "
                   "save_pretrained(), which makes " WHOLE_FILE ", or export it to ONNX",
                   foreign,
                   strstr(foreign, ".bin") ? "a pickle, which can run code and is never opened"
                                           : "which tensord does not read");
}

td_status td_checkpoint_open(td_checkpoint *self, const char *folder, td_error *error) {
    *self = (td_checkpoint){0};
    error->status = TD_OK;
    const char *name = td_checkpoint_file(folder);
    if (!name)
        return fail_without_weights(folder, error);
    if (!(self->files = TD_POOL_NEW(&self->pool, td_file, MOST_SHARDS)))
        return td_fail_memory(error);
    if (strcmp(name, WHOLE_FILE) == 0) {
        add_file(self, folder, name, error);
    } else {
        td_config index = td_config_open(folder, name, false, error);
        add_shards(self, folder, &index);
        td_config_close(&index);
    }
    TD_TRY(error->status);
    qsort(self->tensors, self->tensor_count, sizeof *self->tensors, by_name);
    for (size_t i = 1; i < self->tensor_count; i++)
        if (by_name(&self->tensors[i - 1], &self->tensors[i]) == 0)
            return td_fail(error, TD_INVALID, "%s: tensor '%.200s' is there twice", name,
                           self->tensors[i].name);
    return TD_OK;
}

void td_checkpoint_close(td_checkpoint *self) {
    for (size_t i = 0; i < self->file_count; i++)
        td_file_close(&self->files[i]);
    free(self->tensors);
    td_pool_clear(&self->pool);
    *self = (td_checkpoint){0};
}

const td_stored_tensor *td_checkpoint_find(const td_checkpoint *self, const char *name) {
    return self->tensors ? bsearch(&(td_stored_tensor){.name = name}, self->tensors,
                                   self->tensor_count, sizeof *self->tensors, by_name)
                         : NULL;
}

static void widen(td_type type, const uint16_t *narrow, size_t count, float *wide) {
    for (size_t i = 0; type == TD_FP16 && i < count; i++)
        wide[i] = td_half_to_float(narrow[i]);
    for (size_t i = 0; type == TD_BF16 && i < count; i++)
        memcpy(&wide[i], &(uint32_t){(uint32_t)narrow[i] << 16}, sizeof(float));
}

td_status td_stored_tensor_read(const td_stored_tensor *tensor, size_t first, size_t count,
                                td_type type, void *data, td_error *error) {
    size_t size = td_types[tensor->type].size, offset = tensor->offset + first * size;
    if (type == tensor->type)
        return td_file_read_at(tensor->file, offset, count * size, data, error);
    for (size_t done = 0; done < count; done += WIDENED_AT_ONCE) {
        uint16_t narrow[WIDENED_AT_ONCE];
        size_t part = TD_MIN(count - done, WIDENED_AT_ONCE);
        TD_TRY(td_file_read_at(tensor->file, offset + done * size, part * size, narrow, error));
        widen(tensor->type, narrow, part, (float *)data + done);
    }
    return TD_OK;
}

td_status td_checkpoint_check_unchanged(const td_checkpoint *self, td_error *error) {
    for (size_t i = 0; i < self->file_count; i++)
        TD_TRY(td_file_check_unchanged(&self->files[i], error));
    return TD_OK;
}
