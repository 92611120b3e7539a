/* Numbers to and from text, as ONNX Runtime's Cast writes them. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/graph/runtime.h"
#include "engine/ops/common/operands.h"
#include "engine/ops/common/wide.h"

/* The largest double takes 309 digits when it is written out. */
enum { LONGEST_WRITTEN = 24, LONGEST_READ = 1024 };

#define NUMBER_TYPES (TD_TYPES_PLAIN & ~TD_TYPE(COMPLEX64))

static int write_number(char *text, td_domain domain, td_wide value) {
    if (domain != TD_REAL)
        return domain == TD_SIGNED ? snprintf(text, LONGEST_WRITTEN, "%" PRId64, value.i)
                                   : snprintf(text, LONGEST_WRITTEN, "%" PRIu64, value.u);
    if (!isfinite(value.r))
        return snprintf(text, LONGEST_WRITTEN, "%s",
                        isnan(value.r) ? "NaN"
                        : value.r < 0  ? "-INF"
                                       : "INF");
    return snprintf(text, LONGEST_WRITTEN, "%.8g", value.r);
}

static td_status write_numbers(td_run *run) {
    const td_tensor *x = run->inputs[0];
    char *text = td_run_alloc(run, td_tensor_count(x), LONGEST_WRITTEN);
    if (!text)
        return run->error->status;
    for (size_t i = 0; i < td_tensor_count(x) && !td_run_is_stopped_at(i);
         i++, text += LONGEST_WRITTEN) {
        td_wide value;
        td_wide_load(x->type, (const char *)x->data + i * td_element_size(x), &value, 1);
        ((td_string *)run->outputs[0]->data)[i] =
            (td_string){text, (size_t)write_number(text, td_domain_of(x->type), value)};
    }
    return TD_OK;
}

/* An integer keeps all its digits; anything else is read as a real number. */
static bool read_number(td_string given, td_type type, td_domain *domain, td_wide *value) {
    char text[LONGEST_READ], *end;
    given = td_text_trim(given);
    if (!given.size || given.size >= sizeof text)
        return false;
    *(char *)mempcpy(text, given.data, given.size) = '\0';
    errno = 0;
    *domain = text[0] == '-' ? TD_SIGNED : TD_UNSIGNED;
    value->u = *domain == TD_SIGNED ? (uint64_t)strtoll(text, &end, 10) : strtoull(text, &end, 10);
    if (!td_types[type].is_float && end == text + given.size)
        return errno == 0 && (*domain == TD_SIGNED || type == TD_UINT64 || value->i >= 0);
    *domain = TD_REAL;
    value->r = strtod(text, &end);
    return end == text + given.size && (td_types[type].is_float || fabs(value->r) < 0x1p63);
}

static td_status read_numbers(td_run *run) {
    const td_tensor *y = run->outputs[0];
    for (size_t i = 0; i < td_tensor_count(y) && !td_run_is_stopped_at(i); i++) {
        td_string text = ((const td_string *)run->inputs[0]->data)[i];
        td_domain domain;
        td_wide value;
        if (!read_number(text, y->type, &domain, &value))
            return td_run_fail(run, "string %zu is '%.*s'; expected a number that suits %s", i,
                               TD_QUOTE(text), td_types[y->type].name);
        td_wide_store(domain, &value, y->type, (char *)y->data + i * td_element_size(y), 1);
    }
    return TD_OK;
}

static td_status prepare_write(td_prep *prep) {
    prep->action.run = write_numbers;
    td_rows_keep(prep, 0, 0);
    return td_prep_output(prep, 0, TD_STRING, &prep->inputs[0]->shape);
}

static td_status prepare_read(td_prep *prep) {
    TD_TRY(td_prep_output(prep, 0, td_declared_type(prep, 0, TD_FP32), &prep->inputs[0]->shape));
    prep->action.run = read_numbers;
    td_rows_keep(prep, 0, 0);
    return td_expect_type(prep, prep->outputs[0], NUMBER_TYPES);
}

static void infer_write(td_inference *inference) {
    td_infer_output(inference, 0, TD_STRING, td_data_shape(inference));
}

const td_op td_number_text_ops[] = {
    {"NUMBER_TO_STRING", prepare_write, TD_OPERANDS(1, 1), TD_ELEMENTWISE(infer_write),
     .types = NUMBER_TYPES, .flags = TD_OP_MAKES_STRINGS, .attributes = "", .operands = "x -> y",
     .note = "Floats get 8 digits, or are NaN, INF or -INF."},
    {"STRING_TO_NUMBER", prepare_read, TD_OPERANDS(1, 1), TD_ELEMENTWISE(td_infer_conversion),
     .types = TD_TYPE(STRING), .attributes = "", .operands = "x -> y",
     .note = "Gives the declared type, or else FP32. Text that is no number fails the request."},
    {0},
};
