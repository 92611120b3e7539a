/* Non-maximum suppression as an operator: on one list of boxes, for each image and class, and
 * over regions with a limit for each image. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/scratch.h"
#include "engine/ops/vision/suppression.h"

enum { BOXES, SCORES, LIMIT, OVERLAP, SCORE_THRESHOLD, SIGMA };

/* One image's boxes. */
typedef struct box_list {
    const td_tensor *boxes;
    size_t first;
    size_t classes; /* With a box each. */
} box_list;

/* From any two opposite corners. */
static td_box corner_box(const void *context, size_t index, size_t label) {
    (void)label;
    const box_list *list = context;
    td_box box = td_box_at(list->boxes, list->first + index);
    return (td_box){{fminf(box.low[0], box.high[0]), fminf(box.low[1], box.high[1])},
                    {fmaxf(box.low[0], box.high[0]), fmaxf(box.low[1], box.high[1])}};
}

static td_box centre_box(const void *context, size_t index, size_t label) {
    (void)label;
    const box_list *list = context;
    td_box given = td_box_at(list->boxes, list->first + index);
    const float *centre = given.low, *size = given.high;
    return (td_box){{centre[0] - size[0] / 2, centre[1] - size[1] / 2},
                    {centre[0] + size[0] / 2, centre[1] + size[1] / 2}};
}

static td_status check_scalars(td_prep *prep) {
    for (int i = LIMIT; i < prep->input_count; i++) {
        const td_tensor *scalar = prep->inputs[i];
        if (!scalar)
            continue;
        TD_TRY(td_expect_type(prep, scalar, i == LIMIT ? TD_TYPES_INDEX : TD_TYPES_BOTH_FLOATS));
        TD_REQUIRE(prep, td_tensor_count(scalar) == 1,
                   "tensor '%s' has shape %s; expected one value", scalar->name,
                   td_shape_text(&scalar->shape).text);
    }
    return TD_OK;
}

static double scalar_or(const td_run *run, int index, double fallback) {
    return index < run->input_count && run->inputs[index] ? td_tensor_real(run->inputs[index], 0)
                                                          : fallback;
}

/* ---- One list ---- */

static td_status run_single(td_run *run) {
    float sigma = (float)scalar_or(run, SIGMA, 0);
    if (!(sigma >= 0))
        return td_run_fail(run, "tensor '%s' holds %g; expected 0 or more",
                           run->inputs[SIGMA]->name, sigma);
    td_threshold threshold = {(float)scalar_or(run, SCORE_THRESHOLD, 0), false};
    td_suppression rule = {.overlap = {(float)scalar_or(run, OVERLAP, 0), true},
                           .gaussian = sigma > 0 ? -0.5f / sigma : 0,
                           .decayed_score = threshold,
                           .box = corner_box,
                           .context = &(box_list){.boxes = run->inputs[BOXES]}};
    size_t count = td_tensor_count(run->inputs[SCORES]), limit = td_tensor_count(run->outputs[0]);
    td_detection *kept = td_scratch_at(run->scratch, *(const size_t *)run->params);
    count = td_find_candidates(run->inputs[SCORES], 0, 1, count, threshold, run->scratch);
    count = td_suppress(&rule, run->scratch, count, 0, limit, kept);
    for (size_t i = 0; i < limit; i++) {
        ((int32_t *)run->outputs[0]->data)[i] = i < count ? (int32_t)kept[i].index : 0;
        if (run->output_count == 3)
            ((float *)run->outputs[1]->data)[i] = i < count ? kept[i].score : 0;
    }
    *(int32_t *)run->outputs[run->output_count - 1]->data = (int32_t)count;
    return TD_OK;
}

static td_status prepare_single(td_prep *prep) {
    TD_TRY(td_expect_reals(prep, prep->inputs[BOXES], &TD_SHAPE(TD_ANY_SIZE, 4)));
    int64_t count = prep->inputs[BOXES]->shape.dims[0], limit;
    TD_TRY(td_expect_reals(prep, prep->inputs[SCORES], &TD_SHAPE(count)));
    TD_TRY(check_scalars(prep));
    TD_TRY(td_read_int(prep, prep->inputs[LIMIT], &limit));
    TD_REQUIRE(prep, limit >= 0, "tensor '%s' holds %" PRId64 "; expected 0 or more",
               prep->inputs[LIMIT]->name, limit);
    TD_TRY(td_prep_output(prep, 0, TD_INT32, &TD_SHAPE(limit)));
    if (prep->output_count == 3)
        TD_TRY(td_prep_output(prep, 1, TD_FP32, &TD_SHAPE(limit)));
    TD_TRY(td_prep_output(prep, prep->output_count - 1, TD_INT32, &(td_shape){0}));
    TD_PARAMS(prep, size_t, kept_at);
    td_scratch_reserve(prep, (size_t)count, sizeof(td_candidate));
    *kept_at = td_scratch_reserve(prep, (size_t)TD_MIN(count, limit), sizeof(td_detection));
    prep->action.run = run_single;
    prep->action.kernel = "nms";
    return TD_OK;
}

/* ---- For each image and class ---- */

typedef struct batched_nms {
    bool has_centres;
    size_t candidates_at, kept_at, selected_at;
} batched_nms;

static td_status run_batched(td_run *run) {
    const batched_nms *self = run->params;
    const td_tensor *scores = run->inputs[SCORES];
    size_t classes = (size_t)scores->shape.dims[1], boxes = (size_t)scores->shape.dims[2];
    size_t limit = (size_t)fmin(fmax(scalar_or(run, LIMIT, 0), 0), (double)boxes), total = 0;
    td_threshold threshold = {(float)scalar_or(run, SCORE_THRESHOLD, -INFINITY), false};
    box_list list = {.boxes = run->inputs[BOXES]};
    td_suppression rule = {{(float)scalar_or(run, OVERLAP, 0), false},
                           .box = self->has_centres ? centre_box : corner_box,
                           .context = &list};
    td_candidate *candidates = td_scratch_at(run->scratch, self->candidates_at);
    td_detection *kept = td_scratch_at(run->scratch, self->kept_at);
    uint32_t *selected = td_scratch_at(run->scratch, self->selected_at); /* Indices of scores. */
    for (size_t first = 0; limit && first < td_tensor_count(scores); first += boxes) {
        list.first = first / boxes / classes * boxes;
        size_t count = td_find_candidates(scores, first, 1, boxes, threshold, candidates);
        count = td_suppress(&rule, candidates, count, 0, limit, kept);
        for (size_t i = 0; i < count; i++)
            selected[total++] = (uint32_t)(first + kept[i].index);
    }
    TD_TRY(td_run_output(run, 0, TD_INT64, &TD_SHAPE((int64_t)total, 3)));
    int64_t *y = run->outputs[0]->data;
    for (size_t i = 0; i < total; i++) {
        *y++ = (int64_t)(selected[i] / boxes / classes);
        *y++ = (int64_t)(selected[i] / boxes % classes);
        *y++ = (int64_t)(selected[i] % boxes);
    }
    return TD_OK;
}

static td_status prepare_batched(td_prep *prep) {
    const td_tensor *boxes = prep->inputs[BOXES], *scores = prep->inputs[SCORES];
    TD_TRY(td_expect_reals(prep, boxes, &TD_SHAPE(TD_ANY_SIZE, TD_ANY_SIZE, 4)));
    int64_t count = boxes->shape.dims[1];
    TD_TRY(td_expect_reals(prep, scores, &TD_SHAPE(boxes->shape.dims[0], TD_ANY_SIZE, count)));
    TD_TRY(check_scalars(prep));
    TD_TRY(td_prep_output(prep, 0, TD_INT64, &TD_SHAPE(0, 3)));
    TD_PARAMS(prep, batched_nms, self);
    self->has_centres = td_attr_flag(prep, "center_point_box", false);
    self->candidates_at = td_scratch_reserve(prep, (size_t)count, sizeof(td_candidate));
    self->kept_at = td_scratch_reserve(prep, (size_t)count, sizeof(td_detection));
    self->selected_at = td_scratch_reserve(prep, td_tensor_count(scores), sizeof(uint32_t));
    prep->action.run = run_batched;
    prep->action.kernel = "nms";
    return TD_OK;
}

/* ---- With a limit for each image ---- */

enum { LIMITED_SCORES, LIMITED_BOXES, LIMITED_IMAGES };

typedef struct limited_nms {
    td_suppression rule;
    td_threshold threshold;
    size_t limit;
    size_t candidates_at, fresh_at, kept_at;
} limited_nms;

/* Class 0 is the background, so label 0 is class 1. */
static td_box class_box(const void *context, size_t index, size_t label) {
    const box_list *list = context;
    return td_box_at(list->boxes, (list->first + index) * list->classes + label + 1);
}

static int by_class_then_score(const void *first, const void *second) {
    const td_detection *a = first, *b = second;
    if (a->label != b->label)
        return a->label < b->label ? -1 : 1;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static td_status report_limited(td_run *run, const td_detection *kept, size_t count) {
    const int32_t *images = run->inputs[LIMITED_IMAGES]->data;
    int64_t length = (int64_t)count;
    TD_TRY(td_run_output(run, 0, run->inputs[LIMITED_SCORES]->type, &TD_SHAPE(length)));
    TD_TRY(td_run_output(run, 1, run->inputs[LIMITED_BOXES]->type, &TD_SHAPE(length, 4)));
    TD_TRY(td_run_output(run, 2, TD_INT32, &TD_SHAPE(length)));
    TD_TRY(td_run_output(run, 3, TD_INT32, &TD_SHAPE(length)));
    for (size_t i = 0; i < count; i++) {
        td_set_real(run->outputs[0], i, kept[i].score);
        td_set_box(run->outputs[1], i, kept[i].box);
        ((int32_t *)run->outputs[2]->data)[i] = (int32_t)kept[i].label + 1;
        ((int32_t *)run->outputs[3]->data)[i] = images[kept[i].index];
    }
    return TD_OK;
}

static td_status run_limited(td_run *run) {
    const limited_nms *self = run->params;
    const td_tensor *scores = run->inputs[LIMITED_SCORES];
    const int32_t *images = run->inputs[LIMITED_IMAGES]->data;
    size_t regions = (size_t)scores->shape.dims[0], classes = (size_t)scores->shape.dims[1];
    box_list list = {run->inputs[LIMITED_BOXES], 0, classes};
    td_suppression rule = self->rule;
    rule.context = &list;
    td_detection *kept = td_scratch_at(run->scratch, self->kept_at);
    size_t total = 0;
    for (size_t end = 0; list.first < regions; list.first = end) {
        while (end < regions && images[end] == images[list.first])
            end++;
        td_class_search search = {scores,
                                  list.first * classes + 1,
                                  classes,
                                  end - list.first,
                                  classes - 1,
                                  self->threshold,
                                  self->limit,
                                  self->limit,
                                  td_scratch_at(run->scratch, self->candidates_at),
                                  td_scratch_at(run->scratch, self->fresh_at)};
        size_t count = td_suppress_classes(&rule, &search, kept + total);
        qsort(kept + total, count, sizeof *kept, by_class_then_score);
        for (; count; count--)
            kept[total++].index += (uint32_t)list.first;
    }
    return report_limited(run, kept, total);
}

static td_status prepare_limited(td_prep *prep) {
    const td_tensor *scores = prep->inputs[LIMITED_SCORES], *boxes = prep->inputs[LIMITED_BOXES];
    TD_TRY(td_expect_reals(prep, scores, &TD_SHAPE(TD_ANY_SIZE, TD_ANY_SIZE)));
    int64_t regions = scores->shape.dims[0], classes = scores->shape.dims[1];
    TD_REQUIRE(prep, classes > 1, "tensor '%s' has no class but the background", scores->name);
    TD_TRY(td_expect_reals(prep, boxes, &TD_SHAPE(regions, 4 * classes)));
    TD_TRY(td_expect_type(prep, prep->inputs[LIMITED_IMAGES], TD_TYPE(INT32)));
    TD_TRY(td_expect_shape(prep, prep->inputs[LIMITED_IMAGES], &TD_SHAPE(regions)));
    TD_TRY(td_prep_real_output(prep, 0, scores, &TD_SHAPE(0)));
    TD_TRY(td_prep_real_output(prep, 1, boxes, &TD_SHAPE(0, 4)));
    TD_TRY(td_prep_output(prep, 2, TD_INT32, &TD_SHAPE(0)));
    TD_TRY(td_prep_output(prep, 3, TD_INT32, &TD_SHAPE(0)));

    TD_PARAMS(prep, limited_nms, self);
    enum { HARD, LINEAR, GAUSSIAN };
    int kernel = td_attr_choice(prep, "nms_kernel", "HARD LINEAR GAUSSIAN", HARD);
    float overlap = (float)td_attr_real(prep, "iou_threshold", 0.5);
    float sigma = (float)td_attr_real(prep, "sigma", 0.5);
    TD_REQUIRE(prep, sigma > 0 || kernel != GAUSSIAN,
               "attribute 'sigma' is %g; expected more than 0", sigma);
    self->rule = (td_suppression){
        .overlap = {kernel == GAUSSIAN ? INFINITY : overlap, true},
        .linear = kernel == LINEAR,
        .gaussian = kernel == GAUSSIAN ? -1 / sigma : 0,
        .decayed_score = {(float)td_attr_real(prep, "nms_score_threshold", 0), true},
        .box = class_box};
    self->threshold.value = (float)td_attr_real(prep, "score_threshold", 0);
    int64_t limit = td_attr_int(prep, "max_detections", -1, -1, INT32_MAX);
    self->limit = limit < 0 ? SIZE_MAX : (size_t)limit;
    self->candidates_at = td_scratch_reserve(prep, (size_t)regions, sizeof(td_candidate));
    self->fresh_at = td_scratch_reserve(prep, (size_t)regions, sizeof(td_detection));
    self->kept_at = td_scratch_reserve(prep, td_tensor_count(scores), sizeof(td_detection));
    prep->action.run = run_limited;
    prep->action.kernel = "nms";
    return TD_OK;
}

static void infer_batched(td_inference *inference) {
    td_infer_output(inference, 0, TD_INT64, TD_SHAPE(TD_ANY_SIZE, 3));
}

#define SINGLE_OP(name, inputs, outputs)                                                           \
    name, prepare_single, .min_inputs = (inputs), .max_inputs = (inputs),                          \
                          .min_outputs = (outputs), .max_outputs = (outputs),                      \
                          .types = TD_TYPE(FP32), .value_inputs = TD_INPUT(LIMIT),                 \
                          .attributes = ""

const td_op td_nms_ops[] = {
    {SINGLE_OP("NON_MAX_SUPPRESSION_V4", 5, 2),
     .operands = "boxes, scores, limit, iou_threshold, score_threshold -> indices, count"},
    {SINGLE_OP("NON_MAX_SUPPRESSION_V5", 6, 3),
     .operands =
         "boxes, scores, limit, iou_threshold, score_threshold, sigma -> indices, scores, count"},
    {"ONNX_NON_MAX_SUPPRESSION", prepare_batched, .min_inputs = 2, .max_inputs = 5,
     .infer = infer_batched, .types = TD_TYPES_BOTH_FLOATS, .flags = TD_OP_SHAPES_AT_RUN,
     .attributes = "center_point_box",
     .operands = "boxes, scores, limit_per_class?, iou_threshold?, score_threshold? -> indices"},
    {"BOX_WITH_NMS_LIMIT", prepare_limited, .min_inputs = 3, .max_inputs = 3, .min_outputs = 4,
     .max_outputs = 4, .types = TD_TYPES_BOTH_FLOATS | TD_TYPES_8BIT, .flags = TD_OP_SHAPES_AT_RUN,
     .attributes =
         "score_threshold max_detections nms_kernel iou_threshold sigma nms_score_threshold",
     .operands = "scores, boxes, images -> scores, boxes, classes, images",
     .note = "NNAPI's. `nms_kernel` is HARD, LINEAR or GAUSSIAN. An image's boxes are adjacent."},
    {0},
};
