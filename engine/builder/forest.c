#include "engine/builder/forest.h"

#include "engine/ops/trees/outline.h"

static void append(td_forest_draft *draft, td_buffer *list, const void *item, size_t size) {
    td_builder *b = draft->builder;
    if (list->size / sizeof(int32_t) >= TD_MAX_ELEMENTS / 2)
        td_build_fail(b, TD_OVER_LIMIT, "the trees' nodes pass the limit of 4 GiB");
    if (!td_build_afford(b, draft->trees.size + draft->splits.size + draft->numbers.size +
                                draft->leaves.size + size))
        return;
    td_buffer_append(list, item, size);
    td_build_allocated(b, !list->failed);
}

void td_draft_tree(td_forest_draft *draft, int32_t root, int32_t output) {
    append(draft, &draft->trees, &(td_tree){root, output}, sizeof(td_tree));
}

void td_draft_number(td_forest_draft *draft, double number) {
    append(draft, &draft->numbers, &number, sizeof number);
}

void td_draft_split(td_forest_draft *draft, td_split split) {
    size_t end = draft->numbers.size / sizeof(double);
    split.first = (int32_t)draft->numbers_taken;
    split.count = (int32_t)(end - draft->numbers_taken);
    draft->numbers_taken = end;
    append(draft, &draft->splits, &split, sizeof split);
}

void td_draft_value(td_forest_draft *draft, double value) {
    append(draft, &draft->leaves, &value, sizeof value);
}

static int build_table(td_builder *b, const td_buffer *list, td_type type, size_t row_bytes) {
    td_shape shape =
        TD_SHAPE((int64_t)(list->size / row_bytes), (int64_t)(row_bytes / td_types[type].size));
    return td_build_constant(b, type, shape, list->data);
}

/* A plan that fails only says that its shapes did not suit, which would let broken trees load. */
static bool check_trees(const td_forest_draft *draft, int x, size_t output_count) {
    td_builder *b = draft->builder;
    td_forest_source source = {.trees = (const td_tree *)draft->trees.data,
                               .tree_count = draft->trees.size / sizeof(td_tree),
                               .splits = (const td_split *)draft->splits.data,
                               .split_count = (size_t)td_draft_split_count(draft),
                               .number_count = draft->numbers_taken,
                               .leaf_count = (size_t)td_draft_leaf_count(draft),
                               .width = draft->width,
                               .output_count = output_count};
    td_pool pool = {0};
    td_forest_outline outline;
    td_shape shape = td_shape_of(b, x);
    int64_t width = td_known_size(&shape, 1);
    if (td_outline_forest(&source, &pool, &outline, b->error) == TD_OK && width != TD_ANY_SIZE &&
        outline.least_features > (size_t)width)
        td_build_fail(b, TD_INVALID, "its trees test feature %zu, and rows have %zu",
                      outline.least_features - 1, (size_t)width);
    td_pool_clear(&pool);
    return td_build_ok(b);
}

int td_build_forest(const td_forest_draft *draft, int x, const double *base, size_t output_count,
                    td_attrs attrs, td_type type) {
    td_builder *b = draft->builder;
    if (!td_build_ok(b) || !check_trees(draft, x, output_count))
        return TD_NO_VALUE;
    int inputs[TD_ENSEMBLE_OPERANDS] = {x};
    inputs[TD_ENSEMBLE_TREES] = build_table(b, &draft->trees, TD_INT32, sizeof(td_tree));
    inputs[TD_ENSEMBLE_SPLITS] = build_table(b, &draft->splits, TD_INT32, sizeof(td_split));
    inputs[TD_ENSEMBLE_NUMBERS] =
        td_build_constant(b, TD_FP64, TD_SHAPE((int64_t)draft->numbers_taken), draft->numbers.data);
    inputs[TD_ENSEMBLE_LEAVES] =
        build_table(b, &draft->leaves, TD_FP64, draft->width * sizeof(double));
    inputs[TD_ENSEMBLE_BASE] = td_build_constant(b, TD_FP64, TD_SHAPE((int64_t)output_count), base);
    return td_build_op(b,
                       &(td_call_spec){"TREE_ENSEMBLE", inputs, TD_ENSEMBLE_OPERANDS, attrs, type});
}

void td_forest_draft_free(td_forest_draft *draft) {
    td_buffer_free(&draft->trees);
    td_buffer_free(&draft->splits);
    td_buffer_free(&draft->numbers);
    td_buffer_free(&draft->leaves);
}
