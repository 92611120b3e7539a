/* Element types, shapes, quantisation and the plain struct that joins them. Nothing here locks. */
#ifndef TD_ENGINE_GRAPH_TENSOR_H
#define TD_ENGINE_GRAPH_TENSOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/text.h"

typedef enum td_type {
    TD_UNTYPED, /* Not declared by the file; the producing operator decides. */
    TD_BOOL,    /* One byte, 0 or 1. */
    TD_UINT8,
    TD_INT8, /* Readers widen constants of fewer bits to this. */
    TD_UINT16,
    TD_INT16,
    TD_UINT32,
    TD_INT32,
    TD_UINT64,
    TD_INT64,
    TD_FP16,
    TD_BF16,
    TD_FP32,
    TD_FP64,
    TD_COMPLEX64,
    TD_STRING,   /* Elements are td_string, so operators that only move data need not care. */
    TD_RESOURCE, /* A td_string that names a variable or a table. */
    TD_TYPE_COUNT,
} td_type;

typedef struct td_type_traits {
    const char *name; /* As the v2 protocol spells it: "FP32", "BYTES". */
    size_t size;
    bool is_float, is_integer;
    int64_t min; /* The range of an integer type. */
    uint64_t max;
} td_type_traits;

extern const td_type_traits td_types[TD_TYPE_COUNT];

/* Ignores letter case. TD_UNTYPED if there is no such name. */
td_type td_type_named(const char *name);

/* Sets of types. */
#define TD_TYPE(name) (1u << TD_##name)
#define TD_TYPES_8BIT (TD_TYPE(UINT8) | TD_TYPE(INT8))
#define TD_TYPES_QUANTISED (TD_TYPES_8BIT | TD_TYPE(INT16))
#define TD_TYPES_INDEX (TD_TYPE(INT32) | TD_TYPE(INT64))
#define TD_TYPES_ANY (((1u << TD_RESOURCE) - 1) & ~TD_TYPE(UNTYPED))

static inline bool td_type_in(td_type type, uint32_t set) {
    return (set >> type) & 1;
}

enum { TD_MAX_RANK = 8, TD_ANY_SIZE = -1 };

/* In a real tensor the nonzero dimensions multiply to at most this, so that the sum or product of
 * two extents never overflows 64 bits. */
#define TD_MAX_ELEMENTS INT32_MAX

typedef struct td_shape {
    int rank;
    int64_t dims[TD_MAX_RANK];
} td_shape;

#define TD_SHAPE(...)                                                                              \
    ((td_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

/* Refuses negative dimensions and more than TD_MAX_ELEMENTS. The rest assume that it passed. */
td_status td_shape_check(const td_shape *shape, td_error *error);
bool td_shape_equal(const td_shape *a, const td_shape *b);

/* The product of dimensions `first` up to, and without, `end`. */
static inline size_t td_shape_span(const td_shape *shape, int first, int end) {
    size_t count = 1;
    for (int axis = first; axis < end; axis++)
        count *= (size_t)shape->dims[axis];
    return count;
}

static inline size_t td_shape_count(const td_shape *shape) {
    return td_shape_span(shape, 0, shape->rank);
}

/* "[1,224,224,3]", returned by value for messages: td_shape_text(&shape).text. */
typedef struct td_shape_string {
    char text[TD_MAX_RANK * 21 + 3];
} td_shape_string;
td_shape_string td_shape_text(const td_shape *shape);

/* real = scale * (stored - zero point). Scales are finite and not negative, and zero points lie in
 * the range of the tensor's type. The arrays belong to the graph. */
typedef struct td_quant {
    size_t count; /* 0: not quantised. 1: per tensor. More: per index of `axis`, or per block. */
    int axis;
    size_t block; /* If not 0, each run of this many elements has its own scale. */
    const float *scales;
    const int32_t *zero_points;
} td_quant;

bool td_quant_equal(const td_quant *a, const td_quant *b);

/* Dense and row-major. Who owns `data` is said wherever a tensor is handed over. */
typedef struct td_tensor {
    const char *name;
    td_type type;
    td_shape shape;
    td_quant quant;
    void *data;
} td_tensor;

static inline size_t td_tensor_count(const td_tensor *tensor) {
    return td_shape_count(&tensor->shape);
}

static inline size_t td_tensor_bytes(const td_tensor *tensor) {
    return td_tensor_count(tensor) * td_types[tensor->type].size;
}

/* The first scale and zero point; 1 and 0 for a tensor that is not quantised. */
static inline float td_tensor_scale(const td_tensor *tensor) {
    return tensor->quant.count ? tensor->quant.scales[0] : 1.0f;
}

static inline int32_t td_tensor_zero_point(const td_tensor *tensor) {
    return tensor->quant.count ? tensor->quant.zero_points[0] : 0;
}

/* One stored element of an integer or BOOL tensor, or of any real-valued one. Not for hot loops. */
int64_t td_tensor_int(const td_tensor *tensor, size_t index);
double td_tensor_real(const td_tensor *tensor, size_t index);

/* The bytes that a tensor's strings view, in all; 0 for other types. */
size_t td_tensor_text_bytes(const td_tensor *tensor);
/* Copies `elements` into the tensor's data, and the bytes of any strings to `text`. */
void td_tensor_fill(td_tensor *tensor, const void *elements, char *text);

/* Copies `source` with the bytes of its strings into one block: free(copy->data) releases it. */
td_status td_tensor_clone(const td_tensor *source, td_tensor *copy, td_error *error);

#endif
