/* Functions of one tensor that give another type. */
#include <string.h>

#include "engine/ops/common/wide.h"
#include "engine/ops/elementwise/map.h"

/* ---- CAST and BITCAST ---- */

#define CAST_TYPES (TD_TYPES_ANY & ~TD_TYPE(STRING))
#define BITCAST_TYPES (CAST_TYPES & ~TD_TYPE(BOOL))

typedef struct cast {
    const td_convert_kernels *kernels;
    td_type from, to;
} cast;

static void cast_span(const void *params, const void *const *x, void *y, size_t count) {
    const cast *self = params;
    td_wide values[TD_SHORT_SPAN];
    td_wide_load(self->from, x[0], values, count);
    td_wide_store(td_domain_of(self->from), values, self->to, y, count);
}

static void to_float_span(const void *params, const void *const *x, void *y, size_t count) {
    const cast *self = params;
    td_affine plain = td_affine_of(&(td_tensor){.type = self->from});
    if (self->from == TD_FP16)
        self->kernels->from_half(x[0], y, count);
    else if (self->from == TD_INT32)
        self->kernels->from_int(x[0], y, count);
    else
        self->kernels->dequantise(x[0], y, count, &plain);
}

static void from_float_span(const void *params, const void *const *x, void *y, size_t count) {
    const cast *self = params;
    if (self->to == TD_FP16)
        self->kernels->to_half(x[0], y, count);
    else
        self->kernels->to_int(x[0], y, count);
}

/* Gives the output the input's shape, and the type that is declared or else named. */
static td_status set_target(td_prep *prep, uint32_t types) {
    td_type type = prep->outputs[0]->type;
    if (type == TD_UNTYPED)
        type = td_type_named(td_attr_text(prep, "out_data_type", ""));
    TD_REQUIRE(prep, type != TD_UNTYPED,
               "the output has no declared type, and 'out_data_type' names none");
    TD_TRY(td_prep_output(prep, 0, type, &prep->inputs[0]->shape));
    return td_expect_type(prep, prep->outputs[0], types);
}

static td_status plan_cast(td_prep *prep) {
    td_type from = prep->inputs[0]->type, to = prep->outputs[0]->type;
    if (from == to) {
        prep->action.is_view = true;
        return TD_OK;
    }
    TD_PARAMS(prep, cast, self);
    *self = (cast){td_convert_for(prep->tier), from == TD_BOOL ? TD_UINT8 : from, to};
    if (to == TD_FP32 &&
        td_type_in(self->from, TD_TYPES_QUANTISED | TD_TYPE(INT32) | TD_TYPE(FP16)))
        return TD_MAP(prep, to_float_span, "cast to fp32", to);
    if (from == TD_FP32 && (to == TD_FP16 || to == TD_INT32))
        return TD_MAP(prep, from_float_span, "cast from fp32", to);
    return TD_MAP(prep, cast_span, "cast scalar", to, .is_short = true);
}

static td_status prepare_cast(td_prep *prep) {
    TD_TRY(set_target(prep, CAST_TYPES));
    TD_TRY(plan_cast(prep));
    td_rows rows = td_prep_rows(prep, 0);
    if (prep->action.is_view || (td_type_in(prep->inputs[0]->type, TD_TYPES_INDEX) &&
                                 td_type_in(prep->outputs[0]->type, TD_TYPES_INDEX)))
        td_prep_set_rows(prep, 0, rows);
    return TD_OK;
}

static td_status run_copy(td_run *run) {
    memcpy(run->outputs[0]->data, run->inputs[0]->data, td_tensor_bytes(run->outputs[0]));
    return TD_OK;
}

static td_status prepare_bitcast(td_prep *prep) {
    TD_TRY(set_target(prep, BITCAST_TYPES));
    const td_tensor *input = prep->inputs[0];
    td_type type = prep->outputs[0]->type;
    int64_t from = (int64_t)td_types[input->type].size, to = (int64_t)td_types[type].size;
    td_shape shape = input->shape;
    if (from > to) {
        TD_TRY(td_expect_rank(prep, input, 0, TD_MAX_RANK - 1));
        shape.dims[shape.rank++] = from / to;
    } else if (from < to) {
        TD_REQUIRE(prep, shape.rank > 0 && shape.dims[shape.rank - 1] == to / from,
                   "tensor '%s' has shape %s; expected its last axis to be %d", input->name,
                   td_shape_text(&shape).text, (int)(to / from));
        shape.rank--;
    }
    td_rows_keep(prep, 0, TD_AXES_FROM(shape.rank));
    /* Not a view, because the input need not be aligned for the new type. */
    prep->action.run = run_copy;
    prep->action.kernel = "copy";
    return td_prep_output(prep, 0, type, &shape);
}

/* ---- Parts of complex numbers ---- */

enum { REAL_PART, IMAGINARY_PART, MAGNITUDE };

static void part_span(const void *params, const void *const *x, void *y, size_t count) {
    const float *pairs = x[0];
    int part = *(const int *)params;
    for (size_t i = 0; i < count; i++)
        ((float *)y)[i] = pairs[2 * i + (size_t)part];
}

static void magnitude_span(const void *params, const void *const *x, void *y, size_t count) {
    ((const td_convert_kernels *)params)->magnitude(x[0], y, count);
}

static td_status prepare_part(td_prep *prep) {
    if (prep->op->variant == MAGNITUDE) {
        prep->action.params = td_convert_for(prep->tier);
        return TD_MAP(prep, magnitude_span, "magnitude", TD_FP32);
    }
    prep->action.params = &prep->op->variant;
    return TD_MAP(prep, part_span, "complex part", TD_FP32);
}

/* ---- IS_NAN and IS_INF ---- */

typedef struct finder {
    td_type type;
    bool nan, negative, positive;
} finder;

static void find_span(const void *params, const void *const *x, void *y, size_t count) {
    const finder *self = params;
    td_wide values[TD_SHORT_SPAN];
    td_wide_load(self->type, x[0], values, count);
    for (size_t i = 0; i < count; i++) {
        double value = values[i].r;
        ((uint8_t *)y)[i] = isnan(value)
                                ? self->nan
                                : isinf(value) && (value < 0 ? self->negative : self->positive);
    }
}

enum { FINDS_NAN, FINDS_INFINITY };

static td_status prepare_finder(td_prep *prep) {
    TD_PARAMS(prep, finder, self);
    self->type = prep->inputs[0]->type;
    self->nan = prep->op->variant == FINDS_NAN;
    self->negative = !self->nan && td_attr_flag(prep, "detect_negative", true);
    self->positive = !self->nan && td_attr_flag(prep, "detect_positive", true);
    return TD_MAP(prep, find_span, "classify", TD_BOOL, .is_short = true);
}

/* ---- BUCKETIZE ---- */

typedef struct buckets {
    td_type type;
    const double *boundaries;
    size_t count;
} buckets;

static void bucket_span(const void *params, const void *const *x, void *y, size_t count) {
    const buckets *self = params;
    td_wide values[TD_SHORT_SPAN];
    td_wide_load(self->type, x[0], values, count);
    for (size_t i = 0; i < count; i++) {
        /* Integers meet the boundaries as floats. */
        double value = td_types[self->type].is_float ? values[i].r : (float)values[i].i;
        size_t low = 0, high = self->count;
        while (low < high) {
            size_t middle = (low + high) / 2;
            if (value < self->boundaries[middle])
                high = middle;
            else
                low = middle + 1;
        }
        ((int32_t *)y)[i] = (int32_t)low;
    }
}

static td_status prepare_bucketize(td_prep *prep) {
    const td_attr *attr = td_node_attr(prep->node, "boundaries");
    size_t capacity = attr ? attr->count : 0;
    double *boundaries = td_prep_alloc(prep, capacity + 1, sizeof *boundaries);
    if (!boundaries)
        return prep->error->status;
    TD_PARAMS(prep, buckets, self);
    *self = (buckets){prep->inputs[0]->type, boundaries,
                      td_attr_reals(prep, "boundaries", boundaries, capacity)};
    for (size_t i = 0; i < self->count; i++) {
        boundaries[i] = (float)boundaries[i];
        TD_REQUIRE(prep, i == 0 || boundaries[i - 1] <= boundaries[i],
                   "'boundaries' has %g after %g; expected ascending values", boundaries[i],
                   boundaries[i - 1]);
    }
    return TD_MAP(prep, bucket_span, "binary search", TD_INT32, .is_short = true);
}

static void infer_cast(td_inference *inference) {
    td_type named = td_type_named(td_node_text(inference->node, "out_data_type", ""));
    td_infer_output(inference, 0, named, td_data_shape(inference));
}

#define COMPLEX_PART(name, part)                                                                   \
    {                                                                                              \
#name, prepare_part, part, TD_UNARY_OPERANDS, TD_ELEMENTWISE(td_infer_conversion),         \
            .types = TD_TYPE(COMPLEX64), .attributes = ""                                          \
    }
#define FLOAT_TYPES (TD_TYPES_REAL | TD_TYPE(FP16))

const td_op td_cast_ops[] = {
    {"CAST", prepare_cast, TD_UNARY_OPERANDS, TD_ELEMENTWISE(infer_cast), .traits = TD_OP_CONVERTS,
     .types = CAST_TYPES, .attributes = "out_data_type",
     .note = "Ignores scales. Integers wrap; floats truncate and saturate, with NaN as 0."},
    {"BITCAST", prepare_bitcast, TD_UNARY_OPERANDS, .types = BITCAST_TYPES,
     .attributes = "out_data_type",
     .note = "A narrower type adds a last axis, and a wider one takes it away."},
    COMPLEX_PART(REAL, REAL_PART),
    COMPLEX_PART(IMAG, IMAGINARY_PART),
    COMPLEX_PART(COMPLEX_ABS, MAGNITUDE),
    {"IS_NAN", prepare_finder, FINDS_NAN, TD_UNARY_OPERANDS, TD_ELEMENTWISE(td_infer_predicate),
     .types = FLOAT_TYPES, .attributes = ""},
    {"IS_INF", prepare_finder, FINDS_INFINITY, TD_UNARY_OPERANDS,
     TD_ELEMENTWISE(td_infer_predicate), .types = FLOAT_TYPES,
     .attributes = "detect_negative detect_positive"},
    {"BUCKETIZE", prepare_bucketize, TD_UNARY_OPERANDS, TD_ELEMENTWISE(td_infer_conversion),
     .types = TD_TYPES_INDEX | TD_TYPE(FP32) | TD_TYPE(FP64), .attributes = "boundaries",
     .note = "Counts the boundaries that are not above each value."},
    {0},
};
