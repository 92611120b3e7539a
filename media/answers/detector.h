/* From a detector's outputs to the objects in each photo.
 *
 * A detector is recognised by the operators that make its outputs, by their shapes and by what the
 * model declares. Its values are checked as they are read, so that outputs which only look like a
 * detector's get an error and no boxes. Any thread. */
#ifndef TD_MEDIA_ANSWERS_DETECTOR_H
#define TD_MEDIA_ANSWERS_DETECTOR_H

#include "engine/run/model.h"
#include "media/declared/declared.h"

/* What is known of a model before it runs. All of it must outlive the detector. */
typedef struct td_detector_clues {
    const td_signature *signature;
    const td_declared *declared;
    td_image_size input;     /* Zero if the request decides. */
    size_t declared_classes; /* How many the model names, or 0. */
    size_t labels;           /* How many the user names, or 0. These may be the wrong ones. */
} td_detector_clues;

enum td_detector_part { TD_PART_BOXES, TD_PART_CLASSES, TD_PART_SCORES, TD_PARTS };

typedef struct td_detector {
    td_detector_clues clues;
    const struct td_head *head; /* NULL: the model is no detector. */
    /* The output that has each part, or -1. Boxes are always there, and may hold the rest. */
    int outputs[TD_PARTS];
    bool is_certain;    /* Otherwise only a run's shapes and values can tell. */
    size_t class_count; /* Without any for the background; 0 if only a run can tell. */
} td_detector;

/* The error says why the model is none. */
td_status td_detector_find(const td_detector_clues *clues, td_detector *detector, td_error *error);

typedef struct td_detect_options {
    float threshold; /* The least score. */
    bool has_overlap;
    float
        overlap; /* Of two boxes of a class that overlap more, one goes. By default, the head's. */
} td_detect_options;

typedef struct td_object {
    uint32_t index; /* Of its class. */
    float score;
    float box[4]; /* Left, top, right and bottom. */
} td_object;

typedef struct td_objects {
    td_object *items;
    size_t count;
} td_objects;

/* Finds the objects in each of `images` photos, best first, in the photo's pixels and cut to its
 * edges. `outputs` are those of the signature, and `found` has room for each image. The objects lie
 * in `pool`. */
td_status td_detect(const td_detector *detector, const td_detect_options *options,
                    const td_tensor *outputs, const td_placement *placements, size_t images,
                    td_pool *pool, td_objects *found, td_error *error);

#endif
