/* Greedy non-maximum suppression, hard or soft, for every operator that has it.
 *
 * Candidates wait in a heap, and a box is fetched only when its candidate reaches the top. Keeping
 * a few of thousands thus neither sorts nor decodes the rest. Of equal scores, the lower index
 * wins. */
#ifndef TD_ENGINE_OPS_VISION_SUPPRESSION_H
#define TD_ENGINE_OPS_VISION_SUPPRESSION_H

#include "engine/ops/vision/boxes.h"

/* Formats differ in whether a value that equals a threshold passes it. NaN never does. */
typedef struct td_threshold {
    float value;
    bool inclusive;
} td_threshold;

static inline bool td_passes(float x, td_threshold threshold) {
    return threshold.inclusive ? x >= threshold.value : x > threshold.value;
}

typedef struct td_suppression {
    /* A candidate goes if its intersection over union with a kept box passes this, or with
     * `linear` has its score multiplied by one minus that. */
    td_threshold overlap;
    bool linear;
    float gaussian;             /* Otherwise scores are multiplied by e^(this * overlap^2). */
    td_threshold decayed_score; /* What a lowered score must pass. */
    td_box (*box)(const void *context, size_t index, size_t label);
    const void *context;
} td_suppression;

typedef struct td_candidate {
    float score;
    uint32_t index;
    uint32_t compared; /* With how many kept boxes; starts as 0. */
} td_candidate;

typedef struct td_detection {
    td_box box;
    float score;
    uint32_t index, label;
} td_detection;

/* Orders the candidates so that td_take_best can draw them, best first. */
void td_rank_candidates(td_candidate *candidates, size_t count);
td_candidate td_take_best(td_candidate *candidates, size_t *count);

/* Candidate i of `count` has the score at first + i * stride. Gives how many pass. */
size_t td_find_candidates(const td_tensor *scores, size_t first, size_t stride, size_t count,
                          td_threshold threshold, td_candidate *candidates);

/* Keeps up to `limit`, best first, and gives their number. Overwrites the candidates. */
size_t td_suppress(const td_suppression *rule, td_candidate *candidates, size_t count, size_t label,
                   size_t limit, td_detection *kept);

/* Suppression within each class. Class c of box i has the score at first + i * stride + c. */
typedef struct td_class_search {
    const td_tensor *scores;
    size_t first, stride, boxes, classes;
    td_threshold threshold;
    size_t class_limit, limit;
    td_candidate *candidates; /* Room for `boxes`. */
    td_detection *fresh;      /* Room for the least of `boxes` and `class_limit`. */
} td_class_search;

/* Keeps the best of all classes, the lower class first among equals, and gives their number. */
size_t td_suppress_classes(const td_suppression *rule, const td_class_search *search,
                           td_detection *kept);

#endif
