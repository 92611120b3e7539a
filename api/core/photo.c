#include "api/core/photo.h"

#include <inttypes.h>
#include <stdlib.h>

#include "media/image/image_file.h"

static td_image_layout layout_of(const td_port *port) {
    td_image_layout layout = {0};
    td_image_layout_of(&port->shape, &layout);
    return layout;
}

td_status td_photos_check(const td_port *port, const td_shape *shape, td_error *error) {
    td_image_layout layout;
    if (!td_image_layout_of(&port->shape, &layout))
        return td_fail(error, TD_INVALID,
                       "input '%s' has datatype BYTES; expected %s, since its shape %s takes no "
                       "images",
                       port->name, td_types[port->type].name, td_shape_text(&port->shape).text);
    int64_t count = (int64_t)td_shape_count(shape);
    int64_t expected = layout.has_batch ? port->shape.dims[0] : 1;
    if (shape->rank == 0 || count == 0 || count != shape->dims[0])
        return td_fail(error, TD_INVALID,
                       "input '%s' has BYTES of shape %s; expected [N], an image file in each",
                       port->name, td_shape_text(shape).text);
    if (expected != TD_ANY_SIZE && count != expected)
        return td_fail(error, TD_INVALID, "input '%s' has %" PRId64 " images; expected %" PRId64,
                       port->name, count, expected);
    return TD_OK;
}

td_status td_photos_shape(const td_tensor *files, const td_port *port, const td_api_limits *limits,
                          td_shape *shape, td_error *error) {
    td_image_layout layout = layout_of(port);
    *shape = port->shape;
    if (layout.has_batch)
        shape->dims[0] = files->shape.dims[0];
    int64_t *height = &shape->dims[layout.height_axis], *width = height + 1;
    if (*height != TD_ANY_SIZE && *width != TD_ANY_SIZE)
        return TD_OK;
    td_image first;
    TD_TRY(td_image_file_read(*(const td_string *)files->data,
                              &(td_image_wish){.pixel_limit = limits->image_pixels}, &first,
                              error));
    if (*height == TD_ANY_SIZE)
        *height = (int64_t)(td_image_is_sideways(&first) ? first.width : first.height);
    if (*width == TD_ANY_SIZE)
        *width = (int64_t)(td_image_is_sideways(&first) ? first.height : first.width);
    return TD_OK;
}

static bool is_from_outside(const td_declared *declared, td_setting setting) {
    const char *source = declared->sources[setting];
    return source && strcmp(source, TD_SOURCE_MODEL_FILE) != 0;
}

/* A model's file may give each input its own. */
static td_port_metadata normalisation_of(const td_port *port, const td_declared *declared) {
    td_port_metadata result = port->metadata;
    if (is_from_outside(declared, TD_SETTING_MEAN) || (!result.mean_count && declared->task)) {
        result.mean = declared->image.mean.values;
        result.mean_count = declared->image.mean.count;
    }
    if (is_from_outside(declared, TD_SETTING_STD) || (!result.std_count && declared->task)) {
        result.std = declared->image.std.values;
        result.std_count = declared->image.std.count;
    }
    return result;
}

static td_placement stretched(const td_image *stored, const td_image_wish *wish) {
    bool turns = td_image_is_sideways(stored);
    td_image_size photo = {turns ? stored->height : stored->width,
                           turns ? stored->width : stored->height};
    return (td_placement){photo,
                          {wish->width, wish->height},
                          .scale_x = (double)wish->width / (double)photo.width,
                          .scale_y = (double)wish->height / (double)photo.height};
}

td_status td_photos_convert(const td_tensor *files, const td_port *port,
                            const td_presentation *model, const td_api_limits *limits,
                            td_tensor *input, td_placement *placements, td_error *error) {
    td_image_layout layout = layout_of(port);
    td_port_metadata normalisation = normalisation_of(port, &model->declared);
    td_pixel_table table;
    TD_TRY(td_pixel_table_init(&table, input, layout.channels, &normalisation, error));
    const int64_t *sizes = input->shape.dims + layout.height_axis;
    td_image_wish wish = {limits->image_pixels, layout.channels, (size_t)sizes[0],
                          (size_t)sizes[1]};
    td_status status = TD_OK;
    for (size_t i = 0, count = td_tensor_count(files); i < count && status == TD_OK; i++) {
        td_image image;
        td_string file = ((const td_string *)files->data)[i];
        status = td_image_file_read(file, &(td_image_wish){.pixel_limit = wish.pixel_limit}, &image,
                                    error);
        if (status == TD_OK) {
            placements[i] = stretched(&image, &wish);
            status = td_image_file_read(file, &wish, &image, error);
        }
        if (status == TD_OK)
            status = td_image_store(&image, &table, &layout, input, i, error);
        if (status != TD_OK && count > 1)
            td_error_prefix(error, "image %zu", i);
        free(image.pixels);
    }
    return status;
}
