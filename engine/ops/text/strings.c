/* Joining, splitting and normalising strings. */
#include <utf8proc.h>

#include "engine/ops/common/operands.h"
#include "engine/ops/lookup/keys.h"
#include "engine/ops/text/pieces.h"

/* ---- STRING_JOIN ---- */

static td_status join(td_run *run) {
    const td_string *left = run->inputs[0]->data, *right = run->inputs[1]->data;
    char *text = td_run_alloc(
        run, td_tensor_text_bytes(run->inputs[0]) + td_tensor_text_bytes(run->inputs[1]), 1);
    if (!text)
        return run->error->status;
    for (size_t i = 0; i < td_tensor_count(run->outputs[0]); i++) {
        ((td_string *)run->outputs[0]->data)[i] = (td_string){text, left[i].size + right[i].size};
        if (left[i].size)
            text = mempcpy(text, left[i].data, left[i].size);
        if (right[i].size)
            text = mempcpy(text, right[i].data, right[i].size);
    }
    return TD_OK;
}

static td_status prepare_join(td_prep *prep) {
    TD_TRY(td_expect_type(prep, prep->inputs[1], TD_TYPE(STRING)));
    TD_TRY(td_expect_shape(prep, prep->inputs[1], &prep->inputs[0]->shape));
    prep->action.run = join;
    td_rows_keep_all(prep, 2, 0);
    return td_prep_output(prep, 0, TD_STRING, &prep->inputs[0]->shape);
}

/* ---- STRING_SPLIT ---- */

typedef struct splitter {
    td_string delimiter;
    size_t most_cuts;
} splitter;

static td_string skip_spaces(td_string text) {
    while (text.size && text.data[0] == ' ')
        text = td_text_after(text, 1);
    return text;
}

/* As in ONNX Runtime, an empty string has no pieces, and only spaces separate by default. */
static td_status cut_at_delimiters(td_run *run, const void *context, td_string text,
                                   td_pieces *pieces) {
    (void)run;
    const splitter *self = context;
    bool has_words = !self->delimiter.size;
    td_string delimiter = has_words ? td_text(" ") : self->delimiter;
    while (has_words && text.size && text.data[text.size - 1] == ' ')
        text.size--;
    for (bool goes_on = text.size > 0; goes_on;) {
        if (has_words)
            text = skip_spaces(text);
        const char *found = pieces->count < self->most_cuts
                                ? memmem(text.data, text.size, delimiter.data, delimiter.size)
                                : NULL;
        td_string piece = found ? td_text_between(text.data, found) : text;
        td_pieces_add(pieces, piece);
        if ((goes_on = found))
            text = td_text_after(text, piece.size + delimiter.size);
    }
    return TD_OK;
}

static td_status split(td_run *run) {
    return td_cut_strings(run, cut_at_delimiters, run->params, td_text(""));
}

static td_status prepare_split(td_prep *prep) {
    TD_PARAMS(prep, splitter, self);
    *self = (splitter){td_text(td_attr_text(prep, "delimiter", "")),
                       (size_t)td_attr_int(prep, "maxsplit", -1, -1, INT64_MAX)};
    prep->action.run = split;
    return TD_OK;
}

/* ---- STRING_NORMALIZER ---- */

enum { WORDS, STOP_WORDS };
enum { KEEP_CASE, LOWER_CASE, UPPER_CASE };

typedef struct normaliser {
    int result_case, compared_case;
} normaliser;

/* Character by character. None grows by more than half. */
static td_status change_case(td_run *run, int wanted, const td_string *from, td_string *to,
                             size_t count) {
    for (size_t i = 0; i < count; i++) {
        td_string text = to[i] = from[i];
        if (wanted == KEEP_CASE)
            continue;
        char *changed = td_run_alloc(run, text.size + text.size / 2 + 1, 1), *end = changed;
        if (!changed)
            return run->error->status;
        while (text.size) {
            utf8proc_int32_t code;
            utf8proc_ssize_t used =
                utf8proc_iterate((const uint8_t *)text.data, (utf8proc_ssize_t)text.size, &code);
            if (used < 0)
                return td_run_fail(run, "string %zu is not UTF-8", i);
            /* The capital sharp s is no ordinary upper case, and the C library leaves the small
             * one. */
            if (code != 0xdf)
                code = wanted == LOWER_CASE ? utf8proc_tolower(code) : utf8proc_toupper(code);
            end += utf8proc_encode_char(code, (uint8_t *)end);
            text = td_text_after(text, (size_t)used);
        }
        to[i] = td_text_between(changed, end);
    }
    return TD_OK;
}

static td_status normalise(td_run *run) {
    const normaliser *self = run->params;
    const td_tensor *x = run->inputs[WORDS],
                    *given = run->input_count > STOP_WORDS ? run->inputs[STOP_WORDS] : NULL;
    size_t count = td_tensor_count(x), stop_count = given ? td_tensor_count(given) : 0, kept = 0;
    td_string *words = run->scratch, *stop_words = words + count;
    td_key *keys = (td_key *)(stop_words + stop_count);
    td_tensor compared = {"", TD_STRING, TD_SHAPE((int64_t)count), .data = words};
    TD_TRY(change_case(run, given ? self->compared_case : KEEP_CASE, x->data, words, count));
    if (given) {
        TD_TRY(change_case(run, self->compared_case, given->data, stop_words, stop_count));
        td_sort_keys(&(td_tensor){"", TD_STRING, given->shape, .data = stop_words}, keys);
    }
    for (size_t i = 0; i < count; i++)
        if (!td_find_key(keys, stop_count, &compared, i))
            words[kept++] = ((const td_string *)x->data)[i];
    td_shape shape = x->shape;
    if (given)
        shape.dims[shape.rank - 1] = (int64_t)TD_MAX(kept, 1);
    TD_TRY(td_run_output(run, 0, TD_STRING, &shape));
    if (given && !kept)
        *(td_string *)run->outputs[0]->data = td_text("");
    return change_case(run, self->result_case, words, run->outputs[0]->data, kept);
}

static td_status prepare_normaliser(td_prep *prep) {
    const td_tensor *x = prep->inputs[WORDS], *stop_words = td_prep_input(prep, STOP_WORDS);
    TD_TRY(td_expect_rank(prep, x, 1, 2));
    if (stop_words) {
        TD_TRY(td_expect_type(prep, stop_words, TD_TYPE(STRING)));
        TD_REQUIRE(prep, x->shape.rank == 1 || x->shape.dims[0] == 1,
                   "tensor '%s' has shape %s; expected one row", x->name,
                   td_shape_text(&x->shape).text);
    }
    TD_PARAMS(prep, normaliser, self);
    *self = (normaliser){td_attr_choice(prep, "case_change_action", "NONE LOWER UPPER", KEEP_CASE),
                         td_attr_flag(prep, "is_case_sensitive", false) ? KEEP_CASE : LOWER_CASE};
    prep->action.run = normalise;
    prep->action.scratch_bytes =
        td_tensor_bytes(x) +
        (stop_words ? td_tensor_count(stop_words) : 0) * (sizeof(td_string) + sizeof(td_key));
    return TD_OK;
}

const td_op td_string_ops[] = {
    {"STRING_JOIN", prepare_join, TD_OPERANDS(2, 2), .infer = td_infer_same_shape,
     .types = TD_TYPE(STRING), .flags = TD_OP_MAKES_STRINGS, .attributes = "",
     .operands = "a, b -> y", .note = "The shapes are equal."},
    {"STRING_SPLIT", prepare_split, TD_OPERANDS(1, 1), .min_outputs = 1, .max_outputs = 2,
     .infer = td_infer_pieces, .types = TD_TYPE(STRING), .flags = TD_OP_SHAPES_AT_RUN,
     .attributes = "delimiter maxsplit", .operands = "x -> pieces, counts?",
     .note = "With no delimiter, it splits at runs of spaces."},
    {"STRING_NORMALIZER", prepare_normaliser, TD_OPERANDS(1, 2), .infer = td_infer_same_rank,
     .types = TD_TYPE(STRING), .flags = TD_OP_SHAPES_AT_RUN,
     .attributes = "case_change_action is_case_sensitive", .operands = "words, stop_words? -> y",
     .note = "ONNX's, with Unicode's simple case mappings in every locale."},
    {0},
};
