#include "server/repository/discovery.h"

#include <stdlib.h>
#include <string.h>

#include "server/demo/demo.h"
#include "server/observe/log.h"

static int by_name_then_path(const void *a, const void *b) {
    const td_found_model *left = a, *right = b;
    int order = strcmp(left->name, right->name);
    return order ? order : strcmp(left->path, right->path);
}

/* For the models from `first` on, which one path gave. A hub folder takes the place of the part
 * that has its name. */
static void name_models(const td_settings *settings, size_t path, td_buffer *list, size_t first) {
    td_found_model *found = (td_found_model *)list->data + first;
    size_t count = list->size / sizeof *found - first;
    const char *name = settings->path_names ? settings->path_names[path] : NULL;
    if (name)
        found->name = name;
    if (name && found->hub_folder)
        list->size = (first + 1) * sizeof *found;
    if (name || !found->hub_folder)
        return;
    name = settings->name && settings->path_count == 1 ? settings->name : found->name;
    for (size_t i = 1; i < count; i++) {
        if (strcmp(found[i].name, name) != 0)
            continue;
        found->namesake = found[i].version_count ? found[i].versions : NULL;
        found[i] = found[count - 1];
        list->size -= sizeof *found;
        return;
    }
}

static void apply_name(const char *name, td_found_model *found, size_t count, bool is_quiet) {
    td_found_model *only = NULL;
    size_t whole = 0;
    for (td_found_model *model = found; model < found + count; model++) {
        whole += !model->is_part;
        only = model->is_part ? only : model;
    }
    if (whole == 1)
        only->name = name;
    else if (whole > 1 && !is_quiet)
        td_log(TD_LOG_WARNING, "--name is ignored, since there are %zu models", whole);
}

/* Sorts them, and keeps each name once. */
static void drop_namesakes(td_buffer *list, bool is_quiet) {
    td_found_model *found = (td_found_model *)list->data;
    size_t count = list->size / sizeof *found, kept = 0;
    qsort(found, count, sizeof *found, by_name_then_path);
    for (size_t i = 0; i < count; i++) {
        if (!kept || strcmp(found[i].name, found[kept - 1].name) != 0)
            found[kept++] = found[i];
        else if (!is_quiet && !found[i].is_part)
            td_log(TD_LOG_WARNING, "%s is not served: the name '%s' is taken by %s", found[i].path,
                   found[i].name, found[kept - 1].path);
    }
    list->size = kept * sizeof *found;
}

td_status td_discover_models(const td_settings *settings, bool is_quiet, td_pool *pool,
                             td_buffer *list, td_error *error) {
    static const td_found_version demo_version = {1, NULL};
    static const td_found_model demo = {
        .name = TD_DEMO_NAME, .path = "", .versions = &demo_version, .version_count = 1};
    if (!settings->path_count)
        td_buffer_append(list, &demo, sizeof demo);
    for (size_t i = 0; i < settings->path_count; i++) {
        size_t before = list->size;
        TD_TRY(td_layout_scan(settings->paths[i], pool, list, error));
        if (list->size > before)
            name_models(settings, i, list, before / sizeof(td_found_model));
    }
    if (!td_buffer_reserve(list, 0))
        return td_fail_memory(error);
    drop_namesakes(list, is_quiet);
    if (settings->name) {
        apply_name(settings->name, (td_found_model *)list->data,
                   list->size / sizeof(td_found_model), is_quiet);
        drop_namesakes(list, is_quiet);
    }
    return TD_OK;
}
