#include "server/repository/config_tensors.h"
#include "server/repository/configure.h"

/* Whether every case of one shape can be reshaped to the other, free axis for free axis. */
static bool can_reshape(const td_shape *a, const td_shape *b) {
    int64_t counts[2] = {1, 1}, free_axes[2] = {0, 0};
    for (int side = 0; side < 2; side++) {
        const td_shape *shape = side ? b : a;
        for (int axis = 0; axis < shape->rank; axis++) {
            free_axes[side] += shape->dims[axis] == TD_ANY_SIZE;
            counts[side] *= shape->dims[axis] == TD_ANY_SIZE ? 1 : shape->dims[axis];
        }
    }
    return counts[0] == counts[1] && free_axes[0] == free_axes[1];
}

/* `rows` is TD_ANY_SIZE if the entry leaves a batch axis out, and otherwise 0. */
static td_status read_shapes(const td_pbtxt *entry, const td_port *port, int64_t rows, bool is_text,
                             td_port_config *result, td_error *error) {
    const td_pbtxt *reshape = td_pbtxt_member(entry, "reshape");
    td_shape shape, model_shape;
    TD_TRY(td_config_shape(entry, "dims", rows, &shape, error));
    TD_TRY(td_config_shape(reshape ? reshape : entry, reshape ? "shape" : "dims", rows,
                           &model_shape, error));
    /* A configuration has no way to write a scalar but [1]. */
    if (!reshape && (is_text || port->shape.rank == 0) && shape.rank == port->shape.rank + 1 &&
        shape.dims[shape.rank - 1] == 1)
        model_shape.rank--;
    if (!can_reshape(&shape, &model_shape))
        return td_fail(error, TD_INVALID, "'%s' cannot be reshaped between %s and %s", port->name,
                       td_shape_text(&shape).text, td_shape_text(&model_shape).text);
    if (!port->has_any_rank && !td_shapes_agree(&model_shape, &port->shape))
        return td_fail(error, TD_INVALID, "'%s' has shape %s in the model, and not %s", port->name,
                       td_shape_text(&port->shape).text, td_shape_text(&model_shape).text);
    result->has_shape = true;
    result->reshapes = !td_shape_equal(&shape, &model_shape);
    result->shape = shape;
    result->model_shape = model_shape;
    return TD_OK;
}

static const char *read_format(const td_pbtxt *entry) {
    static const char *const formats[] = {"FORMAT_NHWC", "FORMAT_NCHW"};
    for (size_t i = 0; i < TD_COUNT_OF(formats); i++)
        if (td_text_is(td_text(td_pbtxt_value(entry, "format")), formats[i]))
            return formats[i];
    return NULL;
}

static td_status read_entry(td_presentation *model, const td_model_config *config, int signature,
                            const td_pbtxt *entry, td_error *error) {
    const td_signature *ports = &model->info->signatures[signature];
    bool is_input = strcmp(entry->name, "input") == 0;
    int index;
    TD_TRY(td_config_port(entry, "name", is_input ? ports->inputs : ports->outputs,
                          is_input ? ports->input_count : ports->output_count, &index, error));
    const td_port *port = is_input ? &ports->inputs[index] : &ports->outputs[index];
    td_signature_config *configs = &model->configs[signature];
    td_port_config *result = is_input ? &configs->inputs[index] : &configs->outputs[index];
    TD_TRY(td_config_check_type(entry, port, error));
    result->format = read_format(entry);
    if (!td_pbtxt_member(entry, "dims"))
        return TD_OK;
    bool is_text = td_takes_text(model, ports), is_batched = config->max_batch.value > 0;
    td_status status =
        read_shapes(entry, port, is_batched ? TD_ANY_SIZE : 0, is_text, result, error);
    if (status == TD_OK && !is_batched &&
        (result->reshapes || result->shape.dims[0] != TD_ANY_SIZE))
        model->max_batch = 0; /* Its whole shape cannot be told as rows of something. */
    /* Where the file does not say, Triton finds out whether the model has a batch axis. */
    if (status != TD_OK && !config->max_batch.is_given && model->max_batch &&
        read_shapes(entry, port, TD_ANY_SIZE, is_text, result, &(td_error){0}) == TD_OK)
        return TD_OK;
    return status;
}

/* An entry that only names labels does not make the entries a list of what is served. */
static void hide_unlisted(const td_signature *signature, const td_model_config *config,
                          td_port_config *outputs) {
    bool is_list = false;
    int index;
    td_error ignored;
    TD_PBTXT_EACH (entry, &config->root, "output") {
        is_list |= (td_pbtxt_member(entry, "dims") || td_pbtxt_member(entry, "data_type")) &&
                   td_config_port(entry, "name", signature->outputs, signature->output_count,
                                  &index, &ignored) == TD_OK;
    }
    for (int i = 0; is_list && i < signature->output_count; i++)
        outputs[i].is_unlisted = true;
    TD_PBTXT_EACH (entry, &config->root, "output") {
        if (td_config_port(entry, "name", signature->outputs, signature->output_count, &index,
                           &ignored) == TD_OK)
            outputs[index].is_unlisted = false;
    }
}

static td_status check_optional(const td_presentation *model, const td_pbtxt *entry,
                                td_error *error) {
    const td_signature *signature = model->info->signatures;
    int index;
    if (td_config_port(entry, "name", signature->inputs, signature->input_count, &index, error) !=
        TD_OK)
        return TD_OK;
    return td_fail(error, TD_INVALID, "the model has no default for '%s'",
                   signature->inputs[index].name);
}

td_status td_configure_ports(td_servable *servable, const td_model_config *config,
                             td_error *error) {
    td_presentation *model = &servable->presentation;
    int shown = model->overriding_signature;
    for (const td_pbtxt *entry = config->root.members; entry; entry = entry->next) {
        bool is_input = strcmp(entry->name, "input") == 0;
        if (entry->value || (!is_input && strcmp(entry->name, "output") != 0))
            continue;
        if (shown)
            read_entry(model, config, 0, entry, error);
        /* Labels with no name are for any output. */
        if (is_input || td_pbtxt_member(entry, "name"))
            TD_TRY(td_config_forgive(config, entry, read_entry(model, config, shown, entry, error),
                                     error));
        const td_pbtxt *optional = td_pbtxt_member(entry, "optional");
        if (is_input && td_pbtxt_is_true(optional) && !servable->ensemble)
            TD_TRY(td_config_forgive(config, optional, check_optional(model, entry, error), error));
    }
    for (int i = 0; i <= shown; i++)
        hide_unlisted(&model->info->signatures[i], config, model->configs[i].outputs);
    return TD_OK;
}
