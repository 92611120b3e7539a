#include <stdlib.h>

#include "server/repository/config_tensors.h"
#include "server/repository/configure.h"

/* For one signature. */
typedef struct supplier {
    td_servable *servable;
    const td_model_config *config;
    const td_signature *signature;
    const td_signature_config *ports;
    td_supply *supplies;
    td_error *error;
} supplier;

static td_status find_input(const supplier *self, const td_pbtxt *entry, const char *key,
                            int *index) {
    TD_TRY(td_config_port(entry, key, self->signature->inputs, self->signature->input_count, index,
                          self->error));
    if (self->supplies[*index].kind == TD_SUPPLY_NONE)
        return TD_OK;
    return td_fail(self->error, TD_INVALID, "'%s' is named twice",
                   self->signature->inputs[*index].name);
}

static void supply(const supplier *self, int index, td_supply how) {
    self->supplies[index] = how;
    self->ports->inputs[index].is_supplied = true;
    self->servable->info.is_stateful = true;
}

static td_status fill(const supplier *self, const char *file, td_tensor *tensor) {
    return td_config_fill(self->config, "initial_state", file, self->servable->run_bytes,
                          &self->servable->pool, tensor, self->error);
}

static bool is_listed(const supplier *self, int output) {
    int index;
    TD_PBTXT_EACH (entry, &self->config->root, "output") {
        if (td_config_port(entry, "name", &self->signature->outputs[output], 1, &index,
                           &(td_error){0}) == TD_OK)
            return true;
    }
    return false;
}

/* With no initial_state, Triton gives each free axis a size of 1. */
static td_status make_initial_state(const supplier *self, const td_pbtxt *state,
                                    const td_port *port, td_tensor *value) {
    const td_pbtxt *initial = td_pbtxt_member(state, "initial_state"),
                   *sizes = initial ? initial : state;
    const td_config_number *max_batch = &self->config->max_batch;
    bool has_rows = max_batch->is_given ? max_batch->value > 0
                                        : td_pbtxt_count(sizes, "dims") < (size_t)port->shape.rank;
    *value = (td_tensor){.name = port->name, .type = port->type};
    TD_TRY(td_config_shape(sizes, "dims", has_rows, &value->shape, self->error));
    for (int axis = 0; axis < value->shape.rank; axis++)
        if (value->shape.dims[axis] == TD_ANY_SIZE)
            value->shape.dims[axis] = 1;
    if (port->shape.rank == 0 && td_shape_count(&value->shape) == 1)
        value->shape.rank = 0;
    TD_TRY(td_port_check(port, value->type, &value->shape, self->error));
    return fill(self, td_pbtxt_value(initial, "data_file"), value);
}

static td_status read_state(const supplier *self, const td_pbtxt *state) {
    const td_signature *signature = self->signature;
    td_supply how = {.kind = TD_SUPPLY_STATE};
    int input;
    TD_TRY(find_input(self, state, "input_name", &input));
    TD_TRY(td_config_port(state, "output_name", signature->outputs, signature->output_count,
                          &how.output, self->error));
    const td_port *port = &signature->inputs[input], *output = &signature->outputs[how.output];
    TD_TRY(td_config_check_type(state, port, self->error));
    if (output->type != port->type)
        return td_fail(self->error, TD_INVALID, "'%s' and '%s' differ in type", port->name,
                       output->name);
    for (int i = 0; i < signature->input_count; i++)
        if (self->supplies[i].kind == TD_SUPPLY_STATE && self->supplies[i].output == how.output)
            return td_fail(self->error, TD_INVALID, "'%s' is named twice", output->name);
    TD_TRY(make_initial_state(self, state, port, &how.value));
    supply(self, input, how);
    self->ports->outputs[how.output].is_unlisted = !is_listed(self, how.output);
    return TD_OK;
}

static bool read_flag_value(const td_pbtxt *field, td_type type, void *data) {
    char *end = NULL;
    if (type == TD_BOOL) {
        *(uint8_t *)data = td_pbtxt_is_true(field);
        return true;
    }
    if (field->value && type == TD_INT32)
        *(int32_t *)data = (int32_t)strtol(field->value, &end, 0);
    else if (field->value)
        *(float *)data = strtof(field->value, &end);
    return end && end > field->value && (!*end || strcmp(end, "f") == 0);
}

/* Leaves the value for true in `how->value`. */
static td_status read_false_true(const supplier *self, const td_pbtxt *control, td_supply *how) {
    td_type type = how->value.type;
    const char *name = type == TD_INT32  ? "int32_false_true"
                       : type == TD_FP32 ? "fp32_false_true"
                       : type == TD_BOOL ? "bool_false_true"
                                         : "";
    const td_pbtxt *no = td_pbtxt_member(control, name);
    if (!(how->otherwise = td_pool_alloc(&self->servable->pool, 1, sizeof(int32_t))))
        return td_fail_memory(self->error);
    if (td_pbtxt_count(control, name) == 2 && read_flag_value(no, type, how->otherwise) &&
        read_flag_value(td_pbtxt_find(no->next, name), type, how->value.data))
        return TD_OK;
    return td_fail(self->error, TD_INVALID, "'%s' is %s, and needs a false and a true of that type",
                   how->value.name, td_types[type].name);
}

static td_status read_control(const supplier *self, const td_pbtxt *entry) {
    const td_pbtxt *control = td_pbtxt_member(entry, "control");
    td_string kind = td_text(td_pbtxt_value(control, "kind"));
    int input;
    TD_TRY(find_input(self, entry, "name", &input));
    const td_port *port = &self->signature->inputs[input];
    td_supply how = {.value = {port->name, port->type, port->shape}};
    for (int axis = 0; axis < port->shape.rank; axis++)
        how.value.shape.dims[axis] = 1;
    TD_TRY(td_port_check(port, port->type, &how.value.shape, self->error));
    TD_TRY(fill(self, NULL, &how.value));
    /* A step that runs is always ready. The kind that is left out is the first. */
    how.kind = !kind.size || td_text_is(kind, "CONTROL_SEQUENCE_START") ? TD_SUPPLY_START
               : td_text_is(kind, "CONTROL_SEQUENCE_END")               ? TD_SUPPLY_END
               : td_text_is(kind, "CONTROL_SEQUENCE_READY")             ? TD_SUPPLY_CONSTANT
               : td_text_is(kind, "CONTROL_SEQUENCE_CORRID")            ? TD_SUPPLY_ID
                                                                        : TD_SUPPLY_NONE;
    if (how.kind == TD_SUPPLY_NONE)
        return td_fail(self->error, TD_INVALID, "there is no kind %.*s", TD_QUOTE(kind));
    if (how.kind != TD_SUPPLY_ID)
        TD_TRY(read_false_true(self, control, &how));
    else if (port->type != TD_STRING && !td_types[port->type].is_integer)
        return td_fail(self->error, TD_INVALID, "'%s' is neither an integer nor a string",
                       port->name);
    supply(self, input, how);
    return TD_OK;
}

static td_status add_default(const supplier *self, const td_tensor *value) {
    for (int i = 0; value->data && i < self->signature->input_count; i++) {
        if (strcmp(self->signature->inputs[i].name, value->name) != 0)
            continue;
        td_tensor copy = {self->signature->inputs[i].name, value->type, value->shape, .data = NULL};
        size_t bytes = td_tensor_bytes(value);
        if (!(copy.data =
                  td_pool_alloc(&self->servable->pool, bytes + td_tensor_text_bytes(value), 1)))
            return td_fail_memory(self->error);
        td_tensor_fill(&copy, value->data, (char *)copy.data + bytes);
        self->supplies[i] = (td_supply){TD_SUPPLY_CONSTANT, .value = copy};
        self->ports->inputs[i].is_optional = true;
    }
    return TD_OK;
}

static td_status read_sequence(const supplier *self) {
    const td_pbtxt *batching = td_pbtxt_member(&self->config->root, "sequence_batching");
    for (const td_pbtxt *entry = batching ? batching->members : NULL; entry; entry = entry->next) {
        bool is_state = strcmp(entry->name, "state") == 0;
        if (!is_state && strcmp(entry->name, "control_input") != 0)
            continue;
        td_status status = self->servable->text ? td_fail(self->error, TD_UNSUPPORTED,
                                                          "a text model has no sequences")
                           : is_state           ? read_state(self, entry)
                                                : read_control(self, entry);
        TD_TRY(td_config_forgive(self->config, entry, status, self->error));
    }
    return TD_OK;
}

/* A model whose every output is state would otherwise answer with nothing. */
static void keep_an_output(const supplier *self) {
    for (int i = 0; i < self->signature->output_count; i++)
        if (!self->ports->outputs[i].is_unlisted)
            return;
    for (int i = 0; i < self->signature->output_count; i++)
        self->ports->outputs[i].is_unlisted = false;
}

td_status td_configure_supplies(td_servable *servable, const td_model_config *config,
                                const td_tensor *defaults, size_t default_count, td_error *error) {
    const td_presentation *model = &servable->presentation;
    for (int i = 0; i <= model->overriding_signature; i++) {
        const td_signature *signature = &model->info->signatures[i];
        supplier self = {servable,
                         config,
                         signature,
                         &model->configs[i],
                         TD_POOL_NEW(&servable->pool, td_supply, (size_t)signature->input_count),
                         error};
        if (!self.supplies)
            return td_fail_memory(error);
        for (size_t k = 0; i && k < default_count; k++)
            TD_TRY(add_default(&self, &defaults[k]));
        TD_TRY(read_sequence(&self));
        keep_an_output(&self);
        for (int k = 0; k < signature->input_count; k++)
            if (self.supplies[k].kind != TD_SUPPLY_NONE)
                (i ? &servable->overriding : &servable->tensors)->supplies = self.supplies;
    }
    return TD_OK;
}
