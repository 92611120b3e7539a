#include "media/answers/mask.h"

/* Each side may be a cell off, for the rounding of strides. */
static bool is_in_proportion(const int64_t *sides, td_image_size input) {
    double height = (double)input.height, width = (double)input.width;
    return sides[0] > 1 && sides[1] > 1 &&
           fabs((double)sides[0] * width - (double)sides[1] * height) <= height + width;
}

bool td_pixel_axes_find(const td_shape *output, td_image_size input, bool is_input_planar,
                        size_t labels, td_pixel_axes *axes) {
    const int64_t *dims = output->dims;
    *axes = (td_pixel_axes){1, TD_NO_CLASS_AXIS};
    if (output->rank != 4)
        return output->rank == 3 && is_in_proportion(dims + 1, input);
    bool is_planar = is_in_proportion(dims + 2, input);
    bool is_interleaved = is_in_proportion(dims + 1, input);
    if (is_planar && is_interleaved && dims[1] != dims[3] &&
        (dims[1] == (int64_t)labels || dims[3] == (int64_t)labels))
        is_planar = dims[1] == (int64_t)labels;
    else if (is_planar && is_interleaved)
        is_planar = is_input_planar;
    *axes = is_planar ? (td_pixel_axes){2, 1} : (td_pixel_axes){1, 3};
    if (dims[axes->class_axis] == 1)
        axes->class_axis = TD_NO_CLASS_AXIS;
    return is_planar || is_interleaved;
}

/* Where a pixel of the photo lies along one axis of the output. */
typedef struct td_mask_tap {
    bool is_seen;
    uint32_t low, high;
    float share; /* Of `high`. */
} tap;

static tap tap_at(const td_mask *mask, double in_input, size_t input, size_t cells) {
    double at = in_input * (double)cells / (double)input;
    at = mask->kind == TD_MASK_CLASSES ? floor(at) : at - 0.5;
    at = TD_CLAMP(at, 0, (double)cells - 1);
    uint32_t low = (uint32_t)at;
    return (tap){in_input >= 0 && in_input <= (double)input, low, low + (at > low),
                 (float)(at - low)};
}

static td_status check_values(const td_mask *mask, const char *name, td_error *error) {
    for (size_t i = 0; mask->kind != TD_MASK_SCORES && i < mask->height * mask->width; i++) {
        float value = mask->values[i];
        if (mask->kind == TD_MASK_CLASSES && !(value >= 0 && value <= TD_UNSEEN_CLASS))
            return td_fail(error, TD_INVALID,
                           "output '%s' has the class %g, but a PNG mask holds 0 to %d", name,
                           value, TD_UNSEEN_CLASS);
        if (mask->kind == TD_MASK_MATTE && !td_may_be_share(value))
            return td_fail(error, TD_INVALID,
                           "output '%s' has %g for a pixel; expected a probability, or the option "
                           "'softmax' if it gives logits",
                           name, value);
    }
    return TD_OK;
}

td_status td_mask_open(td_mask *mask, const td_port *port, const td_tensor *output,
                       td_pixel_axes axes, bool is_logit, const td_placement *placement,
                       td_pool *pool, td_error *error) {
    const td_shape *shape = &output->shape;
    bool has_scores = axes.class_axis != TD_NO_CLASS_AXIS;
    bool has_classes = !td_holds_reals(port) || port->meaning.kind == TD_MEANS_POSITIONS;
    *mask = (td_mask){
        .kind = has_scores    ? TD_MASK_SCORES
                : has_classes ? TD_MASK_CLASSES
                              : TD_MASK_MATTE,
        .size = placement->photo,
        .placement = placement,
        .height = (size_t)shape->dims[axes.height_axis],
        .width = (size_t)shape->dims[axes.height_axis + 1],
        .classes = has_scores ? (size_t)shape->dims[axes.class_axis] : 1,
        .row_stride = td_shape_span(shape, axes.height_axis + 1, shape->rank),
        .column_stride = td_shape_span(shape, axes.height_axis + 2, shape->rank),
        .class_stride = has_scores ? td_shape_span(shape, axes.class_axis + 1, shape->rank) : 0,
    };
    if (mask->classes == 0 || mask->classes > TD_UNSEEN_CLASS)
        return td_fail(error, TD_INVALID,
                       "output '%s' has %zu classes, but a PNG mask holds 1 to %d", port->name,
                       mask->classes, TD_UNSEEN_CLASS);
    td_tensor reals = *output;
    reals.quant = port->quant;
    is_logit &= mask->kind == TD_MASK_MATTE && port->meaning.kind != TD_MEANS_PROBABILITIES;
    TD_TRY(td_make_real(&reals, is_logit, pool, error));
    if (is_logit)
        td_make_probabilities(&reals, TD_NO_CLASS_AXIS);
    mask->values = reals.data;
    mask->columns = TD_POOL_NEW(pool, tap, mask->size.width);
    mask->line = TD_POOL_NEW(pool, float, mask->width * mask->classes);
    mask->winners = TD_POOL_NEW(pool, uint8_t, mask->width);
    if (!mask->columns || !mask->line || !mask->winners)
        return td_fail_memory(error);
    for (size_t x = 0; x < mask->size.width; x++)
        mask->columns[x] =
            tap_at(mask, ((double)x + 0.5) * placement->scale_x + placement->offset_x,
                   placement->input.width, mask->width);
    return check_values(mask, port->name, error);
}

/* A share of 0 must not turn an infinite logit into NaN. */
static float mix(float low, float high, float share) {
    return share > 0 ? (1 - share) * low + share * high : low;
}

/* Interpolates between two rows of the output, with the classes of each cell side by side. */
static void fill_line(td_mask *mask, tap row) {
    const float *low = mask->values + row.low * mask->row_stride;
    const float *high = mask->values + row.high * mask->row_stride;
    for (size_t x = 0; x < mask->width; x++) {
        float *cell = mask->line + x * mask->classes;
        size_t best = 0;
        for (size_t i = 0, at = x * mask->column_stride; i < mask->classes; i++) {
            cell[i] = mix(low[at], high[at], row.share);
            best = cell[i] > cell[best] ? i : best;
            at += mask->class_stride;
        }
        mask->winners[x] = (uint8_t)best;
    }
}

/* A class that wins on both sides wins between them, which spares all pixels but those at edges. */
static uint8_t best_class(const td_mask *mask, tap column) {
    if (mask->winners[column.low] == mask->winners[column.high])
        return mask->winners[column.low];
    const float *low = mask->line + column.low * mask->classes;
    const float *high = mask->line + column.high * mask->classes;
    size_t best = 0;
    float best_score = -INFINITY;
    for (size_t i = 0; i < mask->classes; i++) {
        float score = mix(low[i], high[i], column.share);
        if (score > best_score) {
            best_score = score;
            best = i;
        }
    }
    return (uint8_t)best;
}

static uint8_t pixel_at(const td_mask *mask, tap column) {
    if (mask->kind == TD_MASK_SCORES)
        return best_class(mask, column);
    float value = mix(mask->line[column.low], mask->line[column.high], column.share);
    value *= mask->kind == TD_MASK_MATTE ? UINT8_MAX : 1;
    return value > 0 ? (uint8_t)TD_MIN(value + 0.5f, UINT8_MAX) : 0;
}

void td_mask_row(td_mask *mask, size_t y, uint8_t *row) {
    const td_placement *placement = mask->placement;
    tap line = tap_at(mask, ((double)y + 0.5) * placement->scale_y + placement->offset_y,
                      placement->input.height, mask->height);
    uint8_t unseen = mask->kind == TD_MASK_MATTE ? 0 : TD_UNSEEN_CLASS;
    if (line.is_seen)
        fill_line(mask, line);
    for (size_t x = 0; x < mask->size.width; x++)
        row[x] =
            line.is_seen && mask->columns[x].is_seen ? pixel_at(mask, mask->columns[x]) : unseen;
}
