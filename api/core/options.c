/* A request's options. They are read as text, so that a query string, a form's field and a JSON
 * parameter all mean the same. */
#include <stdlib.h>

#include "api/core/answers.h"
#include "media/answers/scores.h"

enum { MAX_SEQUENCE_ID_BYTES = 256 };

static td_status fail_value(td_string name, td_string value, const char *expected,
                            td_error *error) {
    return td_fail(error, TD_INVALID, "'%.*s' is '%.*s'; expected %s", TD_QUOTE(name),
                   TD_QUOTE(value), expected);
}

static td_status read_count(td_string name, td_string value, uint64_t *count, td_error *error) {
    if (td_text_to_unsigned(td_text_trim(value), count))
        return TD_OK;
    return fail_value(name, value, "a whole number that is not negative", error);
}

/* A name with no value, as in `?dequantize`, is true. */
static td_status read_flag(td_string name, td_string value, bool *flag, td_error *error) {
    value = td_text_trim(value);
    *flag = td_text_is_like(value, "true") || td_text_is(value, "1") || value.size == 0;
    if (*flag || td_text_is_like(value, "false") || td_text_is(value, "0"))
        return TD_OK;
    return fail_value(name, value, "true or false", error);
}

static td_status read_share(td_string name, td_string value, float *share, td_error *error) {
    char text[64] = "", *end = text;
    value = td_text_trim(value);
    if (value.size < sizeof text)
        *share = strtof(memcpy(text, value.data, value.size), &end);
    if (value.size && end == text + value.size && *share >= 0 && *share <= 1)
        return TD_OK;
    return fail_value(name, value, "a number from 0 to 1, such as 0.5", error);
}

td_status td_output_option_set(td_output_form *form, td_string name, td_string value,
                               td_error *error) {
    if (td_text_is(name, "binary_data_output") || td_text_is(name, "binary_data"))
        return read_flag(name, value, &form->is_binary, error);
    if (td_text_is(name, "dequantize") || td_text_is(name, "dequantise"))
        return read_flag(name, value, &form->is_dequantised, error);
    if (td_text_is(name, "softmax"))
        return read_flag(name, value, &form->is_softmax, error);
    if (td_text_is(name, "detect")) {
        form->detect.is_asked = true;
        return read_share(name, value, &form->detect.options.threshold, error);
    }
    if (td_text_is(name, "iou")) {
        form->detect.options.has_overlap = true;
        return read_share(name, value, &form->detect.options.overlap, error);
    }
    if (td_text_is(name, "classification") || td_text_is(name, "top")) {
        form->ranks_as_text = !td_text_is(name, "top");
        return read_count(name, value, &form->classes, error);
    }
    return TD_OK;
}

static td_status choose_signature(td_request *request, td_string name, td_error *error) {
    const td_model_info *info = request->model->info;
    td_name_list names = {""};
    for (int i = 0; i < info->signature_count; i++) {
        if (td_text_is(name, info->signatures[i].name)) {
            request->schedule.signature = i;
            request->exchange->has_named_signature = true;
            return TD_OK;
        }
        td_name_list_add(&names, info->signatures[i].name);
    }
    if (name.size == 0 || td_text_is(name, "serving_default"))
        return TD_OK;
    return td_fail(error, TD_INVALID, "model '%s' has no signature '%.*s'; expected one of %s",
                   request->model->name, TD_QUOTE(name), names.text);
}

static bool has_input(const td_signature *signature, td_string name) {
    return td_port_find(signature->inputs, signature->input_count, name) >= 0;
}

void td_signature_follow(td_request *request, td_string input_name) {
    const td_model_info *info = request->model->info;
    int *chosen = &request->schedule.signature;
    int overriding = request->model->overriding_signature;
    if (overriding && !has_input(&info->signatures[*chosen], input_name) &&
        has_input(&info->signatures[overriding], input_name))
        *chosen = overriding;
    if (!request->model->text || request->exchange->has_named_signature)
        return;
    for (int i = 0; i < info->signature_count; i++)
        if (!has_input(&info->signatures[*chosen], input_name) &&
            has_input(&info->signatures[i], input_name))
            *chosen = i;
}

static td_status set_text_option(td_request *request, td_string name, td_string value,
                                 td_error *error) {
    td_text_encode_options *options = &request->exchange->text_options;
    if (td_text_is(name, "truncate")) {
        bool truncates;
        TD_TRY(read_flag(name, value, &truncates, error));
        options->refuses_long = !truncates;
    } else if (td_text_is(name, "truncation_direction")) {
        options->truncates_left = td_text_is_like(value, "left");
        if (!options->truncates_left && !td_text_is_like(value, "right"))
            return fail_value(name, value, "left or right", error);
    } else if (td_text_is(name, "prompt_name")) {
        if (!(options->prompt_name = td_pool_string(&request->pool, value.data, value.size)))
            return td_fail_memory(error);
    }
    return TD_OK;
}

td_status td_sequence_id_set(td_request *request, td_string id, bool is_string, td_error *error) {
    if (id.size > MAX_SEQUENCE_ID_BYTES || memchr(id.data, '\0', id.size))
        return td_fail(error, TD_INVALID, "'sequence_id' must be text of at most %d bytes",
                       MAX_SEQUENCE_ID_BYTES);
    request->schedule.sequence_id = NULL;
    request->schedule.sequence_id_is_string = is_string;
    if (id.size == 0 || (!is_string && td_text_is(id, "0")))
        return TD_OK;
    request->schedule.sequence_id = td_pool_string(&request->pool, id.data, id.size);
    return request->schedule.sequence_id ? TD_OK : td_fail_memory(error);
}

static td_status read_rate(td_string name, td_string value, size_t *rate, td_error *error) {
    uint64_t number;
    if (!td_text_to_unsigned(td_text_trim(value), &number) || !number ||
        number > TD_HIGHEST_SAMPLE_RATE)
        return fail_value(name, value, "a whole number of hertz, from 1 to a million", error);
    *rate = number;
    return TD_OK;
}

td_status td_option_set(td_request *request, td_string name, td_string value, td_error *error) {
    td_schedule *schedule = &request->schedule;
    if (td_text_is(name, "signature") || td_text_is(name, "signature_name"))
        return choose_signature(request, value, error);
    if (td_text_is(name, "shared_memory_region"))
        return td_fail(error, TD_UNSUPPORTED, "shared memory is a parameter of an input or output");
    if (td_text_is(name, "priority"))
        return read_count(name, value, &schedule->priority, error);
    if (td_text_is(name, "timeout"))
        return read_count(name, value, &schedule->timeout_us, error);
    if (td_text_is(name, "sequence_id")) /* Text that has no type is a number if it can be. */
        return td_sequence_id_set(request, value, !td_text_to_unsigned(value, &(uint64_t){0}),
                                  error);
    if (td_text_is(name, "sequence_start"))
        return read_flag(name, value, &schedule->sequence_start, error);
    if (td_text_is(name, "sequence_end"))
        return read_flag(name, value, &schedule->sequence_end, error);
    if (td_text_is(name, "sample_rate"))
        return read_rate(name, value, &request->exchange->sounds.options.rate, error);
    if (td_text_is(name, "output_sample_rate"))
        return read_rate(name, value, &request->exchange->sounds.options.output_rate, error);
    if (request->model->text)
        TD_TRY(set_text_option(request, name, value, error));
    return td_output_option_set(&request->exchange->default_form, name, value, error);
}

td_status td_field_set(td_request *request, td_string name, td_string value, td_error *error) {
    if (td_text_is(name, "id"))
        request->id = value;
    return td_option_set(request, name, value, error);
}

td_status td_query_read(td_request *request, td_error *error) {
    for (size_t i = 0; i < request->http.query_count; i++) {
        const td_field *field = &request->http.query[i];
        TD_TRY(td_field_set(request, td_text(field->name), td_text(field->value), error));
    }
    return TD_OK;
}

td_status td_output_want(td_request *request, td_string name, td_wanted_output **wanted,
                         td_error *error) {
    td_exchange *exchange = request->exchange;
    const td_port *ports = exchange->signature->outputs;
    int count = exchange->signature->output_count, index = td_port_find(ports, count, name);
    if (index < 0)
        return td_fail(error, TD_INVALID, "model '%s' has no output '%.*s'; expected one of %s",
                       request->model->name, TD_QUOTE(name), td_port_names(ports, count).text);
    for (int i = 0; i < exchange->wanted_count; i++)
        if (exchange->wanted[i].index == index)
            return td_fail(error, TD_INVALID, "output '%.*s' is asked for twice", TD_QUOTE(name));
    const td_port *port = &ports[index];
    *wanted = &exchange->wanted[exchange->wanted_count++];
    **wanted = (td_wanted_output){.index = index,
                                  .name = td_text_is(name, port->name) ? port->name : port->alias,
                                  .form = exchange->default_form};
    return TD_OK;
}

td_status td_output_share(td_request *request, td_wanted_output *wanted,
                          const td_span_request *span, td_error *error) {
    if (request->is_split)
        return td_fail(error, TD_UNSUPPORTED,
                       "outputs cannot go to shared memory from a stream of rows");
    request->exchange->has_output_spans = true;
    return td_span_open(request->limits->regions, span, &wanted->span, error);
}

static td_status check_form(const td_request *request, const td_wanted_output *wanted,
                            td_error *error) {
    const td_exchange *exchange = request->exchange;
    const td_port *port = &exchange->signature->outputs[wanted->index];
    td_type type = port->type;
    if (wanted->form.is_softmax && !td_holds_reals(port))
        return td_fail(
            error, TD_INVALID,
            "output '%s' is %s, which has no logits for 'softmax'; name the outputs to send",
            wanted->name, td_types[type].name);
    if (!wanted->form.classes)
        return TD_OK;
    if (!exchange->can_rank)
        return td_fail(error, TD_INVALID, "'top' and 'classification' need a v2 JSON reply");
    if (!td_types[type].is_float && !td_types[type].is_integer)
        return td_fail(error, TD_INVALID,
                       "output '%s' is %s, which has no classes to rank; name the outputs to send",
                       wanted->name, td_types[type].name);
    return wanted->form.ranks_as_text ? TD_OK : td_answers_check_top(request, wanted->index, error);
}

/* With `detect`, an empty name asks for no output at all. */
static td_status want_from_query(td_request *request, bool *wants_none, td_error *error) {
    td_wanted_output *wanted;
    for (size_t i = 0; i < request->http.query_count; i++) {
        td_string name = td_text(request->http.query[i].value);
        if (strcmp(request->http.query[i].name, "output") != 0)
            continue;
        if (name.size == 0 && request->exchange->default_form.detect.is_asked)
            *wants_none = true;
        else
            TD_TRY(td_output_want(request, name, &wanted, error));
    }
    return TD_OK;
}

static bool differs(const td_detect_form *a, const td_detect_form *b) {
    return a->is_asked != b->is_asked || a->options.threshold != b->options.threshold ||
           a->options.has_overlap != b->options.has_overlap ||
           a->options.overlap != b->options.overlap;
}

td_status td_outputs_settle(td_request *request, td_error *error) {
    td_exchange *exchange = request->exchange;
    const td_signature *signature = exchange->signature;
    bool wants_none = false;
    if (exchange->wanted_count == 0)
        TD_TRY(want_from_query(request, &wants_none, error));
    const td_port_config *configs = td_config_of(request->model, signature)->outputs;
    bool wants_usual = exchange->wanted_count == 0 && !wants_none;
    for (int i = 0; wants_usual && i < signature->output_count; i++)
        if (!configs[i].is_unlisted || exchange->wants_unlisted)
            exchange->wanted[exchange->wanted_count++] = (td_wanted_output){
                .index = i, .name = signature->outputs[i].name, .form = exchange->default_form};
    exchange->detect = exchange->default_form.detect;
    for (int i = 0; i < exchange->wanted_count; i++) {
        const td_wanted_output *wanted = &exchange->wanted[i];
        TD_TRY(check_form(request, wanted, error));
        request->is_wanted[wanted->index] = true;
        if (differs(&wanted->form.detect, &exchange->default_form.detect))
            exchange->detect = wanted->form.detect;
    }
    return td_answers_settle(request, error);
}

td_status td_request_set_top(td_request *request, uint64_t top, td_error *error) {
    for (int i = 0; i < request->exchange->wanted_count; i++) {
        td_wanted_output *wanted = &request->exchange->wanted[i];
        wanted->form.classes = top;
        wanted->form.ranks_as_text = false;
        TD_TRY(check_form(request, wanted, error));
    }
    return TD_OK;
}
