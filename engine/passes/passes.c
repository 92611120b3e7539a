#include "engine/passes/passes.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/buffer.h"
#include "engine/passes/rewrite.h"

/* In the order in which they run. Those with no function are the planner's, and those with no
 * name are earlier runs of another. */
static const struct {
    const char *name;
    td_pass bit;
    td_pass_fn *run;
} passes[] = {
    {"composites", TD_PASS_COMPOSITES, td_inline_composites},
    {NULL, TD_PASS_DEAD_CODE, td_remove_dead_code},
    {NULL, TD_PASS_CONSTANTS, td_fold_constants_but_weights},
    {"formulas", TD_PASS_FORMULAS, td_fuse_formulas},
    {"attention", TD_PASS_ATTENTION, td_fuse_attention},
    {NULL, TD_PASS_DEAD_CODE, td_remove_dead_code},
    {"layout", TD_PASS_LAYOUT, td_cancel_transposes},
    {NULL, TD_PASS_DEAD_CODE, td_remove_dead_code},
    {NULL, TD_PASS_CONSTANTS, td_fold_constants_but_weights},
    {"scales", TD_PASS_SCALES, td_fold_scales},
    {"qdq", TD_PASS_QDQ, td_fold_qdq},
    {NULL, TD_PASS_DEAD_CODE, td_remove_dead_code},
    {"constants", TD_PASS_CONSTANTS, td_fold_constants},
    {"pads", TD_PASS_PADS, td_absorb_pads},
    {"activations", TD_PASS_ACTIVATIONS, td_absorb_activations},
    {"requantisation", TD_PASS_REQUANTISATION, td_absorb_requantisation},
    {"dead-code", TD_PASS_DEAD_CODE, td_remove_dead_code},
    {"views", TD_PASS_VIEWS, NULL},
    {"in-place", TD_PASS_IN_PLACE, NULL},
    {"depth-first", TD_PASS_CHAINS, NULL},
};

static td_status fail_unknown(const char *word, size_t length, td_error *error) {
    td_buffer names = {0};
    for (size_t i = 0; i < TD_COUNT_OF(passes); i++)
        if (passes[i].name)
            td_buffer_format(&names, ", %s", passes[i].name);
    td_error_set(error, TD_INVALID, "there is no pass '%.*s'; expected all%s", (int)length, word,
                 names.failed ? "" : names.data);
    td_buffer_free(&names);
    return TD_INVALID;
}

static bool is_word(const char *word, size_t length, const char *name) {
    return name && strlen(name) == length && strncasecmp(word, name, length) == 0;
}

td_status td_passes_enabled(const char *disabled, unsigned *enabled, td_error *error) {
    *enabled = ~0u;
    for (const char *word = disabled; word && *(word += strspn(word, ", "));) {
        size_t length = strcspn(word, ", ");
        unsigned bits = is_word(word, length, "all") ? ~0u : 0;
        for (size_t i = 0; i < TD_COUNT_OF(passes); i++)
            if (is_word(word, length, passes[i].name))
                bits = passes[i].bit;
        if (!bits)
            return fail_unknown(word, length, error);
        *enabled &= ~bits;
        word += length;
    }
    return TD_OK;
}

static void index_values(td_rewrite *rewrite) {
    const td_subgraph *subgraph = rewrite->subgraph;
    for (int n = 0; n < subgraph->node_count; n++) {
        td_node *node = &subgraph->nodes[n];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] != TD_NO_VALUE)
                rewrite->readers[node->inputs[i]]++;
        for (int i = 0; i < node->output_count; i++)
            rewrite->producers[node->outputs[i]] = node;
    }
    for (int i = 0; i < subgraph->output_count; i++)
        rewrite->readers[subgraph->outputs[i]]++;
}

static void drop_removed_nodes(td_subgraph *subgraph) {
    int kept = 0;
    for (int n = 0; n < subgraph->node_count; n++)
        if (subgraph->nodes[n].op)
            subgraph->nodes[kept++] = subgraph->nodes[n];
    subgraph->node_count = kept;
}

static td_status run_pass(td_pass_fn *pass, td_program *program, td_subgraph *subgraph,
                          td_error *error) {
    size_t count = (size_t)subgraph->value_count + 1;
    td_rewrite rewrite = {
        .program = program,
        .graph = &program->graph,
        .subgraph = subgraph,
        .producers = calloc(count, sizeof(td_node *)),
        .readers = calloc(count, sizeof(int)),
        .error = error,
    };
    td_status status;
    if (rewrite.producers && rewrite.readers) {
        index_values(&rewrite);
        status = pass(&rewrite);
        drop_removed_nodes(subgraph);
    } else {
        status = td_fail_memory(error);
    }
    free(rewrite.producers);
    free(rewrite.readers);
    return status;
}

td_status td_passes_run(td_program *program, td_error *error) {
    for (size_t i = 0; i < TD_COUNT_OF(passes); i++)
        if (passes[i].run && (program->passes & passes[i].bit))
            for (int g = 0; g < program->graph.subgraph_count; g++)
                TD_TRY(run_pass(passes[i].run, program, &program->graph.subgraphs[g], error));
    return TD_OK;
}
