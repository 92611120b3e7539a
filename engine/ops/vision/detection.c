/* An SSD's last stage, as TFLite's custom operator and as NNAPI's operation: decodes boxes against
 * their anchors and keeps the best that do not overlap. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "engine/ops/common/scratch.h"
#include "engine/ops/reduce/folding.h"
#include "engine/ops/vision/suppression.h"

enum { TFLITE, NNAPI, ANCHORS = 2, COUNT_OUTPUT = 3 };

/* Where the two differ in the order of their operands. */
static const struct dialect {
    int boxes, scores, box_output, class_output, score_output;
    td_type whole_type; /* Of classes and counts. */
} dialects[] = {[TFLITE] = {0, 1, 0, 1, 2, TD_FP32}, [NNAPI] = {1, 0, 1, 2, 0, TD_INT32}};

typedef struct detector {
    const struct dialect *order;
    const td_fold_kernels *fold;
    size_t images, anchors, box_width, score_width, classes, first_label;
    float scales[4];
    td_threshold score_threshold, overlap;
    bool by_class;
    size_t limit, class_limit;
    size_t labels_per_box, slots_per_box, slots; /* The last is the length of an image's output. */
    size_t best_at, candidates_at, fresh_at, kept_at;
} detector;

typedef struct image {
    const detector *self;
    const td_run *run;
    size_t index, first_score;
} image;

/* In double, to round as TFLite does. */
static td_box decode(const void *context, size_t anchor, size_t label) {
    (void)label;
    const image *at = context;
    const detector *self = at->self;
    const td_tensor *codes = at->run->inputs[self->order->boxes],
                    *anchors = at->run->inputs[ANCHORS];
    size_t code = (at->index * self->anchors + anchor) * self->box_width;
    td_box box;
    for (size_t axis = 0; axis < 2; axis++) {
        double size = td_real_at(anchors, 4 * anchor + 2 + axis);
        double shift = (double)td_real_at(codes, code + axis) / self->scales[axis];
        double growth = (double)td_real_at(codes, code + 2 + axis) / self->scales[2 + axis];
        float centre = (float)(shift * size + td_real_at(anchors, 4 * anchor + axis));
        float half = (float)(0.5 * exp(growth) * size);
        box.low[axis] = centre - half;
        box.high[axis] = centre + half;
    }
    return box;
}

static void set_whole(const td_tensor *tensor, size_t index, size_t value) {
    if (tensor->type == TD_FP32)
        ((float *)tensor->data)[index] = (float)value;
    else
        ((int32_t *)tensor->data)[index] = (int32_t)value;
}

static void report(const image *at, size_t slot, td_box box, size_t label, float score) {
    const struct dialect *order = at->self->order;
    td_tensor *const *outputs = at->run->outputs;
    slot += at->index * at->self->slots;
    td_set_box(outputs[order->box_output], slot, box);
    set_whole(outputs[order->class_output], slot, at->self->first_label + label);
    td_set_real(outputs[order->score_output], slot, score);
}

static size_t detect_by_class(const image *at, const td_suppression *rule) {
    const detector *self = at->self;
    void *scratch = at->run->scratch;
    td_detection *kept = td_scratch_at(scratch, self->kept_at);
    td_class_search search = {at->run->inputs[self->order->scores],
                              at->first_score,
                              self->score_width,
                              self->anchors,
                              self->classes,
                              self->score_threshold,
                              self->class_limit,
                              self->limit,
                              td_scratch_at(scratch, self->candidates_at),
                              td_scratch_at(scratch, self->fresh_at)};
    size_t count = td_suppress_classes(rule, &search, kept);
    for (size_t i = 0; i < count; i++)
        report(at, i, kept[i].box, kept[i].label, kept[i].score);
    return count;
}

static size_t detect_by_best_class(const image *at, const td_suppression *rule) {
    const detector *self = at->self;
    const td_tensor *scores = at->run->inputs[self->order->scores];
    td_candidate *candidates = td_scratch_at(at->run->scratch, self->candidates_at);
    td_detection *kept = td_scratch_at(at->run->scratch, self->kept_at);
    td_tensor best = *scores;
    best.data = td_scratch_at(at->run->scratch, self->best_at);
    td_fold_stage stage = td_fold_stage_for(scores);
    td_fold_shape rows = {.channels = 1,
                          .rows = 1,
                          .columns = self->classes,
                          .column_stride = 1,
                          .outputs = self->anchors,
                          .output_stride = self->score_width};
    self->fold->max(&rows, &stage, td_element_in(stage.storage, scores->data, at->first_score),
                    best.data);
    size_t count =
        td_find_candidates(&best, 0, 1, self->anchors, self->score_threshold, candidates);
    count = td_suppress(rule, candidates, count, 0, self->limit, kept);

    for (size_t i = 0; i < count; i++) {
        size_t labels =
            td_find_candidates(scores, at->first_score + kept[i].index * self->score_width, 1,
                               self->classes, (td_threshold){-INFINITY, true}, candidates);
        td_rank_candidates(candidates, labels);
        for (size_t place = 0; place < self->labels_per_box && labels; place++) {
            td_candidate label = td_take_best(candidates, &labels);
            report(at, i * self->slots_per_box + place, kept[i].box, label.index, label.score);
        }
    }
    return count;
}

static td_status run_detector(td_run *run) {
    const detector *self = run->params;
    for (int i = 0; i < run->output_count; i++)
        memset(run->outputs[i]->data, 0, td_tensor_bytes(run->outputs[i]));
    for (size_t index = 0; self->anchors && index < self->images; index++) {
        image at = {self, run, index,
                    (index * self->anchors + 1) * self->score_width - self->classes};
        td_suppression rule = {self->overlap, .box = decode, .context = &at};
        set_whole(run->outputs[COUNT_OUTPUT], index,
                  (self->by_class ? detect_by_class : detect_by_best_class)(&at, &rule));
    }
    return TD_OK;
}

static td_status read_attributes(td_prep *prep, detector *self) {
    static const char *const scale_names[] = {"y_scale", "x_scale", "h_scale", "w_scale"};
    for (size_t i = 0; i < 4; i++) {
        self->scales[i] = (float)td_attr_real(prep, scale_names[i], 1);
        TD_REQUIRE(prep, self->scales[i] > 0, "attribute '%s' is %g; expected more than 0",
                   scale_names[i], self->scales[i]);
    }
    bool is_tflite = prep->op->variant == TFLITE;
    self->score_threshold =
        (td_threshold){(float)td_attr_real(prep, "nms_score_threshold", 0), is_tflite};
    self->overlap = (td_threshold){(float)td_attr_real(prep, "nms_iou_threshold", 0.5), !is_tflite};
    self->by_class = td_attr_flag(prep, "use_regular_nms", false);
    self->limit = (size_t)td_attr_int(prep, "max_detections", 10, 0, INT32_MAX);
    self->class_limit =
        (size_t)td_attr_int(prep, "detections_per_class", 100, self->by_class, INT32_MAX);
    size_t labels =
        (size_t)td_attr_int(prep, "max_classes_per_detection", 1, !self->by_class, INT32_MAX);

    int64_t width = (int64_t)self->score_width;
    int64_t classes = is_tflite ? td_attr_int(prep, "num_classes", width, 1, INT32_MAX) : width - 1;
    TD_REQUIRE(prep, classes > 0 && (width == classes || width == classes + 1),
               "tensor '%s' has %" PRId64 " scores a box; expected %" PRId64
               " classes and at most one background",
               prep->inputs[self->order->scores]->name, width, TD_MAX(classes, 1));
    self->classes = (size_t)classes;
    self->first_label = !is_tflite && td_attr_flag(prep, "is_background_in_label", false);
    self->labels_per_box = TD_MIN(labels, self->classes);
    self->slots_per_box = is_tflite ? TD_MAX(labels, 1) : self->by_class ? 1 : self->labels_per_box;
    self->slots = self->limit * self->slots_per_box;
    return TD_OK;
}

static td_status prepare_detector(td_prep *prep) {
    const struct dialect *order = &dialects[prep->op->variant];
    const td_tensor *boxes = prep->inputs[order->boxes], *scores = prep->inputs[order->scores];
    TD_TRY(td_expect_type(prep, scores, TD_TYPES_SCORES));
    TD_TRY(td_expect_reals(prep, scores, &TD_SHAPE(TD_ANY_SIZE, TD_ANY_SIZE, TD_ANY_SIZE)));
    int64_t images = scores->shape.dims[0], anchors = scores->shape.dims[1];
    TD_TRY(td_expect_reals(prep, boxes, &TD_SHAPE(images, anchors, TD_ANY_SIZE)));
    TD_TRY(td_expect_reals(prep, prep->inputs[ANCHORS], &TD_SHAPE(anchors, 4)));
    TD_REQUIRE(prep, boxes->shape.dims[2] >= 4,
               "tensor '%s' has shape %s; expected at least 4 values a box", boxes->name,
               td_shape_text(&boxes->shape).text);

    TD_PARAMS(prep, detector, self);
    *self = (detector){order,
                       td_fold_for(prep->tier),
                       (size_t)images,
                       (size_t)anchors,
                       .box_width = (size_t)boxes->shape.dims[2],
                       .score_width = (size_t)scores->shape.dims[2]};
    TD_TRY(read_attributes(prep, self));
    int64_t slots = (int64_t)self->slots;
    TD_TRY(td_prep_output(prep, order->box_output, TD_FP32, &TD_SHAPE(images, slots, 4)));
    TD_TRY(td_prep_output(prep, order->class_output, order->whole_type, &TD_SHAPE(images, slots)));
    TD_TRY(td_prep_output(prep, order->score_output, TD_FP32, &TD_SHAPE(images, slots)));
    TD_TRY(td_prep_output(prep, COUNT_OUTPUT, order->whole_type, &TD_SHAPE(images)));

    self->best_at = td_scratch_reserve(prep, self->anchors, sizeof(float));
    self->candidates_at =
        td_scratch_reserve(prep, TD_MAX(self->anchors, self->classes), sizeof(td_candidate));
    self->fresh_at = td_scratch_reserve(prep, self->limit, sizeof(td_detection));
    self->kept_at = td_scratch_reserve(prep, self->limit, sizeof(td_detection));
    prep->action.run = run_detector;
    td_rows_keep_all(prep, ANCHORS, TD_AXES_FROM(1));
    prep->action.kernel = "detection";
    return TD_OK;
}

#define DETECTOR(name, dialect)                                                                    \
    name, prepare_detector, dialect, .min_inputs = 3, .max_inputs = 3, .min_outputs = 4,           \
                                     .max_outputs = 4
#define ATTRIBUTES                                                                                 \
    "y_scale x_scale h_scale w_scale max_detections max_classes_per_detection "                    \
    "detections_per_class use_regular_nms nms_score_threshold nms_iou_threshold"

const td_op td_detection_ops[] = {
    {DETECTOR("TFLite_Detection_PostProcess", TFLITE), .traits = TD_OP_GIVES_DETECTIONS,
     .types = TD_TYPES_SCORES, .attributes = ATTRIBUTES " num_classes",
     .operands = "boxes, scores, anchors -> boxes, classes, scores, count",
     .note = "Entries past `count` are zeros."},
    {DETECTOR("DETECTION_POSTPROCESSING", NNAPI), .types = TD_TYPE(FP32),
     .attributes = ATTRIBUTES " is_background_in_label",
     .operands = "scores, boxes, anchors -> scores, boxes, classes, count",
     .note = "NNAPI's. The first score of each box is the background's."},
    {0},
};
