/* Picking slices by index. An index out of range fails the run. */
#include <string.h>

#include "base/half.h"
#include "engine/graph/runtime.h"
#include "engine/ops/indexing/indices.h"
#include "engine/ops/movement/walk.h"

/* The places of the inputs. */
enum { IDS, TABLE };

enum { STRETCH_BYTES = 4 << 20 };

/* The input is [batches, outer, cells, slice] and the output [batches, outer, picks, slice]. */
typedef struct gather_params {
    const td_move_kernels *kernels;
    td_index_space space;
    size_t batches, outer, cells, picks, slice_bytes;
    int table_input;
    size_t stretch; /* Picks between two looks at whether the run is stopped. */
} gather_params;

/* False if the run was stopped. */
static bool gather_slices(const gather_params *params, char *to, const char *from,
                          const uint32_t *positions) {
    for (size_t pick = 0; pick < params->picks; pick += params->stretch) {
        if (pick && td_run_is_stopped())
            return false;
        params->kernels->gather(to + pick * params->slice_bytes, from, positions + pick,
                                TD_MIN(params->stretch, params->picks - pick), params->slice_bytes);
    }
    return true;
}

static td_status gather(td_run *run) {
    const gather_params *params = run->params;
    TD_TRY(td_locate_indices(run, &params->space, run->inputs[!params->table_input]));
    if (!td_tensor_count(run->outputs[0]))
        return TD_OK;
    const uint32_t *positions = run->scratch;
    const char *from = run->inputs[params->table_input]->data;
    char *to = run->outputs[0]->data;
    for (size_t batch = 0; batch < params->batches; batch++, positions += params->picks) {
        for (size_t i = 0; i < params->outer && !td_run_is_stopped_at(i); i++) {
            if (!gather_slices(params, to, from, positions))
                return TD_OK;
            to += params->picks * params->slice_bytes;
            from += params->cells * params->slice_bytes;
        }
    }
    return TD_OK;
}

/* The indices select along `depth` axes from `axis`; their own first `index_rank` axes take the
 * place of those, except that both operands share the first `batch_rank`. */
typedef struct gather_form {
    int batch_rank, axis, depth, index_rank;
} gather_form;

static void follow_rows(td_prep *prep, gather_form form) {
    int table = prep->op->typed_input, indices = !table;
    int table_axis = td_rows_axis(prep, table), index_axis = td_rows_axis(prep, indices);
    if (form.batch_rank) {
        td_rows_keep_all(prep, 2, TD_AXES_FROM(form.batch_rank));
    } else if (index_axis >= 0 && index_axis < form.index_rank &&
               td_rows_index_own(prep, indices, form.depth, table, form.axis)) {
        td_rows_move(prep, indices, form.axis + index_axis);
        td_prep_set_numbering(prep, (td_numbering){0});
    } else if (td_prep_rows(prep, table).kind == TD_ROWS_SHARED) {
        if (index_axis >= 0 && index_axis < form.index_rank)
            td_rows_move(prep, indices, form.axis + index_axis);
    } else if (td_prep_rows(prep, indices).kind == TD_ROWS_SHARED) {
        if (table_axis >= form.axis + form.depth)
            td_rows_move(prep, table, table_axis - form.depth + form.index_rank);
        else
            td_rows_keep(prep, table, TD_AXES_FROM(form.axis));
    }
}

static td_status plan_gather(td_prep *prep, gather_form form, td_shape *shape) {
    int table_input = prep->op->typed_input, end = form.axis + form.depth;
    const td_tensor *table = prep->inputs[table_input], *indices = prep->inputs[!table_input];
    for (int axis = 0; axis < form.batch_rank; axis++)
        TD_REQUIRE(prep, table->shape.dims[axis] == indices->shape.dims[axis],
                   "shapes %s and %s differ in their first %d axes, the batch",
                   td_shape_text(&table->shape).text, td_shape_text(&indices->shape).text,
                   form.batch_rank);
    *shape = table->shape;
    shape->rank = form.axis;
    TD_TRY(td_append_dims(prep, shape, &indices->shape, form.batch_rank, form.index_rank));
    TD_TRY(td_append_dims(prep, shape, &table->shape, end, table->shape.rank));

    TD_PARAMS(prep, gather_params, params);
    *params = (gather_params){
        .kernels = td_move_for(prep->tier),
        .batches = td_shape_span(&table->shape, 0, form.batch_rank),
        .outer = td_shape_span(&table->shape, form.batch_rank, form.axis),
        .cells = td_shape_span(&table->shape, form.axis, end),
        .picks = td_shape_span(&indices->shape, form.batch_rank, form.index_rank),
        .slice_bytes = (size_t)td_byte_stride(table, end - 1),
        .table_input = table_input,
    };
    params->stretch = STRETCH_BYTES / TD_MAX(params->slice_bytes, 1) + 1;
    prep->action.run = gather;
    prep->action.kernel = "gather";
    follow_rows(prep, form);
    return td_prepare_indices(prep, indices, params->batches * params->picks, &table->shape,
                              form.axis, form.depth, &params->space);
}

static td_status prepare_gather(td_prep *prep) {
    const td_tensor *table = prep->inputs[TD_GATHER_INPUT];
    gather_form form = {.depth = 1, .index_rank = prep->inputs[TD_GATHER_INDICES]->shape.rank};
    TD_TRY(td_attr_axis(prep, "axis", 0, table->shape.rank, &form.axis));
    form.batch_rank = (int)td_attr_int(prep, "batch_dims", 0, -form.index_rank, form.index_rank);
    form.batch_rank += form.batch_rank < 0 ? form.index_rank : 0;
    TD_REQUIRE(prep, form.batch_rank <= form.axis, "batch_dims is %d; expected at most axis, %d",
               form.batch_rank, form.axis);
    td_shape shape;
    TD_TRY(plan_gather(prep, form, &shape));
    prep->action.runs_if_empty = td_attr_strict(prep);
    return td_output_from(prep, 0, table, &shape);
}

static td_status prepare_gather_nd(td_prep *prep) {
    const td_tensor *table = prep->inputs[TD_GATHER_INPUT],
                    *indices = prep->inputs[TD_GATHER_INDICES];
    TD_TRY(td_expect_rank(prep, indices, 1, TD_MAX_RANK));
    int index_rank = indices->shape.rank - 1;
    int batch_rank = (int)td_attr_int(prep, "batch_dims", 0, 0, index_rank);
    int64_t depth = indices->shape.dims[index_rank];
    TD_REQUIRE(prep, batch_rank + depth <= table->shape.rank,
               "'%s' has indices for %" PRId64 " axes; shape %s has only %d", indices->name,
               batch_rank + depth, td_shape_text(&table->shape).text, table->shape.rank);
    td_shape shape;
    TD_TRY(
        plan_gather(prep, (gather_form){batch_rank, batch_rank, (int)depth, index_rank}, &shape));
    return td_output_from(prep, 0, table, &shape);
}

/* ---- Single elements ---- */

static td_status gather_elements(td_run *run) {
    TD_TRY(td_locate_elements(run, run->params));
    const uint32_t *positions = run->scratch;
    size_t size = td_element_size(run->inputs[TD_GATHER_INPUT]),
           count = td_tensor_count(run->outputs[0]);
    for (size_t i = 0; i < count && !td_run_is_stopped_at(i); i++)
        memcpy((char *)run->outputs[0]->data + i * size,
               (const char *)run->inputs[TD_GATHER_INPUT]->data + positions[i] * size, size);
    return TD_OK;
}

static td_status prepare_gather_elements(td_prep *prep) {
    TD_PARAMS(prep, td_element_indices, self);
    TD_TRY(td_prepare_element_indices(prep, self));
    prep->action.run = gather_elements;
    return td_output_from(prep, 0, prep->inputs[TD_GATHER_INPUT],
                          &prep->inputs[TD_GATHER_INDICES]->shape);
}

/* ---- EMBEDDING_LOOKUP ---- */

static td_status gather_dequantised(td_run *run) {
    const gather_params *params = run->params;
    TD_TRY(td_locate_indices(run, &params->space, run->inputs[IDS]));
    const td_tensor *table = run->inputs[TABLE];
    const td_quant *quant = &table->quant;
    const uint32_t *rows = run->scratch;
    size_t width = params->slice_bytes, block = quant->block ? quant->block : width;
    const td_tensor *output = run->outputs[0];
    for (size_t i = 0, to = 0; i < params->picks; i++) {
        for (size_t at = rows[i] * width, end = at + width; at < end; at += block, to += block) {
            size_t group = quant->count == 1 ? 0 : at / block;
            float scale = quant->scales[group];
            int32_t zero = quant->zero_points[group];
            /* Old converters stored symmetric weights as signed bytes, and called them UINT8. */
            uint8_t sign = table->type == TD_INT8 || zero == 0 ? 0x80 : 0;
            const uint8_t *from = (const uint8_t *)table->data + at;
            for (size_t k = 0; k < block; k++) {
                float value = (float)((from[k] ^ sign) - sign - zero) * scale;
                if (output->type == TD_FP16)
                    ((uint16_t *)output->data)[to + k] = td_float_to_half(value);
                else
                    ((float *)output->data)[to + k] = value;
            }
        }
    }
    return TD_OK;
}

static td_status check_table_scales(td_prep *prep, const td_tensor *table) {
    const td_quant *quant = &table->quant;
    size_t width = td_shape_span(&table->shape, 1, table->shape.rank);
    bool fits =
        quant->block
            ? width % quant->block == 0 && quant->count == td_tensor_count(table) / quant->block
            : quant->count == 1 ||
                  (quant->axis == 0 && quant->count == (size_t)table->shape.dims[0]);
    TD_REQUIRE(prep, fits, "'%s' has %zu scales; expected one, or one for each row or block",
               table->name, quant->count);
    return TD_OK;
}

static td_status prepare_embedding_lookup(td_prep *prep) {
    const td_tensor *ids = prep->inputs[IDS], *table = prep->inputs[TABLE];
    TD_TRY(td_expect_rank(prep, table, 2, TD_MAX_RANK));
    td_shape shape;
    TD_TRY(plan_gather(prep, (gather_form){.depth = 1, .index_rank = ids->shape.rank}, &shape));
    td_type type = prep->outputs[0]->type;
    if (!td_type_in(table->type, TD_TYPES_8BIT) || (type != TD_FP32 && type != TD_FP16))
        return td_output_from(prep, 0, table, &shape);
    TD_TRY(check_table_scales(prep, table));
    prep->action.run = gather_dequantised;
    return td_prep_output(prep, 0, type, &shape);
}

static void infer_gather(td_inference *inference) {
    td_shape table = td_data_shape(inference);
    int axis = td_known_axis(td_node_int(inference->node, "axis", 0), table.rank);
    if (td_node_int(inference->node, "batch_dims", 0))
        td_infer_same_type(inference);
    else
        td_infer_shape(inference, td_known_splice(table, axis, 1,
                                                  td_input_shape(inference, TD_GATHER_INDICES)));
}

static void infer_gather_nd(td_inference *inference) {
    td_shape table = td_data_shape(inference), picks = td_input_shape(inference, TD_GATHER_INDICES);
    int64_t depth = td_known_size(&picks, -1),
            batch = td_node_int(inference->node, "batch_dims", 0);
    if (depth < 0 || depth > TD_MAX_RANK || batch < 0 || batch > TD_MAX_RANK) {
        td_infer_same_type(inference);
        return;
    }
    picks.rank--;
    td_infer_shape(inference, td_known_splice(table, 0, (int)(batch + depth), picks));
}

static void infer_gather_elements(td_inference *inference) {
    td_shape shape = td_input_shape(inference, TD_GATHER_INDICES);
    td_infer_shape(inference,
                   shape.rank < 0 ? td_shape_of_rank(td_data_shape(inference).rank) : shape);
}

static void infer_embedding_lookup(td_inference *inference) {
    td_infer_shape(inference,
                   td_known_splice(td_data_shape(inference), 0, 1, td_input_shape(inference, IDS)));
}

const td_op td_gather_ops[] = {
    {"GATHER", prepare_gather, TD_OPERANDS(2, 2), .infer = infer_gather,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY,
     .attributes = "axis batch_dims negative_indices strict", .operands = "x, indices -> y",
     .note = "With negative_indices, those count from the end; otherwise they are out of range."},
    {"GATHER_ND", prepare_gather_nd, TD_OPERANDS(2, 2), .infer = infer_gather_nd,
     .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY,
     .attributes = "batch_dims negative_indices", .operands = "x, indices -> y"},
    {"ONNX_GATHER_ELEMENTS", prepare_gather_elements, TD_OPERANDS(2, 2),
     .infer = infer_gather_elements, .traits = TD_OP_MOVES_ELEMENTS, .types = TD_TYPES_ANY,
     .attributes = "axis", .operands = "x, indices -> y"},
    {"EMBEDDING_LOOKUP", prepare_embedding_lookup, TD_OPERANDS(2, 2),
     .infer = infer_embedding_lookup, .types = TD_TYPES_ANY, .typed_input = TABLE,
     .attributes = "negative_indices", .operands = "ids, table -> y",
     .note = "An integer table is dequantised if the output is declared FP32 or FP16."},
    {0},
};
