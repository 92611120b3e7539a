/* FIND_KEY: the place of each element in a list of keys. */
#include <math.h>

#include "engine/ops/common/operands.h"
#include "engine/ops/lookup/keys.h"

enum { QUERIES, KEYS };

typedef struct dictionary {
    size_t nan_position; /* All NaNs are one key, whatever their bits. */
    td_key keys[];
} dictionary;

typedef struct search {
    const dictionary *dictionary;
    size_t count;
    bool is_required;
} search;

static bool is_nan(const td_tensor *tensor, size_t at) {
    return td_types[tensor->type].is_float && isnan(td_tensor_real(tensor, at));
}

static void sort_dictionary(void *memory, const void *context) {
    dictionary *self = memory;
    td_sort_keys(context, self->keys);
    while (self->nan_position < td_tensor_count(context) && !is_nan(context, self->nan_position))
        self->nan_position++;
}

static td_status refuse_query(td_run *run, size_t at) {
    const td_tensor *queries = run->inputs[QUERIES];
    if (queries->type == TD_STRING)
        return td_run_fail(run, "'%.*s' is no known category",
                           TD_QUOTE(((const td_string *)queries->data)[at]));
    return td_run_fail(run, "%.17g is no known category",
                       td_types[queries->type].is_float ? td_tensor_real(queries, at)
                                                        : (double)td_tensor_int(queries, at));
}

static td_status find_keys(td_run *run) {
    const search *self = run->params;
    const td_tensor *queries = run->inputs[QUERIES];
    int32_t *positions = run->outputs[0]->data;
    for (size_t i = 0, count = td_tensor_count(queries); i < count; i++) {
        const td_key *key = td_find_key(self->dictionary->keys, self->count, queries, i);
        size_t position = is_nan(queries, i) ? self->dictionary->nan_position
                          : key              ? key->position
                                             : self->count;
        if (position == self->count && self->is_required)
            return refuse_query(run, i);
        positions[i] = (int32_t)position;
    }
    return TD_OK;
}

static td_status prepare_find_key(td_prep *prep) {
    const td_tensor *queries = prep->inputs[QUERIES], *keys = prep->inputs[KEYS];
    TD_TRY(td_expect_type(prep, queries, 1u << keys->type));
    TD_REQUIRE(prep, td_prep_is_constant(prep, KEYS), "its keys are not constant");
    TD_PARAMS(prep, search, self);
    self->count = td_tensor_count(keys);
    self->is_required = td_attr_flag(prep, "required", false);
    self->dictionary = td_prep_shared(prep, 0, sizeof(dictionary) + self->count * sizeof(td_key),
                                      sort_dictionary, keys);
    if (!self->dictionary)
        return prep->error->status;
    prep->action.run = find_keys;
    td_rows_keep(prep, QUERIES, 0);
    return td_prep_output(prep, 0, TD_INT32, &queries->shape);
}

static void infer_find_key(td_inference *inference) {
    td_infer_output(inference, 0, TD_INT32, td_data_shape(inference));
}

const td_op td_dictionary_ops[] = {
    {"FIND_KEY", prepare_find_key, TD_OPERANDS(2, 2),
     .types = TD_TYPE(INT64) | TD_TYPE(FP32) | TD_TYPE(FP64) | TD_TYPE(STRING),
     .value_inputs = TD_INPUT(KEYS), .infer = infer_find_key, .attributes = "required",
     .operands = "x, keys -> positions",
     .note = "What is not found gets the number of keys, or fails the run if `required`."},
    {0},
};
