/* A layer's weights packed for the matrix kernels, and their product with staged rows. Once it has
 * its memory, any thread may use it. */
#ifndef TD_ENGINE_OPS_LINEAR_DENSE_H
#define TD_ENGINE_OPS_LINEAR_DENSE_H

#include "engine/ops/linear/layer.h"
#include "kernels/amx.h"

enum { TD_MAX_PLANES = 2 };

/* Gives the index of the weight for a column at a depth, or SIZE_MAX where it is 0. */
typedef size_t td_locate_fn(const void *context, size_t column, size_t depth);

/* The depth is `segments` runs of `segment_length` values. Column n of group g is column
 * g * columns + n, and that modulo the layer's channels is its channel. */
typedef struct td_dense_shape {
    size_t groups, columns;
    size_t segments, segment_length;
    /* Where the weights are: by `locate`, or if that is NULL by these strides. */
    size_t column_stride, depth_stride;
    td_locate_fn *locate;
    const void *context; /* Only needed for packing. */
    bool is_windowed;    /* Rows overlap, so they cannot each be staged in their own way. */
} td_dense_shape;

static inline size_t td_dense_depth(const td_dense_shape *shape) {
    return shape->segments * shape->segment_length;
}

static inline size_t td_dense_locate(const td_dense_shape *shape, size_t column, size_t depth) {
    return shape->locate ? shape->locate(shape->context, column, depth)
                         : column * shape->column_stride + depth * shape->depth_stride;
}

/* For weights that are a row of `depth` for each column. */
static inline td_dense_shape td_dense_rows(size_t columns, size_t depth) {
    return (td_dense_shape){.groups = 1,
                            .columns = columns,
                            .segments = 1,
                            .segment_length = depth,
                            .column_stride = depth,
                            .depth_stride = 1};
}

typedef struct td_dense {
    td_layer layer;
    td_dense_shape shape;
    const struct td_weight_format *format;
    const void *finding; /* The last that the format asked for; see td_format_finding. */
    const td_gemm_kernels *kernels;
    const td_amx_kernels *amx; /* NULL unless the format uses it. */
    int planes;
    td_staging staging[TD_MAX_PLANES];
    size_t value_bytes;  /* Of a staged value. */
    size_t words;        /* Of a column. */
    size_t group_stride; /* In columns. */
    size_t group_bytes;  /* Of packed weights. */
    size_t rows_at_once; /* The most that one call of the format multiplies. */
    size_t bytes;        /* Weights and tables. */
    const uint8_t *weights;
} td_dense;

/* The weight for a column at a depth, as a real number. */
static inline float td_dense_real_weight(const td_dense *dense, size_t column, size_t depth) {
    size_t index = td_dense_locate(&dense->shape, column, depth);
    if (index == SIZE_MAX)
        return 0;
    return dense->layer.weights.type == TD_FP32
               ? ((const float *)dense->layer.weights.data)[index]
               : td_layer_real_weight(&dense->layer, index, column % dense->layer.channels);
}

/* Chooses the format and works out the layout, given `layer` and `shape`. */
td_status td_dense_plan(td_prep *prep, td_dense *dense);
/* Fills `dense->bytes` of zeroed memory. */
void td_dense_pack(void *memory, const void *dense);
void td_dense_attach(td_dense *dense, const void *memory);
/* All three, with memory that the model's plans share. */
td_status td_dense_prepare(td_prep *prep, int slot, td_dense *dense);

/* Rows of staged values; offsets and strides are in bytes. */
typedef struct td_operand {
    const uint8_t *planes[TD_MAX_PLANES];
    size_t rows, stride;
    const size_t *offsets;  /* If not NULL, they take the place of the stride. */
    const size_t *segments; /* May be NULL if there is one. */
    /* For dynamic range: each row's step and staged zero, or with `step` 0 those of all. */
    const float *scales;
    const int32_t *zeros;
    size_t step;
    uint8_t flip; /* The staging's, if the rows are the input itself; otherwise 0. */
} td_operand;

/* Whether blocks of up to this many rows may be multiplied without staging. */
bool td_dense_reads_input(const td_dense *dense, size_t rows);

/* How many rows to stage and multiply at a time, for the caches' sake. */
size_t td_dense_block_rows(const td_dense *dense, size_t row_bytes);
size_t td_dense_scratch_bytes(const td_dense *dense, size_t rows);
const char *td_dense_kernel_name(const td_dense *dense);

/* Computes a group's columns `first` up to `end`, which are whole panels or reach the last column.
 * `to` is at column `first`. */
void td_dense_multiply(const td_dense *dense, const td_operand *x, size_t group, size_t first,
                       size_t end, td_destination to, size_t y_stride, void *scratch);

#endif
