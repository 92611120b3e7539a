#include "engine/run/cast.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "base/half.h"
#include "base/memory.h"
#include "base/numeric.h"
#include "engine/run/tier.h"
#include "kernels/convert.h"

enum { RUN_ELEMENTS = 512 };

bool td_can_cast(td_type from, td_type to) {
    const uint32_t numbers = TD_TYPES_ANY & ~(TD_TYPE(STRING) | TD_TYPE(COMPLEX64));
    return td_type_in(from, numbers) && td_type_in(to, numbers & ~TD_TYPE(BF16));
}

/* The scale and zero point at element `first`. Cuts `*count` to the elements that share them. */
static td_affine affine_at(const td_tensor *tensor, size_t first, size_t *count) {
    const td_quant *quant = &tensor->quant;
    size_t index = 0;
    if (quant->count > 1) {
        size_t run = quant->block
                         ? quant->block
                         : td_shape_span(&tensor->shape, quant->axis + 1, tensor->shape.rank);
        index = first / run % quant->count;
        *count = TD_MIN(*count, run - first % run);
    }
    td_storage storage = tensor->type == TD_UINT8  ? TD_STORED_U8
                         : tensor->type == TD_INT8 ? TD_STORED_I8
                                                   : TD_STORED_I16;
    return (td_affine){storage, quant->scales[index], quant->zero_points[index]};
}

static void store_float(td_type type, double value, void *out) {
    float narrow = fabs(value) > FLT_MAX ? (float)copysign(INFINITY, value) : (float)value;
    if (type == TD_FP64)
        *(double *)out = value;
    else if (type == TD_FP32)
        *(float *)out = narrow;
    else
        *(uint16_t *)out = td_float_to_half(narrow);
}

/* False unless `type` holds the value exactly. Integers do not pass through a double. */
static bool store_integer(td_type type, const td_tensor *from, size_t index, void *out) {
    double value = td_tensor_real(from, index);
    uint64_t bits = (uint64_t)td_tensor_int(from, index);
    if (td_types[from->type].is_float) {
        if (!(value >= -0x1p63 && value < 0x1p64) || value != trunc(value))
            return false;
        bits = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    }
    memcpy(out, &bits, td_types[type].size);
    return value < 0 ? (int64_t)bits >= td_types[type].min : bits <= td_types[type].max;
}

static void quantise(const td_tensor *run, size_t count, const td_affine *affine, td_type type,
                     char *out) {
    float narrowed[RUN_ELEMENTS + TD_SLACK / sizeof(float)];
    const float *values = run->type == TD_FP32 ? run->data : narrowed;
    for (size_t i = 0; run->type != TD_FP32 && i < count; i++)
        store_float(TD_FP32, td_tensor_real(run, i), &narrowed[i]);
    if (type != TD_INT32) {
        td_convert_for(td_tier_in_use())->quantise(values, out, count, affine, false);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        double stored = rint((double)values[i] / affine->scale) + affine->zero_point;
        ((int32_t *)out)[i] = (int32_t)fmin(fmax(stored, INT32_MIN), INT32_MAX);
    }
}

static void dequantise(const td_tensor *run, size_t count, const td_affine *affine, td_type type,
                       char *out) {
    if (type == TD_FP32 && run->type != TD_INT32) {
        td_convert_for(td_tier_in_use())->dequantise(run->data, (float *)out, count, affine);
        return;
    }
    for (size_t i = 0; i < count; i++)
        store_float(type, (td_tensor_real(run, i) - affine->zero_point) * affine->scale,
                    out + i * td_types[type].size);
}

static td_status keep_values(const td_tensor *run, size_t first, size_t count, td_type type,
                             char *out, td_error *error) {
    for (size_t i = 0; i < count; i++, out += td_types[type].size) {
        if (td_types[type].is_float)
            store_float(type, td_tensor_real(run, i), out);
        else if (!store_integer(type, run, i, out))
            return td_fail(error, TD_INVALID, "element %zu is %.17g, which %s cannot hold",
                           first + i, td_tensor_real(run, i), td_types[type].name);
    }
    return TD_OK;
}

td_status td_cast(const td_tensor *from, td_tensor *to, td_error *error) {
    bool quantises = td_types[from->type].is_float && td_is_quantised(to->type, &to->quant);
    bool dequantises = td_types[to->type].is_float && td_is_quantised(from->type, &from->quant);
    size_t from_size = td_types[from->type].size, total = td_tensor_count(to);
    _Alignas(TD_ALIGNMENT) char aligned[RUN_ELEMENTS * sizeof(uint64_t) + TD_SLACK];
    const td_tensor run = {.type = from->type, .data = aligned};
    for (size_t first = 0, count; first < total; first += count) {
        count = TD_MIN(total - first, (size_t)RUN_ELEMENTS);
        td_affine affine = {0};
        if (quantises || dequantises)
            affine = affine_at(quantises ? to : from, first, &count);
        memcpy(aligned, (const char *)from->data + first * from_size, count * from_size);
        char *out = (char *)to->data + first * td_types[to->type].size;
        if (quantises || dequantises)
            (quantises ? quantise : dequantise)(&run, count, &affine, to->type, out);
        else
            TD_TRY(keep_values(&run, first, count, to->type, out, error));
    }
    return TD_OK;
}
