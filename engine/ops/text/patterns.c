/* Regular expressions, as ONNX takes them from RE2. PCRE2's DFA matcher never backtracks and, like
 * ONNX Runtime's tokeniser, takes the longest match. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "engine/ops/common/operands.h"
#include "engine/ops/text/pieces.h"

enum { WORKSPACE_INTS = 1 << 14, MAX_SEPARATORS = 64, MESSAGE_BYTES = 128 };

typedef struct patterns {
    pcre2_code *codes[MAX_SEPARATORS];
    size_t count;
    /* For REGEX_TOKENS. */
    bool are_separators, has_marks;
    size_t least_characters;
    td_string filler;
} patterns;

/* Compiled patterns lie in the action's own memory, and go with it. */
static void *allocate(size_t bytes, void *prep) {
    return td_prep_alloc(prep, bytes, 1);
}

static void keep(void *memory, void *prep) {
    (void)memory;
    (void)prep;
}

static td_status compile(td_prep *prep, patterns *self, td_string pattern, uint32_t options) {
    pcre2_general_context *memory = pcre2_general_context_create(allocate, keep, prep);
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    if (!context)
        return prep->error->status;
    int fault;
    PCRE2_SIZE offset;
    options |= PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NO_AUTO_POSSESS | PCRE2_NEVER_BACKSLASH_C;
    if ((self->codes[self->count++] = pcre2_compile((PCRE2_SPTR)pattern.data, pattern.size, options,
                                                    &fault, &offset, context)))
        return TD_OK;
    if (fault == PCRE2_ERROR_HEAP_FAILED)
        return td_fail_memory(prep->error);
    PCRE2_UCHAR message[MESSAGE_BYTES];
    pcre2_get_error_message(fault, message, sizeof message);
    return td_prep_fail(prep, "the pattern '%.*s' is not valid: %s", TD_QUOTE(pattern),
                        (const char *)message);
}

/* Sets `found` to the first match from byte `start` on, or to no data. The text is checked to be
 * UTF-8 when `start` is 0. */
static td_status search(td_run *run, pcre2_match_data *result, const pcre2_code *code,
                        td_string text, size_t start, uint32_t options, td_string *found) {
    const char *bytes = text.size ? text.data : "";
    int outcome = pcre2_dfa_match(code, (PCRE2_SPTR)bytes, text.size, start,
                                  options | (start ? PCRE2_NO_UTF_CHECK : 0), result, NULL,
                                  run->scratch, WORKSPACE_INTS);
    const PCRE2_SIZE *ends = pcre2_get_ovector_pointer(result);
    *found = outcome >= 0 ? td_text_between(bytes + ends[0], bytes + ends[1]) : (td_string){0};
    if (outcome >= 0 || outcome == PCRE2_ERROR_NOMATCH)
        return TD_OK;
    if (outcome == PCRE2_ERROR_NOMEMORY)
        return td_fail_memory(run->error);
    PCRE2_UCHAR message[MESSAGE_BYTES];
    pcre2_get_error_message(outcome, message, sizeof message);
    return td_run_fail(run, "a string cannot be matched: %s", (const char *)message);
}

/* ---- REGEX_FULL_MATCH ---- */

static td_status match_whole(td_run *run) {
    const patterns *self = run->params;
    pcre2_match_data *result = pcre2_match_data_create(1, NULL);
    td_status status = result ? TD_OK : td_fail_memory(run->error);
    for (size_t i = 0; status == TD_OK && i < td_tensor_count(run->inputs[0]); i++) {
        td_string text = ((const td_string *)run->inputs[0]->data)[i], found;
        status = search(run, result, self->codes[0], text, 0, 0, &found);
        ((uint8_t *)run->outputs[0]->data)[i] = found.data && found.size == text.size;
    }
    pcre2_match_data_free(result);
    return status;
}

static td_status prepare_match(td_prep *prep) {
    TD_PARAMS(prep, patterns, self);
    TD_TRY(compile(prep, self, td_text(td_attr_text(prep, "pattern", "")), PCRE2_ANCHORED));
    prep->action.run = match_whole;
    prep->action.scratch_bytes = WORKSPACE_INTS * sizeof(int);
    td_rows_keep(prep, 0, 0);
    return td_prep_output(prep, 0, TD_BOOL, &prep->inputs[0]->shape);
}

/* ---- REGEX_TOKENS ---- */

static bool is_long_enough(const patterns *self, td_string token) {
    size_t characters = 0;
    for (size_t i = 0; i < token.size; i++)
        characters += (token.data[i] & 0xc0) != 0x80;
    return characters >= self->least_characters;
}

/* Each separator cuts what those before it have left. */
static td_status cut_by(td_run *run, pcre2_match_data *result, size_t pattern, td_string text,
                        td_pieces *pieces) {
    const patterns *self = run->params;
    if (!is_long_enough(self, text))
        return TD_OK;
    if (pattern == self->count) {
        td_pieces_add(pieces, text);
        return TD_OK;
    }
    for (size_t start = 0; start < text.size;) {
        td_string found;
        TD_TRY(search(run, result, self->codes[pattern], text, start, PCRE2_NOTEMPTY, &found));
        const char *end = text.data + text.size;
        td_string before = td_text_between(text.data + start, found.data ? found.data : end);
        TD_TRY(cut_by(run, result, pattern + 1, self->are_separators ? before : found, pieces));
        start += before.size + found.size;
    }
    return TD_OK;
}

static td_status cut_tokens(td_run *run, const void *result, td_string text, td_pieces *pieces) {
    const patterns *self = run->params;
    if (self->has_marks)
        td_pieces_add(pieces, td_text("\x02"));
    TD_TRY(cut_by(run, (pcre2_match_data *)result, 0, text, pieces));
    if (self->has_marks)
        td_pieces_add(pieces, td_text("\x03"));
    return TD_OK;
}

static td_status tokenise(td_run *run) {
    pcre2_match_data *result = pcre2_match_data_create(1, NULL);
    td_status status =
        result ? td_cut_strings(run, cut_tokens, result, ((const patterns *)run->params)->filler)
               : td_fail_memory(run->error);
    pcre2_match_data_free(result);
    return status;
}

static td_status prepare_tokens(td_prep *prep) {
    TD_PARAMS(prep, patterns, self);
    self->has_marks = td_attr_flag(prep, "mark", false);
    self->least_characters = (size_t)td_attr_int(prep, "mincharnum", 1, 1, INT32_MAX);
    self->filler = td_text(td_attr_text(prep, "pad_value", ""));
    prep->action.run = tokenise;
    prep->action.scratch_bytes = WORKSPACE_INTS * sizeof(int);
    const td_attr *separators = td_node_attr(prep->node, "separators");
    if (!separators)
        return compile(prep, self, td_text(td_attr_text(prep, "tokenexp", "")), 0);
    TD_REQUIRE(prep,
               separators->kind == TD_ATTR_TEXTS && separators->count > 0 &&
                   separators->count <= MAX_SEPARATORS,
               "expected 'separators' to list 1 to %d patterns", MAX_SEPARATORS);
    if (separators->count == 1 && !separators->texts[0].size)
        return compile(prep, self, td_text("."), PCRE2_DOTALL);
    self->are_separators = true;
    for (size_t i = 0; i < separators->count; i++)
        TD_TRY(compile(prep, self, separators->texts[i], 0));
    return TD_OK;
}

const td_op td_pattern_ops[] = {
    {"REGEX_FULL_MATCH", prepare_match, TD_OPERANDS(1, 1), TD_ELEMENTWISE(td_infer_predicate),
     .types = TD_TYPE(STRING), .attributes = "pattern", .operands = "x -> y"},
    {"REGEX_TOKENS", prepare_tokens, TD_OPERANDS(1, 1), .infer = td_infer_pieces,
     .types = TD_TYPE(STRING), .flags = TD_OP_SHAPES_AT_RUN,
     .attributes = "tokenexp separators mincharnum mark pad_value", .operands = "x -> tokens",
     .note = "ONNX Runtime's Tokenizer: the matches of `tokenexp`, or what lies between "
             "`separators`. One empty separator gives characters."},
    {0},
};
