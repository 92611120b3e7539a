/* The resize operators, on NHWC images. Prepare tabulates what each output row and column reads,
 * and a unit is one output row. Stored values are resized as they are, whatever their scales. */
#include <string.h>

#include "base/memory.h"
#include "engine/ops/reduce/folding.h"
#include "engine/ops/resample/coordinates.h"
#include "engine/ops/resample/resample.h"

typedef enum method { NEAREST, BILINEAR, BICUBIC, AREA } method;

typedef struct resize_params {
    const td_resize_kernels *kernels;
    td_resize_axis y, x;
    size_t channels, pixel_bytes;
    td_storage storage;
    /* A td_blend or a td_taps, as the method has it, for each output row and column. */
    const void *rows, *columns;
} resize_params;

static size_t input_row_bytes(const resize_params *resize) {
    return resize->x.input * resize->pixel_bytes;
}

static const char *image_of(const resize_params *resize, const td_part *part, size_t unit) {
    return (const char *)part->inputs[TD_IMAGE_INPUT] +
           unit / resize->y.output * resize->y.input * input_row_bytes(resize);
}

static char *output_row(const resize_params *resize, const td_part *part, size_t unit) {
    return (char *)part->output + unit * resize->x.output * resize->pixel_bytes;
}

static td_blend row_blend(const resize_params *resize, size_t unit) {
    return ((const td_blend *)resize->rows)[unit % resize->y.output];
}

/* ---- Nearest ---- */

TD_STORAGE_BODY void copy_pixels(size_t bytes, const td_blend *columns, size_t width,
                                 const char *from, char *to) {
    for (size_t x = 0; x < width; x++)
        memcpy(to + x * bytes, from + columns[x].first * bytes, bytes);
}

static void nearest_rows(const void *params, const td_part *part) {
    const resize_params *resize = params;
    size_t width = resize->x.output, bytes = resize->pixel_bytes;
    const char *previous = NULL;
    for (size_t unit = part->begin; unit < part->end; unit++) {
        const char *from =
            image_of(resize, part, unit) + row_blend(resize, unit).first * input_row_bytes(resize);
        char *to = output_row(resize, part, unit);
        if (from == previous)
            memcpy(to, to - width * bytes, width * bytes);
        else if (bytes == 1)
            copy_pixels(1, resize->columns, width, from, to);
        else if (bytes == 4)
            copy_pixels(4, resize->columns, width, from, to);
        else
            copy_pixels(bytes, resize->columns, width, from, to);
        previous = from;
    }
}

/* ---- Bilinear ---- */

static size_t blended_row_bytes(const resize_params *resize) {
    return td_round_up(resize->x.output * resize->channels * sizeof(float) + TD_SLACK,
                       TD_ALIGNMENT);
}

/* Input rows are blended along their length once, into the scratch row of their parity. */
static void bilinear_rows(const void *params, const td_part *part) {
    const resize_params *resize = params;
    const char *held[2] = {NULL, NULL};
    for (size_t unit = part->begin; unit < part->end; unit++) {
        td_blend rows = row_blend(resize, unit);
        float *blended[2];
        for (int i = 0; i < 2; i++) {
            size_t row = i ? rows.second : rows.first;
            const char *from = image_of(resize, part, unit) + row * input_row_bytes(resize);
            blended[i] = (float *)((char *)part->scratch + row % 2 * blended_row_bytes(resize));
            if (held[row % 2] != from)
                resize->kernels->blend_columns(resize->storage, from, resize->columns,
                                               resize->x.output, resize->channels, blended[i]);
            held[row % 2] = from;
        }
        resize->kernels->blend_rows(resize->storage, blended[0], blended[1], rows.weight,
                                    resize->x.output * resize->channels,
                                    output_row(resize, part, unit));
    }
}

static void exact_bilinear_rows(const void *params, const td_part *part) {
    const resize_params *resize = params;
    for (size_t unit = part->begin; unit < part->end; unit++) {
        td_blend rows = row_blend(resize, unit);
        const char *image = image_of(resize, part, unit);
        resize->kernels->blend_corners(
            resize->storage, image + rows.first * input_row_bytes(resize),
            image + rows.second * input_row_bytes(resize), rows.weight, resize->columns,
            resize->x.output, resize->channels, output_row(resize, part, unit));
    }
}

/* ---- Filters ---- */

static void filtered_rows(const void *params, const td_part *part) {
    const resize_params *resize = params;
    const td_taps *rows = resize->rows;
    size_t count = resize->x.input * resize->channels;
    for (size_t unit = part->begin; unit < part->end; unit++) {
        resize->kernels->filter_rows(resize->storage, image_of(resize, part, unit),
                                     rows[unit % resize->y.output], count, count, part->scratch);
        resize->kernels->filter_columns(resize->storage, part->scratch, resize->columns,
                                        resize->x.output, resize->channels,
                                        output_row(resize, part, unit));
    }
}

/* The pixels, from -1 to one past the last, that Arm Compute Library averages. */
typedef struct pixel_range {
    int64_t first, last, edge;
} pixel_range;

static pixel_range whole_pixels_at(const td_resize_axis *axis, size_t position) {
    int64_t input = (int64_t)axis->input, twice = 2 * (int64_t)axis->output;
    int64_t centre = ((2 * (int64_t)position + 1) * input + twice / 2) / twice - 1;
    int64_t radius = (input + twice - 1) / twice;
    return (pixel_range){TD_MAX(centre - radius, -1), TD_MIN(centre + radius, input), input - 1};
}

static float mean_of_pixels(const resize_params *resize, const void *channel, pixel_range rows,
                            pixel_range columns) {
    double sum = 0;
    for (int64_t y = rows.first; y <= rows.last; y++) {
        for (int64_t x = columns.first; x <= columns.last; x++) {
            int64_t pixel =
                TD_CLAMP(y, 0, rows.edge) * (columns.edge + 1) + TD_CLAMP(x, 0, columns.edge);
            sum += td_element_get(resize->storage, channel, (size_t)pixel * resize->channels);
        }
    }
    double mean = sum / (double)((rows.last - rows.first + 1) * (columns.last - columns.first + 1));
    return (float)(resize->storage == TD_STORED_F32 ? mean : trunc(mean));
}

static void whole_pixel_rows(const void *params, const td_part *part) {
    const resize_params *resize = params;
    for (size_t unit = part->begin; unit < part->end; unit++) {
        pixel_range rows = whole_pixels_at(&resize->y, unit % resize->y.output);
        const void *image = image_of(resize, part, unit);
        void *to = output_row(resize, part, unit);
        for (size_t x = 0; x < resize->x.output; x++) {
            pixel_range columns = whole_pixels_at(&resize->x, x);
            for (size_t c = 0; c < resize->channels; c++)
                td_element_set(resize->storage, to, x * resize->channels + c,
                               mean_of_pixels(resize, td_element_in(resize->storage, image, c),
                                              rows, columns));
        }
    }
}

/* ---- Preparing ---- */

/* Each gives NULL, with the error set, when memory is short. */
typedef const void *tabulate_fn(td_prep *prep, const td_resize_axis *axis);

static const void *tabulate_nearest(td_prep *prep, const td_resize_axis *axis) {
    td_nearest_mode mode = td_attr_choice(prep, "nearest_mode", TD_NEAREST_MODES, TD_NEAREST_FLOOR);
    td_blend *table = td_prep_alloc(prep, axis->output, sizeof *table);
    for (size_t i = 0; table && i < axis->output; i++)
        table[i].first = td_resize_nearest(axis, i, mode);
    return table;
}

static const void *tabulate_blends(td_prep *prep, const td_resize_axis *axis) {
    bool in_1024ths = td_follows_tflite(axis) && td_type_in(prep->inputs[TD_IMAGE_INPUT]->type,
                                                            TD_TYPE(INT8) | TD_TYPE(INT16));
    td_blend *table = td_prep_alloc(prep, axis->output, sizeof *table);
    for (size_t i = 0; table && i < axis->output; i++)
        table[i] = td_resize_blend(axis, i, in_1024ths);
    return table;
}

static td_filter filter_of(td_prep *prep, const td_resize_axis *axis) {
    if (prep->op->variant == AREA)
        return (td_filter){.stretch = (double)axis->input / (double)axis->output};
    return (td_filter){.shape = prep->op->variant == BICUBIC ? TD_FILTER_CUBIC : TD_FILTER_LINEAR,
                       .stretch =
                           td_attr_flag(prep, "antialias", false) ? fmax(1.0 / axis->scale, 1) : 1,
                       .cubic_a = td_attr_real(prep, "cubic_coeff_a", -0.75),
                       .exclude_outside = td_attr_flag(prep, "exclude_outside", false)};
}

static const void *tabulate_taps(td_prep *prep, const td_resize_axis *axis) {
    td_filter filter = filter_of(prep, axis);
    size_t reach = td_filter_reach(&filter, axis->input);
    td_taps *table = td_prep_alloc(prep, axis->output, sizeof *table + reach * sizeof(float));
    for (size_t i = 0; table && i < axis->output; i++) {
        double centre = filter.shape == TD_FILTER_AREA ? ((double)i + 0.5) * filter.stretch - 0.5
                                                       : td_resize_source(axis, i);
        table[i] = td_filter_taps(&filter, axis->input, centre,
                                  (float *)(table + axis->output) + i * reach);
    }
    return table;
}

static td_status use_method(td_prep *prep, resize_params *resize, const char *kernel,
                            td_part_fn *part, tabulate_fn *tabulate) {
    prep->action.part = part;
    prep->action.kernel = kernel;
    if (!tabulate)
        return TD_OK;
    resize->rows = tabulate(prep, &resize->y);
    resize->columns = tabulate(prep, &resize->x);
    return resize->rows && resize->columns ? TD_OK : prep->error->status;
}

static td_status choose_method(td_prep *prep, resize_params *resize) {
    method kind = (method)prep->op->variant;
    if (kind == NEAREST)
        return use_method(prep, resize, "resize_nearest", nearest_rows, tabulate_nearest);
    TD_REQUIRE(prep, !resize->x.align_corners || !resize->x.half_pixel_centers,
               "align_corners and half_pixel_centers are both set; expected at most one");
    if (kind == AREA && td_attr_flag(prep, "whole_pixels", false))
        return use_method(prep, resize, "resize_whole_pixels", whole_pixel_rows, NULL);
    if (kind != BILINEAR || td_attr_flag(prep, "antialias", false)) {
        prep->action.scratch_bytes = resize->x.input * resize->channels * sizeof(float) + TD_SLACK;
        return use_method(prep, resize, "resize_filter", filtered_rows, tabulate_taps);
    }
    if (prep->exact && resize->storage != TD_STORED_F32 && td_follows_tflite(&resize->x))
        return use_method(prep, resize, "resize_exact", exact_bilinear_rows, tabulate_blends);
    prep->action.scratch_bytes = 2 * blended_row_bytes(resize);
    return use_method(prep, resize, "resize_bilinear", bilinear_rows, tabulate_blends);
}

static td_status prepare_resize(td_prep *prep) {
    const td_tensor *input = prep->inputs[TD_IMAGE_INPUT];
    TD_PARAMS(prep, resize_params, resize);
    TD_TRY(td_read_resize_axes(prep, &resize->y, &resize->x));
    td_shape shape = TD_SHAPE(input->shape.dims[0], (int64_t)resize->y.output,
                              (int64_t)resize->x.output, input->shape.dims[3]);
    TD_TRY(td_prep_output_like_input(prep, &shape));
    resize->kernels = td_resize_for(prep->tier);
    resize->channels = (size_t)shape.dims[3];
    resize->pixel_bytes = resize->channels * td_types[input->type].size;
    resize->storage = td_storage_of(input->type);
    prep->action.units = td_shape_span(&shape, 0, 2);
    td_rows_keep(prep, TD_IMAGE_INPUT, TD_AXES_FROM(1));
    prep->action.macs = 4 * (uint64_t)td_shape_count(&shape);
    return choose_method(prep, resize);
}

static void infer_resize(td_inference *inference) {
    td_shape input = td_data_shape(inference);
    int64_t size[TD_MAX_RANK];
    if (td_input_ints(inference, TD_IMAGE_SIZE, size) != 2)
        size[0] = size[1] = TD_ANY_SIZE;
    td_infer_shape(inference,
                   TD_SHAPE(td_known_size(&input, 0), size[0], size[1], td_known_size(&input, -1)));
}

#define RESIZE(op_name, kind, op_types, op_attributes)                                             \
    .name = (op_name), .prepare = prepare_resize, .variant = (kind), .min_inputs = 1,              \
    .max_inputs = 2, .infer = infer_resize, .traits = TD_OP_RESAMPLES, .types = (op_types),        \
    .value_inputs = TD_INPUT(TD_IMAGE_SIZE), .attributes = (op_attributes),                        \
    .operands = "x, size? -> y"
#define FILTER_ATTRIBUTES TD_COORDINATE_ATTRIBUTES " antialias exclude_outside"

const td_op td_resize_ops[] = {
    {RESIZE("RESIZE_NEAREST_NEIGHBOR", NEAREST, TD_TYPES_ANY,
            TD_COORDINATE_ATTRIBUTES " nearest_mode"),
     .note = "`nearest_mode` applies with `coordinate_transformation_mode`; both are ONNX's."},
    {RESIZE("RESIZE_BILINEAR", BILINEAR, TD_TYPES_STORED, FILTER_ATTRIBUTES),
     .note = "INT8 and INT16 step in 1024ths of a pixel, as LiteRT's reference does."},
    {RESIZE("RESIZE_BICUBIC", BICUBIC, TD_TYPES_STORED, FILTER_ATTRIBUTES " cubic_coeff_a"),
     .note = "ONNX's."},
    {RESIZE("RESIZE_AREA", AREA, TD_TYPES_STORED, "scales whole_pixels"),
     .note = "Weighs each pixel by how much of it is covered. With `whole_pixels`, the truncated "
             "mean of Arm Compute Library, with edges repeated."},
    {0},
};
