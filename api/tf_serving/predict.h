/* TensorFlow Serving's :predict, in row and in columnar form. Shapes come from the nesting of the
 * JSON, and types from the model. */
#ifndef TD_API_TF_SERVING_PREDICT_H
#define TD_API_TF_SERVING_PREDICT_H

#include "api/core/request.h"

extern const td_protocol td_tf_protocol;

#endif
