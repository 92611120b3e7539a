/* A model file of any format, from loading through to runs on inputs that are made up for it. */
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "engine/run/model.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_INPUT_BYTES = 64 << 10, MOST_SIGNATURES = 3, JOBS = 3 };

static const td_limits limits = {
    .model_bytes = 1 << 20, .run_bytes = 256 << 10, .loop_iterations = 20, .subgraph_depth = 4};

/* Tame values get past an operator's checks of its shapes and indices; wild ones try them. */
typedef enum temper { TAME, EDGES, NOISE, TEMPER_COUNT } temper;

static void make_element(td_type type, temper mood, uint64_t *random, char *element) {
    static const td_string words[] = {{"", 0}, {"a", 1}, {"b", 1}, {"two words", 9}, {"\xff\0", 2}};
    uint64_t bits = mood == NOISE   ? fuzz_random(random)
                    : mood == EDGES ? (uint64_t)fuzz_integer(random)
                                    : fuzz_below(random, 3);
    double real = mood == EDGES ? fuzz_real(random) : (double)bits / 2;
    if (type == TD_STRING)
        memcpy(element, &FUZZ_PICK(random, words), sizeof(td_string));
    else if (type == TD_BOOL)
        *element = (char)(bits & 1);
    else if (type == TD_FP32 && mood != NOISE)
        memcpy(element, &(float){(float)real}, sizeof(float));
    else if (type == TD_FP64 && mood != NOISE)
        memcpy(element, &real, sizeof real);
    else
        memcpy(element, &bits, td_types[type].size);
}

/* Free axes get `free_size`, or those of the port's example for TD_ANY_SIZE. */
static bool make_input(const td_port *port, int64_t rows, int64_t free_size, uint64_t *random,
                       td_pool *pool, td_tensor *input, td_error *error) {
    *input = (td_tensor){.type = port->type, .shape = port->example};
    for (int axis = 0; axis < port->shape.rank; axis++)
        if (port->shape.dims[axis] == TD_ANY_SIZE && free_size != TD_ANY_SIZE)
            input->shape.dims[axis] = free_size;
    if (rows)
        input->shape.dims[0] = rows;
    if (td_shape_check(&input->shape, error) != TD_OK)
        return false;
    if (td_tensor_bytes(input) > MOST_INPUT_BYTES)
        return td_fail(error, TD_OVER_LIMIT, "the input is too large") == TD_OK;
    size_t count = td_tensor_count(input), size = td_types[input->type].size;
    if (!(input->data = td_pool_alloc(pool, count, size)))
        return td_fail_memory(error) == TD_OK;
    temper mood = (temper)fuzz_below(random, TEMPER_COUNT);
    for (size_t i = 0; i < count; i++)
        make_element(input->type, mood, random, (char *)input->data + i * size);
    return true;
}

/* The first two jobs have the example's shapes, so that their rows can merge. */
static bool make_job(const td_signature *signature, int index, uint64_t *random, td_pool *pool,
                     td_job *job) {
    static const int64_t free_sizes[] = {0, 1, 2, 3, 5, 17};
    td_tensor *inputs = TD_POOL_NEW(pool, td_tensor, (size_t)signature->input_count);
    job->inputs = inputs;
    job->outputs = TD_POOL_NEW(pool, td_tensor, (size_t)signature->output_count);
    if (!inputs || !job->outputs)
        return td_fail_memory(job->error) == TD_OK;
    int64_t rows = signature->takes_rows ? 1 + (index == 1) : 0;
    for (int i = 0; i < signature->input_count; i++)
        if (!make_input(&signature->inputs[i], rows,
                        index < 2 ? TD_ANY_SIZE : FUZZ_PICK(random, free_sizes), random, pool,
                        &inputs[i], job->error))
            return false;
    return true;
}

static void note_job(const td_signature *signature, const td_job *job, fuzz_outcome *outcome) {
    bool is_answered = fuzz_note_status(outcome, job->error->status, job->error);
    outcome->answers += is_answered;
    for (int i = 0; i < signature->output_count; i++) {
        if (is_answered) {
            FUZZ_REQUIRE(job->outputs[i].type == signature->outputs[i].type);
            fuzz_note_tensor(outcome, &job->outputs[i]);
        }
        FUZZ_REQUIRE(is_answered || !job->outputs[i].data);
        free(job->outputs[i].data);
    }
}

static void run_signature(td_model *model, int index, td_state *state, td_workspace *workspace,
                          uint64_t *random, fuzz_outcome *outcome) {
    const td_signature *signature = &td_model_describe(model)->signatures[index];
    td_pool pool = {0};
    td_job jobs[JOBS];
    td_error errors[JOBS];
    size_t count = 0;
    for (int i = 0; i < JOBS; i++) {
        errors[i].status = TD_OK;
        jobs[count] = (td_job){.state = i ? state : NULL, .error = &errors[i]};
        if (make_job(signature, i, random, &pool, &jobs[count]))
            count++;
        else
            fuzz_note_status(outcome, errors[i].status, &errors[i]);
    }
    td_model_run(model, index, jobs, count, workspace);
    for (size_t i = 0; i < count; i++)
        note_job(signature, &jobs[i], outcome);
    td_pool_clear(&pool);
}

/* A tier that the CPU lacks gives its best. */
static void select_tier(unsigned choice) {
    char names[128];
    const char *tiers[8];
    size_t count = 0;
    strncpy(names, td_engine_tiers(), sizeof names - 1)[sizeof names - 1] = '\0';
    for (char *rest = names; rest && count < TD_COUNT_OF(tiers);)
        tiers[count++] = strsep(&rest, " ");
    FUZZ_REQUIRE(td_engine_select_tier(tiers[choice % count], &(td_error){0}) == TD_OK);
}

void fuzz_model(td_string input, unsigned variant, fuzz_outcome *outcome) {
    select_tier(variant);
    td_model_options options = {
        .exact = variant & 1, .disabled_passes = variant % 8 < 6 ? NULL : "all", .limits = limits};
    td_model *model;
    td_error error;
    if (!fuzz_note_status(
            outcome, td_model_load_bytes(input.data, input.size, &options, &model, &error), &error))
        return;
    const td_model_info *info = td_model_describe(model);
    td_workspace *workspace = td_workspace_new();
    td_state *state = info->is_stateful ? td_state_new(model) : NULL;
    uint64_t random = variant;
    if (!workspace || (info->is_stateful && !state))
        outcome->ran_out_of_memory = true;
    else
        for (int i = 0; i < TD_MIN(info->signature_count, MOST_SIGNATURES); i++)
            run_signature(model, i, state, workspace, &random, outcome);
    td_state_free(state);
    td_workspace_free(workspace);
    td_model_free(model);
}
