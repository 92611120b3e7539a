/* From lists of coordinates to dense tensors, and back. A coordinate out of range fails the run. */
#include <math.h>
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/indexing/indices.h"
#include "engine/ops/movement/walk.h"

/* The places of the inputs. */
enum { SCATTER_INDICES, SCATTER_UPDATES, SCATTER_SHAPE };
enum { SPARSE_INDICES, SPARSE_SHAPE, SPARSE_VALUES, SPARSE_DEFAULT };

/* ---- SCATTER_ND ---- */

#define ACCUMULATE(type, operator)                                                                 \
    for (size_t i = 0; i < bytes / sizeof(type); i++)                                              \
    ((type *)to)[i] operator((const type *)from)[i]

/* Integers wrap. */
static void accumulate(td_type type, void *to, const void *from, size_t bytes) {
    if (type == TD_FP32)
        ACCUMULATE(float, +=);
    else if (type == TD_BOOL)
        ACCUMULATE(uint8_t, |=);
    else if (type == TD_INT32)
        ACCUMULATE(uint32_t, +=);
    else if (type == TD_INT64)
        ACCUMULATE(uint64_t, +=);
    else
        ACCUMULATE(uint8_t, +=);
}

static td_status scatter_nd(td_run *run) {
    const td_index_space *space = run->params;
    const td_tensor *output = run->outputs[0];
    TD_TRY(td_locate_indices(run, space, run->inputs[SCATTER_INDICES]));
    const uint32_t *positions = run->scratch;
    size_t bytes = (size_t)td_byte_stride(output, space->depth - 1);
    memset(output->data, 0, td_tensor_bytes(output));
    for (size_t i = 0; i < space->count; i++)
        accumulate(output->type, (char *)output->data + positions[i] * bytes,
                   (const char *)run->inputs[SCATTER_UPDATES]->data + i * bytes, bytes);
    return TD_OK;
}

static td_status prepare_scatter_nd(td_prep *prep) {
    const td_tensor *indices = prep->inputs[SCATTER_INDICES],
                    *updates = prep->inputs[SCATTER_UPDATES];
    td_shape shape, expected = indices->shape;
    TD_TRY(td_expect_rank(prep, indices, 1, TD_MAX_RANK));
    TD_TRY(td_read_shape(prep, prep->inputs[SCATTER_SHAPE], &shape));
    TD_TRY(td_output_from(prep, 0, updates, &shape));
    int64_t depth = expected.dims[--expected.rank];
    TD_REQUIRE(prep, depth <= shape.rank,
               "'%s' has indices for %" PRId64 " axes; shape %s has only %d", indices->name, depth,
               td_shape_text(&shape).text, shape.rank);
    size_t count = td_shape_count(&expected);
    TD_TRY(td_append_dims(prep, &expected, &shape, (int)depth, shape.rank));
    TD_TRY(td_expect_shape(prep, updates, &expected));
    TD_PARAMS(prep, td_index_space, space);
    prep->action.run = scatter_nd;
    return td_prepare_indices(prep, indices, count, &shape, 0, (int)depth, space);
}

/* ---- SPARSE_TO_DENSE ---- */

typedef struct sparse_params {
    const td_move_kernels *kernels;
    td_index_space space;
} sparse_params;

static td_status sparse_to_dense(td_run *run) {
    const sparse_params *params = run->params;
    const td_tensor *values = run->inputs[SPARSE_VALUES], *output = run->outputs[0];
    TD_TRY(td_locate_indices(run, &params->space, run->inputs[SPARSE_INDICES]));
    const uint32_t *positions = run->scratch;
    size_t size = td_element_size(output), step = values->shape.rank ? size : 0;
    td_pattern rest = td_pattern_of(run->inputs[SPARSE_DEFAULT]->data, size);
    params->kernels->fill(output->data, 0, &rest, 1, td_tensor_bytes(output));
    for (size_t i = 0; i < params->space.count; i++)
        memcpy((char *)output->data + positions[i] * size, (const char *)values->data + i * step,
               size);
    return TD_OK;
}

static td_status prepare_sparse_to_dense(td_prep *prep) {
    const td_tensor *indices = prep->inputs[SPARSE_INDICES], *values = prep->inputs[SPARSE_VALUES];
    td_shape shape;
    TD_TRY(td_read_shape(prep, prep->inputs[SPARSE_SHAPE], &shape));
    TD_TRY(td_output_from(prep, 0, values, &shape));
    int64_t count = indices->shape.rank ? indices->shape.dims[0] : 1;
    if (indices->shape.rank > 1 || shape.rank != 1)
        TD_TRY(td_expect_shape(prep, indices, &TD_SHAPE(count, shape.rank)));
    if (values->shape.rank)
        TD_TRY(td_expect_shape(prep, values, &TD_SHAPE(count)));
    TD_TRY(td_expect_scalar(prep, prep->inputs[SPARSE_DEFAULT], values->type));
    TD_PARAMS(prep, sparse_params, params);
    params->kernels = td_move_for(prep->tier);
    prep->action.run = sparse_to_dense;
    return td_prepare_indices(prep, indices, (size_t)count, &shape, 0, shape.rank, &params->space);
}

/* ---- EMBEDDING_LOOKUP_SPARSE ---- */

enum { IDS, COORDINATES, DENSE_SHAPE, WEIGHTS, TABLE };

typedef enum combiner { SUM, MEAN, SQRTN } combiner;

typedef struct bag_params {
    td_index_space rows, bags;
    combiner combiner;
} bag_params;

static td_status combine_embeddings(td_run *run) {
    const bag_params *params = run->params;
    const td_tensor *table = run->inputs[TABLE], *output = run->outputs[0];
    size_t count = params->rows.count, width = td_shape_span(&table->shape, 1, table->shape.rank);
    uint32_t *rows = run->scratch, *bags = rows + count;
    TD_TRY(td_locate_indices(run, &params->bags, run->inputs[COORDINATES]));
    memcpy(bags, run->scratch, count * sizeof *bags);
    TD_TRY(td_locate_indices(run, &params->rows, run->inputs[IDS]));
    const float *weights = run->inputs[WEIGHTS]->data;
    memset(output->data, 0, td_tensor_bytes(output));
    float total = 0;
    for (size_t i = 0; i < count; i++) {
        float *to = (float *)output->data + bags[i] * width;
        const float *from = (const float *)table->data + rows[i] * width;
        for (size_t k = 0; k < width; k++)
            to[k] += from[k] * weights[i];
        total += params->combiner == SQRTN ? weights[i] * weights[i] : weights[i];
        if (params->combiner == SUM || (i + 1 < count && bags[i + 1] == bags[i]))
            continue;
        if (i + 1 < count && bags[i + 1] < bags[i])
            return td_run_fail(run, "row %zu of '%s' is out of order; expected ascending indices",
                               i + 1, run->inputs[COORDINATES]->name);
        float divisor = params->combiner == SQRTN ? sqrtf(total) : total;
        for (size_t k = 0; k < width; k++)
            to[k] /= divisor;
        total = 0;
    }
    return TD_OK;
}

static td_status prepare_lookup_sparse(td_prep *prep) {
    const td_tensor *ids = prep->inputs[IDS], *table = prep->inputs[TABLE];
    td_shape shape;
    TD_TRY(td_expect_rank(prep, ids, 1, 1));
    TD_TRY(td_expect_rank(prep, table, 2, TD_MAX_RANK));
    TD_TRY(td_expect_type(prep, prep->inputs[WEIGHTS], TD_TYPE(FP32)));
    TD_TRY(td_expect_shape(prep, prep->inputs[WEIGHTS], &ids->shape));
    TD_TRY(td_read_shape(prep, prep->inputs[DENSE_SHAPE], &shape));
    TD_REQUIRE(prep, shape.rank > 0, "'%s' is empty; expected a shape",
               prep->inputs[DENSE_SHAPE]->name);
    TD_TRY(td_expect_shape(prep, prep->inputs[COORDINATES],
                           &TD_SHAPE(ids->shape.dims[0], shape.rank)));
    size_t count = td_tensor_count(ids);
    TD_PARAMS(prep, bag_params, params);
    params->combiner = td_attr_choice(prep, "combiner", "SUM MEAN SQRTN", SUM);
    TD_TRY(td_prepare_indices(prep, ids, count, &table->shape, 0, 1, &params->rows));
    shape.rank--;
    TD_TRY(td_prepare_indices(prep, prep->inputs[COORDINATES], count, &shape, 0, shape.rank,
                              &params->bags));
    params->bags.skipped = 1; /* The place within the bag. */
    prep->action.scratch_bytes *= 2;
    prep->action.run = combine_embeddings;
    TD_TRY(td_append_dims(prep, &shape, &table->shape, 1, table->shape.rank));
    return td_prep_output(prep, 0, TD_FP32, &shape);
}

/* ---- WHERE ---- */

static bool is_set(const td_tensor *tensor, size_t at) {
    return td_element_size(tensor) == 1 ? ((const uint8_t *)tensor->data)[at] != 0
                                        : td_tensor_real(tensor, at) != 0;
}

static td_status list_coordinates(td_run *run) {
    const td_tensor *input = run->inputs[0];
    int64_t cell[TD_MAX_RANK] = {0};
    int rank = input->shape.rank;
    for (size_t at = 0, written = 0, count = td_tensor_count(input);
         at < count && !td_run_is_stopped_at(at); at++) {
        if (is_set(input, at))
            for (int axis = 0; axis < rank; axis++)
                td_store_index(run->outputs[0], written++, cell[axis]);
        for (int axis = rank - 1; axis >= 0 && ++cell[axis] == input->shape.dims[axis]; axis--)
            cell[axis] = 0;
    }
    return TD_OK;
}

static td_status prepare_where(td_prep *prep) {
    const td_tensor *input = prep->inputs[0];
    int64_t found = 0;
    for (size_t at = 0, count = td_tensor_count(input); at < count; at++)
        found += is_set(input, at);
    prep->action.run = list_coordinates;
    return td_index_output(prep, 0, TD_INT64, &TD_SHAPE(found, input->shape.rank));
}

static void infer_where(td_inference *inference) {
    td_infer_output(inference, 0, inference->index_type,
                    TD_SHAPE(TD_ANY_SIZE, td_data_shape(inference).rank));
}

const td_op td_scatter_ops[] = {
    {"SCATTER_ND", prepare_scatter_nd, TD_OPERANDS(3, 3), .infer = td_infer_same_type,
     .types = TD_TYPE(FP32) | TD_TYPE(BOOL) | TD_TYPES_8BIT | TD_TYPES_INDEX,
     .typed_input = SCATTER_UPDATES, .value_inputs = TD_INPUT(SCATTER_SHAPE),
     .attributes = "negative_indices", .operands = "indices, updates, shape -> y",
     .note = "Updates to the same place add up."},
    {"SPARSE_TO_DENSE", prepare_sparse_to_dense, TD_OPERANDS(4, 4), .types = TD_TYPES_ANY,
     .typed_input = SPARSE_VALUES, .value_inputs = TD_INPUT(SPARSE_SHAPE),
     .attributes = "negative_indices", .operands = "indices, shape, values, default -> y"},
    {"EMBEDDING_LOOKUP_SPARSE", prepare_lookup_sparse, TD_OPERANDS(5, 5), .types = TD_TYPE(FP32),
     .typed_input = TABLE, .value_inputs = TD_INPUT(DENSE_SHAPE),
     .attributes = "combiner negative_indices",
     .operands = "ids, indices, dense_shape, weights, table -> y",
     .note = "`combiner` is SUM, or MEAN or SQRTN, which need the indices in order."},
    {"WHERE", prepare_where, TD_OPERANDS(1, 1), .infer = infer_where,
     .types = TD_TYPES_PLAIN & ~TD_TYPE(COMPLEX64), .value_inputs = TD_INPUT(0), .attributes = "",
     .operands = "x -> coordinates", .note = "One row for each element that is not zero."},
    {0},
};
