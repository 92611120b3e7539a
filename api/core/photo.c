#include "api/core/photo.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/base64.h"
#include "engine/run/cast.h"
#include "media/image/image_file.h"
#include "media/image/resize.h"

/* What the photos for one input share. */
typedef struct destination {
    const td_port *port;
    const td_image_recipe *recipe;
    td_image_layout layout;
    td_image_size fixed; /* 0 where the model leaves it free. */
    bool has_mask;
    size_t pixel_limit;
} destination;

static td_image_size size_in(const td_shape *shape, int height_axis) {
    const int64_t *sides = shape->dims + height_axis;
    return (td_image_size){(size_t)TD_MAX(sides[1], 0), (size_t)TD_MAX(sides[0], 0)};
}

int td_pixel_mask_input(const td_signature *signature) {
    for (int i = 0; signature->input_count > 1 && i < signature->input_count; i++) {
        const td_port *port = &signature->inputs[i];
        if (strcmp(port->name, "pixel_mask") == 0 && td_can_cast(TD_UINT8, port->type) &&
            port->shape.rank == 3)
            return i;
    }
    return -1;
}

static bool has_mask(const td_presentation *model, const td_port *port) {
    for (int i = 0; i < model->info->signature_count; i++) {
        const td_signature *signature = &model->info->signatures[i];
        for (int k = 0; k < signature->input_count; k++)
            if (&signature->inputs[k] == port)
                return td_pixel_mask_input(signature) >= 0;
    }
    return false;
}

static destination destination_of(const td_port *port, const td_presentation *model,
                                  const td_api_limits *limits) {
    destination self = {port, &model->declared.image, .pixel_limit = limits->image_pixels};
    td_image_layout_of(&port->shape, &self.layout);
    self.fixed = size_in(&port->shape, self.layout.height_axis);
    self.has_mask = self.recipe->resize != TD_RESIZE_STRETCH && has_mask(model, port);
    return self;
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

/* Frames the photo as it would be alone. Leaves in `file` what any data: URL holds. */
static td_status measure(const destination *self, td_string *file, td_pool *scratch,
                         td_framing *framing, td_error *error) {
    td_image image;
    TD_TRY(td_data_url_open(file, scratch, error));
    TD_TRY(td_image_file_read(*file, &(td_image_wish){.pixel_limit = self->pixel_limit}, &image,
                              error));
    td_image_size photo = td_image_is_sideways(&image) ? (td_image_size){image.height, image.width}
                                                       : (td_image_size){image.width, image.height};
    *framing = td_frame_photo(self->recipe, photo, self->fixed, self->has_mask);
    return TD_OK;
}

static td_status blame(td_status status, const td_tensor *files, size_t index, td_error *error) {
    if (status != TD_OK && td_tensor_count(files) > 1)
        td_error_prefix(error, "image %zu", index);
    return status;
}

td_status td_photos_shape(const td_tensor *files, const td_port *port, const td_presentation *model,
                          const td_api_limits *limits, td_shape *shape, td_error *error) {
    destination self = destination_of(port, model, limits);
    *shape = port->shape;
    if (self.layout.has_batch)
        shape->dims[0] = files->shape.dims[0];
    if (self.fixed.width && self.fixed.height)
        return TD_OK;
    int64_t *height = &shape->dims[self.layout.height_axis], *width = height + 1;
    for (size_t i = 0, count = self.has_mask ? td_tensor_count(files) : 1; i < count; i++) {
        td_string file = ((const td_string *)files->data)[i];
        td_pool scratch = {0};
        td_framing framing;
        td_status status = measure(&self, &file, &scratch, &framing, error);
        td_pool_clear(&scratch);
        TD_TRY(blame(status, files, i, error));
        *height = TD_MAX(*height, (int64_t)framing.frame.height);
        *width = TD_MAX(*width, (int64_t)framing.frame.width);
    }
    return TD_OK;
}

/* TFLite's metadata gives each input its own, which only a user can replace. */
static void choose_values(const td_declared *declared, td_setting setting,
                          const td_channel_values *values, const float **chosen, size_t *count) {
    const char *source = declared->sources[setting];
    bool is_for_a_port =
        source && !declared->is_for_all_inputs && strcmp(source, TD_SOURCE_MODEL_FILE) == 0;
    if (source && !is_for_a_port) {
        *chosen = values->values;
        *count = values->count;
    }
}

static td_status make_table(const destination *self, const td_declared *declared,
                            const td_tensor *input, td_pixel_table *table, td_error *error) {
    td_port_metadata scaling = self->port->metadata;
    choose_values(declared, TD_SETTING_MEAN, &self->recipe->mean, &scaling.mean,
                  &scaling.mean_count);
    choose_values(declared, TD_SETTING_STD, &self->recipe->std, &scaling.std, &scaling.std_count);
    td_status status =
        td_pixel_table_init(table, input, self->layout.channels, &scaling, self->recipe, error);
    /* The file that could not be read may be the one that has them. */
    if (status != TD_OK && declared->warning && !scaling.mean_count && !scaling.std_count)
        td_error_prefix(error, "%s", declared->warning);
    return status;
}

static td_status draw(const destination *self, td_string file, td_pool *scratch,
                      const td_canvas *canvas, td_placement *placement, td_error *error) {
    td_framing framing;
    TD_TRY(measure(self, &file, scratch, &framing, error));
    if (self->has_mask && framing.frame.width <= canvas->size.width &&
        framing.frame.height <= canvas->size.height)
        framing.frame = canvas->size;
    if (framing.frame.width != canvas->size.width || framing.frame.height != canvas->size.height)
        framing = td_frame_photo(self->recipe, framing.photo, canvas->size, self->has_mask);
    *placement = td_placement_of(&framing);
    td_image_filter filter = (td_image_filter)self->recipe->filter;
    td_image_wish wish = {self->pixel_limit, self->layout.channels, framing.resized, filter};
    td_image image;
    td_status status = td_image_file_read(file, &wish, &image, error);
    if (status == TD_OK)
        status = td_image_draw(&image, &framing, filter, canvas, error);
    free(image.pixels);
    return status;
}

td_status td_photos_convert(const td_tensor *files, const td_port *port,
                            const td_presentation *model, const td_api_limits *limits,
                            td_tensor *input, td_placement *placements, td_error *error) {
    if (model->declared.image_fault)
        return td_fail(error, TD_INVALID,
                       "the model's preprocessing cannot be followed (%s); mend that, or replace "
                       "it with --resize and the flags that go with it",
                       model->declared.image_fault);
    destination self = destination_of(port, model, limits);
    td_pixel_table table;
    TD_TRY(make_table(&self, &model->declared, input, &table, error));
    td_canvas canvas = {&table, self.layout, size_in(&input->shape, self.layout.height_axis),
                        input->data};
    for (size_t i = 0, count = td_tensor_count(files); i < count; i++) {
        td_pool scratch = {0};
        td_status status = draw(&self, ((const td_string *)files->data)[i], &scratch, &canvas,
                                &placements[i], error);
        td_pool_clear(&scratch);
        TD_TRY(blame(status, files, i, error));
        canvas.elements += td_tensor_bytes(input) / count;
    }
    return TD_OK;
}

td_shape td_pixel_mask_shape(const td_port *port, const td_placement *placements, size_t count) {
    td_image_size fixed = size_in(&port->shape, 1), input = placements->input;
    return TD_SHAPE((int64_t)count, (int64_t)(fixed.height ? fixed.height : input.height),
                    (int64_t)(fixed.width ? fixed.width : input.width));
}

/* The first of a mask's `cells` that starts at or after `edge`, of an input's `side`. */
static size_t cell_at(double edge, size_t side, size_t cells) {
    return (size_t)fmin(fmax(ceil(round(edge) * (double)cells / (double)side), 0), (double)cells);
}

td_status td_pixel_mask_fill(td_placement *placements, td_tensor *mask, td_error *error) {
    _Alignas(16) char one[16];
    uint8_t source[1 + TD_SLACK] = {1};
    TD_TRY(td_cast(&(td_tensor){.type = TD_UINT8, .shape = TD_SHAPE(1), .data = source},
                   &(td_tensor){NULL, mask->type, TD_SHAPE(1), .data = one}, error));
    size_t size = td_types[mask->type].size;
    td_image_size cells = size_in(&mask->shape, 1);
    memset(mask->data, 0, td_tensor_bytes(mask));
    for (size_t i = 0; i < (size_t)mask->shape.dims[0]; i++) {
        td_placement *at = &placements[i];
        double right = at->offset_x + (double)at->photo.width * at->scale_x;
        double bottom = at->offset_y + (double)at->photo.height * at->scale_y;
        size_t first = cell_at(at->offset_x, at->input.width, cells.width);
        size_t end = cell_at(right, at->input.width, cells.width);
        size_t last_row = cell_at(bottom, at->input.height, cells.height);
        for (size_t y = cell_at(at->offset_y, at->input.height, cells.height); y < last_row; y++)
            for (size_t x = first; x < end; x++)
                memcpy((char *)mask->data + ((i * cells.height + y) * cells.width + x) * size, one,
                       size);
        /* A crop leaves no padding, and the model sees less than the photo. */
        at->is_masked = at->offset_x >= 0 && at->offset_y >= 0;
    }
    return TD_OK;
}
