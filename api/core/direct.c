#include "api/core/direct.h"

#include "api/core/exchange.h"

static size_t measure(const td_http_request *http) {
    (void)http;
    return 0;
}

static td_status read_direct(td_request *request, td_error *error) {
    const td_direct *direct = request->parent;
    request->exchange->text_options = direct->origin->exchange->text_options;
    request->exchange->sounds.options = direct->origin->exchange->sounds.options;
    TD_TRY(td_inputs_open(request, error));
    const td_signature *signature = request->exchange->signature;
    for (int i = 0; i < signature->input_count; i++) {
        request->inputs[i] = direct->inputs[i];
        request->inputs[i].name = signature->inputs[i].name;
        request->exchange->given[i].is_present = direct->inputs[i].type != TD_UNTYPED;
    }
    memcpy(request->is_wanted, direct->is_wanted, (size_t)signature->output_count * sizeof(bool));
    return td_inputs_close(request, error);
}

void td_request_init_direct(td_request *request, const td_presentation *model,
                            const td_direct *direct) {
    static const td_protocol protocol = {
        .measure = measure, .read = read_direct, .write_failure = td_reply_failure};
    td_request_init(request, &protocol, model, direct->origin->limits, &(td_http_request){0});
    request->parent = direct;
    request->id = direct->origin->id;
    request->schedule = direct->origin->schedule;
    request->schedule.signature = direct->signature;
    request->schedule.awaits_rows = false;
}

td_tensor td_direct_output(const td_request *request, int index) {
    const td_port_config *config =
        &td_config_of(request->model, request->exchange->signature)->outputs[index];
    td_tensor output = request->outputs[index];
    if (config->reshapes)
        td_reshape(&output.shape, &config->model_shape, &config->shape);
    return output;
}
