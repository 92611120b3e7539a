/* The small language in which lowerings are written. Formulas are ours, never a file's.
 *
 *   t = ABS($0); $0 / (t + 1.0), t     definitions, then one result for each output
 *   $0  $*  %0                         an input of the node; all of them; an argument
 *   @alpha  @*                         an attribute of the node; all of them, passed on
 *   2  2.0  'TEXT'  [1, x]             literals, and a list of literals or of tensors
 *   SOFTMAX(x, axis=1)                 an operator of the engine; `as=` gives its output's type,
 *                                      by name, by ONNX's code or by example
 *   dim(x, 1)                          one of the helpers in operators.c
 *   RANK(x)  LENGTH(x)  TYPE(x)        what is known of a tensor now
 *   a | b                              `a`, or `b` if that is absent
 *   + - * /   a == b   c ? a : b       `==` compares literals; what is absent or 0 is false
 *
 * As an operand, a whole number becomes an INT64 constant, and a real one takes the type of the
 * operand beside it. A call is absent if an input that it needs is. An operator with several
 * outputs supplies all of the node's. */
#include <assert.h>
#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "engine/formats/onnx/reader.h"
#include "engine/ops/registry.h"

enum { MAX_TERMS = 16 };

/* Absent, a tensor or a literal. */
typedef struct term {
    int value;
    bool is_literal, is_list;
    td_attr literal;
} term;

static const term absent = {.value = TD_NO_VALUE};

typedef struct parser {
    td_onnx *onnx;
    const char *at;
    const int *values; /* The arguments: these, or else `terms`. */
    const term *terms;
    td_string names[MAX_TERMS];
    term locals[MAX_TERMS];
    int local_count;
    int skipping; /* Inside a branch that is not taken, where nothing is built. */
} parser;

static term parse_expression(parser *self);
static void parse_definitions(parser *self);

static term tensor_term(int value) {
    return (term){.value = value};
}

static bool is_present(term given) {
    return given.is_literal || given.value != TD_NO_VALUE;
}

static bool is_idle(const parser *self) {
    return self->skipping || !td_onnx_ok(self->onnx);
}

static bool is_number(term given) {
    return given.is_literal && !given.is_list && given.literal.kind != TD_ATTR_TEXT;
}

static double real_of(term number) {
    return number.literal.kind == TD_ATTR_INTS ? (double)number.literal.ints[0]
                                               : number.literal.reals[0];
}

static term number_term(parser *self, td_attr_kind kind, const void *numbers, size_t count) {
    const void *copy = td_pool_copy(&self->onnx->scratch, numbers, count, sizeof(int64_t));
    if (!td_onnx_allocated(self->onnx, copy))
        return absent;
    return (term){TD_NO_VALUE, true, false, {NULL, kind, count, {.ints = copy}}};
}

static int as_operand(parser *self, term given, td_type real_type) {
    td_onnx *onnx = self->onnx;
    const td_attr *literal = &given.literal;
    if (!given.is_literal)
        return given.value;
    if (literal->kind == TD_ATTR_TEXT)
        return td_onnx_fail(onnx, TD_INVALID, "an attribute is text; expected a number");
    if (literal->kind == TD_ATTR_REALS && !given.is_list)
        return td_onnx_scalar(onnx, real_type, literal->reals[0]);
    int value = td_onnx_ints(onnx, literal->ints, literal->count);
    if (value == TD_NO_VALUE)
        return value;
    td_tensor *tensor = &td_onnx_value(onnx, value)->tensor;
    if (literal->kind == TD_ATTR_REALS)
        tensor->type = TD_FP64;
    if (!given.is_list) {
        tensor->shape = (td_shape){0};
        td_onnx_facts_of(onnx, value)->rank = 0;
    }
    return literal->kind == TD_ATTR_REALS ? td_onnx_cast(onnx, value, TD_FP32) : value;
}

static bool accept(parser *self, const char *symbol) {
    self->at += strspn(self->at, " ");
    bool matches = strncmp(self->at, symbol, strlen(symbol)) == 0;
    self->at += matches ? strlen(symbol) : 0;
    return matches;
}

static void expect(parser *self, const char *symbol) {
    bool is_well_formed = accept(self, symbol);
    assert(is_well_formed);
    (void)is_well_formed;
}

static td_string take_word(parser *self) {
    td_string word = {self->at += strspn(self->at, " "), 0};
    while (isalnum((unsigned char)word.data[word.size]) || word.data[word.size] == '_')
        word.size++;
    self->at += word.size;
    return word;
}

/* Takes "name =", if that is what follows. */
static bool accept_name(parser *self, td_string *name) {
    const char *start = self->at;
    *name = take_word(self);
    if (name->size && !accept(self, "==") && accept(self, "="))
        return true;
    self->at = start;
    return false;
}

/* ---- Calls ---- */

typedef struct call {
    term operands[MAX_TERMS];
    int operand_count;
    td_attr attrs[MAX_TERMS];
    int attr_count;
    bool takes_all_inputs, takes_all_attrs;
    td_type type;
} call;

static void add_attr(parser *self, call *made, td_string name, term given) {
    td_onnx *onnx = self->onnx;
    if (is_idle(self) || !is_present(given))
        return;
    if (!td_string_is(name, "as")) {
        assert(made->attr_count < MAX_TERMS);
        if (!given.is_literal) {
            td_onnx_fail(onnx, TD_INVALID, "an attribute is a list; expected one number");
            return;
        }
        given.literal.name = td_onnx_keep(onnx, name);
        made->attrs[made->attr_count++] = given.literal;
    } else if (!given.is_literal) {
        made->type = td_onnx_tensor(onnx, given.value)->type;
    } else if (given.literal.kind == TD_ATTR_TEXT) {
        made->type = td_type_named(given.literal.text);
    } else {
        made->type = td_onnx_type(onnx, given.literal.count ? given.literal.ints[0] : 0);
    }
}

static void parse_arguments(parser *self, call *made, const char *closer) {
    for (td_string name; !accept(self, closer); accept(self, ",")) {
        assert(made->operand_count < MAX_TERMS);
        if (accept(self, "$*"))
            made->takes_all_inputs = true;
        else if (accept(self, "@*"))
            made->takes_all_attrs = true;
        else if (accept_name(self, &name))
            add_attr(self, made, name, parse_expression(self));
        else
            made->operands[made->operand_count++] = parse_expression(self);
    }
}

static int list_inputs(parser *self, const td_op *op, const call *made, int *inputs) {
    td_type real_type = made->type;
    for (int i = made->operand_count - 1; i >= 0; i--) {
        td_type type = td_onnx_tensor(self->onnx, made->operands[i].value)->type;
        if (type != TD_UNTYPED && type != TD_BOOL)
            real_type = type;
    }
    int count = 0;
    for (int i = 0; i < made->operand_count; i++)
        if (is_present(made->operands[i]) || op->max_inputs != TD_MANY)
            inputs[count++] = as_operand(self, made->operands[i], real_type);
    while (count && inputs[count - 1] == TD_NO_VALUE)
        count--;
    return count;
}

static void list_attrs(td_onnx *onnx, const call *made, td_onnx_call *emitted) {
    size_t passed = made->takes_all_attrs ? onnx->node->attr_count : 0;
    td_attr *attrs = TD_POOL_NEW(&onnx->scratch, td_attr, passed + (size_t)made->attr_count);
    if (!td_onnx_allocated(onnx, attrs))
        return;
    for (size_t i = 0; i < passed; i++) {
        const char *name = onnx->node->attrs[i].plain.name;
        attrs[i] = onnx->node->attrs[i].plain;
        attrs[i].name = td_onnx_keep(onnx, (td_string){name, strlen(name)});
    }
    memcpy(attrs + passed, made->attrs, (size_t)made->attr_count * sizeof *attrs);
    emitted->attrs = attrs;
    emitted->attr_count = (int)passed + made->attr_count;
}

static term apply_operator(parser *self, const char *name, const call *made) {
    td_onnx *onnx = self->onnx;
    if (is_idle(self))
        return absent;
    const td_op *op = td_op_find(name);
    if (!op)
        return tensor_term(td_onnx_fail(onnx, TD_UNSUPPORTED, "the engine lacks %s", name));
    int inputs[MAX_TERMS], outputs[MAX_TERMS];
    td_onnx_call emitted = {op, inputs, list_inputs(self, op, made, inputs), .type = made->type};
    if (made->takes_all_inputs) {
        emitted.inputs = onnx->node->inputs;
        emitted.input_count = onnx->node->input_count;
    }
    for (int i = 0; i < op->min_inputs; i++)
        if (i >= emitted.input_count || emitted.inputs[i] == TD_NO_VALUE)
            return absent;
    if (strcmp(name, "CAST") == 0 && made->type != TD_UNTYPED)
        return tensor_term(td_onnx_cast(onnx, inputs[0], made->type));
    list_attrs(onnx, made, &emitted);
    /* FULLY_CONNECTED's second output is a workspace that only TFLite declares. */
    if (op->max_outputs <= 1 || strcmp(name, "FULLY_CONNECTED") == 0) {
        td_onnx_emit(onnx, &emitted, outputs, 1);
        return tensor_term(outputs[0]);
    }
    td_onnx_node *node = onnx->node;
    int *all = node->output_count < op->min_outputs ? outputs : node->outputs;
    td_onnx_emit(onnx, &emitted, all, TD_MAX(node->output_count, op->min_outputs));
    memmove(node->outputs, all, (size_t)node->output_count * sizeof *all);
    return tensor_term(all[0]);
}

static term apply_to(parser *self, const char *name, term a, term b) {
    return apply_operator(self, name, &(call){.operands = {a, b}, .operand_count = 2});
}

/* RANK, LENGTH and TYPE, as literals where they are known. */
static term ask(parser *self, td_string question, term about) {
    td_facts facts = td_onnx_facts(self->onnx, about.value);
    if (td_string_is(question, "TYPE")) {
        const char *name = td_types[td_onnx_tensor(self->onnx, about.value)->type].name;
        return (term){
            TD_NO_VALUE, true, false, {NULL, TD_ATTR_TEXT, 1, {.text = name ? name : ""}}};
    }
    int64_t answer = td_string_is(question, "RANK") ? facts.rank
                     : about.is_literal             ? (int64_t)about.literal.count
                                                    : facts.length;
    return answer == TD_UNKNOWN ? absent : number_term(self, TD_ATTR_INTS, &answer, 1);
}

static term parse_call(parser *self, td_string word) {
    call made = {0};
    parse_arguments(self, &made, ")");
    for (int i = made.operand_count; i < MAX_TERMS; i++)
        made.operands[i] = absent;
    if (td_string_is(word, "RANK") || td_string_is(word, "LENGTH") || td_string_is(word, "TYPE")) {
        term answer = ask(self, word, made.operands[0]);
        if (is_present(answer) || !td_string_is(word, "RANK"))
            return answer;
    }
    const char *helper = is_idle(self) ? NULL : td_onnx_helper(word);
    if (helper) {
        parser inner = {self->onnx, helper, .terms = made.operands};
        parse_definitions(&inner);
        return parse_expression(&inner);
    }
    char name[48] = "";
    assert(word.size < sizeof name);
    return apply_operator(self, memcpy(name, word.data, word.size), &made);
}

static term parse_list(parser *self) {
    call made = {0};
    parse_arguments(self, &made, "]");
    int64_t numbers[MAX_TERMS] = {-1};
    term any_length = number_term(self, TD_ATTR_INTS, numbers, 1);
    any_length.is_list = true;
    int known = 0;
    for (; known < made.operand_count && is_number(made.operands[known]) &&
           made.operands[known].literal.kind == TD_ATTR_INTS;
         known++)
        numbers[known] = made.operands[known].literal.ints[0];
    if (known == made.operand_count) {
        term list = number_term(self, TD_ATTR_INTS, numbers, (size_t)known);
        list.is_list = true;
        return list;
    }
    for (int i = 0; i < made.operand_count; i++) {
        term *part = &made.operands[i];
        if (!is_present(*part))
            return absent;
        if (part->is_literal)
            part->is_list = true;
        else if (td_onnx_facts(self->onnx, part->value).rank != 1)
            *part = apply_to(self, "RESHAPE", *part, any_length);
    }
    return made.operand_count == 1 ? made.operands[0]
                                   : apply_operator(self, "CONCATENATION", &made);
}

/* ---- Expressions ---- */

static term parse_literal(parser *self) {
    if (accept(self, "'")) {
        td_string word = {self->at, strcspn(self->at, "'")};
        self->at += word.size;
        expect(self, "'");
        const char *text = td_pool_string(&self->onnx->scratch, word.data, word.size);
        if (!td_onnx_allocated(self->onnx, text))
            return absent;
        return (term){TD_NO_VALUE, true, false, {NULL, TD_ATTR_TEXT, 1, {.text = text}}};
    }
    char *whole_end, *end;
    int64_t whole = strtoll(self->at, &whole_end, 10);
    double real = strtod(self->at, &end);
    assert(end > self->at);
    self->at = end;
    return end == whole_end ? number_term(self, TD_ATTR_INTS, &whole, 1)
                            : number_term(self, TD_ATTR_REALS, &real, 1);
}

static term parse_primary(parser *self) {
    if (accept(self, "$"))
        return tensor_term(td_onnx_input(self->onnx, *self->at++ - '0'));
    if (accept(self, "%")) {
        int index = *self->at++ - '0';
        return self->values ? tensor_term(self->values[index]) : self->terms[index];
    }
    if (accept(self, "@")) {
        const td_onnx_attr *attr = td_onnx_find_attr(self->onnx->node, take_word(self));
        return attr ? (term){TD_NO_VALUE, true, attr->is_list, attr->plain} : absent;
    }
    if (accept(self, "["))
        return parse_list(self);
    if (accept(self, "(")) {
        term inner = parse_expression(self);
        expect(self, ")");
        return inner;
    }
    if (!isalpha((unsigned char)*self->at))
        return parse_literal(self);
    td_string word = take_word(self);
    if (accept(self, "("))
        return parse_call(self, word);
    for (int i = self->local_count - 1; i >= 0; i--)
        if (self->names[i].size == word.size && !memcmp(self->names[i].data, word.data, word.size))
            return self->locals[i];
    assert(td_string_is(word, "none"));
    return absent;
}

static term parse_if(parser *self, bool is_taken, term (*parse)(parser *)) {
    self->skipping += !is_taken;
    term parsed = parse(self);
    self->skipping -= !is_taken;
    return parsed;
}

static term parse_choice(parser *self) {
    term first = parse_primary(self);
    if (!accept(self, "|"))
        return first;
    term second = parse_if(self, !is_present(first), parse_choice);
    return is_present(first) ? first : second;
}

/* Literals give a literal, which an attribute can be. */
static term calculate(parser *self, char sign, term a, term b) {
    if (!is_number(a) || !is_number(b))
        return apply_to(self,
                        sign == '+'   ? "ADD"
                        : sign == '-' ? "SUB"
                        : sign == '*' ? "MUL"
                                      : "DIV",
                        a, b);
    double x = real_of(a), y = real_of(b);
    double real = sign == '+' ? x + y : sign == '-' ? x - y : sign == '*' ? x * y : x / y;
    if (a.literal.kind == TD_ATTR_INTS && b.literal.kind == TD_ATTR_INTS && fabs(real) < 0x1p53)
        return number_term(self, TD_ATTR_INTS, &(int64_t){(int64_t)real}, 1);
    return number_term(self, TD_ATTR_REALS, &real, 1);
}

static term parse_chain(parser *self, const char *signs, term (*parse)(parser *)) {
    term left = parse(self);
    for (self->at += strspn(self->at, " "); *self->at && strchr(signs, *self->at);) {
        char sign = *self->at++;
        left = calculate(self, sign, left, parse(self));
    }
    return left;
}

static term parse_product(parser *self) {
    return parse_chain(self, "*/", parse_choice);
}

static term parse_sum(parser *self) {
    return parse_chain(self, "+-", parse_product);
}

static bool are_equal(term a, term b) {
    if (is_number(a) && is_number(b))
        return real_of(a) == real_of(b);
    return a.is_literal && b.is_literal && a.literal.kind == TD_ATTR_TEXT &&
           b.literal.kind == TD_ATTR_TEXT && strcmp(a.literal.text, b.literal.text) == 0;
}

static term parse_expression(parser *self) {
    term left = parse_sum(self);
    if (accept(self, "=="))
        left = number_term(self, TD_ATTR_INTS, &(int64_t){are_equal(left, parse_sum(self))}, 1);
    if (!accept(self, "?"))
        return left;
    bool holds = is_number(left) ? real_of(left) != 0 : is_present(left);
    term yes = parse_if(self, holds, parse_expression);
    expect(self, ":");
    term no = parse_if(self, !holds, parse_expression);
    return holds ? yes : no;
}

static void parse_definitions(parser *self) {
    for (td_string name; accept_name(self, &name); expect(self, ";")) {
        assert(self->local_count < MAX_TERMS);
        self->locals[self->local_count] = parse_expression(self);
        self->names[self->local_count++] = name;
    }
}

static void evaluate(parser *self, int *results, int count) {
    parse_definitions(self);
    for (int i = 0; i < count && (i == 0 || accept(self, ",")); i++)
        results[i] = as_operand(self, parse_expression(self), TD_FP32);
    assert(!*self->at || *self->at == ',');
}

int td_onnx_evaluate(td_onnx *onnx, const char *formula, const int *arguments) {
    int result = TD_NO_VALUE;
    evaluate(&(parser){onnx, formula, .values = arguments}, &result, 1);
    return result;
}

void td_onnx_define(td_onnx *onnx, const char *formula, const int *arguments) {
    evaluate(&(parser){onnx, formula, .values = arguments}, onnx->node->outputs,
             onnx->node->output_count);
}
