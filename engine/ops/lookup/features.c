/* Operators that turn ids and text into features: lookups by key, hashes and n-grams. */
#include <stdlib.h>
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/lookup/fingerprint.h"
#include "engine/ops/lookup/keys.h"
#include "engine/ops/movement/walk.h"

/* The places of the inputs. */
enum { QUERIES, KEYS, VALUES };
enum { LSH_SEEDS, LSH_INPUT, LSH_WEIGHTS };

/* ---- UNIQUE ---- */

static td_status unique(td_run *run) {
    const td_tensor *input = run->inputs[0], *values = run->outputs[0], *places = run->outputs[1];
    size_t count = td_tensor_count(input), size = td_element_size(input), distinct = 0;
    td_key *keys = run->scratch;
    td_sort_keys(input, keys);
    /* First each element notes where its value first occurs. */
    TD_TRY(td_run_output(run, 1, *(const td_type *)run->params, &input->shape));
    for (size_t i = 0, first = 0; i < count; i++) {
        first = td_keys_equal(&keys[first], &keys[i]) ? first : i;
        distinct += first == i;
        td_store_index(places, keys[i].position, (int64_t)keys[first].position);
    }
    TD_TRY(td_run_output(run, 0, input->type, &TD_SHAPE((int64_t)distinct)));
    for (size_t i = 0, written = 0; i < count; i++) {
        size_t first = (size_t)td_tensor_int(places, i);
        td_store_index(places, i, first == i ? (int64_t)written : td_tensor_int(places, first));
        if (first == i)
            memcpy((char *)values->data + written++ * size, (char *)input->data + i * size, size);
    }
    return TD_OK;
}

static td_status prepare_unique(td_prep *prep) {
    const td_tensor *input = prep->inputs[0];
    TD_TRY(td_expect_rank(prep, input, 1, 1));
    TD_TRY(td_output_from(prep, 0, input, &input->shape));
    TD_TRY(td_index_output(prep, 1, TD_INT32, &input->shape));
    TD_PARAMS(prep, td_type, index_type);
    *index_type = prep->outputs[1]->type;
    prep->action.run = unique;
    prep->action.scratch_bytes = td_tensor_count(input) * sizeof(td_key);
    return TD_OK;
}

/* ---- HASHTABLE_LOOKUP ---- */

static int compare_ids(const void *left, const void *right) {
    int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    return (a > b) - (a < b);
}

static td_status look_up(td_run *run) {
    const td_tensor *values = run->inputs[VALUES];
    const int32_t *queries = run->inputs[QUERIES]->data, *keys = run->inputs[KEYS]->data;
    size_t bytes = (size_t)td_byte_stride(values, 0), key_count = (size_t)values->shape.dims[0];
    char *to = run->outputs[0]->data;
    uint8_t *hits = run->outputs[1]->data;
    for (size_t i = 0, count = td_tensor_count(run->inputs[QUERIES]); i < count; i++, to += bytes) {
        const int32_t *key = bsearch(&queries[i], keys, key_count, sizeof *keys, compare_ids);
        hits[i] = key != NULL;
        if (key)
            memcpy(to, (const char *)values->data + (size_t)(key - keys) * bytes, bytes);
        else
            memset(to, 0, bytes);
    }
    return TD_OK;
}

static td_status prepare_hashtable_lookup(td_prep *prep) {
    const td_tensor *queries = prep->inputs[QUERIES], *keys = prep->inputs[KEYS],
                    *values = prep->inputs[VALUES];
    TD_TRY(td_expect_type(prep, queries, TD_TYPE(INT32)));
    TD_TRY(td_expect_type(prep, keys, TD_TYPE(INT32)));
    TD_TRY(td_expect_rank(prep, values, 1, TD_MAX_RANK));
    TD_TRY(td_expect_shape(prep, keys, &TD_SHAPE(values->shape.dims[0])));
    td_shape shape = queries->shape;
    TD_TRY(td_append_dims(prep, &shape, &values->shape, 1, values->shape.rank));
    prep->action.run = look_up;
    td_rows_keep(prep, QUERIES, 0);
    TD_TRY(td_output_from(prep, 0, values, &shape));
    return td_prep_output(prep, 1, TD_UINT8, &queries->shape);
}

/* ---- LSH_PROJECTION ---- */

/* The sign of the weighted sum of the hashes of each row, with the seed before it. */
static bool projected_bit(const td_run *run, float seed) {
    const td_tensor *input = run->inputs[LSH_INPUT],
                    *weights = run->input_count > LSH_WEIGHTS ? run->inputs[LSH_WEIGHTS] : NULL;
    size_t bytes = (size_t)td_byte_stride(input, 0);
    char *key = run->scratch;
    memcpy(key, &seed, sizeof seed);
    double score = 0;
    for (size_t row = 0; row < (size_t)input->shape.dims[0]; row++) {
        memcpy(key + sizeof seed, (const char *)input->data + row * bytes, bytes);
        int64_t hash = (int64_t)td_fingerprint(key, sizeof seed + bytes);
        score += (double)hash * (weights ? (double)((const float *)weights->data)[row] : 1);
    }
    return score > 0;
}

static td_status project(td_run *run) {
    const bool *is_dense = run->params;
    const float *seeds = run->inputs[LSH_SEEDS]->data;
    uint32_t *to = run->outputs[0]->data;
    int64_t bits = *is_dense ? 1 : run->inputs[LSH_SEEDS]->shape.dims[1];
    for (size_t i = 0, count = td_tensor_count(run->outputs[0]); i < count; i++) {
        to[i] = *is_dense ? 0 : (uint32_t)i; /* Keeps the functions' signatures apart. */
        for (int64_t bit = 0; bit < bits; bit++)
            to[i] = to[i] << 1 | projected_bit(run, *seeds++);
    }
    return TD_OK;
}

static td_status prepare_lsh_projection(td_prep *prep) {
    const td_tensor *seeds = prep->inputs[LSH_SEEDS], *input = prep->inputs[LSH_INPUT];
    const td_tensor *weights = td_prep_input(prep, LSH_WEIGHTS);
    TD_TRY(td_expect_type(prep, seeds, TD_TYPE(FP32)));
    TD_TRY(td_expect_rank(prep, seeds, 2, 2));
    TD_TRY(td_expect_rank(prep, input, 1, TD_MAX_RANK));
    TD_REQUIRE(prep, td_tensor_count(input), "'%s' is empty; expected rows to hash", input->name);
    TD_REQUIRE(prep, seeds->shape.dims[1] <= 32,
               "'%s' has seeds for %" PRId64 " bits; expected at most 32", seeds->name,
               seeds->shape.dims[1]);
    if (weights) {
        TD_TRY(td_expect_type(prep, weights, TD_TYPE(FP32)));
        TD_TRY(td_expect_shape(prep, weights, &TD_SHAPE(input->shape.dims[0])));
    }
    TD_PARAMS(prep, bool, is_dense);
    *is_dense = td_attr_choice(prep, "type", "SPARSE DENSE", 0);
    prep->action.run = project;
    prep->action.scratch_bytes = sizeof(float) + (size_t)td_byte_stride(input, 0);
    int64_t count = (int64_t)td_shape_span(&seeds->shape, 0, *is_dense ? 2 : 1);
    return td_prep_output(prep, 0, TD_INT32, &TD_SHAPE(count));
}

/* ---- SKIP_GRAM ---- */

enum { MAX_GRAM_WORDS = 64 };

typedef struct gram_rule {
    size_t least, most; /* Words. */
    size_t reach;       /* From one word to the next. */
} gram_rule;

typedef struct gram_search {
    td_run *run;
    const td_string *words;
    size_t word_count, found;
    td_string *grams; /* NULL while only counting. */
    td_string chosen[MAX_GRAM_WORDS];
} gram_search;

static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

/* Counts them, and lists them unless `words` is NULL. */
static size_t split_words(td_string text, td_string *words) {
    size_t count = 0;
    for (size_t start = 0, end = 0; start < text.size; start = ++end) {
        while (end < text.size && !is_space(text.data[end]))
            end++;
        if (end > start && words)
            words[count] = (td_string){text.data + start, end - start};
        count += end > start;
    }
    return count;
}

static td_status join_chosen(gram_search *search, size_t length, td_string *gram) {
    size_t size = length - 1;
    for (size_t i = 0; i < length; i++)
        size += search->chosen[i].size;
    char *to = td_run_alloc(search->run, size + 1, 1);
    if (!to)
        return search->run->error->status;
    *gram = (td_string){to, size};
    for (size_t i = 0; i < length; i++) {
        memcpy(to, search->chosen[i].data, search->chosen[i].size);
        to += search->chosen[i].size;
        *to++ = ' ';
    }
    return TD_OK;
}

/* Extends the `length` chosen words by each of words `first` up to `end`. Longer grams come before
 * their beginnings. Their number can grow exponentially, so each counts as a turn of a loop. */
static td_status extend_gram(gram_search *search, size_t length, size_t first, size_t end) {
    const gram_rule *rule = search->run->params;
    for (size_t at = first; at < TD_MIN(end, search->word_count); at++) {
        if (!search->grams)
            TD_TRY(td_run_count_iteration(search->run));
        search->chosen[length] = search->words[at];
        if (length + 1 < rule->most)
            TD_TRY(extend_gram(search, length + 1, at + 1, at + 1 + rule->reach));
        if (length + 1 >= rule->least && search->grams)
            TD_TRY(join_chosen(search, length + 1, &search->grams[search->found]));
        search->found += length + 1 >= rule->least;
    }
    return TD_OK;
}

static td_status list_grams(td_run *run) {
    const gram_rule *rule = run->params;
    td_string text = *(const td_string *)run->inputs[0]->data;
    size_t count = split_words(text, NULL);
    if (count < rule->most)
        return td_run_output(run, 0, TD_STRING, &TD_SHAPE(0));
    td_string *words = td_run_alloc(run, count, sizeof *words);
    if (!words)
        return run->error->status;
    gram_search search = {.run = run, .words = words, .word_count = split_words(text, words)};
    TD_TRY(extend_gram(&search, 0, 0, count));
    TD_TRY(td_run_output(run, 0, TD_STRING, &TD_SHAPE((int64_t)search.found)));
    search.grams = run->outputs[0]->data;
    search.found = 0;
    return extend_gram(&search, 0, 0, count);
}

static td_status prepare_skip_gram(td_prep *prep) {
    TD_PARAMS(prep, gram_rule, rule);
    rule->most = (size_t)td_attr_int(prep, "ngram_size", 1, 1, MAX_GRAM_WORDS);
    rule->least = td_attr_flag(prep, "include_all_ngrams", false) ? 1 : rule->most;
    rule->reach = (size_t)td_attr_int(prep, "max_skip_size", 0, 0, INT32_MAX) + 1;
    prep->action.run = list_grams;
    return td_expect_scalar(prep, prep->inputs[0], TD_STRING);
}

#define TWO_OUTPUTS .min_outputs = 2, .max_outputs = 2

const td_op td_features_ops[] = {
    {"UNIQUE", prepare_unique, TD_OPERANDS(1, 1), TWO_OUTPUTS, .types = TD_TYPES_ANY,
     .flags = TD_OP_SHAPES_AT_RUN, .attributes = "", .operands = "x -> values, indices",
     .note = "Values keep the order in which they first occur."},
    {"HASHTABLE_LOOKUP", prepare_hashtable_lookup, TD_OPERANDS(3, 3), TWO_OUTPUTS,
     .types = TD_TYPES_ANY, .typed_input = VALUES, .attributes = "",
     .operands = "queries, keys, values -> y, hits",
     .note = "The keys ascend. A miss gives zero bytes, or an empty string."},
    {"LSH_PROJECTION", prepare_lsh_projection, TD_OPERANDS(2, 3), .types = TD_TYPES_PLAIN,
     .typed_input = LSH_INPUT, .attributes = "type", .operands = "seeds, x, weights? -> y",
     .note = "`type` is SPARSE or DENSE."},
    {"SKIP_GRAM", prepare_skip_gram, TD_OPERANDS(1, 1), .types = TD_TYPE(STRING),
     .flags = TD_OP_SHAPES_AT_RUN, .attributes = "ngram_size max_skip_size include_all_ngrams",
     .operands = "text -> grams",
     .note =
         "Up to 64 words to a gram. Unlike LiteRT, it keeps a first word that follows a space."},
    {0},
};
