/* The kinds of detector. Private to this folder. */
#ifndef TD_MEDIA_ANSWERS_HEADS_H
#define TD_MEDIA_ANSWERS_HEADS_H

#include "media/answers/detector.h"
#include "media/answers/scores.h"

/* One image's share of a run. */
typedef struct td_head_run {
    const td_detector *detector;
    const td_detect_options *options;
    const td_placement *placement;
    td_tensor parts[TD_PARTS]; /* FP32, with a first axis of 1. */
    td_pool *scratch;
    td_error *error;
} td_head_run;

typedef struct td_head {
    /* Fills in the detector. TD_NOT_FOUND, with no message, if the model is not of this kind. */
    td_status (*find)(td_detector *detector, td_error *error);
    /* Gives the objects that pass the threshold, in `scratch` and in the input's pixels. */
    td_status (*decode)(const td_head_run *run, td_objects *found);
} td_head;

extern const td_head td_ssd_head, td_detr_head, td_yolo_head;

/* A score of 0 only fills a slot that is not used. */
static inline bool td_head_keeps(const td_head_run *run, float score) {
    return score >= run->options->threshold && score > 0;
}

static inline bool td_is_class_index(float value) {
    return value >= 0 && value < 0x1p24f && value == floorf(value);
}

/* From the centre, width and height. */
static inline td_object td_object_around(size_t index, float score, const float box[4]) {
    return (td_object){
        (uint32_t)index,
        score,
        {box[0] - box[2] / 2, box[1] - box[3] / 2, box[0] + box[2] / 2, box[1] + box[3] / 2}};
}

/* Makes room for `most` objects. */
td_status td_head_reserve(const td_head_run *run, size_t most, td_objects *found);
/* Keeps the best `most`, and puts them first to last. */
void td_objects_keep_best(td_objects *found, size_t most);
/* For boxes that are measured in shares of the image. */
void td_objects_to_pixels(const td_head_run *run, td_objects *found);

/* Each refuses the model, for what one part has in place of `expected`. */
td_status td_head_fail_shape(const td_head_run *run, int part, const char *expected);
td_status td_head_fail_value(const td_head_run *run, int part, float value, const char *expected);

#endif
