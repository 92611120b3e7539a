/* An output's values as real numbers and as probabilities. Any thread. */
#ifndef TD_MEDIA_ANSWERS_SCORES_H
#define TD_MEDIA_ANSWERS_SCORES_H

#include <math.h>

#include "base/memory.h"
#include "engine/run/model.h"

/* Whether its elements are floats, or are quantised and stand for them. */
bool td_holds_reals(const td_port *port);

/* Makes an aligned tensor FP32. If that takes a copy, or `must_copy`, the copy lies in `pool`. */
td_status td_make_real(td_tensor *tensor, bool must_copy, td_pool *pool, td_error *error);

/* The first of those with the highest score. */
size_t td_best_class(const float *scores, size_t count);

/* Whether it lies from 0 to 1, give or take the steps of a quantised model. NaN is let through,
 * since it passes no threshold. */
static inline bool td_may_be_share(float value) {
    return !(value < -0.05f || value > 1.05f);
}

enum { TD_NO_CLASS_AXIS = -1 };

/* Softmax along an axis of an FP32 tensor, in place. With TD_NO_CLASS_AXIS, each element is the
 * logit of a lone class, and gets the logistic function. */
void td_make_probabilities(td_tensor *logits, int class_axis);

#endif
