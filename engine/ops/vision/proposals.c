/* Moving boxes by predicted deltas: AXIS_ALIGNED_BBOX_TRANSFORM and GENERATE_PROPOSALS. Boxes
 * have x first, and images' sizes have the height first. */
#include <math.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/scratch.h"
#include "engine/ops/vision/suppression.h"

/* The places of the inputs. Proposals have scores and anchors for boxes and images. */
enum { BOXES, DELTAS, IMAGES, IMAGE_SIZES, SCORES = BOXES, ANCHORS = IMAGES };

static float image_extent(const td_run *run, size_t image, size_t axis) {
    return td_real_at(run->inputs[IMAGE_SIZES], 2 * image + 1 - axis);
}

/* Applies the four deltas at `first`, `stride` apart, and clips the result to the image. */
static td_box moved(const td_run *run, size_t image, td_box box, size_t first, size_t stride) {
    const td_tensor *deltas = run->inputs[DELTAS];
    for (size_t axis = 0; axis < 2; axis++) {
        float size = box.high[axis] - box.low[axis], extent = image_extent(run, image, axis);
        float centre =
            (box.low[axis] + box.high[axis]) / 2 + td_real_at(deltas, first + axis * stride) * size;
        size *= expf(td_real_at(deltas, first + (2 + axis) * stride));
        box.low[axis] = fminf(fmaxf(centre - size / 2, 0), extent);
        box.high[axis] = fminf(fmaxf(centre + size / 2, 0), extent);
    }
    return box;
}

static td_status run_transform(td_run *run) {
    const td_tensor *images = run->inputs[IMAGES], *y = run->outputs[0];
    TD_TRY(td_check_image_indices(run, images, (size_t)run->inputs[IMAGE_SIZES]->shape.dims[0]));
    size_t classes = (size_t)y->shape.dims[1] / 4;
    for (size_t i = 0; i < td_tensor_count(y) / 4; i++)
        td_set_box(y, i,
                   moved(run, (size_t)td_tensor_int(images, i / classes),
                         td_box_at(run->inputs[BOXES], i / classes), 4 * i, 1));
    return TD_OK;
}

static td_status prepare_transform(td_prep *prep) {
    const td_tensor *boxes = prep->inputs[BOXES], *deltas = prep->inputs[DELTAS];
    TD_TRY(td_expect_reals(prep, boxes, &TD_SHAPE(TD_ANY_SIZE, 4)));
    TD_TRY(td_expect_reals(prep, deltas, &TD_SHAPE(boxes->shape.dims[0], TD_ANY_SIZE)));
    TD_REQUIRE(prep, deltas->shape.dims[1] % 4 == 0,
               "tensor '%s' has shape %s; expected 4 values a class", deltas->name,
               td_shape_text(&deltas->shape).text);
    TD_TRY(td_expect_type(prep, prep->inputs[IMAGES], TD_TYPES_INDEX));
    TD_TRY(td_expect_shape(prep, prep->inputs[IMAGES], &TD_SHAPE(boxes->shape.dims[0])));
    TD_TRY(td_expect_reals(prep, prep->inputs[IMAGE_SIZES], &TD_SHAPE(TD_ANY_SIZE, 2)));
    prep->action.run = run_transform;
    prep->action.kernel = "move_boxes";
    return td_prep_real_output(prep, 0, boxes, &deltas->shape);
}

typedef struct proposer {
    td_map_layout scores, deltas;
    float steps[2], least_size, overlap;
    size_t first_limit, limit; /* Before and after suppression. */
    size_t ranked_at, candidates_at, kept_at;
} proposer;

typedef struct image {
    const proposer *self;
    const td_run *run;
    size_t index;
} image;

static size_t cell_offset(const td_map_layout *map, size_t image_index, size_t cell) {
    return image_index * map->image_stride + cell * map->column_stride;
}

/* Proposals are numbered by row, column and anchor. */
static td_box proposal(const void *context, size_t index, size_t label) {
    (void)label;
    const image *at = context;
    const td_map_layout *deltas = &at->self->deltas;
    size_t anchors = at->self->scores.channels, cell = index / anchors, anchor = index % anchors;
    size_t position[] = {cell % deltas->width, cell / deltas->width};
    const td_tensor *table = at->run->inputs[ANCHORS];
    float corners[4];
    for (size_t i = 0; i < 4; i++) {
        float stored =
            (float)td_tensor_real(table, 4 * anchor + i) - (float)td_tensor_zero_point(table);
        corners[i] =
            stored * td_tensor_scale(table) + (float)position[i % 2] * at->self->steps[i % 2];
    }
    return moved(at->run, at->index, (td_box){{corners[0], corners[1]}, {corners[2], corners[3]}},
                 cell_offset(deltas, at->index, cell) + 4 * anchor * deltas->channel_stride,
                 deltas->channel_stride);
}

static bool is_usable(const image *at, td_box box) {
    for (size_t axis = 0; axis < 2; axis++) {
        float size = box.high[axis] - box.low[axis];
        if (!(size > at->self->least_size) ||
            box.low[axis] + size / 2 >= image_extent(at->run, at->index, axis))
            return false;
    }
    return true;
}

static size_t propose(const image *at, td_detection *kept) {
    const proposer *self = at->self;
    const td_map_layout *map = &self->scores;
    td_candidate *ranked = td_scratch_at(at->run->scratch, self->ranked_at);
    td_candidate *candidates = td_scratch_at(at->run->scratch, self->candidates_at);
    size_t left = 0, count = 0;
    for (size_t i = 0; i < map->image_stride; i++) {
        size_t offset = cell_offset(map, at->index, i / map->channels) +
                        i % map->channels * map->channel_stride;
        ranked[left] = (td_candidate){td_real_at(at->run->inputs[SCORES], offset), (uint32_t)i, 0};
        left += !isnan(ranked[left].score);
    }
    td_rank_candidates(ranked, left);
    for (size_t taken = 0; left && taken < self->first_limit; taken++) {
        candidates[count] = td_take_best(ranked, &left);
        count += is_usable(at, proposal(at, candidates[count].index, 0));
    }
    td_suppression rule = {{self->overlap, true}, .box = proposal, .context = at};
    return td_suppress(&rule, candidates, count, at->index, self->limit, kept);
}

static td_status run_proposer(td_run *run) {
    const proposer *self = run->params;
    td_detection *kept = td_scratch_at(run->scratch, self->kept_at);
    size_t total = 0;
    for (size_t index = 0; index < self->scores.images; index++)
        total += propose(&(image){self, run, index}, kept + total);
    TD_TRY(td_run_output(run, 0, run->inputs[SCORES]->type, &TD_SHAPE((int64_t)total)));
    TD_TRY(td_run_output(run, 1, run->inputs[IMAGE_SIZES]->type, &TD_SHAPE((int64_t)total, 4)));
    TD_TRY(td_run_output(run, 2, TD_INT32, &TD_SHAPE((int64_t)total)));
    for (size_t i = 0; i < total; i++) {
        td_set_real(run->outputs[0], i, kept[i].score);
        td_set_box(run->outputs[1], i, kept[i].box);
        ((int32_t *)run->outputs[2]->data)[i] = (int32_t)kept[i].label;
    }
    return TD_OK;
}

static size_t attr_limit(td_prep *prep, const char *name, size_t most) {
    int64_t limit = td_attr_int(prep, name, 0, INT32_MIN, INT32_MAX);
    return limit > 0 ? TD_MIN((size_t)limit, most) : most;
}

static td_status prepare_proposer(td_prep *prep) {
    const td_tensor *scores = prep->inputs[SCORES], *anchors = prep->inputs[ANCHORS];
    bool channels_first = td_attr_channels_first(prep);
    TD_TRY(td_expect_reals(prep, scores, &TD_ANY_MAP));
    td_shape shape = scores->shape;
    int64_t *channels = &shape.dims[channels_first ? 1 : 3];
    TD_TRY(td_expect_type(prep, anchors, TD_TYPES_BOTH_FLOATS | TD_TYPE(INT16)));
    TD_TRY(td_expect_shape(prep, anchors, &TD_SHAPE(*channels, 4)));
    *channels *= 4;
    TD_TRY(td_expect_reals(prep, prep->inputs[DELTAS], &shape));
    TD_TRY(td_expect_reals(prep, prep->inputs[IMAGE_SIZES], &TD_SHAPE(shape.dims[0], 2)));
    TD_TRY(td_prep_real_output(prep, 0, scores, &TD_SHAPE(0)));
    TD_TRY(td_prep_real_output(prep, 1, prep->inputs[IMAGE_SIZES], &TD_SHAPE(0, 4)));
    TD_TRY(td_prep_output(prep, 2, TD_INT32, &TD_SHAPE(0)));

    TD_PARAMS(prep, proposer, self);
    size_t count = td_shape_span(&scores->shape, 1, 4);
    *self = (proposer){.scores = td_map_layout_of(&scores->shape, channels_first),
                       .deltas = td_map_layout_of(&shape, channels_first),
                       .steps = {(float)td_attr_real(prep, "stride_w", 1),
                                 (float)td_attr_real(prep, "stride_h", 1)},
                       .least_size = (float)td_attr_real(prep, "min_size", 0),
                       .overlap = (float)td_attr_real(prep, "iou_threshold", 0.5),
                       .first_limit = attr_limit(prep, "pre_nms_top_n", count),
                       .limit = attr_limit(prep, "post_nms_top_n", count)};
    self->ranked_at = td_scratch_reserve(prep, count, sizeof(td_candidate));
    self->candidates_at = td_scratch_reserve(prep, self->first_limit, sizeof(td_candidate));
    self->kept_at =
        td_scratch_reserve(prep, self->scores.images * self->limit, sizeof(td_detection));
    prep->action.run = run_proposer;
    prep->action.kernel = "proposals";
    return TD_OK;
}

const td_op td_proposals_ops[] = {
    {"AXIS_ALIGNED_BBOX_TRANSFORM", prepare_transform, .min_inputs = 4, .max_inputs = 4,
     .types = TD_TYPE(FP32) | TD_TYPE(UINT16), .attributes = "",
     .operands = "boxes, deltas, images, image_sizes -> boxes",
     .note = "NNAPI's. Boxes are x1, y1, x2, y2, and sizes are height, width."},
    {"GENERATE_PROPOSALS", prepare_proposer, .min_inputs = 4, .max_inputs = 4, .min_outputs = 3,
     .max_outputs = 3, .types = TD_TYPES_BOTH_FLOATS | TD_TYPES_8BIT, .flags = TD_OP_SHAPES_AT_RUN,
     .attributes = "stride_h stride_w pre_nms_top_n post_nms_top_n iou_threshold min_size layout",
     .operands = "scores, deltas, anchors, image_sizes -> scores, boxes, images",
     .note = "NNAPI's. `layout` is NHWC or NCHW."},
    {0},
};
