#include "media/image/pixels.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engine/ops/resample/resample.h"
#include "engine/run/cast.h"
#include "engine/run/tier.h"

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

td_status td_pixel_table_init(td_pixel_table *table, const td_tensor *tensor, size_t channels,
                              const td_port_metadata *normalisation, td_error *error) {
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
    for (size_t channel = 0; channel < channels; channel++) {
        float mean = tensor->type == TD_INT8 ? 128 : 0, std = 1, values[256];
        if (normalises) {
            mean = for_channel(normalisation->mean, means, channel, 0);
            std = for_channel(normalisation->std, stds, channel, 1);
        }
        for (int pixel = 0; pixel < 256; pixel++)
            values[pixel] = ((float)pixel - mean) / std;
        td_tensor from = {.type = TD_FP32, .shape = TD_SHAPE(256), .data = values};
        td_tensor to = {NULL, tensor->type, from.shape, normalises ? tensor->quant : (td_quant){0},
                        table->elements[channel]};
        TD_TRY(td_cast(&from, &to, error));
    }
    return TD_OK;
}

/* Where the upright image's pixels lie among the stored ones, in bytes. */
typedef struct walk {
    const uint8_t *corner;
    ptrdiff_t down, across;
} walk;

static walk walk_upright(const td_image *image, size_t channels) {
    /* Bit N is set if orientation N reads the stored columns, or rows, backwards. */
    const unsigned flips_columns = 1 << 2 | 1 << 3 | 1 << 7 | 1 << 8;
    const unsigned flips_rows = 1 << 3 | 1 << 4 | 1 << 6 | 1 << 7;
    const uint8_t *corner = image->pixels;
    ptrdiff_t column = (ptrdiff_t)channels, row = (ptrdiff_t)(image->width * channels);
    if (flips_columns >> image->orientation & 1) {
        corner += row - column;
        column = -column;
    }
    if (flips_rows >> image->orientation & 1) {
        corner += (ptrdiff_t)(image->height - 1) * row;
        row = -row;
    }
    return td_image_is_sideways(image) ? (walk){corner, column, row} : (walk){corner, row, column};
}

/* Inlined for each element size, so that the copy is one move. */
static inline __attribute__((always_inline)) void look_up(walk from, td_extent extent,
                                                          const td_pixel_table *table,
                                                          const td_image_layout *layout,
                                                          size_t size, char *out) {
    size_t pixel_step = size * (layout->is_planar ? 1 : layout->channels);
    size_t channel_step = size * (layout->is_planar ? extent.height * extent.width : 1);
    for (size_t y = 0; y < extent.height; y++) {
        for (size_t channel = 0; channel < layout->channels; channel++) {
            const uint8_t *in = from.corner + (ptrdiff_t)y * from.down + channel;
            char *to = out + y * extent.width * pixel_step + channel * channel_step;
            for (size_t x = 0; x < extent.width; x++)
                memcpy(to + x * pixel_step,
                       table->elements[channel] + size * in[(ptrdiff_t)x * from.across], size);
        }
    }
}

static void store_upright(const td_image *image, td_extent extent, const td_pixel_table *table,
                          const td_image_layout *layout, td_tensor *tensor, size_t index) {
    size_t size = td_types[tensor->type].size;
    char *out =
        (char *)tensor->data + index * extent.height * extent.width * layout->channels * size;
    walk from = walk_upright(image, layout->channels);
    if (size == 1)
        look_up(from, extent, table, layout, 1, out);
    else if (size == 4)
        look_up(from, extent, table, layout, 4, out);
    else
        look_up(from, extent, table, layout, size, out);
}

td_status td_image_store(const td_image *image, const td_pixel_table *table,
                         const td_image_layout *layout, td_tensor *tensor, size_t index,
                         td_error *error) {
    const int64_t *sizes = tensor->shape.dims + layout->height_axis;
    td_extent upright = {(size_t)sizes[0], (size_t)sizes[1]};
    /* Resizing comes first, so that fewer pixels have to be turned. */
    td_extent to =
        td_image_is_sideways(image) ? (td_extent){upright.width, upright.height} : upright;
    if (to.height == image->height && to.width == image->width) {
        store_upright(image, upright, table, layout, tensor, index);
        return TD_OK;
    }
    td_image resized = {to.height, to.width, image->orientation,
                        td_alloc_padded(to.height * to.width * layout->channels)};
    if (!resized.pixels)
        return td_fail_memory(error);
    td_status status =
        td_resize_pixels(td_tier_in_use(), image->pixels, (td_extent){image->height, image->width},
                         resized.pixels, to, layout->channels, error);
    if (status == TD_OK)
        store_upright(&resized, upright, table, layout, tensor, index);
    free(resized.pixels);
    return status;
}
