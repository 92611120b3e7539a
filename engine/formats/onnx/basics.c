/* Lowerings of plain operators that look into their constants. */
#include <math.h>

#include "engine/formats/onnx/reader.h"
#include "engine/ops/registry.h"

enum { ATTR_TENSOR = 5 };

static int read_value_attr(td_onnx *onnx) {
    const td_onnx_attr *attr = td_onnx_attr_named(onnx, "value");
    return attr ? td_onnx_read_tensor(onnx, td_proto_message(attr->message, ATTR_TENSOR),
                                      onnx->node->name)
                : TD_NO_VALUE;
}

void td_lower_constant(td_onnx *onnx) {
    TD_DEFINE(onnx, "%0 | @value_int | @value_ints | @value_float | @value_floats",
              read_value_attr(onnx));
}

void td_lower_constant_of_shape(td_onnx *onnx) {
    TD_DEFINE(onnx, "FILL($0, scalar(%0) | CAST(0.0, as='FP32'))", read_value_attr(onnx));
}

int td_onnx_fold_inputs(td_onnx *onnx, const char *formula) {
    int result = td_onnx_input(onnx, 0);
    for (int i = 1; i < onnx->node->input_count; i++)
        result = TD_EVAL(onnx, formula, result, td_onnx_input(onnx, i));
    return result;
}

/* `fallback` for a value that is left out, and NaN for one that is not a constant number. */
static double number_in(const td_onnx *onnx, int value, double fallback) {
    const td_tensor *tensor = td_onnx_tensor(onnx, value);
    if (value == TD_NO_VALUE)
        return fallback;
    return tensor->data && td_tensor_count(tensor) == 1 && tensor->type != TD_STRING
               ? td_tensor_real(tensor, 0)
               : NAN;
}

void td_lower_clip(td_onnx *onnx) {
    int x = td_onnx_input(onnx, 0);
    int low = TD_EVAL(onnx, "$1|@min", 0), high = TD_EVAL(onnx, "$2|@max", 0);
    double min = number_in(onnx, low, -INFINITY), max = number_in(onnx, high, INFINITY);
    if (!(min <= max) || !td_types[td_onnx_tensor(onnx, x)->type].is_float) {
        TD_DEFINE(onnx, "x = MAXIMUM($0, %0) | $0; MINIMUM(x, %1) | x", low, high);
    } else if (min == 0 && (max == 6 || max == INFINITY)) {
        TD_DEFINE(onnx, max == 6 ? "RELU6($0)" : "RELU($0)", 0);
    } else {
        td_attr bounds[] = {{"min", TD_ATTR_REALS, 1, {.reals = &min}},
                            {"max", TD_ATTR_REALS, 1, {.reals = &max}}};
        td_onnx_emit(onnx, &(td_onnx_call){td_op_find("CLIP"), &x, 1, bounds, .attr_count = 2},
                     onnx->node->outputs, 1);
    }
}

static bool only_adds(const td_onnx *onnx, int pads) {
    const td_tensor *amounts = td_onnx_tensor(onnx, pads);
    bool adds = amounts->data && amounts->type == TD_INT64;
    for (size_t i = 0; adds && i < td_tensor_count(amounts); i++)
        adds = td_tensor_int(amounts, i) >= 0;
    return adds;
}

void td_lower_pad(td_onnx *onnx) {
    int amounts =
        TD_EVAL(onnx,
                "pairs = TRANSPOSE(RESHAPE($1|@pads, [2, -1]));"
                "$3 ? ONNX_SCATTER_ND(FILL([RANK($0), 2], 0), EXPAND_DIMS($3, [1]), pairs)"
                "   : pairs",
                0);
    /* A convolution can absorb a pad that names no value. */
    int filler = TD_EVAL(onnx, "$2|@value", 0);
    const td_facts facts = td_onnx_facts(onnx, filler);
    if (number_in(onnx, filler, 0) == 0 || facts.length == 0)
        filler = TD_NO_VALUE;
    /* ONNX may crop into what it has just added. */
    bool may_crop = !only_adds(onnx, TD_EVAL(onnx, "$1|@pads", 0));
    TD_DEFINE(onnx,
              "@mode|'constant' == 'constant'"
              "? (%2 ? PAD(PAD($0, MAXIMUM(%0, 0), CAST(%1, as=$0)), MINIMUM(%0, 0))"
              "      : PAD($0, %0, CAST(%1, as=$0)))"
              ": MIRROR_PAD($0, %0, mode=@mode)",
              amounts, filler, may_crop ? amounts : TD_NO_VALUE);
}

void td_lower_dropout(td_onnx *onnx) {
    if (number_in(onnx, td_onnx_input(onnx, 2), 0) != 0 &&
        number_in(onnx, td_onnx_input(onnx, 1), 0.5) != 0)
        td_onnx_fail(onnx, TD_UNSUPPORTED, "it may be in training mode; export for inference");
    TD_DEFINE(onnx, "$0, FILL(SHAPE($0), CAST(1, as='BOOL'))", 0);
}

/* ---- Einsum ---- */

/* The labels of two operands and their result, where each is a distinct letter. */
typedef struct product {
    char labels[3][TD_MAX_RANK + 1];
} product;

static bool read_product(const char *equation, product *terms) {
    size_t term = 0, length = 0;
    for (const char *at = equation; *at; at++) {
        if ((term == 0 && *at == ',') || (term == 1 && at[0] == '-' && *++at == '>')) {
            term++;
            length = 0;
        } else if (*at != ' ') {
            if ((*at | 0x20) < 'a' || (*at | 0x20) > 'z' || length == TD_MAX_RANK ||
                strchr(terms->labels[term], *at))
                return false;
            terms->labels[term][length++] = *at;
        }
    }
    return term == 2;
}

/* Appends to `picked` the labels that are in exactly the terms whose bits `where` has. */
static size_t pick(const product *terms, unsigned where, char *picked) {
    size_t start = strlen(picked), end = start;
    for (const char *label = terms->labels[where & 1 ? 0 : 1]; *label; label++) {
        unsigned found = 0;
        for (unsigned term = 0; term < 3; term++)
            found |= (unsigned)(strchr(terms->labels[term], *label) != NULL) << term;
        if (found == where)
            picked[end++] = *label;
    }
    return end - start;
}

static int reorder(td_onnx *onnx, int value, const char *from, const char *to) {
    int64_t order[TD_MAX_RANK];
    for (size_t i = 0; to[i]; i++)
        order[i] = strchr(from, to[i]) - from;
    return strcmp(from, to) == 0
               ? value
               : TD_EVAL(onnx, "TRANSPOSE(%0, %1)", value, td_onnx_ints(onnx, order, strlen(to)));
}

/* Most equations in models are a matrix product between transposes. */
static bool lower_as_product(td_onnx *onnx) {
    enum { A = 1, B = 2, Y = 4 };
    product terms = {0};
    char a[3 * TD_MAX_RANK] = "", b[3 * TD_MAX_RANK] = "", y[3 * TD_MAX_RANK] = "";
    if (onnx->node->input_count != 2 || !read_product(td_onnx_text(onnx, "equation", ""), &terms) ||
        td_onnx_tensor(onnx, td_onnx_input(onnx, 0))->type != TD_FP32)
        return false;
    int64_t batch = (int64_t)pick(&terms, A | B | Y, a);
    pick(&terms, A | B | Y, b);
    pick(&terms, A | B | Y, y);
    int64_t ends[] = {batch, batch + (int64_t)pick(&terms, A | Y, a),
                      batch + (int64_t)pick(&terms, B | Y, b)};
    pick(&terms, A | Y, y);
    pick(&terms, B | Y, y);
    pick(&terms, A | B, a);
    pick(&terms, A | B, b);
    if (strlen(a) != strlen(terms.labels[0]) || strlen(b) != strlen(terms.labels[1]) ||
        strlen(y) != strlen(terms.labels[2]) || batch + 2 > TD_MAX_RANK)
        return false;
    int result = TD_EVAL(
        onnx,
        "rows = ONNX_SLICE(SHAPE(%0), %2, %3); columns = ONNX_SLICE(SHAPE(%1), %2, %4);"
        "y = BATCH_MATMUL(RESHAPE(%0, [ONNX_SLICE(SHAPE(%0), [0], %2), REDUCE_PROD(rows), -1]),"
        "                 RESHAPE(%1, [ONNX_SLICE(SHAPE(%1), [0], %2), REDUCE_PROD(columns), -1]),"
        "                 adj_y=1);"
        "RESHAPE(y, [ONNX_SLICE(SHAPE(y), [0], %2), rows, columns])",
        reorder(onnx, td_onnx_input(onnx, 0), terms.labels[0], a),
        reorder(onnx, td_onnx_input(onnx, 1), terms.labels[1], b), td_onnx_ints(onnx, &ends[0], 1),
        td_onnx_ints(onnx, &ends[1], 1), td_onnx_ints(onnx, &ends[2], 1));
    onnx->node->outputs[0] = reorder(onnx, result, y, terms.labels[2]);
    return true;
}

void td_lower_einsum(td_onnx *onnx) {
    if (!lower_as_product(onnx))
        TD_DEFINE(onnx, "ONNX_EINSUM($*, @*)", 0);
}
