/* A fixed grid of bins from each region of a feature map: NNAPI's ROI_ALIGN and ROI_POOLING, and
 * ONNX's RoiAlign. Regions have x first. */
#include <math.h>

#include "engine/ops/common/scratch.h"
#include "engine/ops/vision/boxes.h"

enum { ALIGN, POOLING, ONNX_ALIGN };
enum { X, REGIONS, IMAGES };
enum {
    MOST_SAMPLES = 1 << 16,
    MOST_FIXED_SAMPLES = 256
}; /* Of a region, and of a bin, per axis. */

/* A point between two rows or columns, which are given as offsets. */
typedef struct sample {
    size_t low, high;
    float weight; /* Of `high`. */
} sample;

typedef struct axis {
    size_t size, stride, bins;
    size_t samples;  /* To a bin; 0 for one to each cell. */
    size_t capacity; /* Of the list of samples. */
    float scale;
    size_t samples_at, starts_at;
} axis;

typedef struct sampler {
    td_map_layout input, output;
    axis axes[2];
    bool is_pooling, takes_largest, half_pixel;
} sampler;

/* Bin b has the samples from starts[b] up to starts[b + 1]. Those outside the map, which count as
 * zero, are in `per_bin` but not in the list. */
typedef struct sampling {
    sample *samples;
    size_t *starts, per_bin;
} sampling;

static bool lay_samples(const sampler *self, const axis *along, float low, float high,
                        sampling *laid) {
    float offset = self->half_pixel ? 0.5f : 0, last = (float)along->size - 1;
    float start = low * along->scale - offset, length = high * along->scale - offset - start;
    float step = (self->half_pixel ? length : fmaxf(length, 1)) / (float)along->bins;
    float per_bin = along->samples ? (float)along->samples : fmaxf(ceilf(step), 0);
    if (!isfinite(length) || per_bin * (float)along->bins > MOST_SAMPLES)
        return false;
    laid->per_bin = (size_t)per_bin;
    size_t count = 0;
    for (size_t bin = 0; bin < along->bins; bin++) {
        laid->starts[bin] = count;
        for (size_t i = 0; i < laid->per_bin; i++) {
            float at = start + (float)bin * step + ((float)i + 0.5f) * step / per_bin;
            if (at < -1 || at > (float)along->size)
                continue;
            if (count == along->capacity)
                return false;
            at = fminf(fmaxf(at, 0), last);
            size_t cell = TD_MIN((size_t)at, along->size - 1);
            laid->samples[count++] =
                (sample){cell * along->stride, TD_MIN(cell + 1, along->size - 1) * along->stride,
                         at - (float)cell};
        }
    }
    laid->starts[along->bins] = count;
    return true;
}

static float align_bin(const sampler *self, const td_tensor *x, size_t plane, const sampling *laid,
                       size_t row, size_t column) {
    const sampling *across = &laid[0], *down = &laid[1];
    size_t count = 0, all = across->per_bin * down->per_bin;
    float sum = 0, largest = -INFINITY;
    for (size_t i = down->starts[row]; i < down->starts[row + 1]; i++) {
        for (size_t j = across->starts[column]; j < across->starts[column + 1]; j++, count++) {
            sample v = down->samples[i], u = across->samples[j];
            float terms[] = {(1 - v.weight) * (1 - u.weight) * td_real_at(x, plane + v.low + u.low),
                             (1 - v.weight) * u.weight * td_real_at(x, plane + v.low + u.high),
                             v.weight * (1 - u.weight) * td_real_at(x, plane + v.high + u.low),
                             v.weight * u.weight * td_real_at(x, plane + v.high + u.high)};
            sum += terms[0] + terms[1] + terms[2] + terms[3];
            /* ONNX takes the largest term, not the largest interpolated value. */
            for (size_t k = 0; self->takes_largest && k < 4; k++)
                largest = TD_MAX(terms[k], largest);
        }
    }
    if (!count)
        return 0;
    return !self->takes_largest ? sum / (float)all : count < all ? TD_MAX(largest, 0) : largest;
}

/* For pooling, each bin has one entry: the offsets of its first cell and of the one past its last.
 */
static bool lay_cells(const axis *along, float low, float high, sampling *laid) {
    float start = roundf(low * along->scale), length = roundf(high * along->scale) - start + 1;
    float step = fmaxf(length, 1) / (float)along->bins;
    for (size_t bin = 0; bin < along->bins; bin++) {
        double first = fmax(floorf(step * (float)bin + start), 0);
        double end = fmax(ceilf(step * (float)(bin + 1) + start), 0);
        laid->samples[bin] = (sample){(size_t)fmin(first, (double)along->size) * along->stride,
                                      (size_t)fmin(end, (double)along->size) * along->stride, 0};
    }
    return isfinite(length);
}

static float pool_bin(const sampler *self, const td_tensor *x, size_t plane, const sampling *laid,
                      size_t row, size_t column) {
    sample v = laid[1].samples[row], u = laid[0].samples[column];
    float largest = v.low < v.high && u.low < u.high ? -INFINITY : 0;
    for (size_t i = v.low; i < v.high; i += self->input.row_stride)
        for (size_t j = u.low; j < u.high; j += self->input.column_stride)
            largest = fmaxf(largest, td_real_at(x, plane + i + j));
    return largest;
}

static void fill_region(const td_run *run, size_t region, const sampling *laid) {
    const sampler *self = run->params;
    const td_map_layout *in = &self->input, *out = &self->output;
    size_t image = (size_t)td_tensor_int(run->inputs[IMAGES], region);
    for (size_t channel = 0; channel < in->channels; channel++) {
        size_t plane = image * in->image_stride + channel * in->channel_stride;
        size_t to = region * out->image_stride + channel * out->channel_stride;
        for (size_t row = 0; row < out->height; row++)
            for (size_t column = 0; column < out->width; column++, to += out->column_stride)
                td_set_real(run->outputs[0], to,
                            (self->is_pooling ? pool_bin : align_bin)(self, run->inputs[X], plane,
                                                                      laid, row, column));
    }
}

static td_status run_sampler(td_run *run) {
    const sampler *self = run->params;
    TD_TRY(td_check_image_indices(run, run->inputs[IMAGES], self->input.images));
    for (size_t region = 0; region < self->output.images; region++) {
        td_box box = td_box_at(run->inputs[REGIONS], region);
        sampling laid[2];
        for (size_t i = 0; i < 2; i++) {
            const axis *along = &self->axes[i];
            laid[i] = (sampling){td_scratch_at(run->scratch, along->samples_at),
                                 td_scratch_at(run->scratch, along->starts_at), 0};
            if (!(self->is_pooling ? lay_cells(along, box.low[i], box.high[i], &laid[i])
                                   : lay_samples(self, along, box.low[i], box.high[i], &laid[i])))
                return td_run_fail(run,
                                   "region %zu of '%s' spans %g to %g; expected finite sides of at "
                                   "most %d samples",
                                   region, run->inputs[REGIONS]->name, box.low[i], box.high[i],
                                   MOST_SAMPLES);
        }
        fill_region(run, region, laid);
    }
    return TD_OK;
}

static axis read_axis(td_prep *prep, size_t which, const td_map_layout *input) {
    static const char *const names[][3] = {{"output_width", "stride_w", "sampling_w"},
                                           {"output_height", "stride_h", "sampling_h"}};
    bool is_onnx = prep->op->variant == ONNX_ALIGN;
    axis along = {
        .size = which ? input->height : input->width,
        .stride = which ? input->row_stride : input->column_stride,
        .bins = (size_t)td_attr_int(prep, names[which][0], 1, 1, MOST_SAMPLES),
        .samples = (size_t)td_attr_int(prep, is_onnx ? "sampling_ratio" : names[which][2], 0, 0,
                                       MOST_FIXED_SAMPLES),
        .scale = is_onnx ? (float)td_attr_real(prep, "spatial_scale", 1)
                         : 1 / (float)td_attr_real(prep, names[which][1], 1),
    };
    /* Where a bin chooses to have several samples, they are over half a cell apart. */
    size_t most = along.samples ? along.bins * along.samples : along.bins + 2 * along.size + 8;
    along.capacity = TD_MIN(most, MOST_SAMPLES);
    along.samples_at = td_scratch_reserve(prep, along.capacity, sizeof(sample));
    along.starts_at = td_scratch_reserve(prep, along.bins + 1, sizeof(size_t));
    return along;
}

static td_status prepare_sampler(td_prep *prep) {
    const td_tensor *x = prep->inputs[X], *regions = prep->inputs[REGIONS];
    TD_TRY(td_expect_reals(prep, x, &TD_ANY_MAP));
    TD_TRY(td_expect_reals(prep, regions, &TD_SHAPE(TD_ANY_SIZE, 4)));
    TD_TRY(td_expect_type(prep, prep->inputs[IMAGES], TD_TYPES_INDEX));
    TD_TRY(td_expect_shape(prep, prep->inputs[IMAGES], &TD_SHAPE(regions->shape.dims[0])));

    TD_PARAMS(prep, sampler, self);
    bool is_onnx = prep->op->variant == ONNX_ALIGN;
    bool channels_first = is_onnx || td_attr_channels_first(prep);
    self->input = td_map_layout_of(&x->shape, channels_first);
    TD_REQUIRE(prep, self->input.height && self->input.width, "tensor '%s' has no cells", x->name);
    self->is_pooling = prep->op->variant == POOLING;
    self->takes_largest = is_onnx && td_attr_choice(prep, "mode", "avg max", 0) == 1;
    self->half_pixel = is_onnx && td_attr_choice(prep, "coordinate_transformation_mode",
                                                 "half_pixel output_half_pixel", 0) == 0;
    td_shape shape = x->shape;
    shape.dims[0] = regions->shape.dims[0];
    for (size_t i = 0; i < 2; i++) {
        self->axes[i] = read_axis(prep, i, &self->input);
        shape.dims[2 + channels_first - i] = (int64_t)self->axes[i].bins;
    }
    TD_TRY(td_prep_real_output(prep, 0, x, &shape));
    self->output = td_map_layout_of(&shape, channels_first);
    prep->action.run = run_sampler;
    prep->action.kernel = self->is_pooling ? "roi_pooling" : "roi_align";
    return TD_OK;
}

#define SAMPLER(name, variant)                                                                     \
    name, prepare_sampler, variant, .min_inputs = 3, .max_inputs = 3,                              \
                                    .operands = "x, regions, images -> y"
#define ATTRIBUTES "output_height output_width stride_h stride_w layout"

const td_op td_regions_ops[] = {
    {SAMPLER("ROI_ALIGN", ALIGN), .types = TD_TYPES_SCORES,
     .attributes = ATTRIBUTES " sampling_h sampling_w",
     .note = "NNAPI's. Regions are x1, y1, x2, y2, and the strides scale them down to the map."},
    {SAMPLER("ROI_POOLING", POOLING), .types = TD_TYPES_SCORES, .attributes = ATTRIBUTES,
     .note = "NNAPI's: the largest value in each bin, or 0 in an empty one."},
    {SAMPLER("ONNX_ROI_ALIGN", ONNX_ALIGN), .infer = td_infer_same_rank, .types = TD_TYPE(FP32),
     .attributes = "output_height output_width sampling_ratio spatial_scale mode "
                   "coordinate_transformation_mode"},
    {0},
};
