/* Operators that run subgraphs. They have effects whenever a subgraph does, so they all say so. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"

/* The places of the inputs. */
enum { CONDITION, FIRST_ARGUMENT };

typedef struct flow_params {
    int first, second; /* Subgraphs: then and else, or condition and body. */
} flow_params;

/* Reads an attribute that names a subgraph, which takes the node's inputs from `first_input` on. */
static td_status read_subgraph(td_prep *prep, const char *attribute, int first_input,
                               int output_count, int *index) {
    *index = (int)td_attr_int(prep, attribute, -1, 0, INT32_MAX);
    const td_subgraph *subgraph = td_prep_subgraph(prep, *index);
    TD_REQUIRE(prep, subgraph, "%s is %d, and there is no such subgraph", attribute, *index);
    int input_count = prep->input_count - first_input;
    TD_REQUIRE(prep, subgraph->input_count == input_count && subgraph->output_count == output_count,
               "subgraph %d has %d inputs and %d outputs; expected %d and %d", *index,
               subgraph->input_count, subgraph->output_count, input_count, output_count);
    for (int i = 0; i < input_count; i++) {
        td_type declared = subgraph->values[subgraph->inputs[i]].tensor.type;
        if (declared != TD_UNTYPED)
            TD_TRY(td_expect_type(prep, prep->inputs[first_input + i], 1u << declared));
    }
    /* Room for the arguments and the results. */
    prep->action.scratch_bytes = (size_t)(input_count + prep->output_count) * sizeof(td_tensor);
    return TD_OK;
}

static td_tensor *list_arguments(const td_run *run, int first_input) {
    td_tensor *arguments = run->scratch;
    for (int i = first_input; i < run->input_count; i++)
        arguments[i - first_input] = *run->inputs[i];
    return arguments;
}

static void free_all(td_tensor *tensors, int count) {
    for (int i = 0; i < count; i++)
        free(tensors[i].data);
}

static td_status copy_to_outputs(td_run *run, const td_tensor *results) {
    for (int i = 0; i < run->output_count; i++) {
        td_tensor *output = run->outputs[i];
        if (output->type == TD_UNTYPED && !output->quant.count)
            output->quant = results[i].quant;
        TD_TRY(td_run_output(run, i, results[i].type, &results[i].shape));
        memcpy(output->data, results[i].data, td_tensor_bytes(output));
    }
    return TD_OK;
}

static td_status call(td_run *run, int subgraph, int first_input) {
    td_tensor *arguments = list_arguments(run, first_input);
    td_tensor *results = arguments + run->input_count - first_input;
    TD_TRY(td_run_subgraph(run, subgraph, arguments, results));
    td_status status = copy_to_outputs(run, results);
    free_all(results, run->output_count);
    return status;
}

static td_status run_composite(td_run *run) {
    return call(run, *(const int *)run->params, 0);
}

static td_status prepare_composite(td_prep *prep) {
    TD_PARAMS(prep, int, subgraph);
    prep->action.run = run_composite;
    return read_subgraph(prep, "decomposition_subgraph_index", 0, prep->output_count, subgraph);
}

static td_status run_if(td_run *run) {
    const flow_params *params = run->params;
    return call(run, td_tensor_int(run->inputs[CONDITION], 0) ? params->first : params->second,
                FIRST_ARGUMENT);
}

static td_status prepare_if(td_prep *prep) {
    TD_PARAMS(prep, flow_params, params);
    prep->action.run = run_if;
    TD_TRY(td_expect_scalar(prep, prep->inputs[CONDITION], TD_BOOL));
    TD_TRY(read_subgraph(prep, "then_subgraph_index", FIRST_ARGUMENT, prep->output_count,
                         &params->first));
    return read_subgraph(prep, "else_subgraph_index", FIRST_ARGUMENT, prep->output_count,
                         &params->second);
}

static td_status test_condition(td_run *run, int subgraph, const td_tensor *values, bool *holds) {
    td_tensor answer;
    TD_TRY(td_run_subgraph(run, subgraph, values, &answer));
    bool is_flag = answer.type == TD_BOOL && td_tensor_count(&answer) == 1;
    *holds = is_flag && td_tensor_int(&answer, 0);
    free(answer.data);
    if (!is_flag)
        return td_run_fail(run, "the condition is %s%s; expected one BOOL",
                           td_types[answer.type].name, td_shape_text(&answer.shape).text);
    return TD_OK;
}

/* `*owned` counts the values that the body made, and that the caller has to free. */
static td_status iterate(td_run *run, td_tensor *values, int *owned) {
    const flow_params *params = run->params;
    td_tensor *next = values + run->input_count;
    for (;;) {
        bool goes_on;
        TD_TRY(test_condition(run, params->first, values, &goes_on));
        if (!goes_on)
            return copy_to_outputs(run, values);
        TD_TRY(td_run_count_iteration(run));
        TD_TRY(td_run_subgraph(run, params->second, values, next));
        free_all(values, *owned);
        *owned = run->input_count;
        memcpy(values, next, (size_t)*owned * sizeof *values);
    }
}

static td_status run_while(td_run *run) {
    td_tensor *values = list_arguments(run, 0);
    int owned = 0;
    td_status status = iterate(run, values, &owned);
    free_all(values, owned);
    return status;
}

static td_status prepare_while(td_prep *prep) {
    TD_REQUIRE(prep, prep->input_count == prep->output_count,
               "it has %d inputs and %d outputs; expected as many of each", prep->input_count,
               prep->output_count);
    TD_PARAMS(prep, flow_params, params);
    prep->action.run = run_while;
    TD_TRY(read_subgraph(prep, "cond_subgraph_index", 0, 1, &params->first));
    return read_subgraph(prep, "body_subgraph_index", 0, prep->output_count, &params->second);
}

static td_status do_nothing(td_run *run) {
    (void)run;
    return TD_OK;
}

/* The subgraph ran when the model was loaded, and made its initial state. */
static td_status prepare_call_once(td_prep *prep) {
    int subgraph;
    TD_TRY(read_subgraph(prep, "init_subgraph_index", 0, 0, &subgraph));
    TD_REQUIRE(prep, subgraph > 0, "init_subgraph_index is 0, the main graph; expected another");
    prep->action.run = do_nothing;
    return TD_OK;
}

#define CALLS(least_inputs)                                                                        \
    TD_OPERANDS(least_inputs, TD_MANY), .max_outputs = TD_MANY,                                    \
                                        .flags = TD_OP_EFFECTS | TD_OP_SHAPES_AT_RUN
#define ANY_VALUE (TD_TYPES_ANY | TD_TYPE(RESOURCE))

const td_op td_flow_ops[] = {
    {"IF", prepare_if, CALLS(1), .types = TD_TYPE(BOOL),
     .attributes = "then_subgraph_index else_subgraph_index",
     .operands = "condition, x... -> y..."},
    {"WHILE", prepare_while, CALLS(0), .types = ANY_VALUE,
     .attributes = "cond_subgraph_index body_subgraph_index", .operands = "x... -> y...",
     .note = "Shapes may change from turn to turn. A run's turns are limited."},
    {"STABLEHLO_COMPOSITE", prepare_composite, CALLS(0), .types = ANY_VALUE,
     .attributes = "decomposition_subgraph_index", .operands = "x... -> y...",
     .note = "Runs as its decomposition."},
    {"CALL_ONCE", prepare_call_once, TD_NO_OUTPUTS, .flags = TD_OP_EFFECTS,
     .attributes = "init_subgraph_index", .operands = "->",
     .note = "The subgraph runs when the model is loaded, and makes its initial state."},
    {0},
};
