/* The walk that every elementwise operator shares. An operator gives a function over dense spans of
 * one length; broadcasting, threads and bands are done here. */
#ifndef TD_ENGINE_OPS_ELEMENTWISE_MAP_H
#define TD_ENGINE_OPS_ELEMENTWISE_MAP_H

#include "engine/ops/common/common.h"
#include "kernels/convert.h"

enum { TD_MAP_INPUTS = 3, TD_SHORT_SPAN = 256 };

/* Computes `count` outputs from as many of each input. `y` may be one of them. */
typedef void td_span_fn(const void *params, const void *const *x, void *y, size_t count);

typedef struct td_map {
    td_span_fn *span; /* Its parameters are those that TD_PARAMS declared. */
    const char *kernel;
    td_type type;  /* Of the output. */
    bool is_short; /* `span` takes at most TD_SHORT_SPAN elements, as when it copies them. */
    const td_shape *first_shape; /* If set, input 0 is read as though it had this shape. */
} td_map;

/* Broadcasts all the inputs together, and sets the output and the action. */
td_status td_prepare_map(td_prep *prep, const td_map *map);

#define TD_MAP(prep, ...) td_prepare_map(prep, &(td_map){.span = __VA_ARGS__})

/* Turns that action into one that first fails the run if the integer input 1 holds a zero. */
void td_map_refuses_zero(td_prep *prep);

/* ---- Operands ---- */

#define TD_TYPES_SIGNED (TD_TYPE(INT8) | TD_TYPE(INT16) | TD_TYPE(INT32) | TD_TYPE(INT64))
#define TD_TYPES_INTEGER                                                                           \
    (TD_TYPES_SIGNED | TD_TYPE(UINT8) | TD_TYPE(UINT16) | TD_TYPE(UINT32) | TD_TYPE(UINT64))
/* FP16 is left to the engine, which converts it around the operator. */
#define TD_TYPES_REAL (TD_TYPE(BF16) | TD_TYPE(FP32) | TD_TYPE(FP64))
#define TD_TYPES_NUMBER (TD_TYPES_INTEGER | TD_TYPES_REAL)

#define TD_UNARY_OPERANDS .min_inputs = 1, .max_inputs = 1, .operands = "x -> y"
#define TD_BINARY_OPERANDS .min_inputs = 2, .max_inputs = 2, .operands = "a, b -> y"

/* Wider integers are plain, whatever scales a converter has left on them. */
static inline bool td_is_quantised(const td_tensor *tensor) {
    return td_type_in(tensor->type, TD_TYPES_QUANTISED) && tensor->quant.count > 0;
}

/* For a tensor whose type is one of TD_TYPES_QUANTISED. */
static inline td_affine td_affine_of(const td_tensor *tensor) {
    td_storage storage = tensor->type == TD_UINT8  ? TD_STORED_U8
                         : tensor->type == TD_INT8 ? TD_STORED_I8
                                                   : TD_STORED_I16;
    return (td_affine){storage, td_tensor_scale(tensor), td_tensor_zero_point(tensor)};
}

/* Checks that every input from `first` on has that one's type. */
td_status td_expect_one_type(td_prep *prep, int first);

/* Checks that every input and the output have one scale each, and gives the output `type`. */
td_status td_expect_all_quantised(td_prep *prep, td_type type);

/* For results that are stored values of `source`: an output with no scale takes its scale. */
void td_inherit_quant(td_prep *prep, const td_tensor *source);

#endif
