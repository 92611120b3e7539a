#include "media/image/pixels.h"

#include <math.h>
#include <string.h>

#include "engine/run/cast.h"
#include "engine/run/tier.h"
#include "kernels/resize.h"

enum { PADDING = 256, LETTERBOX_GREY = 114 };

static bool counts_channels(int64_t size) {
    return size == 1 || size == 3 || size == 4;
}

bool td_image_layout_of(const td_shape *shape, td_image_layout *layout) {
    const int64_t *dims = shape->dims;
    if (shape->rank == 4 && counts_channels(dims[3]))
        *layout = (td_image_layout){true, false, 1, (size_t)dims[3]};
    else if (shape->rank == 4 && counts_channels(dims[1]))
        *layout = (td_image_layout){true, true, 2, (size_t)dims[1]};
    else if (shape->rank == 3 && counts_channels(dims[2]) &&
             (dims[0] > 1 || (dims[0] == TD_ANY_SIZE && dims[1] == TD_ANY_SIZE)))
        *layout = (td_image_layout){false, false, 0, (size_t)dims[2]};
    else if (shape->rank == 3 && dims[0] == 3)
        *layout = (td_image_layout){false, true, 1, 3};
    else if (shape->rank == 3 && (dims[0] == 1 || dims[0] == TD_ANY_SIZE))
        *layout = (td_image_layout){true, false, 1, 1};
    else
        return false;
    return dims[layout->height_axis] != 0 && dims[layout->height_axis + 1] != 0;
}

static float for_channel(const float *values, size_t count, size_t channel, float otherwise) {
    return count ? values[count > 1 ? channel : 0] : otherwise;
}

/* Unless it is given, a letterbox is grey and a crop black, and other padding ends up as 0. */
static float padding_of(const td_image_recipe *recipe, size_t channel, float mean) {
    const td_channel_values *pad = &recipe->pad;
    if (pad->count)
        return pad->values[channel < pad->count ? channel : 0];
    return recipe->resize == TD_RESIZE_LETTERBOX ? LETTERBOX_GREY : recipe->crop.width ? 0 : mean;
}

td_status td_pixel_table_init(td_pixel_table *table, const td_tensor *tensor, size_t channels,
                              const td_port_metadata *normalisation, const td_image_recipe *recipe,
                              td_error *error) {
    size_t means = normalisation->mean_count, stds = normalisation->std_count;
    bool is_quantised = td_is_quantised(tensor->type, &tensor->quant);
    bool is_real = td_types[tensor->type].is_float || is_quantised;
    bool normalises = is_real && (means || stds);
    if (tensor->type == TD_BOOL || !td_can_cast(TD_FP32, tensor->type) || tensor->quant.count > 1)
        return td_fail(error, TD_INVALID, "this %s tensor cannot be made from an image",
                       td_types[tensor->type].name);
    if (is_real && !normalises && !td_type_in(tensor->type, TD_TYPES_8BIT))
        return td_fail(error, TD_INVALID,
                       "the model does not say how pixels are scaled; give --mean and --std, or "
                       "the parameters \"mean\" and \"std\" in config.pbtxt: 0 and 255 for 0 to 1, "
                       "127.5 and 127.5 for -1 to 1, or 0 and 1 for raw pixels");
    if (normalises && ((means > 1 && means != channels) || (stds > 1 && stds != channels)))
        return td_fail(error, TD_INVALID,
                       "mean has %zu values and std has %zu; expected one, or one for each of %zu "
                       "channels",
                       means, stds, channels);
    table->element_bytes = td_types[tensor->type].size;
    table->is_fp32 = tensor->type == TD_FP32;
    bool swaps = recipe->channel_order == TD_ORDER_BGR && channels >= 3;
    for (size_t channel = 0; channel < channels; channel++) {
        float mean = tensor->type == TD_INT8 ? 128 : 0, std = 1, values[PADDING + 1];
        if (normalises) {
            mean = for_channel(normalisation->mean, means, channel, 0);
            std = for_channel(normalisation->std, stds, channel, 1);
        }
        table->sources[channel] = (int)(swaps && channel < 3 ? 2 - channel : channel);
        table->mean[channel] = mean;
        table->std[channel] = std;
        for (int pixel = 0; pixel < PADDING; pixel++)
            values[pixel] = ((float)pixel - mean) / std;
        float pad = padding_of(recipe, channel, mean);
        values[PADDING] = ((normalises ? pad : roundf(TD_CLAMP(pad, 0, 255))) - mean) / std;
        td_tensor from = {.type = TD_FP32, .shape = TD_SHAPE(PADDING + 1), .data = values};
        td_tensor to = {NULL, tensor->type, from.shape, normalises ? tensor->quant : (td_quant){0},
                        table->elements[channel]};
        TD_TRY(td_cast(&from, &to, error));
    }
    return TD_OK;
}

/* In elements, from one pixel of a row to the next. */
static size_t pixel_step(const td_canvas *canvas) {
    return canvas->layout.is_planar ? 1 : canvas->layout.channels;
}

static char *element_at(const td_canvas *canvas, size_t channel, size_t x, size_t y) {
    size_t plane = canvas->layout.is_planar ? canvas->size.width * canvas->size.height : 1;
    return canvas->elements +
           canvas->table->element_bytes *
               (channel * plane + (y * canvas->size.width + x) * pixel_step(canvas));
}

/* Repeats the first `unit` bytes, in copies that double. */
static void repeat(char *bytes, size_t unit, size_t size) {
    for (size_t done = unit; done < size; done *= 2)
        memcpy(bytes + done, bytes, TD_MIN(done, size - done));
}

void td_canvas_pad(const td_canvas *canvas) {
    size_t size = canvas->table->element_bytes, channels = canvas->layout.channels;
    size_t unit = size * pixel_step(canvas), pixels = canvas->size.width * canvas->size.height;
    for (size_t channel = 0; channel < channels; channel++)
        memcpy(element_at(canvas, channel, 0, 0), canvas->table->elements[channel] + PADDING * size,
               size);
    for (size_t plane = 0; plane < (canvas->layout.is_planar ? channels : 1); plane++)
        repeat(element_at(canvas, plane, 0, 0), unit, pixels * unit);
}

/* Inlined for each element size, so that the copy is one move. */
static inline __attribute__((always_inline)) void look_up(const uint32_t *pixels, size_t count,
                                                          int shift, const char *elements,
                                                          size_t size, size_t step, char *out) {
    for (size_t x = 0; x < count; x++)
        memcpy(out + x * step * size, elements + size * (pixels[x] >> shift & 255), size);
}

void td_canvas_store(const td_canvas *canvas, const uint32_t *pixels, td_rectangle area) {
    const td_resize_kernels *kernels = td_resize_for(td_tier_in_use());
    const td_pixel_table *table = canvas->table;
    size_t size = table->element_bytes, step = pixel_step(canvas);
    for (size_t y = 0; y < area.height; y++, pixels += area.width) {
        for (size_t channel = 0; channel < canvas->layout.channels; channel++) {
            char *out = element_at(canvas, channel, area.left, area.top + y);
            const char *elements = table->elements[channel];
            int shift = 8 * table->sources[channel];
            if (table->is_fp32 && step == 1)
                kernels->normalise_channel(pixels, area.width, shift, table->mean[channel],
                                           table->std[channel], (float *)out);
            else if (size == 1)
                look_up(pixels, area.width, shift, elements, 1, step, out);
            else if (size == 4)
                look_up(pixels, area.width, shift, elements, 4, step, out);
            else
                look_up(pixels, area.width, shift, elements, size, step, out);
        }
    }
}
