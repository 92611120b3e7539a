#include "media/answers/scores.h"

#include "engine/run/cast.h"

bool td_holds_reals(const td_port *port) {
    return td_types[port->type].is_float || td_is_quantised(port->type, &port->quant);
}

td_status td_make_real(td_tensor *tensor, bool must_copy, td_pool *pool, td_error *error) {
    if (tensor->type == TD_FP32 && !must_copy)
        return TD_OK;
    const td_tensor stored = *tensor;
    *tensor = (td_tensor){.name = stored.name, .type = TD_FP32, .shape = stored.shape};
    if (!(tensor->data = TD_POOL_NEW(pool, float, td_tensor_count(&stored))))
        return td_fail_memory(error);
    return td_cast(&stored, tensor, error);
}

size_t td_best_class(const float *scores, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

static void softmax(float *values, size_t count, size_t stride) {
    float largest = -INFINITY;
    for (size_t i = 0; i < count; i++)
        largest = TD_MAX(values[i * stride], largest);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i * stride] = expf(values[i * stride] - largest);
    for (size_t i = 0; i < count; i++)
        values[i * stride] = (float)(values[i * stride] / sum);
}

void td_make_probabilities(td_tensor *logits, int class_axis) {
    float *values = logits->data;
    size_t total = td_tensor_count(logits);
    if (class_axis == TD_NO_CLASS_AXIS) {
        for (size_t i = 0; i < total; i++)
            values[i] = 1 / (1 + expf(-values[i]));
        return;
    }
    size_t classes = (size_t)logits->shape.dims[class_axis];
    size_t stride = td_shape_span(&logits->shape, class_axis + 1, logits->shape.rank);
    for (size_t first = 0; first < total; first += classes * stride)
        for (size_t i = 0; i < stride; i++)
            softmax(values + first + i, classes, stride);
}
