/* PRIOR_BOX, as in Arm Compute Library and Caffe's SSD: the anchors of a feature map. */
#include <math.h>

#include "engine/ops/vision/boxes.h"

/* The places of the inputs. */
enum { FEATURE_MAP, IMAGE };

enum { MOST_SIZES = 16 }; /* And ratios. */

typedef struct priors {
    size_t height, width, count; /* The last is to a cell. */
    float sizes[MOST_SIZES * (2 * MOST_SIZES + 2)][2];
    float steps[2], image[2], offset; /* x first. */
    double variances[4];
    bool clip;
} priors;

static td_status run_priors(td_run *run) {
    const priors *self = run->params;
    size_t total = self->height * self->width * self->count;
    float *boxes = run->outputs[0]->data, *variances = boxes + 4 * total;
    for (size_t i = 0; i < total; i++) {
        size_t cell = i / self->count, position[] = {cell % self->width, cell / self->width};
        for (size_t corner = 0; corner < 4; corner++) {
            size_t axis = corner % 2;
            float centre = ((float)position[axis] + self->offset) * self->steps[axis];
            float half = self->sizes[i % self->count][axis] / 2;
            float edge = (corner < 2 ? centre - half : centre + half) / self->image[axis];
            *boxes++ = self->clip ? TD_CLAMP(edge, 0, 1) : edge;
            *variances++ = (float)self->variances[corner];
        }
    }
    return TD_OK;
}

static td_status read_positive(td_prep *prep, const char *name, double *values, size_t *count) {
    *count = td_attr_reals(prep, name, values, MOST_SIZES);
    for (size_t i = 0; i < *count; i++)
        TD_REQUIRE(prep, values[i] > 0, "attribute '%s' has %g; expected more than 0", name,
                   values[i]);
    return TD_OK;
}

/* Starts with 1, and leaves out repeats. */
static td_status read_ratios(td_prep *prep, double *ratios, size_t *count) {
    double given[MOST_SIZES];
    size_t given_count;
    TD_TRY(read_positive(prep, "aspect_ratios", given, &given_count));
    bool flip = td_attr_flag(prep, "flip", true);
    ratios[0] = 1;
    *count = 1;
    for (size_t i = 0; i < given_count; i++) {
        size_t same = 0;
        while (same < *count && fabs(ratios[same] - given[i]) >= 1e-6)
            same++;
        if (same < *count)
            continue;
        ratios[(*count)++] = given[i];
        if (flip)
            ratios[(*count)++] = 1 / given[i];
    }
    return TD_OK;
}

static void add_size(priors *self, double side, double ratio) {
    self->sizes[self->count][0] = (float)(side * sqrt(ratio));
    self->sizes[self->count++][1] = (float)(side / sqrt(ratio));
}

static td_status read_sizes(td_prep *prep, priors *self) {
    double least[MOST_SIZES], most[MOST_SIZES], ratios[2 * MOST_SIZES + 1];
    size_t count, most_count, ratio_count;
    TD_TRY(read_positive(prep, "min_sizes", least, &count));
    TD_TRY(read_positive(prep, "max_sizes", most, &most_count));
    TD_TRY(read_ratios(prep, ratios, &ratio_count));
    TD_REQUIRE(prep, count && (!most_count || most_count == count),
               "it has %zu min_sizes and %zu max_sizes; expected some, and as many or none", count,
               most_count);
    for (size_t i = 0; i < count; i++) {
        add_size(self, least[i], 1);
        if (most_count)
            add_size(self, sqrt(least[i] * most[i]), 1);
        for (size_t ratio = 1; ratio < ratio_count; ratio++)
            add_size(self, least[i], ratios[ratio]);
    }
    return TD_OK;
}

static td_status prepare_priors(td_prep *prep) {
    const td_tensor *image = td_prep_input(prep, IMAGE);
    bool channels_first = td_attr_channels_first(prep);
    TD_TRY(td_expect_rank(prep, prep->inputs[FEATURE_MAP], 4, 4));
    if (image)
        TD_TRY(td_expect_rank(prep, image, 4, 4));
    if (td_rows_axis(prep, FEATURE_MAP) == 0 && (!image || td_rows_axis(prep, IMAGE) == 0))
        td_prep_set_rows(prep, 0, (td_rows){.kind = TD_ROWS_SHARED});
    TD_PARAMS(prep, priors, self);
    td_map_layout map = td_map_layout_of(&prep->inputs[FEATURE_MAP]->shape, channels_first);
    self->height = map.height;
    self->width = map.width;
    TD_TRY(read_sizes(prep, self));

    static const char *const names[][2] = {{"image_width", "step_w"}, {"image_height", "step_h"}};
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t size = td_attr_int(prep, names[axis][0], 0, 0, INT32_MAX);
        if (!size && image)
            size = image->shape.dims[2 + channels_first - axis];
        TD_REQUIRE(prep, size, "it needs the attribute '%s', or an image", names[axis][0]);
        float step = (float)td_attr_real(prep, names[axis][1], 0);
        self->image[axis] = (float)size;
        self->steps[axis] = step > 0 ? step : (float)size / (float)(axis ? map.height : map.width);
    }
    self->offset = (float)td_attr_real(prep, "offset", 0.5);
    self->clip = td_attr_flag(prep, "clip", false);
    self->variances[0] = 0.1;
    size_t given = td_attr_reals(prep, "variances", self->variances, 4);
    TD_REQUIRE(prep, given <= 1 || given == 4, "it has %zu variances; expected 1 or 4", given);
    for (size_t i = given; i < 4; i++)
        self->variances[i] = self->variances[0];
    prep->action.run = run_priors;
    prep->action.kernel = "prior_box";
    return td_prep_output(prep, 0, TD_FP32,
                          &TD_SHAPE(2, (int64_t)(map.height * map.width * self->count * 4)));
}

const td_op td_prior_box_ops[] = {
    {"PRIOR_BOX", prepare_priors, .min_inputs = 1, .max_inputs = 2,
     .types = TD_TYPES_SCORES | TD_TYPE(FP16), .flags = TD_OP_SHAPE_ONLY,
     .attributes = "min_sizes max_sizes aspect_ratios flip variances clip offset step_h step_w "
                   "image_height image_width layout",
     .operands = "feature_map, image? -> priors",
     .note =
         "Reads only shapes. The FP32 output has a row of x1, y1, x2, y2 as shares of the image, "
         "and a row of variances."},
    {0},
};
