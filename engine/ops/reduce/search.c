/* ARG_MAX, ARG_MIN and TOPK_V2. */
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/reduce/totals.h"

/* The places of the inputs. */
enum { TOP_INPUT, TOP_K };

/* Positions are found this many at a time, and then given the output's type. */
enum { POSITIONS = 1024 };

typedef struct search_params {
    const td_fold_kernels *kernels;
    td_lines lines;
    td_type type, index_type;
    bool smallest, last;
    size_t k;
} search_params;

static void store_position(td_type type, void *output, size_t index, size_t position) {
    if (type == TD_INT64)
        ((int64_t *)output)[index] = (int64_t)position;
    else if (type == TD_INT32)
        ((int32_t *)output)[index] = (int32_t)position;
    else
        ((int16_t *)output)[index] = (int16_t)position;
}

static size_t blocks_at_once(const search_params *search) {
    return TD_MAX(POSITIONS / TD_MAX(search->lines.inner, 1), 1);
}

static void search_units(const void *params, const td_part *part) {
    const search_params *search = params;
    td_fold_search job = {.storage = td_storage_of(search->type),
                          .length = search->lines.length,
                          .channels = search->lines.inner,
                          .smallest = search->smallest,
                          .last = search->last};
    int32_t *positions = part->scratch;
    for (size_t unit = part->begin; unit < part->end; unit += job.outputs) {
        job.outputs = TD_MIN(part->end - unit, blocks_at_once(search));
        size_t first = unit * job.channels, count = job.outputs * job.channels;
        search->kernels->search(
            &job, td_element_in(job.storage, part->inputs[0], first * job.length), positions);
        for (size_t i = 0; i < count; i++)
            store_position(search->index_type, part->output, first + i, (size_t)positions[i]);
    }
}

/* ---- The best k of any type, kept in a heap with the worst on top ---- */

typedef struct candidate {
    uint64_t merit;
    size_t position;
} candidate;

/* Orders any value as an unsigned integer. NaN is above infinity, and -0 is 0. */
static uint64_t rank_of(td_type type, td_total value) {
    const uint64_t sign = (uint64_t)1 << 63;
    if (type != TD_FP32 && type != TD_FP64)
        return (uint64_t)value.whole ^ (type == TD_UINT64 ? 0 : sign);
    if (isnan(value.real))
        return UINT64_MAX;
    value.real += 0.0;
    return value.whole < 0 ? ~(uint64_t)value.whole : (uint64_t)value.whole | sign;
}

static bool is_worse(candidate a, candidate b) {
    return a.merit < b.merit || (a.merit == b.merit && a.position > b.position);
}

static void sink(candidate *heap, size_t count, size_t at, candidate item) {
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && is_worse(heap[child + 1], heap[child]);
        if (!is_worse(heap[child], item))
            break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

/* Leaves the best of a line in `heap`, best first. False if the run was stopped. */
static bool select_best(const search_params *search, const td_total *line, candidate *heap) {
    size_t k = search->k, length = search->lines.length;
    uint64_t flip = search->smallest ? UINT64_MAX : 0;
    for (size_t i = 0; i < length; i++) {
        if (td_run_is_stopped_at(i))
            return false;
        size_t position = search->last ? length - 1 - i : i;
        candidate item = {rank_of(search->type, line[position * search->lines.inner]) ^ flip, i};
        if (i < k)
            sink(heap, k, k - 1 - i, item);
        else if (item.merit > heap[0].merit)
            sink(heap, k, 0, item);
    }
    for (size_t count = k - 1; count; count--) {
        if (td_run_is_stopped_at(count))
            return false;
        candidate worst = heap[0];
        sink(heap, count, 0, heap[count]);
        heap[count] = worst;
    }
    return true;
}

/* The positions are the last output, and the values any before it. */
static td_status run_select(td_run *run) {
    const search_params *search = run->params;
    td_lines lines = search->lines;
    size_t block = lines.length * lines.inner, size = td_types[search->type].size;
    td_total *values = run->scratch;
    candidate *best = (candidate *)(values + block);
    for (size_t outer = 0; outer < lines.outer; outer++) {
        td_totals_load(run->inputs[0], outer * block, block, values);
        for (size_t inner = 0; inner < lines.inner; inner++) {
            if (!select_best(search, values + inner, best))
                return TD_OK;
            for (size_t i = 0; i < search->k; i++) {
                size_t at = search->last ? lines.length - 1 - best[i].position : best[i].position;
                size_t from = outer * block + at * lines.inner + inner;
                size_t to = (outer * search->k + i) * lines.inner + inner;
                store_position(search->index_type, run->outputs[run->output_count - 1]->data, to,
                               at);
                if (run->output_count == 2)
                    memcpy((char *)run->outputs[0]->data + to * size,
                           (const char *)run->inputs[0]->data + from * size, size);
            }
        }
    }
    return TD_OK;
}

static td_status prepare_positions(td_prep *prep, search_params *search, int axis,
                                   const td_shape *shape) {
    const td_tensor *input = prep->inputs[0], *positions = prep->outputs[prep->output_count - 1];
    search->lines = td_lines_along(&input->shape, axis);
    search->type = input->type;
    search->index_type = td_declared_type(prep, prep->output_count - 1, search->index_type);
    TD_TRY(td_prep_output(prep, prep->output_count - 1, search->index_type, shape));
    TD_TRY(td_expect_type(prep, positions, TD_TYPES_INDEX | TD_TYPE(INT16)));
    TD_REQUIRE(prep, search->lines.length <= td_types[positions->type].max + 1,
               "tensor '%s' is %s, which cannot number %zu elements", positions->name,
               td_types[positions->type].name, search->lines.length);
    if (shape->rank < input->shape.rank)
        td_rows_drop_axes(prep, 0, 1u << axis);
    else
        td_rows_keep(prep, 0, 1u << axis);
    prep->action.macs = 4 * (uint64_t)td_tensor_count(input);
    return TD_OK;
}

static void use_selection(td_prep *prep, const search_params *search) {
    prep->action.run = run_select;
    prep->action.scratch_bytes = search->lines.length * search->lines.inner * sizeof(td_total) +
                                 search->k * sizeof(candidate);
    prep->action.kernel = "select";
}

static td_status prepare_arg_extreme(td_prep *prep) {
    const td_tensor *input = prep->inputs[TD_REDUCE_INPUT];
    int axis;
    TD_TRY(td_input_axis(prep, &axis));
    TD_REQUIRE(prep, input->shape.dims[axis] > 0, "tensor '%s' is empty along axis %d", input->name,
               axis);
    TD_PARAMS(prep, search_params, search);
    *search = (search_params){.kernels = td_fold_for(prep->tier),
                              .index_type = TD_INT32,
                              .smallest = prep->op->variant,
                              .last = td_attr_flag(prep, "select_last_index", false),
                              .k = 1};
    if (prep->outputs[0]->type == TD_UNTYPED &&
        td_attr_choice(prep, "output_type", "INT32 INT64", 0))
        search->index_type = TD_INT64;
    td_shape shape =
        td_reduced_shape(&input->shape, 1u << axis, td_attr_flag(prep, "keep_dims", false));
    TD_TRY(prepare_positions(prep, search, axis, &shape));
    if (!td_type_in(input->type, TD_TYPES_STORED | TD_TYPE(BOOL))) {
        use_selection(prep, search);
        return TD_OK;
    }
    prep->action.part = search_units;
    prep->action.units = search->lines.outer;
    prep->action.scratch_bytes = blocks_at_once(search) * search->lines.inner * sizeof(int32_t);
    prep->action.kernel = "search";
    return TD_OK;
}

static td_status prepare_top_k(td_prep *prep) {
    td_shape shape = prep->inputs[TOP_INPUT]->shape;
    int axis;
    int64_t k;
    TD_TRY(td_attr_fold_axis(prep, &axis));
    TD_TRY(td_read_int(prep, prep->inputs[TOP_K], &k));
    TD_REQUIRE(prep, k >= 0 && k <= shape.dims[axis], "k is %lld; expected 0 to %lld", (long long)k,
               (long long)shape.dims[axis]);
    shape.dims[axis] = k;
    TD_PARAMS(prep, search_params, search);
    *search = (search_params){
        .index_type = TD_INT32, .smallest = !td_attr_flag(prep, "largest", true), .k = (size_t)k};
    TD_TRY(td_prep_output_like_input(prep, &shape));
    TD_TRY(prepare_positions(prep, search, axis, &shape));
    use_selection(prep, search);
    return TD_OK;
}

static void infer_arg_extreme(td_inference *inference) {
    td_infer_output(inference, 0, inference->index_type, td_known_reduction(inference));
}

static void infer_top_k(td_inference *inference) {
    td_shape shape = td_data_shape(inference);
    int axis = td_known_axis(td_node_int(inference->node, "axis", -1), shape.rank);
    shape = td_known_splice(shape, axis, 1, TD_SHAPE(TD_ANY_SIZE));
    td_infer_output(inference, 0, td_data_type(inference), shape);
    td_infer_output(inference, 1, inference->index_type, shape);
}

#define ARG_EXTREME(op_name, smallest)                                                             \
    .name = (op_name), .prepare = prepare_arg_extreme, .variant = (smallest), .min_inputs = 2,     \
    .max_inputs = 2, .infer = infer_arg_extreme, .axes = TD_AXES_REDUCED,                          \
    .axes_input = TD_REDUCE_AXES, .types = TD_TYPES_NUMBERS | TD_TYPE(BOOL),                       \
    .value_inputs = TD_INPUT(TD_REDUCE_AXES),                                                      \
    .attributes = "output_type keep_dims select_last_index", .operands = "x, axis -> positions",   \
    .note =                                                                                        \
        "In FP32, NaN wins only as the first element, as in LiteRT. In FP64 it is the largest."

const td_op td_search_ops[] = {
    {ARG_EXTREME("ARG_MAX", false), .traits = TD_OP_GIVES_POSITIONS},
    {ARG_EXTREME("ARG_MIN", true)},
    {.name = "TOPK_V2",
     .prepare = prepare_top_k,
     .min_inputs = 2,
     .max_inputs = 2,
     .min_outputs = 2,
     .max_outputs = 2,
     .infer = infer_top_k,
     .axes = TD_AXES_ALONG_ONE,
     .types = TD_TYPES_NUMBERS,
     .value_inputs = TD_INPUT(TOP_K),
     .attributes = "axis largest",
     .operands = "x, k -> values, positions",
     .note = "Sorted, with equal values in their order. NaN is the largest."},
    {0},
};
