/* Einstein summation by plain loops, for any equation and for the types that the matrix kernels
 * lack. The reader turns the usual equations into BATCH_MATMUL instead. */
#include <string.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"
#include "engine/ops/common/wide.h"

/* A label is a letter, or a number below TD_MAX_RANK that counts back through an ellipsis. */
enum { LABELS = 128, MAX_OPERANDS = 8, MAX_LOOPS = TD_MAX_RANK * (MAX_OPERANDS + 1) };

/* Minutes of work, which a small file could otherwise multiply without end. */
#define MAX_PRODUCTS 0x1p36

typedef struct loop {
    size_t count, strides[MAX_OPERANDS];
} loop;

typedef struct einsum {
    loop loops[MAX_LOOPS]; /* The output's axes, then those that are summed: at least one. */
    int kept, count;
} einsum;

/* Steps through loops `first` up to `end`, moving the operands along. False once they are done. */
static bool advance(const einsum *self, int first, int end, size_t *at, const td_wide **operands,
                    int operand_count) {
    for (int i = end - 1; i >= first; i--) {
        const loop *axis = &self->loops[i];
        bool wraps = ++at[i] >= axis->count;
        for (int k = 0; k < operand_count; k++)
            operands[k] = wraps ? operands[k] - (at[i] - 1) * axis->strides[k]
                                : operands[k] + axis->strides[k];
        if (!wraps)
            return true;
        at[i] = 0;
    }
    return false;
}

static td_wide add_products(const loop *inner, const td_wide *const *operands, int count,
                            bool is_real, td_wide sum) {
    for (size_t i = 0; i < inner->count; i++) {
        td_wide product = operands[0][i * inner->strides[0]];
        for (int k = 1; k < count; k++) {
            if (is_real)
                product.r *= operands[k][i * inner->strides[k]].r;
            else
                product.u *= operands[k][i * inner->strides[k]].u;
        }
        sum = is_real ? (td_wide){.r = sum.r + product.r} : (td_wide){.u = sum.u + product.u};
    }
    return sum;
}

static td_status run_einsum(td_run *run) {
    enum { LINES_BETWEEN_LOOKS = 16 };
    const einsum *self = run->params;
    const td_tensor *y = run->outputs[0];
    td_domain domain = td_domain_of(y->type);
    const td_wide *operands[MAX_OPERANDS] = {run->scratch};
    td_wide *room = run->scratch;
    for (int k = 0; k < run->input_count; k++) {
        size_t count = td_tensor_count(run->inputs[k]);
        if (!count) {
            memset(y->data, 0, td_tensor_bytes(y));
            return TD_OK;
        }
        td_wide_load(y->type, run->inputs[k]->data, room, count);
        operands[k] = room;
        room += count;
    }
    size_t at[MAX_LOOPS] = {0};
    char *to = y->data;
    do {
        td_wide sum = {0};
        size_t turn = 0;
        do
            sum = add_products(&self->loops[self->count - 1], operands, run->input_count,
                               domain == TD_REAL, sum);
        while (advance(self, self->kept, self->count - 1, at, operands, run->input_count) &&
               !(++turn % LINES_BETWEEN_LOOKS == 0 && td_run_is_stopped()));
        td_wide_store(domain, &sum, y->type, to, 1);
        to += td_element_size(y);
    } while (advance(self, 0, self->kept, at, operands, run->input_count) && !td_run_is_stopped());
    return TD_OK;
}

typedef struct labelling {
    loop loops[LABELS];
    int uses[LABELS];
    int ellipsis; /* The most axes that one stands for. */
} labelling;

/* Reads a term's labels, where an ellipsis is `spread` axes. Gives their count, or -1. */
static int read_term(const char **text, int spread, char *labels) {
    int count = 0;
    for (; **text && **text != ',' && **text != '-'; ++*text) {
        bool is_ellipsis = strncmp(*text, "...", 3) == 0;
        bool is_letter = (**text | 0x20) >= 'a' && (**text | 0x20) <= 'z';
        if ((!is_ellipsis && !is_letter && **text != ' ') ||
            count + (is_ellipsis ? spread : is_letter) > TD_MAX_RANK)
            return -1;
        for (int i = spread - 1; is_ellipsis && i >= 0; i--)
            labels[count++] = (char)i;
        if (is_letter)
            labels[count++] = **text;
        *text += is_ellipsis ? 2 : 0;
    }
    return count;
}

static td_status label_operand(td_prep *prep, const char **text, int index, labelling *all) {
    const td_tensor *operand = prep->inputs[index];
    const td_shape *shape = &operand->shape;
    char labels[TD_MAX_RANK];
    int named = read_term(&(const char *){*text}, 0, labels);
    TD_REQUIRE(prep,
               named >= 0 && named <= shape->rank &&
                   read_term(text, shape->rank - named, labels) == shape->rank,
               "term %d of the equation does not fit shape %s", index, td_shape_text(shape).text);
    all->ellipsis = TD_MAX(all->ellipsis, shape->rank - named);
    for (int axis = 0; axis < shape->rank; axis++) {
        loop *labelled = &all->loops[(int)labels[axis]];
        size_t size = (size_t)shape->dims[axis];
        if (!all->uses[(int)labels[axis]]++ || labelled->count == 1)
            labelled->count = size;
        TD_REQUIRE(prep, size == labelled->count || size == 1,
                   "axis %d of '%s' has size %zu; expected %zu", axis, operand->name, size,
                   labelled->count);
        labelled->strides[index] += size == 1 ? 0 : td_shape_span(shape, axis + 1, shape->rank);
    }
    return td_expect_type(prep, operand, 1u << prep->inputs[0]->type);
}

/* With no arrow, the result has the ellipsis and then, in order, the letters that occur once. */
static int label_result(const char *text, const labelling *all, char *labels) {
    char implied[LABELS] = "...";
    for (int label = 'A', end = 3; label <= 'z'; label++)
        if (all->uses[label] == 1)
            implied[end++] = (char)label;
    text = strncmp(text, "->", 2) == 0 ? text + 2 : *text ? text : implied;
    int count = read_term(&text, all->ellipsis, labels);
    return *text ? -1 : count;
}

static td_status prepare(td_prep *prep) {
    const char *text = td_attr_text(prep, "equation", "");
    labelling all = {0};
    for (int i = 0; i < prep->input_count; i++) {
        TD_REQUIRE(prep, prep->inputs[i] && (i == 0 || *text++ == ','),
                   "expected a term for each of %d inputs", prep->input_count);
        TD_TRY(label_operand(prep, &text, i, &all));
        prep->action.scratch_bytes += td_tensor_count(prep->inputs[i]) * sizeof(td_wide);
    }
    char labels[TD_MAX_RANK];
    td_shape shape = {.rank = label_result(text, &all, labels)};
    TD_REQUIRE(prep, shape.rank >= 0, "the equation's result is malformed or has too many axes");
    TD_PARAMS(prep, einsum, self);
    for (; self->kept < shape.rank; self->kept++) {
        int label = labels[self->kept];
        TD_REQUIRE(prep, all.uses[label], "a label of the result is repeated or in no input");
        all.uses[label] = 0;
        self->loops[self->count++] = all.loops[label];
        shape.dims[self->kept] = (int64_t)all.loops[label].count;
    }
    self->loops[self->count++].count = 1;
    for (int label = 0; label < LABELS; label++)
        if (all.uses[label])
            self->loops[self->count++] = all.loops[label];
    double products = 1;
    for (int i = 0; i < self->count; i++)
        products *= (double)TD_MAX(self->loops[i].count, 1);
    if (products > MAX_PRODUCTS)
        return td_fail(prep->error, TD_OVER_LIMIT, "it takes %.3g products; the limit is %.3g",
                       products, MAX_PRODUCTS);
    prep->action.run = run_einsum;
    prep->action.macs = (uint64_t)products;
    return td_prep_output(prep, 0, prep->inputs[0]->type, &shape);
}

const td_op td_einsum_ops[] = {
    {"ONNX_EINSUM", prepare, TD_OPERANDS(1, MAX_OPERANDS), .infer = td_infer_same_type,
     .types = TD_TYPE(FP32) | TD_TYPE(FP64) | TD_TYPES_INDEX, .attributes = "equation",
     .operands = "x... -> y", .note = "Not vectorised."},
    {0},
};
