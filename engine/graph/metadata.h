/* What a model file says about its own use. It lives as long as the model and never changes. */
#ifndef TD_ENGINE_GRAPH_METADATA_H
#define TD_ENGINE_GRAPH_METADATA_H

#include "engine/graph/tensor.h"

/* Members that the file does not give are zero. */
typedef struct td_port_metadata {
    /* An input is normalised as (pixel - mean) / std, with one value or one per channel. */
    const float *mean, *std;
    size_t mean_count, std_count;
    /* An output's label file as it is stored: a label per line. */
    td_string labels;
    const char *warning; /* Why the labels that the file names could not be read. */
} td_port_metadata;

/* What an output is, by the operator that makes it. */
typedef enum td_meaning_kind {
    TD_MEANS_UNKNOWN,
    TD_MEANS_PROBABILITIES,
    TD_MEANS_POSITIONS, /* Of the largest, such as the class of each pixel. */
    TD_MEANS_BOXES,     /* These three are the parts of a list of detections. */
    TD_MEANS_CLASSES,
    TD_MEANS_SCORES,
} td_meaning_kind;

typedef struct td_meaning {
    td_meaning_kind kind;
    size_t class_count; /* Of detections, without the background. 0 if it is not known. */
} td_meaning;

/* A note on the whole model, such as one of ONNX's metadata_props. */
typedef struct td_property {
    const char *key, *value;
} td_property;

typedef struct td_metadata {
    td_port_metadata *inputs, *outputs; /* Parallel to those of subgraph 0, or NULL. */
    const td_property *properties;
    size_t property_count;
} td_metadata;

/* What a user asks of boosted trees in place of their library's prediction, as the parameters of
 * Triton's FIL back end do. A zeroed struct asks nothing. */
typedef struct td_class_output {
    bool is_classifier; /* The output is the index of the class, unless the next is set. */
    bool gives_probabilities;
    double threshold; /* That the one score of a binary model must exceed for class 1. */
    size_t columns;   /* If 2, a binary model gives the probabilities of both classes. */
} td_class_output;

#endif
