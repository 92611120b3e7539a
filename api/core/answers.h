/* Answers about photos: the objects that a detector found, and the masks of a segmenter. This joins
 * media/answers to a model's presentation and to a request. Private to api/. */
#ifndef TD_API_CORE_ANSWERS_H
#define TD_API_CORE_ANSWERS_H

#include "api/core/exchange.h"

/* Fills the presentation's `detectors`, once its outputs have their labels. */
td_status td_answers_present(td_presentation *model, td_error *error);

/* Whether the model is known to be a detector that has its boxes in that output. */
bool td_output_has_boxes(const td_presentation *model, const td_signature *signature, int output);
/* Whether the output has values for the pixels of an image, or a request's sizes must tell. */
bool td_output_may_be_mask(const td_presentation *model, const td_signature *signature, int output);

/* Refuses `top` for an output that holds a detector's boxes or classes. */
td_status td_answers_check_top(const td_request *request, int output, td_error *error);
/* The labels for an output's `top`. A detector's scores are not by class, so they get none. */
const td_labels *td_answers_top_labels(const td_request *request, int output);
/* If the request asks to detect: checks that the model can, and wants the outputs that it takes. */
td_status td_answers_settle(td_request *request, td_error *error);

/* After the run: the axis of an output's classes, or TD_NO_CLASS_AXIS. */
int td_answers_class_axis(const td_request *request, int output);
/* After the run: appends an output's mask as a PNG file. */
td_status td_answers_write_mask(td_request *request, const td_wanted_output *wanted, td_buffer *out,
                                td_error *error);

#endif
