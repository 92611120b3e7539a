#include "server/repository/layout.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "engine/formats/formats.h"
#include "engine/formats/json/graph_file.h"
#include "media/declared/declared.h"
#include "media/folder/hub_folder.h"
#include "server/settings/suggest.h"

#define MODEL_SUFFIXES ".tflite, .lite, .circle, .onnx, .json, .ubj or LightGBM .txt"

typedef struct entry {
    const char *name, *path;
    bool is_folder, is_regular;
} entry;

typedef struct listing {
    entry *entries; /* By name. */
    size_t count;
} listing;

static td_status fail_to_read(const char *path, td_error *error) {
    return td_fail(error, errno == ENOENT ? TD_NOT_FOUND : TD_SYSTEM, "cannot read %s: %s", path,
                   strerror(errno));
}

static int is_visible(const struct dirent *item) {
    return item->d_name[0] != '.';
}

static td_status list(const char *folder, td_pool *pool, listing *result, td_error *error) {
    struct dirent **items;
    int count = scandir(folder, &items, is_visible, alphasort);
    if (count < 0)
        return fail_to_read(folder, error);
    *result = (listing){TD_POOL_NEW(pool, entry, (size_t)count), 0};
    const char *slash = folder[strlen(folder) - 1] == '/' ? "" : "/";
    for (int i = 0; i < count; i++) {
        const char *path = td_pool_format(pool, "%s%s%s", folder, slash, items[i]->d_name);
        struct stat facts;
        mode_t mode = path && stat(path, &facts) == 0 ? facts.st_mode : 0;
        if (path && result->entries)
            result->entries[result->count++] =
                (entry){strrchr(path, '/') + 1, path, S_ISDIR(mode), S_ISREG(mode)};
        free(items[i]);
    }
    free(items);
    return result->count == (size_t)count ? TD_OK : td_fail_memory(error);
}

static bool name_ends(const char *name, const char *suffix) {
    const char *dot = strrchr(name, '.');
    return dot && strcasecmp(dot, suffix) == 0;
}

static bool has_suffix(const entry *item, const char *suffix) {
    return !item->is_folder && name_ends(item->name, suffix);
}

static bool is_binary_model(const entry *item) {
    return has_suffix(item, ".tflite") || has_suffix(item, ".lite") ||
           has_suffix(item, ".circle") || has_suffix(item, ".onnx");
}

static bool is_json(const entry *item) {
    return has_suffix(item, ".json");
}

/* One that cannot be read counts, so that loading it gives the reason. */
static bool is_graph_file(const entry *item) {
    FILE *file = is_json(item) && item->is_regular ? fopen(item->path, "re") : NULL;
    if (!file)
        return is_json(item);
    bool is_graph = td_graph_file_detect(file);
    fclose(file);
    return is_graph;
}

/* Their libraries prescribe no names, and labels and settings have the same suffixes. */
static bool is_booster_file(const entry *item) {
    static const char *const suffixes[] = {".json", ".ubj", ".txt", ".model",
                                           ".bst",  ".xgb", ".lgb"};
    bool may_be = false;
    for (size_t i = 0; i < TD_COUNT_OF(suffixes); i++)
        may_be |= has_suffix(item, suffixes[i]);
    FILE *file = may_be && item->is_regular ? fopen(item->path, "re") : NULL;
    if (!file)
        return false;
    char head[TD_BOOSTER_HEAD_BYTES];
    size_t size = fread(head, 1, sizeof head, file);
    fclose(file);
    return td_is_booster(&(td_model_file){head, .size = size});
}

/* Loading one says how to export the model. */
static bool is_pickle(const entry *item) {
    return has_suffix(item, ".pkl") || has_suffix(item, ".pickle") || has_suffix(item, ".joblib");
}

static bool is_model_file(const entry *item) {
    return is_binary_model(item) || is_booster_file(item) || is_graph_file(item);
}

static bool is_named_model(const entry *item) {
    return strncasecmp(item->name, "model.", 6) == 0 && !strchr(item->name + 6, '.') &&
           (is_binary_model(item) || is_graph_file(item));
}

/* Triton's place for an ONNX model of several files. */
static bool is_onnx_folder(const entry *item) {
    return item->is_folder && strcasecmp(item->name, "model.onnx") == 0;
}

static bool is_config(const entry *item) {
    return strcmp(item->name, TD_CONFIG_NAME) == 0;
}

static bool is_saved_model(const entry *item) {
    return strcmp(item->name, "saved_model.pb") == 0;
}

/* The version that a folder's name stands for, or -1. */
static int64_t version_number(const entry *item) {
    uint64_t number;
    bool is_number = item->is_folder && td_text_to_unsigned(td_text(item->name), &number);
    return is_number && number <= INT64_MAX ? (int64_t)number : -1;
}

static bool is_version(const entry *item) {
    return version_number(item) >= 0;
}

/* `*last`, if asked for, is the last that passes. */
static size_t count_where(const listing *folder, bool (*test)(const entry *), const entry **last) {
    size_t count = 0;
    for (size_t i = 0; i < folder->count; i++) {
        if (!test(&folder->entries[i]))
            continue;
        count++;
        if (last)
            *last = &folder->entries[i];
    }
    return count;
}

static bool has_model(const listing *folder) {
    return count_where(folder, is_binary_model, NULL) ||
           count_where(folder, is_onnx_folder, NULL) || count_where(folder, is_graph_file, NULL) ||
           count_where(folder, is_booster_file, NULL);
}

static td_status add(td_buffer *models, td_found_model model, td_error *error) {
    td_buffer_append(models, &model, sizeof model);
    return model.name && model.versions && !models->failed ? TD_OK : td_fail_memory(error);
}

static td_status add_file(const char *path, td_pool *pool, td_buffer *models, td_error *error) {
    td_string stem = td_stem(path);
    td_found_version version = {1, path};
    td_found_model model = {.name = td_pool_string(pool, stem.data, stem.size),
                            .path = path,
                            .versions = td_pool_copy(pool, &version, 1, sizeof version),
                            .version_count = 1};
    return add(models, model, error);
}

static int highest_first(const void *a, const void *b) {
    const td_found_version *left = a, *right = b;
    if (left->number != right->number)
        return left->number < right->number ? 1 : -1;
    return strcmp(right->path, left->path);
}

static td_status add_folder(const char *name, const char *path, const listing *folder,
                            td_pool *pool, td_buffer *models, td_error *error) {
    td_found_version *versions = TD_POOL_NEW(pool, td_found_version, folder->count + 1);
    if (!versions)
        return td_fail_memory(error);
    size_t found = 0, count = 0;
    for (const entry *item = folder->entries; item < folder->entries + folder->count; item++)
        if (is_version(item))
            versions[found++] = (td_found_version){version_number(item), item->path};
    if (!found && (has_model(folder) || td_hub_folder_at(path)))
        versions[found++] = (td_found_version){1, path};
    qsort(versions, found, sizeof *versions, highest_first);
    for (size_t i = 0; i < found; i++) /* "1" and "001" are one version. */
        if (!count || versions[i].number != versions[count - 1].number)
            versions[count++] = versions[i];
    return add(models, (td_found_model){name, path, true, versions, .version_count = count}, error);
}

static bool is_one_model(const listing *folder) {
    return count_where(folder, is_config, NULL) || count_where(folder, is_version, NULL);
}

static td_status add_subfolder(const entry *item, bool takes_hub_folder, td_pool *pool,
                               td_buffer *models, td_error *error) {
    listing folder;
    if (list(item->path, pool, &folder, error) != TD_OK) /* Such as lost+found. */
        return errno == EACCES ? TD_OK : error->status;
    if (is_one_model(&folder) || count_where(&folder, is_named_model, NULL) ||
        count_where(&folder, is_onnx_folder, NULL) ||
        count_where(&folder, is_binary_model, NULL) == 1 ||
        count_where(&folder, is_booster_file, NULL) == 1 ||
        (takes_hub_folder && td_hub_folder_at(item->path)))
        return add_folder(item->name, item->path, &folder, pool, models, error);
    return TD_OK;
}

/* The last part of the path as it was given, unless that is "." or "..". */
static const char *folder_name(const char *path, td_pool *pool) {
    char resolved[PATH_MAX];
    td_string name = td_text(path);
    while (name.size > 1 && name.data[name.size - 1] == '/')
        name.size--;
    if (name.data[name.size - 1] == '.' && realpath(path, resolved))
        name = td_text(resolved);
    const char *slash = memrchr(name.data, '/', name.size);
    name = td_text_after(name, slash ? (size_t)(slash + 1 - name.data) : 0);
    return td_pool_string(pool, name.data, name.size);
}

const char *td_layout_folder_name(const char *path, td_pool *pool) {
    char resolved[PATH_MAX];
    char *end = realpath(path, resolved) ? strrchr(resolved, '/') : NULL;
    td_string parent = end ? td_text_between(resolved, end) : td_text("");
    size_t suffix = strlen("/snapshots");
    if (parent.size <= suffix ||
        !td_text_is(td_text_after(parent, parent.size - suffix), "/snapshots"))
        return folder_name(path, pool);
    resolved[parent.size - suffix] = '\0';
    const char *name = strrchr(resolved, '/') + 1;
    if (!td_text_starts(td_text(name), "models--"))
        return folder_name(path, pool);
    for (const char *dashes; (dashes = strstr(name, "--")) && dashes[2];)
        name = dashes + 2;
    return td_pool_string(pool, name, strlen(name));
}

td_status td_layout_scan(const char *path, td_pool *pool, td_buffer *models, td_error *error) {
    struct stat facts;
    if (stat(path, &facts) != 0) {
        if (fail_to_read(path, error) == TD_NOT_FOUND)
            td_suggest_file(path, pool, error);
        return error->status;
    }
    if (!S_ISDIR(facts.st_mode))
        return add_file(path, pool, models, error);
    listing folder;
    TD_TRY(list(path, pool, &folder, error));
    if (is_one_model(&folder))
        return add_folder(folder_name(path, pool), path, &folder, pool, models, error);
    bool is_hub_folder = td_hub_folder_at(path) != TD_HUB_FOLDER_NONE;
    size_t first = models->size / sizeof(td_found_model);
    if (is_hub_folder)
        TD_TRY(add_folder(td_layout_folder_name(path, pool), path, &folder, pool, models, error));
    for (const entry *item = folder.entries; item < folder.entries + folder.count; item++) {
        if (item->is_folder)
            TD_TRY(add_subfolder(item, !is_hub_folder, pool, models, error));
        else if (is_model_file(item))
            TD_TRY(add_file(item->path, pool, models, error));
    }
    for (size_t i = first; is_hub_folder && i < models->size / sizeof(td_found_model); i++) {
        td_found_model *model = (td_found_model *)models->data + i;
        model->hub_folder = path;
        model->is_part = i > first;
    }
    return TD_OK;
}

/* Gives a file, or a folder that stands for one. */
static td_status choose_model(const char *path, const char *preferred, td_pool *pool,
                              const entry **result, td_error *error) {
    listing folder;
    TD_TRY(list(path, pool, &folder, error));
    /* A name from the configuration is only ever looked for in the listing, so it cannot lead out
     * of the folder. */
    const entry *chosen = NULL;
    for (size_t i = 0; preferred && i < folder.count; i++)
        if (strcmp(folder.entries[i].name, preferred) == 0)
            chosen = &folder.entries[i];
    if (preferred && !chosen)
        return td_fail(error, TD_NOT_FOUND, "%s has no file named '%s', the default_model_filename",
                       path, preferred);
    size_t count = chosen ? 1 : count_where(&folder, is_named_model, &chosen);
    count = count ? count : count_where(&folder, is_binary_model, &chosen);
    count = count ? count : count_where(&folder, is_onnx_folder, &chosen);
    count = count ? count : count_where(&folder, is_graph_file, &chosen);
    count = count ? count : count_where(&folder, is_booster_file, &chosen);
    count = count ? count : count_where(&folder, is_pickle, &chosen) > 0;
    if (count > 1)
        return td_fail(error, TD_INVALID,
                       "%s has several model files; choose one with default_model_filename", path);
    if ((*result = chosen))
        return TD_OK;
    if (count_where(&folder, is_saved_model, NULL))
        return td_fail(error, TD_UNSUPPORTED,
                       "%s is a TensorFlow SavedModel; convert it to TFLite or ONNX", path);
    if (count_where(&folder, is_json, &chosen))
        return td_fail(error, TD_NOT_FOUND,
                       "%s has no model file; %s is not a graph file: it lacks \"tensord_graph\"",
                       path, chosen->name);
    return td_fail(error, TD_NOT_FOUND, "%s has no " MODEL_SUFFIXES " file", path);
}

td_status td_layout_model_file(const td_found_version *version, const char *preferred,
                               td_pool *pool, const char **path, td_error *error) {
    struct stat facts;
    *path = version->path;
    if (stat(version->path, &facts) != 0 || !S_ISDIR(facts.st_mode))
        return TD_OK;
    const entry *chosen;
    TD_TRY(choose_model(version->path, preferred, pool, &chosen, error));
    if (chosen->is_folder && name_ends(chosen->name, ".onnx"))
        TD_TRY(choose_model(chosen->path, NULL, pool, &chosen, error));
    *path = chosen->path;
    return TD_OK;
}

static uint64_t mix_file(uint64_t stamp, const struct stat *facts) {
    const uint64_t parts[] = {facts->st_ino,
                              (uint64_t)facts->st_size,
                              (uint64_t)facts->st_mtim.tv_sec,
                              (uint64_t)facts->st_mtim.tv_nsec,
                              (uint64_t)facts->st_ctim.tv_sec,
                              (uint64_t)facts->st_ctim.tv_nsec};
    for (size_t i = 0; i < TD_COUNT_OF(parts); i++) {
        stamp = (stamp ^ parts[i]) * 0x9e3779b97f4a7c15;
        stamp ^= stamp >> 32;
    }
    return stamp;
}

typedef enum descent { INTO_NONE, INTO_ONNX, INTO_ALL } descent;

static uint64_t mix_folder(uint64_t stamp, int parent, const char *path, descent descends) {
    int handle = openat(parent, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (handle < 0)
        return stamp + 1;
    DIR *folder = fdopendir(handle);
    if (!folder) {
        close(handle);
        return stamp + 1;
    }
    uint64_t sum = stamp; /* A sum does not depend on the order of the entries. */
    for (const struct dirent *item; (item = readdir(folder));) {
        struct stat facts;
        if (!is_visible(item) || fstatat(handle, item->d_name, &facts, 0) != 0)
            continue;
        if (S_ISREG(facts.st_mode))
            sum += mix_file(stamp, &facts);
        else if (S_ISDIR(facts.st_mode) &&
                 (descends == INTO_ALL || (descends && name_ends(item->d_name, ".onnx"))))
            sum += mix_folder(stamp, handle, item->d_name, INTO_NONE);
    }
    closedir(folder);
    return sum;
}

uint64_t td_layout_stamp(uint64_t stamp, const char *path) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        return stamp + 1;
    return S_ISDIR(facts.st_mode)
               ? mix_folder(stamp, AT_FDCWD, path, td_hub_folder_at(path) ? INTO_ALL : INTO_ONNX)
               : mix_file(stamp, &facts);
}

uint64_t td_layout_stamp_beside(uint64_t stamp, const char *file) {
    static const char *const names[] = {TD_DECLARING_FILES};
    const char *slash = strrchr(file, '/');
    for (size_t i = 0; i < TD_COUNT_OF(names); i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - file) : 0, file, names[i]);
        stamp = td_layout_stamp(stamp, path);
    }
    return stamp;
}
