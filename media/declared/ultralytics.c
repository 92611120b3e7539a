/* The metadata of Ultralytics' exports, whose values are written as Python prints them. */
#include <stdlib.h>

#include "media/declared/readers.h"

/* A terminated value, or NULL. */
static const char *property(const td_model_info *info, const char *key) {
    for (size_t i = 0; i < info->property_count; i++)
        if (strcmp(info->properties[i].key, key) == 0)
            return info->properties[i].value;
    return NULL;
}

static bool take_number(const char **at, const char *before, unsigned long *number) {
    *at += strspn(*at, before);
    if (!td_is_digit(**at))
        return false;
    char *end;
    *number = strtoul(*at, &end, 10);
    *at = end;
    return true;
}

/* "[480, 640]" is the height and then the width. */
static bool read_size(const char *at, td_image_size *size) {
    unsigned long height, width;
    if (!take_number(&at, "[( ", &height))
        return false;
    if (!take_number(&at, ", ", &width))
        width = height;
    *size = (td_image_size){width, height};
    return TD_MIN(width, height) >= 1 && TD_MAX(width, height) <= TD_MAX_IMAGE_SIDE;
}

/* Takes "3: 'name'", and takes the escapes out of the name where it lies. */
static bool take_name(char **rest, unsigned long *index, td_string *name) {
    const char *start = *rest;
    if (!take_number(&start, "{,'\" \r\n", index) || *index >= TD_MAX_CLASSES)
        return false;
    char *at = strchr(start, ':');
    if (!at)
        return false;
    at += 1 + strspn(at + 1, " ");
    char quote = *at;
    if (quote != '\'' && quote != '"')
        return false;
    char *out = ++at;
    name->data = out;
    for (; *at && *at != quote; at++) {
        at += at[0] == '\\' && at[1] && strchr("\\'\"", at[1]);
        *out++ = *at;
    }
    name->size = (size_t)(out - name->data);
    *rest = at + (*at != 0);
    return *at == quote;
}

/* "{0: 'person', 1: 'bicycle'}". Names that are anything else are left out. */
static bool read_names(const char *text, td_pool *pool, td_declared *declared) {
    td_pool scratch = {0};
    td_buffer names = {0};
    char *rest = td_pool_string(&scratch, text, strlen(text));
    unsigned long index;
    td_string name;
    while (rest && !names.failed && take_name(&rest, &index, &name)) {
        while (!names.failed && names.size <= index * sizeof name)
            td_buffer_append(&names, &(td_string){0}, sizeof name);
        if (!names.failed)
            ((td_string *)names.data)[index] = name;
    }
    bool has_room = rest && !names.failed &&
                    td_declare_labels(declared, (td_string *)names.data, names.size / sizeof name,
                                      TD_SOURCE_MODEL_FILE, pool);
    td_buffer_free(&names);
    td_pool_clear(&scratch);
    return has_room;
}

td_status td_read_ultralytics(const td_model_info *info, td_pool *pool, td_declared *declared,
                              td_error *error) {
    static const td_channel_values grey = {{114}, 1}, mean = {{0}, 1}, std = {{255}, 1};
    const char *source = TD_SOURCE_MODEL_FILE, *names = property(info, "names");
    const char *task = property(info, "task"), *sides = property(info, "imgsz");
    /* YOLOv5's exports give no size and no task. */
    if (!names || (!sides && !property(info, "stride")))
        return TD_OK;
    td_image_size size = {640, 640};
    if (sides && !read_size(sides, &size))
        return td_fail(error, TD_INVALID, "the model's imgsz is '%.100s'; expected [height, width]",
                       sides);
    TD_DECLARE(declared, IMAGE_SIZE, image.size, size, source);
    TD_DECLARE(declared, MEAN, image.mean, mean, source);
    TD_DECLARE(declared, STD, image.std, std, source);
    declared->is_for_all_inputs = true;
    if (task && strcmp(task, "classify") == 0) {
        TD_DECLARE(declared, RESIZE, image.resize, TD_RESIZE_SHORTER, source);
        TD_DECLARE(declared, CROP, image.crop, size, source);
        TD_DECLARE(declared, RESIZE_FILTER, image.filter, TD_SAMPLE_BILINEAR, source);
        declared->image.rounds_crop = true;
    } else {
        /* Its RT-DETR models are trained on stretched images. */
        const char *description = property(info, "description");
        bool stretches =
            description && (strcasestr(description, "rtdetr") || strstr(description, "RT-DETR"));
        TD_DECLARE(declared, RESIZE, image.resize,
                   stretches ? TD_RESIZE_STRETCH : TD_RESIZE_LETTERBOX, source);
        TD_DECLARE(declared, RESIZE_FILTER, image.filter, TD_SAMPLE_LINEAR, source);
        if (!stretches)
            TD_DECLARE(declared, PAD_VALUE, image.pad, grey, source);
    }
    const char *end_to_end = property(info, "end2end"), *arguments = property(info, "args");
    declared->head = property(info, "head");
    declared->is_end_to_end =
        (end_to_end && strcasecmp(end_to_end, "true") == 0) ||
        (arguments && (strstr(arguments, "'nms': True") || strstr(arguments, "\"nms\":true")));
    declared->task = task ? td_pool_string(pool, task, strlen(task)) : NULL;
    return (!task || declared->task) && read_names(names, pool, declared) ? TD_OK
                                                                          : td_fail_memory(error);
}
