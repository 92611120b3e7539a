#include "api/core/preprocessing.h"

#include <stdio.h>

#include "api/core/photo.h"
#include "api/json/writer.h"
#include "media/image/framing.h"
#include "media/image/pixels.h"

#define INPUT_SHAPE "input's shape"

/* A mask has the shape of a grey image, so inputs of rank 4 come first. */
static const td_port *find_image_input(const td_model_info *info, td_image_layout *layout,
                                       bool *has_mask) {
    for (int rank = 4; rank >= 3; rank--) {
        for (int i = 0; i < info->signature_count; i++) {
            const td_signature *signature = &info->signatures[i];
            *has_mask = td_pixel_mask_input(signature) >= 0;
            for (const td_port *port = signature->inputs;
                 port < signature->inputs + signature->input_count; port++)
                if (port->shape.rank == rank && td_image_layout_of(&port->shape, layout))
                    return port;
        }
    }
    return NULL;
}

static bool differ(td_image_size a, td_image_size b) {
    return a.width != b.width || a.height != b.height;
}

static void fit_to_input(td_declared *declared, td_image_size input, bool has_mask) {
    const td_image_recipe given = declared->image;
    if (!given.size.width && (given.resize == TD_RESIZE_STRETCH || given.crop.width))
        return;
    const td_image_recipe *fitted = &declared->image;
    declared->image = td_recipe_for_input(given, input, input, has_mask);
    const char **sources = declared->sources;
    sources[TD_SETTING_MAX_SIDE] = sources[TD_SETTING_SIZE_MULTIPLE] = NULL;
    if (fitted->resize != given.resize)
        sources[TD_SETTING_RESIZE] = INPUT_SHAPE;
    if (differ(fitted->size, given.size))
        sources[TD_SETTING_IMAGE_SIZE] = INPUT_SHAPE;
    if (differ(fitted->crop, given.crop))
        sources[TD_SETTING_CROP] = INPUT_SHAPE;
}

/* Flags are for every model, so those for photos are left out of one that takes none. */
static td_declared in_force(const td_presentation *model) {
    td_declared declared = model->declared;
    td_image_layout layout;
    bool has_mask;
    const td_port *port = find_image_input(model->info, &layout, &has_mask);
    for (td_setting setting = TD_SETTING_RESIZE; !port && setting <= TD_SETTING_STD; setting++)
        declared.sources[setting] = NULL;
    const int64_t *sides = port ? port->shape.dims + layout.height_axis : NULL;
    if (sides && sides[0] > 0 && sides[1] > 0)
        fit_to_input(&declared, (td_image_size){(size_t)sides[1], (size_t)sides[0]}, has_mask);
    return declared;
}

td_preprocessing td_preprocessing_of(const td_presentation *model) {
    td_declared declared = in_force(model);
    td_preprocessing shown = {0};
    for (td_setting setting = 0; setting < TD_SETTING_COUNT; setting++) {
        if (!declared.sources[setting])
            continue;
        td_shown_setting *next = &shown.settings[shown.count++];
        *next = (td_shown_setting){td_setting_name(setting), declared.sources[setting], ""};
        td_buffer value = {0};
        td_declared_show(&declared, setting, &value);
        snprintf(next->value, sizeof next->value, "%s", value.data ? value.data : "");
        shown.lacks_memory |= value.failed;
        td_buffer_free(&value);
    }
    if (model->labels_source) {
        td_shown_setting *next = &shown.settings[shown.count++];
        *next = (td_shown_setting){"labels", model->labels_source, ""};
        snprintf(next->value, sizeof next->value, "%zu", model->label_count);
    }
    return shown;
}

void td_preprocessing_write(const td_presentation *model, td_buffer *out) {
    td_preprocessing shown = td_preprocessing_of(model);
    out->failed |= shown.lacks_memory;
    if (!shown.count)
        return;
    TD_WRITE(out, ",\"preprocessing\":{");
    for (const td_shown_setting *at = shown.settings; at < shown.settings + shown.count; at++)
        td_buffer_format(out, "\"%s\":{\"value\":\"%s\",\"source\":\"%s\"},", at->name, at->value,
                         at->source);
    td_json_close(out, '}');
}
