/* TREE_ENSEMBLE: the votes of decision trees, for each row of a table. */
#include "engine/ops/common/operands.h"
#include "engine/ops/trees/predict.h"

enum { VERDICT_SLOT, FOREST_SLOT };

/* The size of a packed forest is known only by packing it, so that is shared first. */
typedef struct verdict {
    size_t bytes;
    td_error error;
} verdict;

typedef struct packing {
    td_forest_source source;
    td_pool pool;
    td_forest forest;
    bool is_done;
    td_error error;
} packing;

/* Another thread may have reached the verdict, and left the forest to this one. */
static bool pack_once(packing *self) {
    if (!self->is_done)
        td_forest_pack(&self->source, &self->pool, &self->forest, &self->error);
    self->is_done = true;
    return self->error.status == TD_OK;
}

static void fill_verdict(void *memory, const void *context) {
    packing *self = *(packing *const *)context;
    verdict *found = memory;
    found->bytes = pack_once(self) ? td_forest_block_bytes(&self->forest) : 0;
    found->error = self->error;
}

static void fill_forest(void *memory, const void *context) {
    packing *self = *(packing *const *)context;
    if (pack_once(self))
        td_forest_copy(&self->forest, memory);
}

/* NULL, with the error set, on failure. */
static const td_forest *share_forest(td_prep *prep, packing *self) {
    const verdict *found = td_prep_shared(prep, VERDICT_SLOT, sizeof *found, fill_verdict, &self);
    if (found && !found->bytes)
        *prep->error = found->error;
    if (!found || !found->bytes)
        return NULL;
    const td_forest *forest = td_prep_shared(prep, FOREST_SLOT, found->bytes, fill_forest, &self);
    if (!forest || forest->width)
        return forest;
    (void)td_fail_memory(prep->error);
    return NULL;
}

/* A vector if `width` is 0, and otherwise a matrix that is so wide, unless that is TD_ANY_SIZE. */
static td_status read_table(td_prep *prep, int input, uint32_t type, int64_t width, size_t *count) {
    const td_tensor *table = prep->inputs[input];
    TD_TRY(td_expect_type(prep, table, type));
    TD_TRY(td_expect_rank(prep, table, width ? 2 : 1, width ? 2 : 1));
    *count = (size_t)table->shape.dims[0];
    return width > 0 ? td_expect_shape(prep, table, &TD_SHAPE(table->shape.dims[0], width)) : TD_OK;
}

static td_status read_source(td_prep *prep, td_forest_source *source) {
    const td_tensor *const *inputs = prep->inputs, *x = inputs[TD_ENSEMBLE_INPUT];
    TD_TRY(td_expect_rank(prep, x, 2, 2));
    *source = (td_forest_source){inputs[TD_ENSEMBLE_TREES]->data,
                                 inputs[TD_ENSEMBLE_SPLITS]->data,
                                 inputs[TD_ENSEMBLE_NUMBERS]->data,
                                 inputs[TD_ENSEMBLE_LEAVES]->data,
                                 inputs[TD_ENSEMBLE_BASE]->data,
                                 .takes_doubles = x->type == TD_FP64,
                                 .zero = (float)td_attr_real(prep, "zero", 0)};
    TD_TRY(read_table(prep, TD_ENSEMBLE_TREES, TD_TYPE(INT32), sizeof(td_tree) / sizeof(int32_t),
                      &source->tree_count));
    TD_TRY(read_table(prep, TD_ENSEMBLE_SPLITS, TD_TYPE(INT32), sizeof(td_split) / sizeof(int32_t),
                      &source->split_count));
    TD_TRY(read_table(prep, TD_ENSEMBLE_NUMBERS, TD_TYPE(FP64), 0, &source->number_count));
    TD_TRY(read_table(prep, TD_ENSEMBLE_LEAVES, TD_TYPE(FP64), TD_ANY_SIZE, &source->leaf_count));
    TD_TRY(read_table(prep, TD_ENSEMBLE_BASE, TD_TYPE(FP64), 0, &source->output_count));
    source->width = (size_t)inputs[TD_ENSEMBLE_LEAVES]->shape.dims[1];
    TD_REQUIRE(prep, source->width, "its leaves have no values");
    return TD_OK;
}

static td_status prepare_ensemble(td_prep *prep) {
    const td_tensor *x = prep->inputs[TD_ENSEMBLE_INPUT];
    packing work = {0};
    TD_TRY(read_source(prep, &work.source));
    td_type type = td_declared_type(prep, 0, x->type) == TD_FP64 ? TD_FP64 : TD_FP32;
    TD_TRY(td_prep_output(prep, 0, type,
                          &TD_SHAPE(x->shape.dims[0], (int64_t)work.source.output_count)));

    TD_PARAMS(prep, td_prediction, self);
    *self = (td_prediction){
        .kernels = td_trees_for(prep->tier),
        .aggregate = (td_aggregate)td_attr_choice(prep, "aggregate", "SUM MIN MAX", 0),
        .rounding =
            (td_category_rounding)td_attr_choice(prep, "categories", "EXACT FLOOR TRUNCATE", 0),
        .divisor = td_attr_real(prep, "divisor", 1),
        .takes_doubles = work.source.takes_doubles,
        .gives_doubles = type == TD_FP64,
        .rows = (size_t)x->shape.dims[0],
        .feature_count = (size_t)x->shape.dims[1],
        .output_count = work.source.output_count};
    self->forest = share_forest(prep, &work);
    td_pool_clear(&work.pool);
    if (!self->forest)
        return prep->error->status;
    TD_REQUIRE(prep, self->feature_count >= self->forest->least_features,
               "its trees test feature %zu, and the rows of '%s' have %zu",
               self->forest->least_features - 1, x->name, self->feature_count);
    for (int i = TD_ENSEMBLE_TREES; i < TD_ENSEMBLE_OPERANDS; i++)
        td_prep_release(prep, i);
    td_prediction_plan(prep, self);
    td_rows_keep(prep, TD_ENSEMBLE_INPUT, TD_AXES_FROM(1));
    return TD_OK;
}

static void infer_ensemble(td_inference *inference) {
    td_shape x = td_data_shape(inference);
    td_type declared = inference->subgraph->values[inference->node->outputs[0]].tensor.type;
    td_infer_output(inference, 0, declared == TD_UNTYPED ? td_data_type(inference) : declared,
                    TD_SHAPE(td_known_size(&x, 0), td_input_count(inference, TD_ENSEMBLE_BASE)));
}

const td_op td_tree_ops[] = {
    {"TREE_ENSEMBLE", prepare_ensemble, TD_OPERANDS(TD_ENSEMBLE_OPERANDS, TD_ENSEMBLE_OPERANDS),
     .types = TD_TYPE(FP32) | TD_TYPE(FP64), .value_inputs = ~TD_INPUT(TD_ENSEMBLE_INPUT),
     .infer = infer_ensemble, .attributes = "aggregate divisor categories zero",
     .operands = "x, trees, splits, numbers, leaves, base -> y",
     .note = "See [trees.md](trees.md#the-operator)."},
    {0},
};
