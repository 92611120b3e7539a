#include "engine/passes/passes.h"

#include <string.h>
#include <strings.h>

#include "base/buffer.h"
#include "engine/passes/rules.h"

static bool drop_unneeded(td_rewrite *self, const td_node *node) {
    return !td_is_needed(self, node);
}

/* In the order in which they run. Those with neither a rule nor folding are the planner's, and one
 * with no name is an earlier run of another. */
static const struct pass {
    const char *name;
    td_pass bit;
    td_rule *rule;
    td_constant_folding folding;
} passes[] = {
    {"dead-code", TD_PASS_DEAD_CODE, drop_unneeded, TD_FOLDS_NOTHING},
    {"composites", TD_PASS_COMPOSITES, td_inline_composite, TD_FOLDS_NOTHING},
    {NULL, TD_PASS_NARROW_WEIGHTS, td_gather_before_widening, TD_FOLDS_NOTHING},
    {NULL, TD_PASS_CONSTANTS, NULL, TD_FOLDS_ALL_BUT_WEIGHTS},
    {"narrow-weights", TD_PASS_NARROW_WEIGHTS, td_attach_block_scales, TD_FOLDS_NOTHING},
    {"formulas", TD_PASS_FORMULAS, td_fuse_formula, TD_FOLDS_ALL_BUT_WEIGHTS},
    {"shapes", TD_PASS_SHAPES, td_simplify_shapes, TD_FOLDS_ALL_BUT_WEIGHTS},
    {"attention", TD_PASS_ATTENTION, td_fuse_attention, TD_FOLDS_ALL_BUT_WEIGHTS},
    {"layout", TD_PASS_LAYOUT, td_move_transpose, TD_FOLDS_ALL_BUT_WEIGHTS},
    {"scales", TD_PASS_SCALES, td_fold_scale, TD_FOLDS_ALL_BUT_WEIGHTS},
    {"qdq", TD_PASS_QDQ, td_fold_qdq, TD_FOLDS_NOTHING},
    {"constants", TD_PASS_CONSTANTS, NULL, TD_FOLDS_ALL},
    {"pads", TD_PASS_PADS, td_absorb_pad, TD_FOLDS_NOTHING},
    {"enlarging", TD_PASS_ENLARGING, td_multiply_before_enlarging, TD_FOLDS_NOTHING},
    {"activations", TD_PASS_ACTIVATIONS, td_absorb_clamp, TD_FOLDS_NOTHING},
    {"projections", TD_PASS_PROJECTIONS, td_join_projections, TD_FOLDS_ALL},
    {"epilogues", TD_PASS_EPILOGUES, td_absorb_epilogue, TD_FOLDS_NOTHING},
    {"requantisation", TD_PASS_REQUANTISATION, td_absorb_requantisation, TD_FOLDS_NOTHING},
    {.name = "views", .bit = TD_PASS_VIEWS},
    {.name = "in-place", .bit = TD_PASS_IN_PLACE},
    {.name = "depth-first", .bit = TD_PASS_CHAINS},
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

td_status td_passes_run(td_program *program, td_error *error) {
    for (const struct pass *pass = passes; pass < passes + TD_COUNT_OF(passes); pass++) {
        td_constant_folding folding =
            program->passes & TD_PASS_CONSTANTS ? pass->folding : TD_FOLDS_NOTHING;
        if (!(program->passes & pass->bit) || (!pass->rule && folding == TD_FOLDS_NOTHING))
            continue;
        for (int g = 0; g < program->graph.subgraph_count; g++)
            TD_TRY(td_rewrite_subgraph(program, &program->graph.subgraphs[g], pass->rule, folding,
                                       error));
    }
    return TD_OK;
}
